"""Removes what an experiment no longer needs, unless anyone else may: unwanted models and pruned checkpoints."""

from collections.abc import Callable, Iterator, Sequence

from corpora.errors import InputError
from jobs.results.best import all_standings, chosen, winners
from jobs.results.damage import with_checked_models
from jobs.results.plans import earlier_plan, known_names, stored_plan, stored_references
from jobs.store.drivers import read_drivers
from jobs.store.experiment import Experiment, experiment_names
from jobs.store.job_files import JobFiles
from jobs.store.records import TrialRecord, best_seed, by_row_and_dataset
from jobs.store.references import References, last_best_models, read_history, references_of, together
from jobs.store.trials import Trial
from jobs.tracking.removal import registered_references


def remove_unwanted_models(
    experiment: Experiment, records: Sequence[TrialRecord], note: Callable[[str], None] = lambda _: None
) -> None:
    """Keeps all, or the best seed of each row × data set. `records` holds all trials of the rows in it.

    A model also stays if a spec starts from it, if it was ever given as the best, or if it is registered.
    """
    if experiment.keeps_all_models or not _unwanted(records):
        return
    try:
        # Any trial of another experiment stays, since that one's results.json may name the model.
        _, references = needs_of_others(experiment)
        needed = _needed(records, references | named_paths(experiment))
        if _unwanted(records) - needed:
            needed |= _needed(records, registered_references(experiment.storage))
    except InputError as error:
        note(f"No model is removed, as it is unknown which ones are needed or registered. {error}")
        return
    rivals = _rivals(records, _unwanted(records) - needed)
    # No model makes way for a damaged one. That one stays too, so that the run can name it.
    records = with_checked_models(experiment, records, lambda known: _kept(known) & rivals)
    # A search's best point may have no whole model left, and then those of its other points are all there is.
    kept = _kept(records)
    for cell in by_row_and_dataset(records).values():
        if any(record.trial.id in kept and record.model_damaged for record in cell):
            needed |= {record.trial.id for record in cell}
    for trial_id in _unwanted(records) - needed:
        JobFiles(experiment.storage, trial_id).remove_model()


def remove_pruned_checkpoints(experiment: Experiment) -> None:
    """A point that was stopped for a failed trial keeps its checkpoints, for when that trial is retried."""
    if not any(trial.pruned for trial in experiment.trials):
        return
    pruned = [standing for standing in all_standings(experiment.records()) if standing.status == "pruned"]
    lost = {record.trial.id for standing in pruned for record in standing.records}
    unwanted = {trial_id for trial_id in lost if JobFiles(experiment.storage, trial_id).checkpoint.exists()}
    if not unwanted:
        return
    try:
        others, _ = needs_of_others(experiment)
    except InputError:
        return  # a later run removes them
    for trial_id in unwanted - {trial.id for trial in [*others, *experiment.trials] if not trial.pruned}:
        JobFiles(experiment.storage, trial_id).checkpoint.remove()


def _needed(records: Sequence[TrialRecord], references: References) -> set[str]:
    return set(references.trials) | {own.trial.id for own in records if references.names(f"trials/{own.trial.id}")}


def _kept(records: Sequence[TrialRecord]) -> set[str]:
    cells = (seeds for contender in _contenders(records) for seeds in by_row_and_dataset(contender).values())
    return {best.trial.id for best in map(best_seed, cells) if best}


def _unwanted(records: Sequence[TrialRecord]) -> set[str]:
    return {record.trial.id for record in records if record.has_model} - _kept(records)


def _rivals(records: Sequence[TrialRecord], losers: set[str]) -> set[str]:
    """The trials that `losers` may have lost to: their other seeds, and those at a search's best point."""
    rivals = set()
    for loser in (record.trial for record in records if record.trial.id in losers):
        at_its_point = [record for record in records if record.trial.point == loser.point]
        cells = by_row_and_dataset([*at_its_point, *chosen(records)])
        rivals |= {record.trial.id for record in cells[loser.row, loser.dataset]}
    return rivals


def _contenders(records: Sequence[TrialRecord]) -> Iterator[Sequence[TrialRecord]]:
    """In a search, each point that has won or still may. Otherwise all trials together."""
    best = winners(records)
    yield [record for record in records if not record.trial.point]
    for standing in all_standings(records):
        if standing.status in ("unfinished", "failed") or standing == best.get(standing.row):
            yield standing.records


def needs_of_others(experiment: Experiment) -> tuple[list[Trial], References]:
    """Their trials and all else that they use, by their plans and their drivers.

    Raises InputError if that can't be known: the listing is incomplete, or a plan is lost, damaged or newer.
    """
    storage = experiment.storage
    beats = [own.beat for own in read_drivers(storage) if own.beat and own.experiment != experiment.name]
    names = experiment_names(storage)
    if experiment.name not in names:
        raise InputError(f"The listing of {storage / 'experiments'} lacks even {experiment.name}.")
    plans = []
    for name in names:
        if name != experiment.name and (other := stored_plan(storage, name)):
            plans += [plan for plan in (other, earlier_plan(other)) if plan]
    trials = [trial for plan in plans for trial in plan.trials] + [trial for beat in beats for trial in beat.trials]
    return trials, together([*map(references_of, plans), *(beat.references for beat in beats if beat.references)])


def named_paths(experiment: Experiment) -> References:
    """All that a spec of the storage names or has named, this one's too, and each model that was given as a best.

    Raises InputError if a history is damaged or newer.
    """
    storage = experiment.storage
    drivers = read_drivers(storage)
    folders = [storage / "experiments" / name for name in known_names(storage, drivers)]
    references = [
        references_of(experiment),
        *(own.beat.references for own in drivers if own.beat and own.beat.references),
    ]
    references += [
        stored_references(storage, experiment.name),
        *map(read_history, folders),
        *map(last_best_models, folders),
    ]
    return References(paths=together(references).paths)

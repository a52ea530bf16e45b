"""Removes what an experiment no longer needs, unless anyone else may: unwanted models and pruned checkpoints."""

from collections.abc import Callable, Iterator, Sequence

from corpora.errors import InputError
from jobs.results.damage import with_checked_models
from jobs.results.needs import named_paths, needs_of_others
from jobs.results.standings import all_standings, chosen, winners
from jobs.store.experiment import Experiment
from jobs.store.job_files import JobFiles
from jobs.store.records import TrialRecord, best_seed, by_row_and_dataset
from jobs.store.uses import Uses
from jobs.tracking.registered import registered_uses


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
        _, uses = needs_of_others(experiment)
        needed = _needed(records, uses | named_paths(experiment))
        if _unwanted(records) - needed:
            needed |= _needed(records, registered_uses(experiment.storage))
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


def _needed(records: Sequence[TrialRecord], uses: Uses) -> set[str]:
    return set(uses.trials) | {own.trial.id for own in records if uses.names(f"trials/{own.trial.id}")}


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

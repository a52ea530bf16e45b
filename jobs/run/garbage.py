"""Garbage collection: `mark` finds all that is still needed, and `unmarked` says what may go.

Whatever deletes from the storage proposes its candidates and asks these two: `keep_models` and a search's pruning here,
and `sentlab remove` in remove.py. While anything about what is needed is unknown, nothing goes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from corpora.errors import InputError
from jobs.results.best import all_standings, chosen, winners
from jobs.results.damage import with_checked_models
from jobs.results.plans import known_names, stored_plans
from jobs.store.drivers import EVALUATION, Driver, read_drivers
from jobs.store.experiment import Experiment
from jobs.store.job_files import JobFiles
from jobs.store.location import Damaged, Location
from jobs.store.records import TrialRecord, best_seed, by_row_and_dataset
from jobs.store.references import Kind, Ref, References, last_best_models, read_history, references_of, together
from jobs.store.trials import Trial
from jobs.tracking.removal import registered_references


class UnknownNeeds(InputError):
    """What is still needed can't be known. Its message goes on from "Nothing is removed, as"."""


@dataclass(frozen=True)
class Marks:
    """All that is needed of a storage. MLflow's registry is slow to ask, so its models are added where they count."""

    experiments: dict[str, References]  # by name
    evaluated: References  # the models that a running `evaluate` reads

    def beside(self, name: str) -> References:
        """Returns all that anything but that experiment needs."""
        return together(references for other, references in self.experiments.items() if other != name) | self.evaluated


def mark(storage: Location, drivers: Sequence[Driver]) -> Marks:
    """Returns what is needed, or raises UnknownNeeds.

    Read `drivers` first: a driver that ends after that has stored its plan by the time that the plans are read.
    """
    for driver in drivers:
        if driver.is_alive and not driver.beat:
            raise UnknownNeeds(f"{driver.experiment} is running and {driver.file} can't be read.")
    evaluations = [own.beat for own in drivers if own.experiment == EVALUATION and own.is_alive]
    return Marks(
        {name: _needs(storage, name, drivers) for name in known_names(storage, drivers)},
        together(beat.references for beat in evaluations if beat and beat.references),
    )


def unmarked(kind: Kind, trials: Iterable[str], marked: References) -> set[str]:
    """Returns the trials whose folder, model or checkpoint, as `kind` says, is not needed."""
    return {key for key in trials if not marked.holds(Ref(kind, key)) and not marked.names(f"trials/{key}")}


def _needs(storage: Location, name: str, drivers: Sequence[Driver]) -> References:
    """Returns what an experiment's plans and drivers need, and what it has used or given as its best."""
    folder = storage / "experiments" / name
    # A dead driver's needs count too, as it may only be cut off for a while.
    beats = [own.beat for own in drivers if own.experiment == name and own.beat]
    needs = [_with_files(beat.references, beat.trials) for beat in beats if beat.references]
    try:
        needs += [_with_files(references_of(plan), plan.trials) for plan in stored_plans(storage, name)]
        return together([*needs, read_history(folder), last_best_models(folder)])
    except Damaged as damage:
        cause = f"{damage.finding} Delete that file and run {name} again, or delete {folder}."
    except (InputError, OSError) as error:
        cause = str(error)
    raise UnknownNeeds(f"what {name} uses is unknown. {cause}")


def _with_files(references: References, trials: Sequence[Trial]) -> References:
    """Adds the trials' models, any of which a results.json may name, and the checkpoints of those that may go on."""
    going_on = (trial.id for trial in trials if not trial.pruned)
    return references | References.to("model", references.trials) | References.to("checkpoint", going_on)


def _needed_beside(experiment: Experiment) -> References:
    """Returns what others need, and what the experiment itself names by a path, such as a model to start from."""
    storage = experiment.storage
    marks = mark(storage, read_drivers(storage))
    if not any(folder.name == experiment.name for folder in (storage / "experiments").children()):
        raise UnknownNeeds(f"the listing of {storage / 'experiments'} lacks even {experiment.name}.")
    own = marks.experiments.get(experiment.name, References()) | references_of(experiment)
    return marks.beside(experiment.name) | References.to("path", own.paths)


def remove_pruned_checkpoints(experiment: Experiment) -> None:
    """Removes those of the points that lost. One that was stopped for a failed trial keeps them, for the retry."""
    if not any(trial.pruned for trial in experiment.trials):
        return
    pruned = [standing for standing in all_standings(experiment.records()) if standing.status == "pruned"]
    lost = {record.trial.id for standing in pruned for record in standing.records}
    lost -= {trial.id for trial in experiment.trials if not trial.pruned}
    if unwanted := {key for key in lost if JobFiles(experiment.storage, key).checkpoint.exists()}:
        with suppress(UnknownNeeds):  # a later run removes them
            for key in unmarked("checkpoint", unwanted, _needed_beside(experiment)):
                JobFiles(experiment.storage, key).checkpoint.remove()


def remove_unwanted_models(
    experiment: Experiment, records: Sequence[TrialRecord], note: Callable[[str], None] = lambda _: None
) -> None:
    """Applies `keep_models: best`, which keeps the best seed of each row × data set.

    `records` holds all trials of the rows in it.
    """
    if experiment.keeps_all_models or not (losers := _unwanted(records)):
        return
    try:
        marked = _needed_beside(experiment)
        if unmarked("model", losers, marked):
            marked |= registered_references(experiment.storage)
    except InputError as error:
        cause = "" if isinstance(error, UnknownNeeds) else "it is unknown which ones are needed or registered. "
        note(f"No model is removed, as {cause}{error}")
        return
    if not (free := unmarked("model", losers, marked)):
        return
    # No model makes way for a damaged one. That one stays too, so that the run can name it.
    rivals = _rivals(records, free)
    records = with_checked_models(experiment, records, lambda known: _kept(known) & rivals)
    kept = _kept(records)
    free &= _unwanted(records)
    # A search's best point may have no whole model left, and then those of its other points are all there is.
    for cell in by_row_and_dataset(records).values():
        if any(record.trial.id in kept and record.model_damaged for record in cell):
            free -= {record.trial.id for record in cell}
    for key in free:
        JobFiles(experiment.storage, key).remove_model()


def _kept(records: Sequence[TrialRecord]) -> set[str]:
    cells = (seeds for contender in _contenders(records) for seeds in by_row_and_dataset(contender).values())
    return {best.trial.id for best in map(best_seed, cells) if best}


def _unwanted(records: Sequence[TrialRecord]) -> set[str]:
    return {record.trial.id for record in records if record.has_model} - _kept(records)


def _rivals(records: Sequence[TrialRecord], losers: set[str]) -> set[str]:
    """Returns the trials that `losers` may have lost to: their other seeds, and those at a search's best point."""
    rivals = set()
    for loser in (record.trial for record in records if record.trial.id in losers):
        at_its_point = [record for record in records if record.trial.point == loser.point]
        cells = by_row_and_dataset([*at_its_point, *chosen(records)])
        rivals |= {record.trial.id for record in cells[loser.row, loser.dataset]}
    return rivals


def _contenders(records: Sequence[TrialRecord]) -> Iterator[Sequence[TrialRecord]]:
    """Yields, in a search, the trials of each point that has won or still may, and otherwise all trials together."""
    best = winners(records)
    yield [record for record in records if not record.trial.point]
    for standing in all_standings(records):
        if standing.status in ("unfinished", "failed") or standing == best.get(standing.row):
            yield standing.records

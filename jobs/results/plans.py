"""Opens an experiment by name, and keeps its last plan that had models until a changed one has its own."""

from collections.abc import Sequence

from corpora.errors import InputError
from jobs.registry import task_named
from jobs.results.best import best_by_dataset
from jobs.spec.messages import suggestion
from jobs.store.experiment import PLAN, Experiment, experiment_names
from jobs.store.location import Damaged, Location
from jobs.store.records import TrialRecord

_EARLIER_PLAN = "earlier-plan.json"


def open_experiment(storage: Location, name: str) -> Experiment:
    try:
        return _read(storage, name, PLAN)
    except (FileNotFoundError, NotADirectoryError) as error:
        names = experiment_names(storage)
        known = f" It has {', '.join(names)}.{suggestion(name, names)}" if names else " Set --storage."
        raise InputError(f"The storage {storage} has no experiment {name}.{known}") from error


def as_last_run(experiment: Experiment) -> Experiment | None:
    """None if there is no plan, or a damaged one, which a run simply replaces."""
    try:
        return _read(experiment.storage, experiment.name, PLAN)
    except (FileNotFoundError, NotADirectoryError, Damaged):
        return None


def earlier_plan(experiment: Experiment) -> Experiment | None:
    """The experiment as it was before a changed spec that has yet to finish a trial on each data set."""
    try:
        return _read(experiment.storage, experiment.name, _EARLIER_PLAN)
    except FileNotFoundError:
        return None


def save_plan(experiment: Experiment) -> None:
    if last := as_last_run(experiment):
        ids = {trial.id for trial in experiment.trials}
        dropped = last.records(trial for trial in last.trials if trial.id not in ids)
        # One that got only part of the way doesn't displace the plan before it.
        if any(record.model_path for record in dropped) and (
            not (experiment.folder / _EARLIER_PLAN).exists() or _has_every_best(last, last.records())
        ):
            last.write(_EARLIER_PLAN)
    experiment.write(PLAN)


def forget_earlier_plan(experiment: Experiment, records: Sequence[TrialRecord]) -> None:
    """Once each data set has a best trial under this one."""
    if _has_every_best(experiment, records):
        (experiment.folder / _EARLIER_PLAN).remove()


def _has_every_best(experiment: Experiment, records: Sequence[TrialRecord]) -> bool:
    return best_by_dataset(experiment, records).keys() == experiment.datasets.keys()


def _read(storage: Location, name: str, file: str) -> Experiment:
    return Experiment.read(storage, name, file, lambda task: task_named(task).headline)

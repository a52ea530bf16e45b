"""Opens an experiment by name, and keeps its last plan that had models until a changed one has its own."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from corpora.errors import InputError
from jobs.registry import task_named, task_of
from jobs.results.best import best_by_dataset
from jobs.spec.schema import suggestion
from jobs.store.drivers import Driver
from jobs.store.experiment import PLAN, RESULTS, Experiment, experiment_names
from jobs.store.location import Damaged, Location
from jobs.store.records import TrialRecord
from jobs.store.references import add_to_history, references_of

EARLIER_PLAN = "earlier-plan.json"
REMOVING = "removing.json"
_REMOVING_FORMAT = 1


def open_experiment(storage: Location, name: str) -> Experiment:
    try:
        return _read(storage, name, PLAN)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise _unknown(storage, name, experiment_names(storage)) from error


def known_names(storage: Location, drivers: Sequence[Driver]) -> list[str]:
    """Returns the experiments' names, with those of which there is only a driver so far."""
    stored = experiment_names(storage)
    if not storage.is_remote:  # where a stray file is cheap to tell
        stored = [name for name in stored if not (storage / "experiments" / name).is_file()]
    return sorted({*stored, *(own.experiment for own in drivers if not own.experiment.startswith("."))})


def known_name(storage: Location, name: str, drivers: Sequence[Driver]) -> str:
    """Returns the name as the storage lists it, so that none such as `..` is ever made into a path."""
    names = known_names(storage, drivers)
    for known in names:
        if unicodedata.normalize("NFC", known) == unicodedata.normalize("NFC", name):
            return known
    raise _unknown(storage, name or "with an empty name", names)


def _unknown(storage: Location, name: str, names: Sequence[str]) -> InputError:
    known = f" It has {', '.join(names)}.{suggestion(name, names)}" if names else " Set --storage."
    return InputError(f"The storage {storage} has no experiment {name}.{known}")


def stored_plan(storage: Location, name: str) -> Experiment | None:
    """Returns None if it has none yet. Raises an InputError if the plan is lost, damaged or newer."""
    try:
        return _read(storage, name, PLAN)
    except (FileNotFoundError, NotADirectoryError) as error:
        if (storage / "experiments" / name / RESULTS).exists():
            raise InputError(f"{storage / 'experiments' / name} has results and no {PLAN}.") from error
        return None


def stored_plans(storage: Location, name: str) -> list[Experiment]:
    """Returns the plan and the earlier one, as far as it has them."""
    plans = [plan] if (plan := stored_plan(storage, name)) else []
    if (storage / "experiments" / name / EARLIER_PLAN).exists():
        plans.append(_read(storage, name, EARLIER_PLAN))
    return plans


def mark_as_partly_removed(folder: Location) -> None:
    (folder / REMOVING).write_json({}, _REMOVING_FORMAT)


def is_partly_removed(storage: Location, name: str) -> bool:
    return (storage / "experiments" / name / REMOVING).is_file()


def as_last_run(experiment: Experiment) -> Experiment | None:
    return last_plan(experiment.storage, experiment.name)


def last_plan(storage: Location, name: str) -> Experiment | None:
    """Returns None if there is no plan, or a damaged one, which a run simply replaces."""
    try:
        return _read(storage, name, PLAN)
    except (FileNotFoundError, NotADirectoryError, Damaged):
        return None


def earlier_plan(experiment: Experiment) -> Experiment | None:
    """Returns the experiment as it was before a changed spec that has yet to finish a trial on each data set."""
    try:
        return _read(experiment.storage, experiment.name, EARLIER_PLAN)
    except FileNotFoundError:
        return None


def save_plan(experiment: Experiment) -> None:
    if last := as_last_run(experiment):
        add_to_history(experiment.folder, references_of(last) - references_of(experiment))  # for `remove`
        ids = {trial.id for trial in experiment.trials}
        dropped = last.records(trial for trial in last.trials if trial.id not in ids)
        # One that got only part of the way doesn't displace the plan before it.
        if any(record.model_path for record in dropped) and (
            not (experiment.folder / EARLIER_PLAN).exists() or _has_every_best(last, last.records())
        ):
            last.write(EARLIER_PLAN)
    experiment.write(PLAN)
    (experiment.folder / REMOVING).remove()


def forget_earlier_plan(experiment: Experiment, records: Sequence[TrialRecord]) -> None:
    """Deletes it once each data set has a best trial under this one."""
    if _has_every_best(experiment, records):
        (experiment.folder / EARLIER_PLAN).remove()


def _has_every_best(experiment: Experiment, records: Sequence[TrialRecord]) -> bool:
    return best_by_dataset(experiment, records).keys() == experiment.datasets.keys()


def _read(storage: Location, name: str, file: str) -> Experiment:
    experiment = Experiment.read(storage, name, file, lambda task, plugin: task_named(task, plugin).primary_metric)
    return replace(experiment, restate=task_of(experiment).restate)

"""From what a user calls a model to its folder on this machine."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from corpora.errors import InputError
from jobs.registry import task_of_model
from jobs.results.best import best_by_dataset
from jobs.results.damage import how_to_train_again, model_fault, with_damaged_model
from jobs.results.plans import earlier_plan, open_experiment
from jobs.spec.messages import suggestion
from jobs.store.experiment import PLAN, Experiment, experiment_names
from jobs.store.location import Location
from jobs.terminal.output import note


@contextmanager
def model_folder(name: str, storage: Location, task: str) -> Iterator[Path]:
    """`name` is a folder, a URI, an experiment or EXPERIMENT/DATASET. A download lasts for the block."""
    with _from_mlflow(name, storage) if name.startswith("models:/") else _locate(name, storage) as folder:
        if (found := task_of_model(Location(str(folder)))) and found.name != task:
            commands = " or ".join(command.__name__ for command in found.commands)
            raise InputError(f"{name} is a model for {found.name}, not {task}. Use it with `sentlab` {commands}.")
        yield folder


def _locate(name: str, storage: Location) -> AbstractContextManager[Path]:
    place = Location.parse(name)
    is_there = place.exists()
    if is_there and task_of_model(place):
        return place.reading()
    if is_there and (place / PLAN).exists():  # an experiment's folder
        return _best(open_experiment(Location(place.uri.rsplit("/", 2)[0]), place.name), "")
    experiment, _, dataset = name.partition("/")
    if experiment in (names := experiment_names(storage)):
        return _best(open_experiment(storage, experiment), dataset)
    if is_there:
        return place.reading()  # its loader says what it lacks
    raise InputError(
        f"There is no model at {place}, and the storage {storage} has no experiment of that name."
        f"{suggestion(name, names)} Give an experiment's name, or a model_path from results.json."
    )


@contextmanager
def _best(experiment: Experiment, dataset: str) -> Iterator[Path]:
    """The best model that is not damaged."""
    experiment = _last_with_results(experiment, dataset)
    names = list(experiment.datasets)
    if dataset not in names and (dataset or len(names) > 1):
        choices = ", ".join(f"{experiment.name}/{name}" for name in names)
        raise InputError(f"{experiment.name} has a best model for each of its data sets. Choose from {choices}.")
    records, faults = experiment.records(), list[str]()
    while (best := best_by_dataset(experiment, records).get(dataset or names[0])) and best.model_path:
        with Location(best.model_path).reading() as folder:
            if not (fault := model_fault(experiment.task, folder, best.model_path)):
                if faults:
                    note(f"{' '.join(faults)} Using the next best seed: {best.model_path}")
                yield folder
                return
        faults.append(fault)
        records = with_damaged_model(experiment, records, best.trial, fault)
    if not best:
        raise InputError(f"{experiment.name} has no best trial yet, as too few have finished. Run it first.")
    lost = " ".join(faults) or f"The best model of {experiment.name} was removed."
    raise InputError(f"{lost} A run leaves a finished trial as it is. {how_to_train_again(experiment, best.trial)}")


def _last_with_results(experiment: Experiment, dataset: str) -> Experiment:
    def has_results(plan: Experiment) -> bool:
        best = best_by_dataset(plan, plan.records())
        return dataset in best if dataset else bool(best)

    earlier = earlier_plan(experiment)
    if earlier and not has_results(experiment) and has_results(earlier):
        note(f"{experiment.name} as last run has no best model yet. Using that of its earlier spec.")
        return earlier
    return experiment


@contextmanager
def _from_mlflow(uri: str, storage: Location) -> Iterator[Path]:
    from jobs.tracking.models import download
    from jobs.tracking.store import Store

    with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
        yield download(Store.of(storage), uri, scratch)

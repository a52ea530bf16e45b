"""From what a user calls a model to its folder on this machine."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from corpora.errors import InputError
from jobs.results import Experiment, experiment_names
from jobs.spec.messages import suggestion
from jobs.storage import Location

_RECORDS = {"ordering": "ordering.json", "paraphrase": "model.json"}
_COMMANDS = {"ordering": "order or score", "paraphrase": "predict or mine"}


def task_of(folder: Location) -> str | None:
    return next((task for task, record in _RECORDS.items() if (folder / record).exists()), None)


@contextmanager
def model_folder(name: str, storage: Location, task: str) -> Iterator[Path]:
    """`name` is a folder, a URI, an experiment or EXPERIMENT/DATASET. A download lasts for the block."""
    with _from_mlflow(name, storage) if name.startswith("models:/") else _locate(name, storage).reading() as folder:
        if (found := task_of(Location(str(folder)))) not in (task, None):
            raise InputError(f"{name} is a model for {found}, not {task}. Use it with `sentlab` {_COMMANDS[found]}.")
        yield folder


def _locate(name: str, storage: Location) -> Location:
    place = Location.parse(name)
    is_there = place.exists()
    if is_there and task_of(place):
        return place
    if is_there and (place / "plan.json").exists():  # an experiment's folder
        return _best(Experiment.load(Location(place.uri.rsplit("/", 2)[0]), place.name), "")
    experiment, _, dataset = name.partition("/")
    if experiment in (names := experiment_names(storage)):
        return _best(Experiment.load(storage, experiment), dataset)
    if is_there:
        return place  # its loader says what it lacks
    raise InputError(
        f"There is no model at {place}, and the storage {storage} has no experiment of that name."
        f"{suggestion(name, names)} Give an experiment's name, or a model_path from results.json."
    )


def _best(experiment: Experiment, dataset: str) -> Location:
    names = list(experiment.datasets)
    if dataset not in names and (dataset or len(names) > 1):
        choices = ", ".join(f"{experiment.name}/{name}" for name in names)
        raise InputError(f"{experiment.name} has a best model for each of its data sets. Choose from {choices}.")
    best = experiment.best(experiment.entries()).get(dataset or names[0])
    if not best or not best["model_path"]:
        raise InputError(f"{experiment.name} has no finished trial that still has its model. Run it first.")
    return Location(best["model_path"])


@contextmanager
def _from_mlflow(uri: str, storage: Location) -> Iterator[Path]:
    from jobs.tracking.models import download
    from jobs.tracking.store import Store

    with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
        yield download(Store.of(storage), uri, scratch)

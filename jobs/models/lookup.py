"""Finds the model or the experiment that a user's name means, for the commands and for Python alike."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from corpora.errors import InputError, Unreadable, first_line
from corpora.saved_model import PLAIN_MANIFEST
from jobs.registry import task_named, task_of, task_of_model, tasks
from jobs.results.best import best_by_dataset
from jobs.results.damage import how_to_train_again, model_fault, with_damaged_model
from jobs.results.plans import earlier_plan, known_name, open_experiment
from jobs.spec.schema import suggestion
from jobs.store.experiment import PLAN, Experiment, experiment_names
from jobs.store.location import Location
from jobs.store.records import TrialRecord
from jobs.task import Task
from jobs.terminal import note

MLFLOW_SCHEME = "models:/"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?", re.ASCII)

Name = str | os.PathLike[str]


class Origin(NamedTuple):
    """The trial that made a model."""

    experiment: Experiment
    record: TrialRecord


@dataclass(frozen=True)
class Model:
    task: Task
    folder: Path  # on this machine
    stored_at: Location | None = None  # None for a built-in model, or a download from MLflow or the hub
    experiment: Experiment | None = None  # if it was named by one

    def origin(self) -> Origin | None:
        return trial_of(self.stored_at, self.experiment) if self.stored_at else None


class _Place(NamedTuple):
    """A `Model` whose task is yet to be read."""

    folder: Path
    stored_at: Location | None = None
    experiment: Experiment | None = None


@contextmanager
def found_model(name: Name, storage: Location, task: str | None = None, *, trust_code: bool = False) -> Iterator[Model]:
    """Yields the model of that name, which must be the `task`'s if one is given. Its folder lasts for the block.

    `name` is a folder, a URI, EXPERIMENT[/DATASET][/VARIANT], built in, or a hub id. A Path is neither of the last two.
    """
    with _locate(name, storage, trust_code) as place:
        if place.experiment and not place.experiment.plugin:
            found: Task | None = task_of(place.experiment)
        else:  # a plug-in's code is in its model
            found = task_of_model(place.folder, trust_code=trust_code) or (task_named(task) if task else None)
        if not found:
            raise InputError(
                f"{name} holds no model of sentlab's. Give an experiment's name, or a model_path from results.json."
            )
        model = Model(found, *place)
        if task and found is not task_named(task):
            commands = " or ".join(command.__name__ for command in found.commands)
            use = f"`sentlab` {commands}" if commands else "`sentlab.load` in Python"
            raise InputError(f"{name} is a model for {found.name}, not {task}. Use it with {use}.")
        yield model


def storage_of(model: Location) -> Location | None:
    """Returns the storage of a model that lies at STORAGE/trials/ID/OUTPUTS/model."""
    parts = model.uri.rsplit("/", 4)
    return Location(parts[0]) if len(parts) == 5 and parts[1] == "trials" else None


def trial_of(model: Location, likely: Experiment | None = None) -> Origin | None:
    """Returns the trial that made the model, if it lies in a storage where an experiment lists that trial."""
    if not (storage := storage_of(model)):
        return None
    trial_id = model.uri.split("/")[-3]

    def experiments() -> Iterator[Experiment]:
        if likely:
            yield likely
        for name in experiment_names(storage):
            with suppress(InputError):  # another experiment's damage is no reason to stop
                yield open_experiment(storage, name)

    for experiment in experiments():
        for record in experiment.records(trial for trial in experiment.trials if trial.id == trial_id):
            if record.model_path == str(model):
                return Origin(experiment, record)
    return None


def find_experiment(name: Name, storage: Location) -> Experiment:
    """Returns the experiment with the trials that the name chooses. A model's folder means the one that it is from."""
    name = os.fsdecode(name)
    if name.startswith(MLFLOW_SCHEME):
        raise InputError(f"{name} is a model in MLflow, and no experiment. Give an experiment's name or folder.")
    place = Location.parse(name)
    if name and (place / PLAN).exists():
        return _experiment_at(place)
    if name and _has_manifest(place):
        if not (origin := trial_of(place)):
            raise InputError(f"{place} is a model that no experiment lists. Give an experiment's name or folder.")
        return origin.experiment
    first, _, choice = name.partition("/")
    experiment = open_experiment(storage, known_name(storage, first, ()))
    if choice not in (choices := _choices(experiment)):
        listed = ", ".join(f"{first}/{other}" for other in choices if other)
        raise InputError(f"{first} has no data set or variant {choice}. Choose from {listed}.")
    dataset, part = choices[choice]
    return replace(experiment, trials=[trial for trial in part.trials if dataset in (None, trial.dataset)])


def _manifest_names() -> list[str]:
    """Returns the plain one first, as the files that it lists may have any name, such as model.json."""
    return list(dict.fromkeys([PLAIN_MANIFEST, *(task.model_record for task in tasks().values())]))


def _has_manifest(place: Location) -> bool:
    return any((place / name).exists() for name in _manifest_names())


def _experiment_at(folder: Location) -> Experiment:
    return open_experiment(Location(folder.uri.rsplit("/", 2)[0]), folder.name)


def _locate(given: Name, storage: Location, trust_code: bool) -> AbstractContextManager[_Place]:
    name, is_path = os.fsdecode(given), not isinstance(given, str)
    if name.startswith(MLFLOW_SCHEME):
        return _from_mlflow(name, storage)
    place = Location.parse(name)
    is_there = bool(name) and place.exists()
    if is_there and _has_manifest(place):
        return _at(place)
    if is_there and (place / PLAN).exists():
        return _best(_experiment_at(place), "")
    experiment, _, choice = name.partition("/")
    if experiment in (names := experiment_names(storage)):
        return _best(open_experiment(storage, experiment), choice)
    for task in tasks().values():
        if not is_path and name.partition(":")[0] in task.built_in:
            return _built_in(task, name)
    if is_there:
        return _at(place)  # its loader says what it lacks
    missing = f"There is no model at {place}, and the storage {storage} has no experiment of that name."
    if names:
        missing += f" It has {', '.join(names)}.{suggestion(experiment, names) or suggestion(name, names)}"
    is_hub_id = not is_path and _HUB_ID.fullmatch(name) is not None and ".." not in name
    # From the wrong folder, EXPERIMENT/DATASET looks like a hub id. That must not run a stranger's code.
    if is_hub_id and ("@" in name or not (trust_code or _is_a_slip(name, storage))):
        try:
            folder = _hub_folder(name)
        except _NotOnTheHub as error:
            raise InputError(f"{missing} {error}") from error
        note(f"{name} is a model from the hub.")
        return nullcontext(_Place(folder))
    on_the_hub = f" For a model on the hub, write {name}@main." if is_hub_id else ""
    raise InputError(f"{missing} Give an experiment's name, or a model_path from results.json.{on_the_hub}")


def _is_a_slip(name: str, storage: Location) -> bool:
    """Returns whether the name is nearly a path's or an experiment's, and so must not fetch a stranger's model."""
    first, _, choice = name.partition("/")
    if Path(first).is_dir():
        return True
    for similar in get_close_matches(first.lower(), experiment_names(storage)):
        with suppress(InputError):  # another experiment's damage is no reason to stop
            if choice in _choices(open_experiment(storage, similar)):
                return True
    return False


@contextmanager
def _at(place: Location) -> Iterator[_Place]:
    with place.reading() as folder:
        yield _Place(folder, place)


@contextmanager
def _built_in(task: Task, name: str) -> Iterator[_Place]:
    with tempfile.TemporaryDirectory(prefix="sentlab-") as folder:
        task.save_built_in(name, Path(folder))
        yield _Place(Path(folder))


@contextmanager
def _from_mlflow(uri: str, storage: Location) -> Iterator[_Place]:
    from jobs.tracking.backend import TrackingBackend
    from jobs.tracking.models import download

    with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
        yield _Place(download(TrackingBackend.of(storage), uri, scratch))


@contextmanager
def _best(experiment: Experiment, choice: str) -> Iterator[_Place]:
    """Yields the best model that is not damaged. `choice` is what follows the experiment's name."""
    experiment = _last_with_results(experiment, choice)
    choices = _choices(experiment)
    dataset, part = choices.get(choice, (None, experiment))
    if dataset is None:
        names = ", ".join(f"{experiment.name}/{name}" for name, (own, _) in choices.items() if name and own)
        each = "data sets and variants" if experiment.variants else "data sets"
        raise InputError(f"{experiment.name} has a best model for each of its {each}. Choose from {names}.")
    records, faults = part.records(), list[str]()
    while (best := best_by_dataset(part, records).get(dataset)) and best.model_path:
        with Location(best.model_path).reading() as folder:
            if not (fault := model_fault(experiment, folder, best.model_path)):
                if faults:
                    note(f"{' '.join(faults)} Using the next best seed: {best.model_path}")
                yield _Place(folder, Location(best.model_path), experiment)
                return
        faults.append(fault)
        records = with_damaged_model(experiment, records, best.trial, fault)
    if not best:
        raise InputError(f"{experiment.name} has no best trial yet, as too few have finished. Run it first.")
    lost = " ".join(faults) or f"The best model of {experiment.name} was removed."
    raise InputError(f"{lost} A run leaves a finished trial as it is. {how_to_train_again(experiment, best.trial)}")


def _choices(experiment: Experiment) -> dict[str, tuple[str | None, Experiment]]:
    """Returns, for all that may follow the experiment's name, its data set and its part of the experiment.

    The data set is None where the name leaves several.
    """
    variants = {variant: part for variant, part in experiment.parts().items() if variant}
    if ensembles := [trial for trial in experiment.trials if trial.members]:
        variants.setdefault("ensemble", replace(experiment, trials=ensembles))
    only = next(iter(experiment.datasets)) if len(experiment.datasets) == 1 else None
    choices = {"": (only, experiment)} | {variant: (only, part) for variant, part in variants.items()}
    for dataset in experiment.datasets:
        choices[dataset] = dataset, experiment
        choices |= {f"{dataset}/{variant}": (dataset, part) for variant, part in variants.items()}
    return choices


def _last_with_results(experiment: Experiment, choice: str) -> Experiment:
    """Returns the experiment, or its earlier plan while only that has a best model."""

    def has_results(plan: Experiment) -> bool:
        dataset, part = _choices(plan).get(choice, (None, plan))
        best = best_by_dataset(part, part.records())
        return dataset in best if choice else bool(best)

    earlier = earlier_plan(experiment)
    if earlier and not has_results(experiment) and has_results(earlier):
        note(f"{experiment.name} as last run has no best model yet. Using that of its earlier spec.")
        return earlier
    return experiment


class _NotOnTheHub(InputError):
    """The hub or its cache does not give what was asked for."""


def _hub_folder(name: str) -> Path:
    """Returns the model's folder in the hub's cache. Only its manifest is fetched until that is known to be ours."""
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    with _asking_the_hub():
        folder = _fetch_manifest(repository, revision or None)
    try:
        if task := task_of_model(folder):
            task.manifest(folder)
    except Unreadable:
        raise
    except InputError as error:
        cause = str(error).replace(str(folder), name)
        raise InputError(f"{name} on the hub is not a model of sentlab's: {cause}") from error
    with _asking_the_hub():
        # The folder is named by the manifest's commit, which a branch may have moved on from by now.
        return Path(snapshot_download(repository, revision=folder.name))


def _fetch_manifest(repository: str, revision: str | None) -> Path:
    """Returns the folder in the hub's cache that now has the manifest."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    unanswered = None
    for name in _manifest_names():
        try:
            return Path(hf_hub_download(repository, name, revision=revision)).parent
        except LocalEntryNotFoundError as error:  # the cache may still have another task's manifest
            unanswered = error
        except EntryNotFoundError:
            continue
    if unanswered:
        cause = first_line(unanswered.__cause__ or unanswered)
        raise _NotOnTheHub(f"The hub can't be asked, and its cache has no such model of sentlab's ({cause}).")
    raise InputError(
        f"{repository} on the hub is not a model of sentlab's: it has no {' or '.join(_manifest_names())}. "
        "Give one that `sentlab export` wrote, or train from this one in a spec."
    )


@contextmanager
def _asking_the_hub() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the hub's client and its HTTP library share no exception
        if isinstance(error, OSError) and error.filename:
            raise  # the cache's disk is at fault
        raise _NotOnTheHub(
            f"The hub does not give it ({first_line(error)}). A private or gated model needs `hf auth login`."
        ) from error

"""From what a user calls a model to its folder on this machine."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from corpora.errors import InputError, Unreadable, first_line
from jobs.registry import task_of_built_in, task_of_model, tasks
from jobs.results.best import best_by_dataset
from jobs.results.damage import how_to_train_again, model_fault, with_damaged_model
from jobs.results.plans import earlier_plan, open_experiment
from jobs.spec.schema import suggestion
from jobs.store.experiment import PLAN, Experiment, experiment_names
from jobs.store.location import Location
from jobs.store.records import TrialRecord
from jobs.task import Task
from jobs.terminal import note

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?", re.ASCII)


@dataclass(frozen=True)
class FoundModel:
    folder: Path  # on this machine
    stored_at: Location | None = None  # None for a built-in model, or a download from MLflow or the hub
    experiment: Experiment | None = None  # if it was named by one


@contextmanager
def found_model(name: str, storage: Location, *, trust_code: bool = False) -> Iterator[FoundModel]:
    """`name` is a folder, a URI, EXPERIMENT[/DATASET][/VARIANT], built in or a hub id. It lasts for the block."""
    with _from_mlflow(name, storage) if name.startswith("models:/") else _locate(name, storage, trust_code) as found:
        yield found


@contextmanager
def model_folder(name: str, storage: Location, task: str, *, trust_code: bool = False) -> Iterator[Path]:
    with found_model(name, storage, trust_code=trust_code) as model:
        if (found := task_of_model(Location(str(model.folder)))) and found.name != task:
            commands = " or ".join(command.__name__ for command in found.commands)
            raise InputError(f"{name} is a model for {found.name}, not {task}. Use it with `sentlab` {commands}.")
        yield model.folder


def trial_of(model: FoundModel) -> tuple[Experiment, TrialRecord] | None:
    """The trial that made the model, if it still lies in a storage where an experiment lists that trial."""
    if not model.stored_at or len(parts := model.stored_at.uri.rsplit("/", 4)) < 5 or parts[1] != "trials":
        return None
    storage, trial_id = Location(parts[0]), parts[2]

    def experiments() -> Iterator[Experiment]:
        if model.experiment:
            yield model.experiment
        for name in experiment_names(storage):
            with suppress(InputError):  # another experiment's damage is no reason to stop
                yield open_experiment(storage, name)

    for experiment in experiments():
        for record in experiment.records(trial for trial in experiment.trials if trial.id == trial_id):
            if record.model_path == str(model.stored_at):
                return experiment, record
    return None


def _locate(name: str, storage: Location, trust_code: bool) -> AbstractContextManager[FoundModel]:
    place = Location.parse(name)
    is_there = place.exists()
    if is_there and task_of_model(place):
        return _at(place)
    if is_there and (place / PLAN).exists():  # an experiment's folder
        return _best(open_experiment(Location(place.uri.rsplit("/", 2)[0]), place.name), "")
    experiment, _, choice = name.partition("/")
    if experiment in (names := experiment_names(storage)):
        return _best(open_experiment(storage, experiment), choice)
    if task := task_of_built_in(name):
        return _built_in(task, name)
    if is_there:
        return _at(place)  # its loader says what it lacks
    missing = f"There is no model at {place}, and the storage {storage} has no experiment of that name."
    missing += suggestion(experiment, names) or suggestion(name, names)
    # From the wrong folder, EXPERIMENT/DATASET looks like a hub id. That must not run a stranger's code.
    if _is_for_the_hub(name, storage) and ("@" in name or not trust_code):
        try:
            folder = hub_folder(name)
            note(f"{name} is a model from the hub.")
            return nullcontext(FoundModel(folder))
        except NotOnTheHub as error:
            raise InputError(f"{missing} {error}") from error
    on_the_hub = f" For a model on the hub, write {name}@main." if is_hub_id(name) else ""
    raise InputError(f"{missing} Give an experiment's name, or a model_path from results.json.{on_the_hub}")


def _is_for_the_hub(name: str, storage: Location) -> bool:
    """Of a name that means nothing here. A slip in a path or an experiment must not fetch a stranger's model."""
    if not is_hub_id(name):
        return False
    if "@" in name:
        return True
    first, _, choice = name.partition("/")
    if Path(first).is_dir():
        return False
    for similar in get_close_matches(first.lower(), experiment_names(storage)):
        with suppress(InputError):  # another experiment's damage is no reason to stop
            if choice in _choices(open_experiment(storage, similar)):
                return False
    return True


@contextmanager
def _built_in(task: Task, name: str) -> Iterator[FoundModel]:
    with tempfile.TemporaryDirectory(prefix="sentlab-") as folder:
        task.save_built_in(name, Path(folder))
        yield FoundModel(Path(folder))


@contextmanager
def _at(place: Location) -> Iterator[FoundModel]:
    with place.reading() as folder:
        yield FoundModel(folder, place)


@contextmanager
def _best(experiment: Experiment, choice: str) -> Iterator[FoundModel]:
    """The best model that is not damaged. `choice` is what follows the experiment's name."""
    experiment = _last_with_results(experiment, choice)
    if choice not in (choices := _choices(experiment)):
        names = ", ".join(f"{experiment.name}/{name}" for name in choices if name)
        each = "data sets and variants" if experiment.variants else "data sets"
        raise InputError(f"{experiment.name} has a best model for each of its {each}. Choose from {names}.")
    dataset, part = choices[choice]
    records, faults = part.records(), list[str]()
    while (best := best_by_dataset(part, records).get(dataset)) and best.model_path:
        with Location(best.model_path).reading() as folder:
            if not (fault := model_fault(experiment.task, folder, best.model_path)):
                if faults:
                    note(f"{' '.join(faults)} Using the next best seed: {best.model_path}")
                yield FoundModel(folder, Location(best.model_path), experiment)
                return
        faults.append(fault)
        records = with_damaged_model(experiment, records, best.trial, fault)
    if not best:
        raise InputError(f"{experiment.name} has no best trial yet, as too few have finished. Run it first.")
    lost = " ".join(faults) or f"The best model of {experiment.name} was removed."
    raise InputError(f"{lost} A run leaves a finished trial as it is. {how_to_train_again(experiment, best.trial)}")


def _choices(experiment: Experiment) -> dict[str, tuple[str, Experiment]]:
    """All that may follow the experiment's name, with the data set and the part of the experiment that it means."""
    variants = {variant: part for variant, part in experiment.parts().items() if variant}
    if ensembles := [trial for trial in experiment.trials if trial.members]:
        variants.setdefault("ensemble", replace(experiment, trials=ensembles))
    choices = {}
    if len(experiment.datasets) == 1:
        (only,) = experiment.datasets
        choices = {"": (only, experiment)} | {variant: (only, part) for variant, part in variants.items()}
    for dataset in experiment.datasets:
        choices[dataset] = dataset, experiment
        choices |= {f"{dataset}/{variant}": (dataset, part) for variant, part in variants.items()}
    return choices


def _last_with_results(experiment: Experiment, choice: str) -> Experiment:
    def has_results(plan: Experiment) -> bool:
        if choice not in (choices := _choices(plan)):
            return not choice and bool(best_by_dataset(plan, plan.records()))
        dataset, part = choices[choice]
        return dataset in best_by_dataset(part, part.records())

    earlier = earlier_plan(experiment)
    if earlier and not has_results(experiment) and has_results(earlier):
        note(f"{experiment.name} as last run has no best model yet. Using that of its earlier spec.")
        return earlier
    return experiment


@contextmanager
def _from_mlflow(uri: str, storage: Location) -> Iterator[FoundModel]:
    from jobs.tracking.backend import TrackingBackend
    from jobs.tracking.models import download

    with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
        yield FoundModel(download(TrackingBackend.of(storage), uri, scratch))


class NotOnTheHub(InputError):
    """The hub or its cache does not give what was asked for."""


def is_hub_id(name: str) -> bool:
    return _HUB_ID.fullmatch(name) is not None and ".." not in name


def hub_folder(name: str) -> Path:
    """The model's folder in the hub's cache. Nothing but its record is fetched until that is known to be ours."""
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    with _asking_the_hub():
        task, folder = _fetch_record(repository, revision or None)
    try:
        task.describe(folder)
    except Unreadable:
        raise
    except InputError as error:
        cause = str(error).replace(str(folder), name)
        raise InputError(f"{name} on the hub is not a model of sentlab's: {cause}") from error
    with _asking_the_hub():
        # The folder is named by the record's commit, which a branch may have moved on from by now.
        return Path(snapshot_download(repository, revision=folder.name))


def _fetch_record(repository: str, revision: str | None) -> tuple[Task, Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    unanswered = None
    for task in tasks().values():
        try:
            return task, Path(hf_hub_download(repository, task.model_record, revision=revision)).parent
        except LocalEntryNotFoundError as error:  # the cache may still have another task's record
            unanswered = error
        except EntryNotFoundError:
            continue
    if unanswered:
        cause = first_line(unanswered.__cause__ or unanswered)
        raise NotOnTheHub(f"The hub can't be asked, and its cache has no such model of sentlab's ({cause}).")
    records = " or ".join(task.model_record for task in tasks().values())
    raise InputError(
        f"{repository} on the hub is not a model of sentlab's: it has no {records}. "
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
        raise NotOnTheHub(
            f"The hub does not give it ({first_line(error)}). A private or gated model needs `hf auth login`."
        ) from error

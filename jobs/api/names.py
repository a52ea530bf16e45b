"""From the names that a user passes to a storage, a model's name and an experiment."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from corpora.errors import InputError
from jobs.models.lookup import FoundModel, is_hub_id, trial_of
from jobs.registry import task_of_built_in, task_of_model
from jobs.results.plans import open_experiment
from jobs.spec.loading import default_storage
from jobs.spec.schema import suggestion
from jobs.store.experiment import PLAN, Experiment, experiment_names
from jobs.store.location import Location
from jobs.store.trials import Trial

MLFLOW_SCHEME = "models:/"


def find_storage(given: Any) -> Location:
    if given is None:
        return Location.parse(default_storage())
    if not (text := _text(given)):
        raise InputError(f"storage is a folder, or an s3:// or gs:// URI, and not {given!r:.80}.")
    return Location.parse(text)


def model_name(given: Any, storage: Location) -> str:
    """As the command line would get it. One that can't mean a model is refused here, with the choices."""
    name = _text(given)
    if name.startswith(MLFLOW_SCHEME) or (name and Location.parse(name).exists()):
        return name
    if name.partition("/")[0] in experiment_names(storage):
        return name
    if isinstance(given, str) and (is_hub_id(name) or task_of_built_in(name)):  # a Path means a folder
        return name
    raise _unknown("model or experiment", given, storage)


def find_experiment(given: Any, storage: Location) -> Experiment:
    """With only those of its trials that the name chooses. A model's folder means the experiment that it is from."""
    if not (name := _text(given)):
        raise _unknown("experiment", given, storage)
    if name.startswith(MLFLOW_SCHEME):
        raise _unknown("experiment, but at most a model in MLflow, called", given, storage)
    place = Location.parse(name)
    if (place / PLAN).exists():
        return open_experiment(Location(place.uri.rsplit("/", 2)[0]), place.name)
    if task_of_model(place):
        if not (known := trial_of(FoundModel(Path(place.path), place))):
            raise InputError(f"{place} is a model that no experiment lists. Give an experiment's name or folder.")
        return known[0]
    first, _, choice = name.partition("/")
    if first not in experiment_names(storage):
        raise _unknown("experiment", given, storage)
    experiment = open_experiment(storage, first)
    return _narrowed(experiment, choice) if choice else experiment


def _narrowed(experiment: Experiment, choice: str) -> Experiment:
    choices: dict[str, list[Trial]] = {}
    for trial in experiment.trials:
        parts = [trial.variant] if trial.variant else []
        if trial.members and "ensemble" not in experiment.variants:
            parts.append("ensemble")
        names = [trial.dataset, *(f"{trial.dataset}/{part}" for part in parts)]
        names += [part for part in parts if part not in experiment.datasets]
        for name in names:
            choices.setdefault(name, []).append(trial)
    if choice not in choices:
        listed = ", ".join(f"{experiment.name}/{name}" for name in choices)
        raise InputError(f"{experiment.name} has no data set or variant {choice}. Choose from {listed}.")
    return replace(experiment, trials=choices[choice])


def _text(given: Any) -> str:
    """Empty for anything but a text or a path."""
    return os.fsdecode(given) if isinstance(given, str | os.PathLike) else ""


def _unknown(kind: str, given: Any, storage: Location) -> InputError:
    if names := experiment_names(storage):
        known = f"has {', '.join(names)}.{suggestion(_text(given), names)}"
    else:
        known = "has no experiments. Pass storage=, or set SENTLAB_STORAGE."
    return InputError(f"There is no {kind} {_text(given) or given!r:.200}. The storage {storage} {known}")

"""An experiment's runs, logged models and artifacts in MLflow, less what is registered or is someone else's."""

import os
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from jobs.store.location import Location
from jobs.store.references import References
from jobs.tracking.backend import ARTIFACTS, TrackingBackend, any_stage, artifact_folder, every, is_active
from jobs.tracking.contents import EXPERIMENT, PARENT_RUN, TRIAL
from jobs.tracking.experiments import OWNER, Owner

_VERSIONS = "mlflow.modelVersions"  # registering sets it, also where the registry is another server
_OF_DATABRICKS = "dbfs:"  # MLflow can't delete artifacts there

_NEED_A_NAME = ("databricks", "uc:")  # these registries list the versions of one model at a time
_PAGE = 1000  # versions; MLflow's default is ten times that


@dataclass(frozen=True)
class _Share:
    """What goes and what stays of one MLflow experiment."""

    experiment: Any
    name: str  # in MLflow, before any removal
    runs: list[Any]
    models: list[Any]
    kept_runs: list[Any]  # ours, but something outside the experiment needs them
    kept_models: list[Any]
    foreign: list[str]  # the ids of runs and models that a user or another storage has there


class Tracked:
    """What one tracking backend has of an experiment. Building one changes no run.

    `others` is all that is needed beside the experiment, and `trials` are all that the storage has or had.
    """

    def __init__(self, backend: TrackingBackend, name: str, others: References, trials: Collection[str]) -> None:
        self.backend, self._others, self._owner = backend, others, Owner(backend)
        self._known = {*trials, EXPERIMENT}
        self._names = [name, *self._owner.second_names(name)]
        with backend.answering():
            self._client = backend.client()
            self._versions = _registered_versions(backend)
            experiments = list(every(partial(self._client.search_experiments, view_type=any_stage())))
            self._shares = [share for found in experiments if (share := self._share(found))]
            self._folders = [folder for own in self._names for folder in self._artifact_folders(own, experiments)]
            self.size = sum(folder.size() for folder in self._folders) + sum(map(_size, self._repositories()))

    @property
    def registered(self) -> References:
        return _sources(self._versions)

    @property
    def trials(self) -> frozenset[str]:
        """Returns the trials that have runs. Of an earlier spec's, a storage without a history knows only here."""
        runs = [run for share in self._shares for run in (*share.runs, *share.kept_runs)]
        return frozenset(run.data.tags[TRIAL] for run in runs if TRIAL in run.data.tags)

    @property
    def run_count(self) -> int:
        return sum(is_active(run.info) for share in self._shares for run in share.runs)

    @property
    def model_count(self) -> int:
        return sum(len(share.models) for share in self._shares)

    @property
    def notes(self) -> Iterator[str]:
        for share in self._shares:
            for model in share.kept_models:
                yield f"The MLflow model {model.model_uri} stays, as it is registered or a spec names it."
            if share.kept_runs and not share.kept_models:
                yield f"{len(share.kept_runs)} MLflow runs stay, as a registered model comes from them."
            if share.foreign:
                yield f"The MLflow experiment stays, for {len(share.foreign)} runs or models from elsewhere."
            if any(run.info.artifact_uri.startswith(_OF_DATABRICKS) for run in share.runs):
                yield "The runs' files stay until Databricks purges the deleted runs, as MLflow can't delete them."

    def remove(self) -> None:
        """Removes it. After any step a new run finds nothing half removed, and a new `Tracked` all that is left."""
        with self.backend.answering():
            for share in self._shares:
                self._hide(share)
            for repository in self._repositories():
                repository.delete_artifacts()
        for folder in self._folders:
            folder.remove()
        with self.backend.answering():
            for share in self._shares:
                self._close(share)

    def _hide(self, share: _Share) -> None:
        """Deletes the runs, and takes our tags from all that stays, by which a run would take it up again."""
        is_deleted = not is_active(share.experiment)
        if is_deleted:  # only an active one can be renamed. This brings its runs back too
            self._client.restore_experiment(share.experiment.experiment_id)
        for model in (*share.models, *share.kept_models):
            if TRIAL in model.tags:
                self._client.delete_logged_model_tag(model.model_id, TRIAL)
        for run in share.runs:
            if is_deleted or is_active(run.info):
                self._client.delete_run(run.info.run_id)
        for run in share.kept_runs:
            for tag in (TRIAL, PARENT_RUN):
                if tag in run.data.tags and (is_deleted or is_active(run.info)):
                    self._client.delete_tag(run.info.run_id, tag)

    def _close(self, share: _Share) -> None:
        for model in share.models:
            self._client.delete_logged_model(model.model_id)
        if share.foreign:
            return
        # A deleted experiment keeps its name, and a run of that name would restore it with all its runs.
        self._client.rename_experiment(share.experiment.experiment_id, _removed_name(share.name, share.experiment))
        if not share.kept_runs and not share.kept_models:
            self._client.delete_experiment(share.experiment.experiment_id)

    def _first_name(self, experiment: Any) -> str | None:
        """Returns which of this experiment's names it has, or had if it was removed and still holds a model."""
        for name in map(self.backend.experiment_name, self._names):
            if experiment.name == name or (
                experiment.name == _removed_name(name, experiment) and is_active(experiment)
            ):
                return name
        return None

    def _share(self, experiment: Any) -> _Share | None:
        if not (name := self._first_name(experiment)):
            return None
        ids = [experiment.experiment_id]
        runs = list(every(partial(self._client.search_runs, ids, run_view_type=any_stage())))
        if not self._owner.may_use(experiment, runs):
            return None
        models = list(every(partial(self._client.search_logged_models, ids)))
        ours = {run.info.run_id for run in self._own_runs(runs)}
        kept_models = [
            own for own in models if _VERSIONS in own.tags or self._is_needed(own.model_id, f"models/{own.model_id}")
        ]
        kept = {model.source_run_id for model in kept_models}
        kept |= {run.info.run_id for run in runs if self._is_needed(run.info.run_id, run.info.run_id)}
        kept -= {run.info.run_id for run in runs if OWNER in run.data.tags} - ours  # still another storage's
        models = [model for model in models if model.model_id not in {own.model_id for own in kept_models}]
        foreign = [run.info.run_id for run in runs if run.info.run_id not in ours | kept and is_active(run.info)]
        foreign += [model.model_id for model in models if model.source_run_id not in ours | kept]
        return _Share(
            experiment,
            name,
            [run for run in runs if run.info.run_id in ours - kept],
            [model for model in models if model.source_run_id in ours],
            [run for run in runs if run.info.run_id in kept and (run.info.run_id in ours or not foreign)],
            [model for model in kept_models if model.source_run_id in ours or not foreign],
            foreign,
        )

    def _own_runs(self, runs: list[Any]) -> list[Any]:
        """Returns this storage's runs. A clone of the disk has the same ids, and shows by a trial unknown here."""
        own = self._owner.own_runs(runs)
        trials = {run.data.tags[TRIAL] for run in own if TRIAL in run.data.tags and is_active(run.info)}
        if self.backend.is_in_storage or trials <= self._known:
            return own
        return [run for run in own if run.data.tags.get(TRIAL) in self._known - {EXPERIMENT}]

    def _is_needed(self, key: str, folder: str) -> bool:
        """Returns whether the run or logged model `key`, whose artifacts are in `folder`, is registered or named."""
        if any(key in (own.run_id, own.model_id) or key in (own.source or "") for own in self._versions):
            return True
        return any(self._others.names(f"{ARTIFACTS}/{name}/{folder}") for name in self._names)

    def _artifact_folders(self, name: str, experiments: list[Any]) -> list[Location]:
        """Returns the folders that go. Those that the database names are, in a copied storage, the original's."""
        if not (uri := self.backend.artifact_location(name)):
            return []
        root = artifact_folder(uri)
        folders = {own.name: own for own in root.children() if own.name != "models"}
        folders |= {f"models/{own.name}": own for own in (root / "models").children()}
        going = {run.info.run_id for share in self._shares for run in share.runs}
        going |= {model.model_id for share in self._shares for model in share.models}
        ours = {share.experiment.experiment_id for share in self._shares}
        is_shared = any(share.foreign for share in self._shares) or any(
            Path(own.artifact_location).name == Path(uri).name and is_active(own) and own.experiment_id not in ours
            for own in experiments
        )
        if self.backend.is_in_storage and not is_shared:  # also what a deleted database has left behind
            kept = {run.info.run_id for share in self._shares for run in share.kept_runs}
            kept |= {model.model_id for share in self._shares for model in share.kept_models}
            going = {own.name for place, own in folders.items() if not self._is_needed(own.name, place)} - kept
        chosen = [folder for folder in folders.values() if folder.name in going]
        return [root] if len(chosen) == len(folders) else chosen

    def _repositories(self) -> Iterator[Any]:
        """Yields the artifacts that go of a server, which keeps them in a place of its own."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        for share in () if self.backend.artifact_location(self._names[0]) else self._shares:
            uris = [*(run.info.artifact_uri for run in share.runs), *(own.artifact_location for own in share.models)]
            for uri in (own for own in uris if not own.startswith(_OF_DATABRICKS)):
                repository = get_artifact_repository(uri, tracking_uri=self.backend.uri)
                if repository.list_artifacts():
                    yield repository


def _removed_name(name: str, experiment: Any) -> str:
    return f"{name} (removed {experiment.experiment_id})"


def _size(repository: Any, folder: str | None = None) -> int:
    entries = repository.list_artifacts(folder)
    return sum(_size(repository, own.path) if own.is_dir else own.file_size or 0 for own in entries)


def _registered_versions(backend: TrackingBackend) -> list[Any]:
    client = backend.client()
    if not (os.environ.get("MLFLOW_REGISTRY_URI") or backend.uri).startswith(_NEED_A_NAME):
        return list(every(client.search_model_versions))

    def versions(model: Any) -> list[Any]:
        quote = '"' if "'" in model.name else "'"  # a filter has no escapes
        return list(every(partial(client.search_model_versions, max_results=_PAGE), f"name={quote}{model.name}{quote}"))

    with ThreadPoolExecutor(8) as askers:
        return [version for found in askers.map(versions, every(client.search_registered_models)) for version in found]


def registered_references(storage: Location) -> References:
    """Returns what the registered models need. Raises an InputError if MLflow can't be asked."""
    versions = []
    for backend in TrackingBackend.all_of(storage):
        with backend.answering():
            versions += _registered_versions(backend)
    return _sources(versions)


def _sources(versions: list[Any]) -> References:
    """Returns the paths that were registered, any of which may be a trial's folder."""
    return References.to("path", (version.source for version in versions if version.source))

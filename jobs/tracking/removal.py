"""An experiment's runs, logged models and artifacts in MLflow, less what is registered or is someone else's."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from jobs.store.location import Location
from jobs.store.uses import Uses
from jobs.tracking.index import PARENT_RUN, ROW, is_from_elsewhere
from jobs.tracking.pages import every
from jobs.tracking.store import Store

_OURS = "sentlab."  # starts a tag of each run that we make
_TRIAL = "sentlab.trial"
_PARENT_RUN = "mlflow.parentRunId"
_VERSIONS = "mlflow.modelVersions"  # registering sets it, also where the registry is another server


@dataclass(frozen=True)
class _Share:
    """What goes and what stays of one MLflow experiment."""

    experiment: Any
    runs: list[Any]
    models: list[Any]
    kept_runs: list[Any]  # ours, but something outside the experiment needs them
    kept_models: list[Any]
    foreign: list[str]  # the ids of runs and models that a user or another storage has there


class Tracked:
    """Building one changes no run. `own` is what the experiment uses, and `others` what all other experiments do."""

    def __init__(self, store: Store, name: str, own: Uses, others: Uses) -> None:
        self.store, self._name, self._own, self._others = store, name, own, others
        with store.answering():
            self._client = store.client()
            self._versions = list(every(self._client.search_model_versions))
            experiments = list(every(partial(self._client.search_experiments, view_type=_any_stage())))
            self._shares = [self._share(found) for found in experiments if self._is_ours(found)]
            self._folders = self._artifact_folders(experiments)
            self.size = sum(folder.size() for folder in self._folders) + sum(map(_size, self._repositories()))

    @property
    def registered_paths(self) -> frozenset[str]:
        """A model may be registered straight from a trial's folder."""
        return frozenset(version.source for version in self._versions if version.source)

    @property
    def trials(self) -> frozenset[str]:
        """With those of earlier specs, which a storage from before the history knows of only here."""
        runs = [run for share in self._shares for run in (*share.runs, *share.kept_runs)]
        return frozenset(run.data.tags[_TRIAL] for run in runs if _TRIAL in run.data.tags)

    @property
    def run_count(self) -> int:
        return sum(_is_active(run.info) for share in self._shares for run in share.runs)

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

    def remove(self) -> None:
        """After any step a new run finds nothing half removed, and a new `Tracked` finds all that is left."""
        with self.store.answering():
            for share in self._shares:
                self._hide(share)
            for repository in self._repositories():
                repository.delete_artifacts()
        for folder in self._folders:
            folder.remove()
        with self.store.answering():
            for share in self._shares:
                self._close(share)

    def _hide(self, share: _Share) -> None:
        """A run finds what it has logged by our tags, and would take it up again."""
        is_deleted = not _is_active(share.experiment)
        if is_deleted:  # only an active one can be renamed. This brings its runs back too
            self._client.restore_experiment(share.experiment.experiment_id)
        for model in (*share.models, *share.kept_models):
            if _TRIAL in model.tags:
                self._client.delete_logged_model_tag(model.model_id, _TRIAL)
        for run in share.runs:
            if is_deleted or _is_active(run.info):
                self._client.delete_run(run.info.run_id)
        for run in share.kept_runs:
            for tag in (_TRIAL, _PARENT_RUN):
                if tag in run.data.tags and (is_deleted or _is_active(run.info)):
                    self._client.delete_tag(run.info.run_id, tag)

    def _close(self, share: _Share) -> None:
        for model in share.models:
            self._client.delete_logged_model(model.model_id)
        if share.foreign:
            return
        # A deleted experiment keeps its name, and a run of that name would restore it with all its runs.
        self._client.rename_experiment(share.experiment.experiment_id, self._removed_name(share.experiment))
        if not share.kept_runs and not share.kept_models:
            self._client.delete_experiment(share.experiment.experiment_id)

    def _removed_name(self, experiment: Any) -> str:
        return f"{self.store.experiment_name(self._name)} (removed {experiment.experiment_id})"

    def _is_ours(self, experiment: Any) -> bool:
        if experiment.name == self._removed_name(experiment):
            return _is_active(experiment)
        return bool(experiment.name == self.store.experiment_name(self._name))

    def _share(self, experiment: Any) -> _Share:
        ids = [experiment.experiment_id]
        runs = list(every(partial(self._client.search_runs, ids, run_view_type=_any_stage())))
        models = list(every(partial(self._client.search_logged_models, ids)))
        ours = {run.info.run_id for run in self._our_runs(runs)}
        kept_models = [
            own for own in models if _VERSIONS in own.tags or self._is_needed(own.model_id, f"models/{own.model_id}")
        ]
        kept = {model.source_run_id for model in kept_models}
        kept |= {run.info.run_id for run in runs if self._is_needed(run.info.run_id, run.info.run_id)}
        models = [model for model in models if model.model_id not in {own.model_id for own in kept_models}]
        foreign = [run.info.run_id for run in runs if run.info.run_id not in ours | kept and _is_active(run.info)]
        foreign += [model.model_id for model in models if model.source_run_id not in ours | kept]
        return _Share(
            experiment,
            [run for run in runs if run.info.run_id in ours - kept],
            [model for model in models if model.source_run_id in ours],
            [run for run in runs if run.info.run_id in kept and (run.info.run_id in ours or not foreign)],
            [model for model in kept_models if model.source_run_id in ours or not foreign],
            foreign,
        )

    def _our_runs(self, runs: list[Any]) -> list[Any]:
        """Outside the storage, experiments of one name share an MLflow experiment, whatever their storage."""
        made = [run for run in runs if any(tag.startswith(_OURS) for tag in run.data.tags)]
        live = [run for run in made if _is_active(run.info) and run.data.tags.get(_TRIAL) != "parent"]
        if self.store.is_in_storage or not any(is_from_elsewhere(run.data.tags, self.store.storage) for run in live):
            return made
        mine = [run for run in made if not is_from_elsewhere(run.data.tags, self.store.storage)]
        seeds = {run.info.run_id for run in mine if run.data.tags.get(_TRIAL) in self._own.trials}
        parents = {run.data.tags.get(PARENT_RUN) for run in live if run.info.run_id not in seeds}
        rows = {run.info.run_id for run in mine if ROW in run.data.tags} - parents
        return [run for run in mine if run.info.run_id in seeds | rows]

    def _is_needed(self, key: str, folder: str) -> bool:
        """`key` is the id of a run or a logged model, and `folder` holds its artifacts."""
        if any(key in (own.run_id, own.model_id) or key in (own.source or "") for own in self._versions):
            return True
        return self._others.names(f"mlflow-artifacts/{self._name}/{folder}")

    def _artifact_folders(self, experiments: list[Any]) -> list[Location]:
        """Never those that the database names: in a copied storage, they are the original's."""
        if not (uri := self.store.artifact_location(self._name)):
            return []
        root = Location(url2pathname(urlsplit(uri).path) if uri.startswith("file:") else uri)
        folders = {own.name: own for own in root.children() if own.name != "models"}
        folders |= {f"models/{own.name}": own for own in (root / "models").children()}
        going = {run.info.run_id for share in self._shares for run in share.runs}
        going |= {model.model_id for share in self._shares for model in share.models}
        is_shared = any(share.foreign for share in self._shares) or any(
            Path(own.artifact_location).name == Path(uri).name and _is_active(own) and not self._is_ours(own)
            for own in experiments
        )
        if self.store.is_in_storage and not is_shared:  # also what a deleted database has left behind
            kept = {run.info.run_id for share in self._shares for run in share.kept_runs}
            kept |= {model.model_id for share in self._shares for model in share.kept_models}
            going = {own.name for place, own in folders.items() if not self._is_needed(own.name, place)} - kept
        chosen = [folder for folder in folders.values() if folder.name in going]
        return [root] if len(chosen) == len(folders) else chosen

    def _repositories(self) -> Iterator[Any]:
        """Of a server, which keeps artifacts in a place of its own."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        for share in () if self.store.artifact_location(self._name) else self._shares:
            uris = [*(run.info.artifact_uri for run in share.runs), *(own.artifact_location for own in share.models)]
            for uri in uris:
                repository = get_artifact_repository(uri, tracking_uri=self.store.uri)
                if repository.list_artifacts():
                    yield repository


def _any_stage() -> int:
    from mlflow.entities import ViewType

    return int(ViewType.ALL)


def _is_active(entity: Any) -> bool:
    return bool(entity.lifecycle_stage == "active")


def _size(repository: Any, folder: str | None = None) -> int:
    entries = repository.list_artifacts(folder)
    return sum(_size(repository, own.path) if own.is_dir else own.file_size or 0 for own in entries)

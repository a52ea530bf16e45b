"""Finds or makes a storage's experiment in MLflow, which other storages may log to as well."""

import re
import socket
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from jobs.store.location import Damaged, Location
from jobs.tracking.backend import ARTIFACTS, TrackingBackend, any_stage, artifact_folder, every, is_active
from jobs.tracking.contents import opening_view

_FORMAT = 1
_FOLDER = "identity"

OWNER = "sentlab.storage"  # a storage's id, on a run and on an experiment
PLACE = "storage"  # the path of the storage that made a run
RECORDED = "sentlab.recorded"  # which outcome a run shows, so that a rerun skips it
_OURS = "sentlab."  # starts a tag of each run that we make
_OUTPUTS = re.compile(r"(?:finished (?:[0-9a-f]{16} )?)?(.*)/(trials/[^/]+)/(outputs[^/]*)")

# Each column of MLflow's database that has the place of an artifact, and whether the files there can't be made again.
_PLACES = (
    ("runs", "artifact_uri", False),
    ("logged_models", "artifact_location", True),
    ("model_versions", "source", True),
    ("model_versions", "storage_location", True),
    ("experiments", "artifact_location", False),
)


class _Place(NamedTuple):
    path: str
    host: str | None  # a bucket has neither of these
    inode: int | None


class Identity:
    """A storage's ids, one for each place where it has been. They tell it from its copies."""

    def __init__(self, storage: Location) -> None:
        self._storage, self._folder = storage, storage / _FOLDER
        self._host = None if storage.is_remote else socket.gethostname()
        self._own: dict[str, _Place] = {}  # by id
        for file in self._folder.children():
            if file.name.endswith(".json"):
                self.has(file.name.removesuffix(".json"))

    @cached_property
    def current(self) -> str:
        """Returns the id for this place, which is stored if there is none yet."""
        key = next((key for key in self.ids if self._is_here(self._own[key])), uuid.uuid4().hex[:12])
        if not self._storage.is_remote:
            Path(self._folder.path).mkdir(parents=True, exist_ok=True)
        here = _Place(self._storage.uri, self._host, self._inode())
        if self._own.get(key) != here:  # a backup that is restored in place has another inode
            (self._folder / f"{key}.json").write_json(here._asdict(), _FORMAT)
            self._own[key] = here
        return key

    @property
    def ids(self) -> list[str]:
        """Returns the storage's ids, with that of this place first."""
        return sorted(self._own, key=lambda key: (not self._is_here(self._own[key]), key))

    def has(self, key: str) -> bool:
        """An id that may have come with a copy is still the original's, and a damaged one proves nothing."""
        if key not in self._own and key.isalnum():  # another driver may have just made it
            with suppress(FileNotFoundError, Damaged, KeyError):
                stored = (self._folder / f"{key}.json").read_json(_FORMAT)
                place = _Place(stored["path"], stored["host"], stored.get("inode"))
                if self._is_here(place) or self._has_come_from(place, key):
                    self._own[key] = place
        return key in self._own

    def has_been_at(self, path: str) -> bool:
        return self._is_at(path) or any(place.path == path for place in self._own.values())

    def _is_here(self, place: _Place) -> bool:
        return (place.path, place.host) == (self._storage.uri, self._host)

    def _has_come_from(self, place: _Place, key: str) -> bool:
        if place.inode is None or place.inode != self._inode():
            return False
        try:  # a snapshot has its original's inodes
            return self._is_at(place.path) or not Path(place.path, _FOLDER, f"{key}.json").exists()
        except OSError:  # a place that is closed to this user may hold the original
            return False

    def _is_at(self, path: str) -> bool:
        try:
            return path == self._storage.uri or (bool(path) and Path(path).samefile(self._storage.uri))
        except OSError:
            return False

    def _inode(self) -> int | None:
        return None if self._storage.is_remote else Path(self._folder.path).stat().st_ino


class _Outputs(NamedTuple):
    """The folder that a finished trial's run names. Its name is random, so only one storage and its copies have it."""

    storage: str
    trial: str
    name: str

    @property
    def folder(self) -> str:
        return f"{self.trial}/{self.name}"


class Owner:
    """Tells a storage's runs from those of users and of other storages."""

    def __init__(self, backend: TrackingBackend) -> None:
        self._backend, self._identity = backend, Identity(backend.storage)

    @property
    def tags(self) -> dict[str, str]:
        """Returns the tags that mark what is this storage's. Its own database goes wherever it goes, and needs none."""
        return {} if self._backend.is_in_storage else {OWNER: self._identity.current}

    def second_names(self, name: str) -> list[str]:
        """Returns what the storage's experiment may be called, if another storage was first to take `name`."""
        return [f"{name}-{key}" for key in self._identity.ids]

    def new_second_name(self, name: str) -> str:
        return f"{name}-{self._identity.current}"

    def has_marked(self, experiment: Any) -> bool:
        if OWNER in experiment.tags:
            return self._identity.has(experiment.tags[OWNER])
        return self._backend.is_in_storage

    def may_use(self, experiment: Any, runs: Sequence[Any]) -> bool:
        """Tells whether the MLflow experiment with these runs is this storage's, in whole or in part, or nobody's."""
        if self.has_marked(experiment) or self.own_runs(runs):
            return True
        return OWNER not in experiment.tags and not any(map(is_from_sentlab, runs))

    def own_runs(self, runs: Sequence[Any]) -> list[Any]:
        """Returns this storage's runs, among all those of one experiment."""
        made = list(filter(is_from_sentlab, runs))
        unmarked = {run.info.run_id for run in made if OWNER not in run.data.tags}
        if unmarked and not self._backend.is_in_storage:
            unmarked &= self._recognised(made)
        marks = {key for key in {run.data.tags.get(OWNER) for run in made} if key and self._identity.has(key)}
        return [run for run in made if run.info.run_id in unmarked or run.data.tags.get(OWNER) in marks]

    def _recognised(self, runs: Sequence[Any]) -> set[str]:
        """A run has no mark if an earlier release made it, or if its database has been taken out of the storage."""
        first = min((run for run in runs if PLACE in run.data.tags), key=lambda run: run.info.start_time, default=None)
        by_place = defaultdict(list)
        for run in runs:
            outputs = _outputs(run)
            place = run.data.tags.get(PLACE) or (outputs and outputs.storage) or (first and first.data.tags[PLACE])
            by_place[place or ""].append(run)
        return {run.info.run_id for place, made in by_place.items() for run in self._made_here(place, made)}

    def _made_here(self, place: str, runs: Sequence[Any]) -> list[Any]:
        """Returns the runs made at `place` that this storage made. Two machines may each have a storage there."""
        if not self._identity.has_been_at(place):  # the trials' files prove nothing, as a copy has them too
            return []
        native = {own for own in map(_outputs, runs) if own and own.storage == place}
        strange = {own for own in native if not (self._backend.storage / own.folder).exists()}
        return [] if native and strange == native else [run for run in runs if _outputs(run) not in strange]


def is_from_sentlab(run: Any) -> bool:
    return any(tag.startswith(_OURS) for tag in run.data.tags)


def _outputs(run: Any) -> _Outputs | None:
    found = _OUTPUTS.match(run.data.tags.get("model_path") or run.data.tags.get(RECORDED, ""))
    return _Outputs(*found.groups()) if found else None


def open_experiment(client: Any, backend: TrackingBackend, owner: Owner, name: str, note: Callable[[str], None]) -> Any:
    """Returns the storage's experiment in MLflow, which is called `name` unless another storage has taken that."""
    seconds = (client.get_experiment_by_name(backend.experiment_name(own)) for own in owner.second_names(name))
    if not (found := next(filter(None, seconds), None)):
        found = _made(client, backend, owner, name)
        if not owner.has_marked(found) and not owner.may_use(found, _runs(client, found)):
            found = _made(client, backend, owner, owner.new_second_name(name))
            note(
                f"MLflow's experiment {name} may be another storage's, such as one that this was copied from. "
                f"It stays as it is, and this storage logs to {found.name}."
            )
    if not is_active(found):  # it keeps its name, so it can't be made anew
        client.restore_experiment(found.experiment_id)
    if OWNER not in found.tags:
        for tag, value in owner.tags.items():
            client.set_experiment_tag(found.experiment_id, tag, value)
    _follow_move(client, backend, found)
    return found


def _made(client: Any, backend: TrackingBackend, owner: Owner, name: str) -> Any:
    from mlflow.exceptions import MlflowException

    if found := client.get_experiment_by_name(backend.experiment_name(name)):
        return found
    try:
        # Without this tag the UI opens on its GenAI view, which shows no runs.
        tags = {"mlflow.experimentKind": "custom_model_development", **owner.tags}
        client.create_experiment(backend.experiment_name(name), backend.artifact_location(name), tags)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another driver was first
            raise
    return client.get_experiment_by_name(backend.experiment_name(name))


def _runs(client: Any, experiment: Any) -> list[Any]:
    """Deleting an experiment deletes its runs, and restoring it brings them back."""
    runs = every(partial(client.search_runs, [experiment.experiment_id], run_view_type=any_stage()))
    return [run for run in runs if is_active(run.info) or not is_active(experiment)]


def follow_moves(client: Any, backend: TrackingBackend) -> None:
    """Points a moved database at the artifacts that lie beside it, for a command that only reads."""
    from sqlalchemy.exc import OperationalError

    with suppress(OperationalError):  # a copy that may only be read still leads to the original's files
        for experiment in every(client.search_experiments) if backend.database else ():
            _follow_move(client, backend, experiment)


def _follow_move(client: Any, backend: TrackingBackend, experiment: Any) -> None:
    """MLflow records the artifacts' place as an absolute path, and has no call that changes it."""
    from sqlalchemy import column, create_engine, select, table, update

    old = experiment.artifact_location
    above, _, name = old.rpartition("/")
    new = backend.artifact_location(artifact_folder(old).name) if above.endswith(f"/{ARTIFACTS}") and name else None
    if not new or new == old or not (backend.is_in_storage or artifact_folder(new).exists()):
        return
    runs = list(every(partial(client.search_runs, [experiment.experiment_id], run_view_type=any_stage())))
    if not opening_view(experiment.tags) and not any(map(is_from_sentlab, runs)):
        return  # a user's own, whose folder only looks like ours
    of_users = {run.info.artifact_uri for run in runs if not is_from_sentlab(run)}

    def moved(uri: str) -> str:
        return new + uri.removeprefix(old)

    def has_come_along(uri: str) -> bool:
        return artifact_folder(moved(uri)).exists()

    engine = create_engine(backend.uri)
    try:
        with engine.begin() as database:
            for table_name, column_name, needs_files in _PLACES:
                rows = table(table_name, column(column_name))
                place = rows.c[column_name]
                for uri in set(database.scalars(select(place).where(place.startswith(old, autoescape=True)))):
                    is_remade = not needs_files and uri not in of_users
                    if f"{uri}/".startswith(f"{old}/") and (is_remade or has_come_along(uri)):
                        database.execute(update(rows).where(place == uri).values({column_name: moved(uri)}))
    finally:
        engine.dispose()

"""Connects to the MLflow database or server that a storage logs to, and explains its failures."""

import errno
import hashlib
import logging
import os
import shlex
import socket
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit
from urllib.request import url2pathname

from filelock import FileLock

from corpora.errors import InputError
from jobs.spec.paths import is_temporary
from jobs.store.location import Location

ARTIFACTS = "mlflow-artifacts"
_UI_PORT = 5000
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_FOLDER = "SENTLAB_MLFLOW_FOLDER"
_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # MLflow's own defaults wait minutes for a dead server. We give up early and fill the gap later.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_LONGEST_CAUSE = 1000  # characters; a proxy may answer with a whole page


@dataclass(frozen=True)
class TrackingBackend:
    uri: str
    storage: Location

    @classmethod
    def of(cls, storage: Location) -> "TrackingBackend":
        if uri := os.environ.get("MLFLOW_TRACKING_URI"):
            backend = cls(uri, storage)
            backend._check_uri()
            return backend
        if storage.is_remote:
            raise InputError(
                f"MLflow's database can't live in {storage}. Set MLFLOW_TRACKING_URI to a tracking server, "
                "or to sqlite:////A/LOCAL/FILE.db."
            )
        return cls.inside(storage)

    @classmethod
    def inside(cls, storage: Location) -> "TrackingBackend":
        return cls(_sqlite_uri(Path(storage.path, "mlflow.db")), storage)

    @classmethod
    def all_of(cls, storage: Location) -> list["TrackingBackend"]:
        """Returns those that may know of the storage's models. Its own database always counts."""
        backends = [cls.of(storage)]
        if not storage.is_remote and not backends[0].is_in_storage:
            backends.append(cls.inside(storage))
        return [backend for backend in backends if not backend.database or backend.database.exists()]

    def _check_uri(self) -> None:
        if self.database and is_temporary(self.database):
            raise InputError(
                f"MLflow's database would be {self.database}, in Ray's temporary copy of the working folder, where it "
                "gets lost. Set MLFLOW_TRACKING_URI to a tracking server, or to sqlite:////AN/ABSOLUTE/FILE.db."
            )

    def __str__(self) -> str:
        """Returns the URI without its password."""
        return self._without_password(self.uri)

    def _without_password(self, text: str) -> str:
        password = urlsplit(self.uri).password
        return text.replace(f":{password}@", ":…@") if password else text

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_databricks(self) -> bool:
        return self.uri.partition(":")[0] == "databricks"

    @property
    def database(self) -> Path | None:
        """Returns the file, if MLflow's store is SQLite."""
        if not self.uri.startswith("sqlite:///"):
            return None
        from sqlalchemy import make_url

        return Path(make_url(self.uri).database or "").resolve()

    @property
    def needs_ui(self) -> bool:
        """Returns whether it takes `sentlab ui` to see it."""
        return not self.is_server and not self.is_databricks

    @property
    def is_in_storage(self) -> bool:
        return self.database == Path(self.storage.path, "mlflow.db")

    def client(self) -> Any:
        for name, value in _CLIENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        for noisy in ("mlflow", "alembic", "urllib3"):
            logging.getLogger(noisy).setLevel(logging.CRITICAL)  # they log what they then raise
        if self.database and not self.database.exists():
            # MLflow builds its tables in many steps. A kill, or a second driver, amid them would ruin the file.
            with FileLock(f"{self.database}.lock"):
                if not self.database.exists():
                    with Location(str(self.database)).writing() as new:
                        _make_database(new)
        return MlflowClient(self.uri)

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Turns a failure of the block's first contact into a message."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # MLflow passes on whatever its database or HTTP client raises
            if kind_of(error) == "disk full":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self)) from error
            raise InputError(f"MLflow at {self} {self._complaint(error)}") from error

    def cause(self, error: Exception) -> str:
        return self._without_password(root_cause(error))

    def _complaint(self, error: Exception) -> str:
        cause = self.cause(error)
        match kind_of(error):
            case "silent":
                return f"does not answer ({cause}). Start it, or correct MLFLOW_TRACKING_URI."
            case "host refused":
                host = urlsplit(self.uri).netloc.rpartition("@")[2]
                return f"refuses this host name. Start the server with --allowed-hosts '{host},localhost:*'."
            case "login refused":
                return (
                    f"refuses access ({cause}). Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
                    "or MLFLOW_TRACKING_TOKEN."
                )
            case "damaged":
                return (
                    f"is damaged ({cause}). Only it has your registered models and earlier models:/ URIs, so restore "
                    f"it if you have a backup. Delete {self.database} if not, and `sentlab report NAME` rebuilds "
                    "the runs."
                )
        if urlsplit(self.uri).scheme in ("", "file") and not self.is_databricks:
            return f"is a folder. Unset MLFLOW_TRACKING_URI, or name a server or a database. MLflow says: {cause}"
        return f"can't be used: {cause}"

    def experiment_name(self, name: str) -> str:
        """Databricks names an experiment by its path in the workspace."""
        if not self.is_databricks:
            return name
        if not (folder := os.environ.get(_FOLDER, "")).startswith("/"):
            raise InputError(f"Databricks needs a folder for the experiment. Set {_FOLDER}, as in /Users/YOUR-LOGIN.")
        return f"{folder.rstrip('/')}/{name}"

    def artifact_location(self, experiment: str) -> str | None:
        """A server has a place of its own. A bare database would use ./mlruns, wherever the command ran."""
        if self.database:
            return (self.database.parent / ARTIFACTS / experiment).as_uri()
        if not self.uri.startswith(_DATABASES):
            return None
        folder = self.storage / ARTIFACTS / experiment
        return folder.uri if folder.is_remote else Path(folder.path).as_uri()

    def link(self, experiment_id: str, view: str | None, port: int = _UI_PORT) -> str:
        """`view` is the key of a saved view."""
        if self.is_databricks:
            return f"experiment {experiment_id} in your Databricks workspace"
        base = str(self).rstrip("/") if self.is_server else f"http://127.0.0.1:{port}"
        link = f"{base}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"
        return f"{link}&viewStateShareKey={view}" if view else link

    def directions(self, experiment_id: str, view: str | None) -> str:
        if not self.needs_ui:
            return self.link(experiment_id, view)
        return f"sentlab ui --storage {shlex.quote(str(self.storage))}   then open {self.link(experiment_id, view)}"


def artifact_folder(uri: str) -> Location:
    return Location(url2pathname(urlsplit(uri).path) if uri.startswith("file:") else uri)


def _make_database(file: Path) -> None:
    """Copies an empty database from the user's cache, as MLflow's migrations take longer than all other logging."""
    from huggingface_hub import constants
    from mlflow import MlflowClient, __version__

    empty = Path(constants.HF_ASSETS_CACHE, "sentlab", "mlflow", f"empty-{__version__}")  # a SHA-256, and the database
    with suppress(OSError):  # then it is made anew
        content = empty.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            file.write_bytes(content[32:])
            return
    MlflowClient(_sqlite_uri(file)).search_experiments()
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("DELETE FROM experiments")  # the default one names this working folder; MLflow adds it again
    with suppress(OSError):  # the cache may be read-only
        content = file.read_bytes()
        Location(str(empty)).write_bytes(hashlib.sha256(content).digest() + content)


def _sqlite_uri(file: Path) -> str:
    """SQLAlchemy would take a bare ? or % in the path for a query or an escape."""
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(file)).render_as_string()


def every(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page


def any_stage() -> int:
    from mlflow.entities import ViewType

    return int(ViewType.ALL)


def is_active(entity: Any) -> bool:
    return bool(entity.lifecycle_stage == "active")


Fault = Literal["silent", "host refused", "login refused", "disk full", "damaged", "other"]


def kind_of(error: BaseException) -> Fault:
    text = " ".join(map(str, _chain(error)))
    if any(isinstance(cause, ConnectionError | TimeoutError | socket.gaierror) for cause in _chain(error)):
        return "silent"
    if "Invalid Host header" in text:
        return "host refused"
    if any(sign in text for sign in ("error code 401", "error code 403", "UNAUTHENTICATED", "PERMISSION_DENIED")):
        return "login refused"
    if "database or disk is full" in text or "No space left on device" in text:
        return "disk full"
    if "file is not a database" in text or "database disk image is malformed" in text:
        return "damaged"
    return "other"


def root_cause(error: BaseException) -> str:
    """Returns the innermost error, such as "Connection refused", whole and with MLflow's advice."""
    *_, innermost = _chain(error)
    return (" ".join(str(innermost).split()) or type(innermost).__name__)[:_LONGEST_CAUSE]


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Yields the error and its causes, short of one that was being handled before the call, such as Ctrl-C."""
    cause: BaseException | None = error
    while isinstance(cause, Exception):
        yield cause
        cause = cause.__cause__ or cause.__context__

"""Where MLflow keeps an experiment, and how a person gets to see it."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from corpora.errors import InputError
from jobs.storage import Location

_UI_PORT = 5000
_SQLITE = "sqlite:///"
_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # MLflow's own defaults wait minutes for a dead server. We give up early and fill the gap later.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


@dataclass(frozen=True)
class Store:
    uri: str
    storage: Location

    @classmethod
    def of(cls, storage: Location) -> "Store":
        if uri := os.environ.get("MLFLOW_TRACKING_URI"):
            return cls(uri, storage)
        if storage.is_remote:
            raise InputError(
                f"MLflow's database can't live in {storage}. Set MLFLOW_TRACKING_URI to a tracking server, "
                "or to sqlite:////A/LOCAL/FILE.db."
            )
        return cls(_SQLITE + str(storage / "mlflow.db"), storage)

    def __str__(self) -> str:
        """The URI without its password."""
        password = urlsplit(self.uri).password
        return self.uri.replace(f":{password}@", ":…@") if password else self.uri

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def database(self) -> Path | None:
        """The file, if MLflow's store is SQLite."""
        return Path(self.uri.removeprefix(_SQLITE)).resolve() if self.uri.startswith(_SQLITE) else None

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
                        MlflowClient(_SQLITE + str(new)).search_experiments()
        return MlflowClient(self.uri)

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Turns a failure of the block's first contact into a message."""
        try:
            yield
        except Exception as error:  # MLflow passes on whatever its database or HTTP client raises
            advice = " Start it, or correct MLFLOW_TRACKING_URI." if self.is_server else ""
            raise InputError(f"MLflow at {self} does not answer ({root_cause(error)}).{advice}") from error

    def artifact_location(self, experiment: str) -> str | None:
        """A server has a place of its own. A bare database would use ./mlruns, wherever the command ran."""
        return (self.database.parent / "mlflow-artifacts" / experiment).as_uri() if self.database else None

    def link(self, experiment_id: str, port: int = _UI_PORT) -> str:
        base = str(self).rstrip("/") if self.is_server else f"http://127.0.0.1:{port}"
        return f"{base}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"

    def directions(self, experiment_id: str) -> str:
        if self.is_server:
            return self.link(experiment_id)
        return f"sentlab ui --storage {shlex.quote(str(self.storage))}   then open {self.link(experiment_id)}"


def root_cause(error: BaseException) -> str:
    """The innermost error says it best, as "Connection refused" does."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]

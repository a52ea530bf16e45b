"""Logs and fetches saved models. In MLflow, one is its folder with an MLmodel file that names `served`."""

import json
import os
import platform
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from corpora.errors import InputError
from jobs.secret_scan import refuse_secrets, users_files
from jobs.store.location import Location
from jobs.task import Task
from jobs.tracking.backend import TrackingBackend
from jobs.tracking.contents import TRIAL
from jobs.tracking.experiments import follow_moves

_OUTPUTS = "sentlab.outputs"  # a trial that is trained again has the same id, and other weights in another folder


def log_model(
    client: Any, experiment: str, run_id: str, task: Task, trial: str, model: Location, other_runs: Collection[str]
) -> str:
    """Logs it unless that is done, and returns its id. The models of `other_runs` are another storage's."""
    outputs = model.uri.split("/")[-2]
    of_the_trial = client.search_logged_models([experiment], f"tags.`{TRIAL}` = '{trial}'")
    known = [own for own in of_the_trial if own.source_run_id not in other_runs]
    logged = next((own for own in known if own.tags.get(_OUTPUTS) == outputs), None)
    logged = logged or _unmarked_copy(client, known, model, outputs)
    if not logged or logged.status != "READY":
        with _fit_to_share(task, model) as folder, tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
            logged = logged or client.create_logged_model(
                experiment, f"best-{task.name}-model", source_run_id=run_id, tags={TRIAL: trial, _OUTPUTS: outputs}
            )
            Path(scratch, "MLmodel").write_text(_description(task, logged.model_id, run_id))
            client.log_model_artifacts(logged.model_id, str(folder))
            client.log_model_artifacts(logged.model_id, scratch)
        client.finalize_logged_model(logged.model_id, "READY")
    return str(logged.model_id)


def _unmarked_copy(client: Any, known: Sequence[Any], model: Location, outputs: str) -> Any:
    """Earlier releases did not say which training a copy is of. A model's own record has the hashes of its files."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    for logged in (own for own in known if _OUTPUTS not in own.tags and own.status == "READY"):
        repository = get_artifact_repository(logged.artifact_location, tracking_uri=client.tracking_uri)
        records = [file for file in model.children() if file.name.endswith(".json")]
        if not {file.name for file in records} <= {own.path for own in repository.list_artifacts()}:
            continue
        with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
            copies = (Path(repository.download_artifacts(file.name, scratch)) for file in records)
            if all(copy.read_bytes() == file.read_bytes() for copy, file in zip(copies, records, strict=True)):
                client.set_logged_model_tags(logged.model_id, {_OUTPUTS: outputs})
                return logged
    return None


@contextmanager
def _fit_to_share(task: Task, model: Location) -> Iterator[Path]:
    """Yields the model with only as much of the user's code as it needs. Raises LikelySecret if that holds one."""
    with model.reading() as folder, tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
        if not users_files(folder):
            yield folder
            return
        task.manifest(folder).export(Path(scratch), with_pretrained=False)
        refuse_secrets(Path(scratch))
        yield Path(scratch)


def _description(task: Task, model_id: str, run_id: str) -> str:
    """`mlflow.pyfunc.log_model` would write this too, after seconds of imports and a second copy of the weights.

    It names no environment, so the model runs where sentlab is installed, and nothing is fetched by that name.
    """
    signature = {
        side: json.dumps([{"name": name, "required": True, **column} for name, column in columns.items()])
        for side, columns in task.signature.items()
    }
    flavor = {"loader_module": "jobs.tracking.served", "python_version": platform.python_version()}
    flavors = {"python_function": flavor, "sentlab": {"format": 1, "task": task.name}}
    return yaml.safe_dump({"flavors": flavors, "signature": signature or None, "model_id": model_id, "run_id": run_id})


def download(backend: TrackingBackend, uri: str, folder: str) -> Path:
    if backend.database and not backend.database.exists():
        raise InputError(f"There is no MLflow at {backend} to have {uri}. Set --storage or MLFLOW_TRACKING_URI.")
    client = backend.client()
    os.environ["MLFLOW_TRACKING_URI"] = backend.uri  # MLflow looks a logged model up there, whatever it is passed
    from mlflow.artifacts import download_artifacts

    try:
        follow_moves(client, backend)
        return Path(download_artifacts(uri, dst_path=folder))
    except Exception as error:  # MLflow passes on whatever its database or HTTP client raises
        raise InputError(f"MLflow at {backend} does not give {uri}: {backend.cause(error)}") from error

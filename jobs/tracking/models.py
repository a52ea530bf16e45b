"""Saved models as MLflow models: the model's own folder, with an MLmodel file that names `served` as its loader."""

import json
import os
import platform
import tempfile
from pathlib import Path
from typing import Any

import yaml

from corpora.errors import InputError
from jobs.store.location import Location
from jobs.task import Task
from jobs.tracking.index import TRIAL
from jobs.tracking.store import Store


def log_model(client: Any, experiment: str, run_id: str, task: Task, trial: str, model: Location) -> str:
    """Logs it unless that is done, and returns its id."""
    known = client.search_logged_models([experiment], f"tags.`{TRIAL}` = '{trial}'")
    logged = next(iter(known), None) or client.create_logged_model(
        experiment, f"best-{task.name}-model", source_run_id=run_id, tags={TRIAL: trial}
    )
    if logged.status != "READY":
        with model.reading() as folder, tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
            Path(scratch, "MLmodel").write_text(_description(task, logged.model_id, run_id))
            client.log_model_artifacts(logged.model_id, str(folder))
            client.log_model_artifacts(logged.model_id, scratch)
        client.finalize_logged_model(logged.model_id, "READY")
    return str(logged.model_id)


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
    return yaml.safe_dump({"flavors": flavors, "signature": signature, "model_id": model_id, "run_id": run_id})


def download(store: Store, uri: str, folder: str) -> Path:
    if store.database and not store.database.exists():
        raise InputError(f"There is no MLflow at {store} to have {uri}. Set --storage or MLFLOW_TRACKING_URI.")
    store.client()
    os.environ["MLFLOW_TRACKING_URI"] = store.uri  # MLflow looks a logged model up there, whatever it is passed
    from mlflow.artifacts import download_artifacts

    try:
        return Path(download_artifacts(uri, dst_path=folder))
    except Exception as error:  # MLflow passes on whatever its database or HTTP client raises
        raise InputError(f"MLflow at {store} does not give {uri}: {store.cause(error)}") from error

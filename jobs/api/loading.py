"""`sentlab.load`."""

import shutil
import tempfile
import weakref
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from corpora.errors import InputError
from jobs.api.apart import call_apart
from jobs.api.names import MLFLOW_SCHEME, find_storage, model_name
from jobs.entry import explaining_os_errors
from jobs.registry import task_of_model
from jobs.saved_models import found_model
from jobs.store.location import Location


def load(given: Any, given_storage: Any, device: str, *, trust_code: bool) -> Any:
    with explaining_os_errors(), ExitStack() as download:
        storage = find_storage(given_storage)
        name = model_name(given, storage)
        if name.startswith(MLFLOW_SCHEME):
            folder = Path(download.enter_context(tempfile.TemporaryDirectory(prefix="sentlab-")), "model")
            call_apart(partial(_fetch, name, storage, folder))  # MLflow is steered by variables and global loggers
        else:
            folder = download.enter_context(found_model(name, storage, trust_code=trust_code)).folder
        if not (task := task_of_model(Location(str(folder)))):
            raise InputError(f"{name} holds no model of sentlab's. Give an experiment's name or a trial's model_path.")
        model = task.load(folder, str(device), trust_code=trust_code)
        weakref.finalize(model, download.pop_all().close)  # a model may read its files at any time
    return model


def _fetch(name: str, storage: Location, target: Path) -> None:
    with found_model(name, storage) as found:
        shutil.copytree(found.folder, target)

"""`sentlab.load` and `sentlab.evaluate`."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from corpora.errors import InputError
from corpora.options import Options
from corpora.sources import STDIN
from jobs.api.in_memory import InMemory, naming_origins, sources_of
from jobs.api.names import MLFLOW_SCHEME, find_storage, model_name
from jobs.api.subprocess import call_in_subprocess
from jobs.api.values import plain
from jobs.models import evaluate as engine
from jobs.models.lookup import found_model
from jobs.registry import task_of_model
from jobs.startup import explaining_os_errors
from jobs.store.location import Location

_DEVICES = ("cpu", "cuda")


def load(given: Any, given_storage: Any, device: str, *, trust_code: bool) -> Any:
    with explaining_os_errors(), ExitStack() as download:
        storage = find_storage(given_storage)
        name = model_name(given, storage)
        if name.startswith(MLFLOW_SCHEME):
            folder = Path(download.enter_context(tempfile.TemporaryDirectory(prefix="sentlab-")), "model")
            call_in_subprocess(
                partial(_fetch, name, storage, folder)
            )  # MLflow is steered by variables and global loggers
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


def evaluate(
    given: Any, data: Any, reading: Mapping[str, Any], given_storage: Any, device: str, *, trust_code: bool
) -> dict[str, Any]:
    """In a child process, as scoring may start Ray, and so that nothing stays on a card."""
    if str(device) not in _DEVICES:
        raise InputError(f"device must be {' or '.join(_DEVICES)}, not {device!r}.")
    options, source = _options(reading), _one_source(data)
    with explaining_os_errors(), tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
        storage = find_storage(given_storage)
        name = model_name(given, storage)
        file = source.write(Path(scratch)) if isinstance(source, InMemory) else source
        with naming_origins({Path(file): source.where} if isinstance(source, InMemory) else {}):
            return call_in_subprocess(
                partial(engine.evaluate, name, file, options, storage, str(device), trust_code=trust_code)
            )


def _one_source(data: Any) -> str | InMemory:
    source, *others = sources_of(data, "data")
    if others:
        raise InputError("evaluate takes one file, folder, glob or collection at a time, and data lists several.")
    if source in ("", STDIN):
        raise InputError(f"data can't be {source!r}. Give a path, or the documents or pairs themselves.")
    return source


def _options(reading: Mapping[str, Any]) -> Options:
    values = {name: plain(value, name) for name, value in reading.items() if value is not None}
    if isinstance(values.get("columns"), str | int):
        values["columns"] = [values["columns"]]
    try:
        return TypeAdapter(Options).validate_json(json.dumps(values), strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{problem['loc'][0]} can't be {problem['input']!r:.80}: {problem['msg']}.") from None

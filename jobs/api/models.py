"""`sentlab.load` and `sentlab.evaluate`."""

import atexit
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
from jobs.api.subprocess import call_in_subprocess
from jobs.api.values import as_name, find_storage, plain
from jobs.models.lookup import MLFLOW_SCHEME, found_model
from jobs.run import evaluate as engine
from jobs.startup import explaining_os_errors
from jobs.store.location import Location

_DEVICES = ("cpu", "cuda")


def load(given: Any, given_storage: Any, device: str, *, trust_code: bool) -> Any:
    with explaining_os_errors(), ExitStack() as downloads:
        name, storage = as_name(given), find_storage(given_storage)
        if isinstance(name, str) and name.startswith(MLFLOW_SCHEME):  # MLflow is steered by variables and loggers
            folder = Path(downloads.enter_context(tempfile.TemporaryDirectory(prefix="sentlab-")), "model")
            call_in_subprocess(partial(_fetch, name, storage, folder, trust_code))
            name = folder
        found = downloads.enter_context(found_model(name, storage, trust_code=trust_code))
        model = found.task.load(found.folder, str(device), trust_code=trust_code)
        close = downloads.pop_all().close  # only when the model goes, as it may read its files at any time
        try:
            weakref.finalize(model, close)
        except TypeError:  # such as a tuple, whose end can't be awaited
            atexit.register(close)
    return model


def _fetch(name: str, storage: Location, target: Path, trust_code: bool) -> None:
    with found_model(name, storage, trust_code=trust_code) as found:
        shutil.copytree(found.folder, target)


def evaluate(
    given: Any, data: Any, reading: Mapping[str, Any], given_storage: Any, device: str, *, trust_code: bool
) -> dict[str, Any]:
    """Returns the metrics. A child process computes them, as scoring may start Ray, and nothing may stay on a GPU."""
    if str(device) not in _DEVICES:
        raise InputError(f"device must be {' or '.join(_DEVICES)}, not {device!r}.")
    options, source = _options(reading), _one_source(data)
    with explaining_os_errors(), tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
        name, storage = as_name(given), find_storage(given_storage)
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

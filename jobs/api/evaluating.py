"""`sentlab.evaluate`."""

import json
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from corpora.errors import InputError
from corpora.options import Options
from corpora.sources import STDIN
from jobs.api.apart import call_apart
from jobs.api.memory import InMemory, naming_origins, sources_of
from jobs.api.names import find_storage, model_name
from jobs.api.values import plain
from jobs.entry import explaining_os_errors
from jobs.run import evaluate as engine

_DEVICES = ("cpu", "cuda")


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
            return call_apart(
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

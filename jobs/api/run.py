"""`sentlab.run`, which takes a spec as a file or as a dict that may hold its data."""

import hashlib
import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from corpora.errors import InputError
from jobs.api.in_memory import InMemory, naming_origins, sources_of
from jobs.api.results import Results
from jobs.api.subprocess import call_in_subprocess
from jobs.api.values import plain, with_text_keys
from jobs.registry import load_spec, tasks
from jobs.results.plans import open_experiment
from jobs.run import driver as engine
from jobs.spec.loading import find_spec
from jobs.spec.schema import Spec
from jobs.startup import explaining_os_errors
from jobs.store.location import Location

_USERS_LINE = 3  # calls up the stack from `run`

_SPLITS = ("pretrain", "file", "train", "dev", "test")


def run(given: Any, overrides: Sequence[str]) -> Results:
    for override in overrides:
        if not isinstance(override, str):
            raise InputError(f'Each override is one text, such as "train.max_epochs=3", and not {override!r:.80}.')
    with explaining_os_errors():
        if isinstance(given, Mapping):
            spec, files = spec_of(given, overrides)
            folder = Path.cwd()
        elif isinstance(given, str | os.PathLike):
            path = find_spec(os.fsdecode(given))
            spec, files, folder = load_spec(path, overrides), {}, path.parent
        else:
            raise InputError(f"A spec is a dict, a path or the name of a bundled spec, and not {given!r:.80}.")
    storage = Location.parse(spec.storage)
    with naming_origins(files):
        ending = call_in_subprocess(partial(engine.run, spec, folder, dry_run=False))
    results = Results(open_experiment(storage, spec.name))
    if ending == engine.Ending.OUT_OF_BUDGET:
        warnings.warn(f"The budget stopped {results.name}. Run it again to go on.", stacklevel=_USERS_LINE)
    elif ending != engine.Ending.COMPLETE:
        warnings.warn(_what_is_missing(results), stacklevel=_USERS_LINE)
    return results


def _what_is_missing(results: Results) -> str:
    trials = results.trials.drop_duplicates("id")
    errors = trials["error"][trials["status"] == "failed"]
    if errors.empty:
        return f"{results.name} is not complete: a trial or an extra test set has no result. Run it again."
    return f"{len(errors)} of the {len(trials)} trials of {results.name} failed. The first says: {errors.iloc[0]}"


def spec_of(given: Mapping[str, Any], overrides: Sequence[str]) -> tuple[Spec, dict[Path, str]]:
    """Returns the spec, and the file that it wrote for each data in memory, with the key that held that data."""
    values = _converted(given, ())
    # Where the data goes depends on the storage, which an override may set. Until then, files have bare names.
    draft = _as_json(values, lambda data: data.file_name)
    values = {"name": _default_name(values.get("task"), draft, overrides), **values}
    spec = _validated(_as_json(values, lambda data: data.file_name), overrides)
    folder = _data_folder(Location.parse(spec.storage))
    files = {data.write(folder): data.where for data in _data_in(values)}
    if files:
        spec = _validated(_as_json(values, lambda data: str(folder / data.file_name)), overrides)
    return spec, files


def _converted(value: Any, keys: tuple[str, ...]) -> Any:
    """Returns it as JSON's values, but for an InMemory wherever a split holds data."""
    where = ".".join(keys) or "The spec"
    if _is_split(keys) and value is not None:
        return sources_of(value, where)
    if isinstance(value, Mapping):
        return {key: _converted(inner, (*keys, key)) for key, inner in with_text_keys(value, where).items()}
    return plain(value, where)


def _is_split(keys: Sequence[str]) -> bool:
    match keys:
        case ["variants", _, dotted, *inner]:
            return _is_split([*dotted.split("."), *inner])
        case ["datasets", _, split]:
            return split in _SPLITS
        case ["datasets", _, "tests", _]:
            return True
    return False


def _data_in(value: Any) -> Iterator[InMemory]:
    if isinstance(value, InMemory):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _data_in(inner)


def _as_json(values: dict[str, Any], path_of: Callable[[InMemory], str]) -> str:
    return json.dumps(values, default=path_of, ensure_ascii=False, indent=1)


def _default_name(task: Any, text: str, overrides: Sequence[str]) -> str:
    """Returns a name that is the same for the same call, so that another call doesn't replace its report."""
    digest = hashlib.sha256(json.dumps([json.loads(text), list(overrides)], sort_keys=True).encode()).hexdigest()
    return f"{task if task in list(tasks()) else 'experiment'}-{digest[:8]}"


def _validated(text: str, overrides: Sequence[str]) -> Spec:
    with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
        file = Path(scratch, "spec-from-dict.yaml")  # JSON is YAML, with every text in quotes
        file.write_text(text, encoding="utf-8", errors="backslashreplace")
        with naming_origins({file: "The spec"}):
            return load_spec(file, overrides)


def _data_folder(storage: Location) -> Path:
    """Returns where data from memory goes. The readers take no file from a bucket, so it is on this machine."""
    if storage.is_remote:
        return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "sentlab", "given").absolute()
    return Path(storage.path, "inputs", "given")

"""Experiments from Python: `run`, `results`, `load` and `evaluate`, and `Task` for a task of your own.

The names in `__all__` are public. Each imports what it needs when it is used, so that importing this module is quick.
"""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

_PACKAGES = ("corpora", "encoder_kit", "coherence", "paraphrase", "jobs")  # none may be imported before the check


def _refuse_clashes() -> None:
    """Raises if a user's module hides a package of ours, as the user's imports must not get ours in silence."""
    for name in _PACKAGES:
        spec = find_spec(name)
        place = next(iter(spec.submodule_search_locations or ()), spec.origin) if spec else None
        if place and Path(place).parent.resolve() != Path(__file__).parent.resolve():
            raise ImportError(
                f"{place} hides sentlab's package {name}. Rename it, or start Python from another folder.",
                name=name,
                path=place,
            )


_refuse_clashes()

import jobs  # noqa: E402, F401 (it keeps our packages first after a change of folder)
from corpora.errors import InputError, SentlabError  # noqa: E402

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from os import PathLike

    from corpora import Corpus
    from corpora.examples import read_examples
    from corpora.options import Column, LabelMap, Layout
    from corpora.values import Example
    from jobs.api.results import Results
    from jobs.tasks.plugin.definition import Task
    from jobs.tasks.plugin.trial import Trial

    _Name = str | PathLike[str]

__all__ = [
    "Example",
    "InputError",
    "SentlabError",
    "Task",
    "Trial",
    "evaluate",
    "load",
    "read_examples",
    "results",
    "run",
]

_DEFINED_IN = {
    "Example": "corpora.values",
    "read_examples": "corpora.examples",
    "Task": "jobs.tasks.plugin.definition",
    "Trial": "jobs.tasks.plugin.trial",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFINED_IN:
        raise AttributeError(f"module 'sentlab' has no attribute {name!r}")
    return getattr(import_module(_DEFINED_IN[name]), name)


def run(spec: Mapping[str, Any] | _Name, *overrides: str) -> Results:
    """Runs the trials that have no result yet. `spec` is a dict, a YAML file or the name of a bundled spec.

    Each override is such as "train.max_epochs=1". A failed trial gives a warning, and shows in `trials.status`.
    """
    from jobs.api.run import run

    return run(spec, overrides)


def results(name: _Name, storage: _Name | None = None) -> Results:
    """Returns an experiment as the storage has it now. `name` is EXPERIMENT[/DATASET][/VARIANT], a folder or a URI."""
    from jobs.api.results import open_results

    return open_results(name, storage)


def load(name: _Name, *, storage: _Name | None = None, device: str = "cpu", trust_code: bool = False) -> Any:
    """Returns a saved model, as its task loads it. `name` may be a folder, a URI, an experiment or a hub id."""
    from jobs.api.models import load

    return load(name, storage, device, trust_code=trust_code)


def evaluate(
    name: _Name,
    data: _Name | Iterable[Any] | Corpus[Any],
    *,
    storage: _Name | None = None,
    device: str = "cpu",
    trust_code: bool = False,
    columns: Sequence[Column] = (),
    id_column: Column | None = None,
    label_column: Column | None = None,
    threshold: float | None = None,
    layout: Layout | None = None,
    language: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    label_map: LabelMap | None = None,
    header: bool | None = None,
) -> dict[str, Any]:
    """Returns a saved model's metrics on a file or on data in memory, with the keys of a trial's `test`."""
    from jobs.api.models import evaluate

    options = {
        "columns": columns,
        "id_column": id_column,
        "label_column": label_column,
        "threshold": threshold,
        "layout": layout,
        "language": language,
        "sheet": sheet,
        "encoding": encoding,
        "label_map": label_map,
        "header": header,
    }
    return evaluate(name, data, options, storage, device, trust_code=trust_code)

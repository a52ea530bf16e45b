"""`sentlab.run`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from corpora.errors import InputError
from jobs.api.apart import call_apart
from jobs.api.dict_spec import spec_of
from jobs.api.memory import naming_origins
from jobs.api.results import Results
from jobs.entry import explaining_os_errors
from jobs.registry import load_spec
from jobs.results.plans import open_experiment
from jobs.run import driver as engine
from jobs.spec.loading import find_spec
from jobs.store.location import Location

_USERS_LINE = 3  # calls up the stack from `run`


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
        ending = call_apart(partial(engine.run, spec, folder, dry_run=False))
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
        return f"{results.name} is not complete: a trial or a further test set has no result. Run it again."
    return f"{len(errors)} of the {len(trials)} trials of {results.name} failed. The first says: {errors.iloc[0]}"

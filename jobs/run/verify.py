"""`sentlab verify`: runs a bundle again, and compares its inputs and its metrics."""

import json
import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, ValidationError

from corpora.errors import InputError, SentlabError, first_line
from corpora.files import file_hash
from corpora.pretrained import at_revisions
from jobs.plan.plan import Plan
from jobs.registry import load_spec
from jobs.results.plans import open_experiment
from jobs.run import driver
from jobs.run.bundle import FORMAT, MANIFEST, SPEC, changed_inputs, code_names, trial_metrics
from jobs.spec.loading import parse_yaml
from jobs.store.experiment import RESULTS
from jobs.store.job_files import stored_job_ids
from jobs.store.location import Location
from jobs.store.trials import dotted
from jobs.terminal import printable

_NAMES_A_TRIAL = ("model", "variant", "dataset", "point", "seed")


class _Manifest(BaseModel):
    models: dict[str, str]
    inputs: dict[str, list[str]]
    sha256: dict[str, str]


def verify(folder: Path, overrides: Sequence[str], storage: str | None, tolerance: float, *, trust_code: bool) -> None:
    """Prints each metric that differs, and then raises a SentlabError. What can be known before a run stops it."""
    manifest = _checked_manifest(folder)
    values = parse_yaml((folder / SPEC).read_bytes(), str(folder / SPEC))
    if (names := list(dict.fromkeys(code_names(values)))) and not trust_code:
        raise InputError(f"The bundle runs its own code, {', '.join(names)}. If you trust it, add --trust-code.")
    expected = (Location(str(folder)) / RESULTS).read_json(FORMAT)["trials"]
    for variable in ("MLFLOW_TRACKING_URI", "SENTLAB_MLFLOW_FOLDER"):  # or it would replace the original's runs there
        os.environ.pop(variable, None)

    with TemporaryDirectory(prefix="sentlab-") as scratch, at_revisions(manifest.models):
        fresh = Location.parse(storage or scratch)
        if stored_job_ids(fresh):
            raise InputError(f"The storage {fresh} has trials, which would not run again. Name a new one.")
        places = [f"{key}={json.dumps(str(value))}" for key, value in (("storage", fresh), ("folder", folder))]
        spec = load_spec(folder / SPEC, [*overrides, *places])
        if changed := changed_inputs(manifest.inputs, Plan.for_any_machine(spec, folder).experiment()):
            raise SentlabError(f"Not verified. These are not as in the original run: {', '.join(changed)}.")
        with redirect_stdout(sys.stderr):
            ending = driver.run(spec, folder, dry_run=False)
        found = trial_metrics(open_experiment(fresh, spec.name).records(), {})

    before, now = _by_name(expected), _by_name(found)
    within = f"{100 * tolerance:g}% of its value, or {tolerance:g} if that is more"
    if differences := list(_differences(before, now, tolerance)):
        print(printable("\n".join(differences)))
        raise SentlabError(f"Not verified. {len(differences)} of {len(before)} metrics differ by more than {within}.")
    if ending:
        raise SentlabError("Not verified, as the run did not finish.")
    print(f"Verified. Each of the {len(before)} metrics of {len(expected)} trials agrees within {within}.")


def _checked_manifest(folder: Path) -> _Manifest:
    """Returns the manifest, if every file is as it was bundled."""
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a bundle: it has no {MANIFEST}.")
    try:
        manifest = _Manifest.model_validate((Location(str(folder)) / MANIFEST).read_json(FORMAT))
    except ValidationError as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {first_line(error)}.") from error
    changed = [
        name
        for name in dict.fromkeys([SPEC, RESULTS, *manifest.sha256])
        if not (folder / name).is_file() or file_hash(folder / name).hex() != manifest.sha256.get(name)
    ]
    if changed:
        raise SentlabError(f"Not verified. These files of the bundle are changed or missing: {', '.join(changed)}.")
    return manifest


def _by_name(trials: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    metrics: dict[str, float | None] = {}
    for trial in trials:
        label = ", ".join(f"{key} {trial[key]}" for key in _NAMES_A_TRIAL if trial[key] not in (None, ""))
        metrics |= {f"{label}: {name}": value for name, value in dotted(trial["metrics"], " ").items()}
    return metrics


def _differences(before: Mapping[str, Any], now: Mapping[str, Any], tolerance: float) -> Iterator[str]:
    for name, old in before.items():
        new = now.get(name, "missing")
        are_numbers = isinstance(old, int | float) and isinstance(new, int | float)
        if not (math.isclose(old, new, rel_tol=tolerance, abs_tol=tolerance) if are_numbers else old == new):
            yield f"{name} was {old} and is {new}"

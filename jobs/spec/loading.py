"""From a file or a bundled name, with overrides, to a validated spec."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from corpora.errors import InputError
from jobs.spec.messages import explain, suggestion
from jobs.spec.schema import Spec
from jobs.spec.yaml_text import LARGEST, parse_yaml

BUNDLED = Path(__file__).parent.parent / "bundled"
OF_THE_WHOLE_SPEC = (
    "task",
    "name",
    "storage",
    "folder",
    "resources",
    "keep_models",
    "tuned_on",
    "published",
    "variants",
    "reference",
)
_MOST_SECTIONS = 8  # of an override's key; no real one has half as many


def default_storage() -> str:
    return os.environ.get("SENTLAB_STORAGE") or "runs"


def find_spec(name: str) -> Path:
    """The file of that name, or else the bundled spec."""
    path = Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    bundled = {file.stem: file for file in sorted(BUNDLED.glob("*.yaml"))}
    if name not in bundled:
        raise InputError(
            f"{name} is neither a file nor a bundled spec ({', '.join(bundled)}).{suggestion(name, bundled)}"
        )
    return bundled[name]


def read_spec(path: Path, overrides: Sequence[str], kinds: Mapping[str, type[Spec]]) -> Spec:
    """`kinds` has each task's spec, by its name."""
    with path.open("rb") as file:
        values = parse_yaml(file.read(LARGEST + 1), str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a spec: it should hold keys such as `task`, `models` and `datasets`.")
    for override in overrides:
        _override(values, override)
    task = values.get("task")
    if not isinstance(task, str) or task not in kinds:
        found = "is missing" if task is None else f"is {task!r}"
        raise InputError(f"{path}: task {found}; it must be {' or '.join(kinds)}.{suggestion(str(task), kinds)}")
    kind, values = kinds[task], {"name": path.stem, "storage": default_storage(), **values}
    spec = _validated(values, kind, str(path))
    shared = {key: value for key, value in values.items() if key not in ("variants", "reference")}
    for name, own in spec.variants.items():
        origin = f"{path}: variant {name}"
        changes = _variant_values(own or {}, origin)
        variant = _validated(_merged(kind.inherited(shared, changes), changes), kind, origin)
        if variant.datasets.keys() != spec.datasets.keys() or variant.metrics != spec.metrics:
            raise InputError(f"{origin} can't add data sets or metrics. Set those for the whole spec.")
        spec.variant_specs[name] = variant
    return spec


def with_values(spec: Spec, values: dict[str, Any]) -> Spec:
    """As if the user had also given these dotted keys. Its `variant_specs` are empty."""
    return _validated(_merged(spec.given, _variant_values(values, spec.name)), type(spec), spec.name)


def _validated(given: dict[str, Any], kind: type[Spec], origin: str) -> Spec:
    values = _merged(kind.defaults(given), given)
    if isinstance(evaluate := values.get("evaluate"), dict) and "metrics" in evaluate:
        metrics = evaluate["metrics"]
        values["metrics"] = [metrics] if isinstance(metrics, str) else metrics or []
        values["evaluate"] = {key: value for key, value in evaluate.items() if key != "metrics"}
    try:
        # By way of JSON, strict validation takes a mapping for a dataclass, but never `true` for a number.
        spec = kind.model_validate_json(json.dumps(values), strict=True)
    except ValidationError as error:
        raise InputError(f"{origin}: {explain(error, kind)}") from error
    if misplaced := list(kind.misplaced(given)):
        raise InputError(f"{origin}: {'; '.join(misplaced)}.")
    spec.given.update(given)
    return spec


def _variant_values(given: dict[str, Any], origin: str) -> dict[str, Any]:
    """A variant's keys may be dotted, as overrides are."""
    values: dict[str, Any] = {}
    for dotted, value in given.items():
        top, *inner = dotted.split(".", _MOST_SECTIONS)
        if top in OF_THE_WHOLE_SPEC:
            raise InputError(f"{origin} can't set {top}, which holds for the whole spec.")
        for key in reversed(inner):
            value = {key: value}
        values = _merged(values, {top: value})
    return values


def _override(values: dict[str, Any], override: str) -> None:
    spec = values
    dotted, equals, text = override.partition("=")
    *sections, key = dotted.split(".")
    if not equals or not all([*sections, key]) or len(sections) > _MOST_SECTIONS:
        raise InputError(f"The override {override[:80]!r} is not KEY=VALUE, as in train.max_epochs=3.")
    for section in sections:
        inner = {} if values.get(section) is None else values[section]
        if not isinstance(inner, dict):
            raise InputError(f"The override {override!r} can't apply: {section} has no keys.")
        values[section] = dict(inner)  # a copy, as a YAML alias may share the original
        values = values[section]
    value = parse_yaml(text, f"The override {override[:80]!r}")
    if value is None and sections in (["datasets"], ["variants"]):
        if key not in values:
            what = "data set" if sections == ["datasets"] else "variant"
            raise InputError(
                f"The override {override!r} can't apply: there is no {what} {key}.{suggestion(key, map(str, values))}"
            )
        del values[key]
        if sections == ["datasets"] and isinstance(spec.get("published"), dict):
            spec["published"] = {name: own for name, own in spec["published"].items() if name != key}
    else:
        values[key] = value


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_sections else value
    return merged

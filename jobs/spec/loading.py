"""Reads a YAML file or a bundled spec, applies the overrides, and validates the result."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import BaseModel, ValidationError

from corpora.errors import InputError
from jobs.spec.schema import CodeName, Names, Spec, Text, explain, suggestion
from jobs.spec.sweep import swept_variants

LARGEST = 2**20  # bytes
_MOST_VALUES = 100_000  # with aliases written out
_CHARACTERS = 100  # of a text count as one more value
_DEEPEST = 20
_TAG = "tag:yaml.org,2002:"
_PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}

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
    "sweep",
    "answers",
    "reference",
)
_MOST_SECTIONS = 8  # of an override's key; no real one has half as many

# It takes the value of `task`, the spec's folder and its code_files.
SpecType = Callable[[Any, Path, Mapping[str, Sequence[str]]], type[Spec]]


class _TooLarge(yaml.MarkedYAMLError):
    """Valid YAML, past a limit."""


class _Loader(yaml.SafeLoader):
    """Reads YAML as a spec's author means it.

    PyYAML follows YAML 1.1, where `5e-5` is text, `no` is false, `010` is 8 and a repeated key wins silently.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + name, re.compile(f"(?:{pattern})$")) for name, pattern in _PLAIN_VALUES.items()]
    }
    yaml_constructors: ClassVar[dict[Any, Any]] = {
        tag: constructor
        for tag, constructor in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag.removeprefix(_TAG) in (*_PLAIN_VALUES, "str", "seq", "map")
    }

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._depth = self._values = 0
        self._sizes: dict[yaml.Node, tuple[int, int]] = {}  # each finished node's values and levels

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Counts what an alias stands for, so that a small file can't grow without bound once it is read."""
        mark, is_alias, before = self.peek_event().start_mark, self.check_event(yaml.AliasEvent), self._values
        if self._depth == _DEEPEST:
            raise _TooLarge(problem=f"is nested over {_DEEPEST} deep", problem_mark=mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._values += 1 + (len(node.value) // _CHARACTERS if isinstance(node, yaml.ScalarNode) else 0)
            levels = 1 + max((self._sizes[child][1] for child in _children(node)), default=0)
            self._sizes[node] = self._values - before, levels
        elif node in self._sizes:
            self._values += self._sizes[node][0]
        else:
            raise _TooLarge(problem="has an alias inside what it refers to", problem_mark=mark)
        if self._sizes[node][1] > _DEEPEST:
            raise _TooLarge(problem=f"is nested over {_DEEPEST} deep", problem_mark=mark)
        if self._values > _MOST_VALUES:
            raise _TooLarge(problem=f"has over {_MOST_VALUES:,} values, with its aliases", problem_mark=mark)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def parse_yaml(text: str | bytes, origin: str) -> Any:
    if len(text) > LARGEST:
        raise InputError(f"{origin} is over 1 MiB, the limit for a spec. Is it a data file?")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = error.problem if isinstance(error, _TooLarge) else f"is not valid YAML: {error.problem}"
        raise InputError(f"{origin}{line} {cause}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not YAML text in UTF-8 or UTF-16.") from error
    except (ValueError, KeyError) as error:  # from a tag such as !!int on text, or a number of thousands of digits
        raise InputError(f"{origin} has a value that can't be read as its type: {error!s:.80}.") from error


def as_yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)


def default_storage() -> str:
    return os.environ.get("SENTLAB_STORAGE") or "runs"


def find_spec(name: str) -> Path:
    """Returns the file of that name, or else the bundled spec."""
    path = Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    bundled = {file.stem: file for file in sorted(BUNDLED.glob("*.yaml"))}
    if name not in bundled:
        raise InputError(
            f"{name} is neither a file nor a bundled spec ({', '.join(bundled)}).{suggestion(name, bundled)}"
        )
    return bundled[name]


def read_spec(path: Path, overrides: Sequence[str], spec_type: SpecType) -> Spec:
    with path.open("rb") as file:
        values = parse_yaml(file.read(LARGEST + 1), str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a spec: it should hold keys such as `task`, `models` and `datasets`.")
    for override in overrides:
        _override(values, override)
    kind, values = _kind(values, path, spec_type), {"name": path.stem, "storage": default_storage(), **values}
    spec = _validated(values, kind, str(path))
    shared = {key: value for key, value in values.items() if key not in ("variants", "sweep", "reference")}
    for name, changes in _changes(spec, path).items():
        origin = f"{path}: variant {name}"
        variant = _validated(_merged(kind.inherited(shared, changes), changes), kind, origin)
        if variant.datasets.keys() != spec.datasets.keys() or variant.metrics != spec.metrics:
            raise InputError(f"{origin} can't add data sets or metrics. Set those for the whole spec.")
        spec.variant_specs[name] = variant
    return spec


def _changes(spec: Spec, path: Path) -> dict[str, dict[str, Any]]:
    """Returns what each variant sets, by section. A sweep makes several of each given one."""
    given = {name: _variant_values(own or {}, f"{path}: variant {name}") for name, own in spec.variants.items()}
    if not spec.sweep:
        return given
    swept = swept_variants({"sweep": spec.sweep, "variants": given})
    if len(swept) < max(1, len(given)) * sum(map(len, spec.sweep.values())):
        raise InputError(f"{path}: two rows of the sweep would have the same name.")
    if spec.reference is not None and spec.reference not in (*swept, *spec.answers):
        raise InputError(f"{path}: reference is {spec.reference}, and the sweep's rows are {'; '.join(swept)}.")
    changes = {}
    for name, (key, value, variant) in swept.items():
        own = given[variant] if variant else {}
        if _sets(own, key):
            raise InputError(f"{path}: variant {variant} sets {key}, which the sweep varies. Take it out of one.")
        changes[name] = _merged(own, _variant_values({key: value}, f"{path}: sweep"))
    return changes


def _sets(values: Any, dotted: str) -> bool:
    for key in dotted.split("."):
        if not isinstance(values, dict) or key not in values:
            return False
        values = values[key]
    return True


class _WhereCodeIs(BaseModel):
    """The keys that lead to a plug-in task, without which the others can't be validated."""

    folder: Text | None = None
    code_files: dict[CodeName, Names] = {}


def _kind(values: dict[str, Any], path: Path, spec_type: SpecType) -> type[Spec]:
    try:
        given = _WhereCodeIs.model_validate(values)
    except ValidationError:
        given = _WhereCodeIs()  # the whole spec's validation names the fault, along with any others
    folder = Path(given.folder).expanduser().resolve() if given.folder else path.parent
    try:
        return spec_type(values.get("task"), folder, given.code_files)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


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

"""YAML as a spec's author means it.

PyYAML follows YAML 1.1, where `5e-5` is text, `no` is false, `010` is 8 and a repeated key wins silently.
"""

import re
from typing import Any, ClassVar

import yaml

from corpora.errors import InputError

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


class _TooLarge(yaml.MarkedYAMLError):
    """Valid YAML, past a limit."""


class _Loader(yaml.SafeLoader):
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

"""Pydantic's complaints about a spec, in the spec's own terms."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

_MOST_SHOWN = 20
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def raise_all(problems: Sequence[str], beside: ValidationError | None = None) -> None:
    """Pydantic lists each with the spec's other errors, under the key that is being validated."""
    details: list[Any] = list(beside.errors()) if beside else []
    details += [{"type": "value_error", "input": None, "ctx": {"error": ValueError(text)}} for text in problems]
    if details:
        raise ValidationError.from_exception_data("spec", details)


def explain(error: ValidationError, kind: type[BaseModel]) -> str:
    """Every problem, a line each if there are several."""
    problems, schema = error.errors(), kind.model_json_schema()
    unknown = [_sentence(problem, schema) for problem in problems if problem["type"] in _UNKNOWN_KEY]
    others = [
        _sentence(problem, schema)
        for problem in problems
        if problem["type"] not in _UNKNOWN_KEY and not _was_mistyped(problem, unknown)
    ]
    sentences = list(dict.fromkeys(unknown + others))
    if len(sentences) == 1:
        return sentences[0]
    more = [f"and {len(sentences) - _MOST_SHOWN} more."] if len(sentences) > _MOST_SHOWN else []
    return "\n  ".join([f"{len(sentences)} problems:", *sentences[:_MOST_SHOWN], *more])


def _was_mistyped(problem: ErrorDetails, unknown: Sequence[str]) -> bool:
    """A mistyped key also makes the right one missing, and is the better explanation."""
    return problem["type"] == "missing" and any(own.endswith(f"Did you mean {problem['loc'][-1]}?") for own in unknown)


def _sentence(problem: ErrorDetails, schema: dict[str, Any]) -> str:
    path = [str(part) for part in problem["loc"] if part != "[key]"]
    key = ".".join(path)
    if problem["type"] in _UNKNOWN_KEY:
        return f"unknown key {key}.{_advice(path, schema)}"
    if problem["type"] == "missing":
        return f"{key} is missing."
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
        sentence = cause if cause.endswith((".", "?")) else f"{cause}."
        return f"{key}: {sentence}" if key else sentence
    expected = problem["msg"].replace("a valid array", "a list in [ ]").replace("an object", "a mapping of keys")
    return f"{key} is {problem['input']!r:.200}: {expected[0].lower()}{expected[1:]}."


def _advice(path: Sequence[str], schema: dict[str, Any]) -> str:
    keys = _keys(path[:-1], schema)
    elsewhere = [f"{section}.{path[-1]}" for section in schema["properties"] if path[-1] in _keys([section], schema)]
    if elsewhere:
        return f" Did you mean {' or '.join(elsewhere)}?"
    containing = [key for key in keys if key == f"{path[-1]}s"] + [key for key in keys if path[-1] in key.split("_")]
    return suggestion(containing[0] if containing else path[-1], keys) or f" The keys here are {', '.join(keys)}."


def _keys(path: Sequence[str], schema: dict[str, Any]) -> list[str]:
    """The keys that the section at `path` takes."""
    node = schema
    for part in path:
        node = node.get("properties", {}).get(part) or node.get("additionalProperties") or {}
        node = node.get("anyOf", [node])[0]
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
    return list(node.get("properties", {}))

"""JSON Lines, with an object or a list on each line; and JSON files that hold a list of such records."""

import json
import re
from collections import Counter
from itertools import pairwise
from typing import Any

from corpora import limits
from corpora.columns import fold, is_usual
from corpora.errors import InputError
from corpora.running_text import split_sentences
from corpora.table import ABSENT, Row, Table, error_at, filled_lines

# A bracket alone proves nothing: stories begin with "[female] went", and abstracts with "[1] shows".
_OPENING = re.compile(r"""\s*(\{\s*(["'}]|$)|\[\s*(["'\[{\]]|$|\d+\s*,\s*"))""")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}
_ONE_A_LINE = "JSON Lines has one whole object or list of sentences on each line."


def parse(path: str, text: str) -> Table | None:
    filled = list(filled_lines(text.rstrip()).items())
    # Later lines count too, so that JSON below a title or a damaged start is not taken for CSV.
    later = any(_OPENING.match(line) and line.rstrip().endswith(("}", "]")) for _, line in filled[1:5])
    later |= any(
        line.strip() in ("[", "{") and below.lstrip()[0] in '{["' for (_, line), (_, below) in pairwise(filled[:6])
    )
    opens = _OPENING.match(filled[0][1])
    if not (opens or later):
        return None
    if opens and _is_one_value(filled):
        value = _load(path, 1, text)
        if (records := _records_in(path, value)) is not None:
            return _table(path, "json", list(enumerate(records, 1)), Counter())
        return _table(path, "json" if len(filled) > 1 else "jsonl", [(filled[0][0], value)], Counter())
    numbered = [(number, _load(path, number, line, _ONE_A_LINE)) for number, line in filled]
    return _table(path, "jsonl", numbered, +Counter({"blank row": filled[-1][0] - len(filled)}))


def _is_one_value(filled: list[tuple[int, str]]) -> bool:
    first, last = filled[0][1].strip(), filled[-1][1].strip()
    if len(filled) == 1 or first in ("[", "{") or first.endswith((",", "[", "{")):
        # Objects on their own lines, each with a comma after it, are damaged JSON Lines.
        return len(filled) == 1 or not (first.endswith("},") and first.startswith("{") and last.startswith("{"))
    return filled[1][1].lstrip().startswith(",") or last in ("]", "}")


def _records_in(path: str, value: Any) -> list[Any] | None:
    """The records of a whole file's value, or None if that is itself one record."""
    if isinstance(value, list):
        if len(value) > 1 and all(isinstance(item, str) and len(split_sentences(item, "en")) > 1 for item in value):
            return [{"text": item} for item in value]
        return value if any(isinstance(item, list | dict) for item in value) else None
    if isinstance(value.get("annotations"), list) and not any(map(is_usual, value)):
        return _vist_rows(path, value["annotations"])
    if {"columns", "data"} <= value.keys() and all(isinstance(value[key], list) for key in ("columns", "data")):
        if all(isinstance(row, list) and len(row) == len(value["columns"]) for row in value["data"]):  # pandas' split
            return [dict(zip(map(str, value["columns"]), row, strict=True)) for row in value["data"]]
        return None
    if any(is_usual(name) or fold(name) == "shufsents" for name in value):
        if all(isinstance(column, dict) for column in value.values()):  # pandas' default: column → row → value
            rows = dict.fromkeys(row for column in value.values() for row in column)
            return [{name: column.get(row) for name, column in value.items()} for row in rows]
        return None
    lists = [
        name for name, item in value.items() if isinstance(item, list) and item and isinstance(item[0], dict | list)
    ]
    if len(lists) > 1:
        raise InputError(
            f"{path}: holds several lists of records ({', '.join(lists)}). Save each in a file of its own."
        )
    return value[lists[0]] if lists else None


def _vist_rows(path: str, annotations: list[Any]) -> list[Any]:
    try:
        return [
            {"id": note["story_id"], "position": note["worker_arranged_photo_order"], "sentence": note["original_text"]}
            for (note,) in annotations
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: its 'annotations' are not those of VIST's story-in-sequence ({error!r}).") from None


def _table(path: str, form: str, records: list[tuple[int, Any]], skipped: Counter[str]) -> Table:
    for number, record in records:
        if not isinstance(record, list | dict):
            where = "record" if form == "json" else "line"
            raise InputError(f"{path}, {where} {number}: this is a single value, not an object or a list of sentences.")
    lists = [Row(number, tuple(record)) for number, record in records if isinstance(record, list)]
    if len(lists) == len(records):
        return Table(path, form, None, lists, skipped)
    objects = [(number, record if isinstance(record, dict) else {"sentences": record}) for number, record in records]
    # Keys are matched as column names are, so "Label" on one line and "label" on the next are one column.
    names = {fold(key): key for key in dict.fromkeys(key for _, record in objects for key in record)}
    rows = []
    for number, record in objects:
        values = {fold(key): value for key, value in record.items()}
        if "id" in record:
            # Exports from document stores have both "_id" and "id".
            values["id"] = record["id"]
        rows.append(Row(number, tuple(values.get(name, ABSENT) for name in names)))
    return Table(path, form, tuple(names.values()), rows, skipped)


def _load(path: str, number: int, text: str, advice: str = "") -> Any:
    """`number` is the line on which `text` starts."""
    _check_nesting(path, number, text)
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
        # An escape may name half a character, which no tokenizer accepts.
        if "\\u" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        cause = f"invalid JSON at column {error.colno} ({error.msg}). {advice}"
        raise error_at(path, number + error.lineno - 1, cause.rstrip()) from None
    except UnicodeEncodeError:
        raise error_at(path, number, "a \\u escape names half a character (a lone surrogate).") from None
    except ValueError as error:
        raise error_at(path, number, f"unusable JSON: {error}.") from None
    return value


def _check_nesting(path: str, number: int, text: str) -> None:
    if text.count("[") + text.count("{") <= limits.NESTING:
        return
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        depth += _DEPTH_CHANGE.get(token[0], 0)
        if depth > limits.NESTING:
            raise error_at(path, number + text.count("\n", 0, token.start()), f"the JSON {limits.TOO_DEEP}")


def _without_repeats(members: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(members)
    if len(record) < len(members):
        raise ValueError(f"the key {Counter(key for key, _ in members).most_common(1)[0][0]!r} occurs twice")
    return record

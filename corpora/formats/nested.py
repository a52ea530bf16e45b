"""Formats whose records nest: JSON Lines, JSON that holds a list of records, and XML with an element a document."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any
from xml.parsers import expat

from corpora import columns
from corpora.columns import fold, is_usual
from corpora.errors import InputError
from corpora.options import Options
from corpora.table import ABSENT, MAX_NESTING, TOO_DEEP, Row, Table, error_at, filled_lines
from corpora.text import has_several_sentences

# A bracket alone proves nothing: stories begin with "[female] went", and abstracts with "[1] shows".
_OPENING = re.compile(r"""\s*(\{\s*(["'}]|$)|\[\s*(["'\[{\]]|$|\d+\s*,\s*"))""")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_TRAILING_COMMA = re.compile(r",\s*[]}]\Z")
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}
_ONE_A_LINE = "JSON Lines has one whole object or list of sentences on each line."


def parse_json(path: str, text: str) -> Table | None:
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
    """Returns the records of a whole file's value, or None if that is itself one record."""
    if isinstance(value, list):
        if len(value) > 1 and all(isinstance(item, str) and has_several_sentences(item) for item in value):
            return [{"text": item} for item in value]
        return value if any(isinstance(item, list | dict) for item in value) else None
    if isinstance(value.get("data"), dict) and "annotations" in value:  # a task of Label Studio
        return None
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


def _table(path: str, kind: str, records: list[tuple[int, Any]], skipped: Counter[str]) -> Table:
    for number, record in records:
        if not isinstance(record, list | dict):
            where = "record" if kind == "json" else "line"
            raise InputError(f"{path}, {where} {number}: this is a single value, not an object or a list of sentences.")
    lists = [Row(number, tuple(record)) for number, record in records if isinstance(record, list)]
    if len(lists) == len(records):
        return Table(path, kind, None, lists, skipped)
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
    return Table(path, kind, tuple(names.values()), rows, skipped)


def _load(path: str, number: int, text: str, advice: str = "") -> Any:
    """Returns the JSON value of a text that starts on line `number`."""
    _check_nesting(path, number, text)
    try:
        value = _DECODER.decode(text)
        # An escape may name half a character, which no tokenizer accepts.
        if "\\u" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        if _TRAILING_COMMA.search(text[max(0, error.pos - 100) : error.pos + 1]):
            advice = "Remove the comma before the closing bracket."
        cause = f"invalid JSON at column {error.colno} ({error.msg}). {advice}"
        raise error_at(path, number + error.lineno - 1, cause.rstrip()) from None
    except UnicodeEncodeError:
        raise error_at(path, number, "a \\u escape names half a character (a lone surrogate).") from None
    except ValueError as error:
        raise error_at(path, number, f"unusable JSON: {error}.") from None
    return value


def _check_nesting(path: str, number: int, text: str) -> None:
    if text.count("[") + text.count("{") <= MAX_NESTING:
        return
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        depth += _DEPTH_CHANGE.get(token[0], 0)
        if depth > MAX_NESTING:
            raise error_at(path, number + text.count("\n", 0, token.start()), f"the JSON {TOO_DEEP}")


def _without_repeats(members: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(members)
    if len(record) < len(members):
        raise ValueError(f"the key {Counter(key for key, _ in members).most_common(1)[0][0]!r} occurs twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


# XML

_SENTENCE_TAGS = ("s", *columns.ONE_SENTENCE)
_LEFT_OUT = ("title", "author", "head", "headline", "meta", "date")
_BLOCK_TAGS = ("p", "br", "par", "li", "abstracttext", "copyrightinformation")


@dataclass
class _Element:
    tag: str
    line: int
    id: str  # its own and those of the elements around it
    start: int  # into the pieces of text
    sentences: list[str] = field(default_factory=list)


def parse_xml(path: str, text: str, options: Options) -> Table:
    """Returns a row for each element of running text or of sentences, such as the ACL Anthology's <abstract>."""
    wanted = [fold(str(name)) for name in options.columns] or ["abstract", *columns.SENTENCES]
    parser = expat.ParserCreate()
    found: dict[str, list[Row]] = defaultdict(list)
    pieces: list[str] = []
    around: list[_Element] = []

    def start(name: str, attributes: dict[str, str]) -> None:
        if len(around) == MAX_NESTING:
            raise error_at(path, parser.CurrentLineNumber, f"the XML {TOO_DEEP}")
        identifier = "-".join(filter(None, (around[-1].id if around else "", attributes.get("id"))))
        if fold(name) in _BLOCK_TAGS:
            pieces.append("\n")
        around.append(_Element(fold(name), parser.CurrentLineNumber, identifier, len(pieces)))

    def end(_: str) -> None:
        element = around.pop()
        if element.tag in wanted:
            whole = "".join(pieces[element.start :])
            is_split = "".join("".join(element.sentences).split()) == "".join(whole.split())
            content = element.sentences if is_split else whole
            found[element.tag].append(Row(element.line, (element.id, content)))
        elif element.tag in _LEFT_OUT:
            del pieces[element.start :]
        elif around and element.tag in _SENTENCE_TAGS:
            around[-1].sentences.append("".join(pieces[element.start :]))
        elif around:
            around[-1].sentences += element.sentences
        if element.tag in _BLOCK_TAGS:
            pieces.append("\n")

    def refuse_entity(name: str, *_: object) -> None:
        raise error_at(path, parser.CurrentLineNumber, f"has the XML entity {name!r}. Entities are never expanded.")

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, pieces.append
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    body = text.lstrip()  # nothing may stand before the declaration
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        line = error.lineno + text.count("\n", 0, len(text) - len(body))
        raise error_at(path, line, f"invalid XML ({expat.ErrorString(error.code)}).") from None

    if (tag := next((tag for tag in wanted if tag in found), None)) is None:
        # What to advise depends on whether documents or pairs are wanted, which a format doesn't know.
        return Table(path, "xml", (), [Row(1, ())], Counter())
    rows = found[tag]
    if len({row.cells[0] for row in rows}) < len(rows):
        rows = [Row(row.line, ("", row.cells[1])) for row in rows]
    return Table(path, "xml", ("id", tag), rows, Counter())

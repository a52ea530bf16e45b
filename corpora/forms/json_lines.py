"""JSON Lines: an object or a list on each line."""

import json
import re
from collections import Counter
from pathlib import Path

from corpora.columns import fold
from corpora.table import ABSENT, Row, Table, error_at

# A bracket alone proves nothing: stories begin with "[female] went", and abstracts with "[1] shows".
_OPENING = re.compile(r"""\s*(\{\s*(["'}]|$)|\[\s*(["'\[{\]]|$|\d+\s*,\s*"))""")
_ONE_A_LINE = "JSON Lines has one whole object or list of sentences on each line."


def parse(path: Path, text: str) -> Table | None:
    lines = text.rstrip().split("\n")
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    # Later lines count too, so that JSON below a title or a damaged start is not taken for CSV.
    later = any(_OPENING.match(line) and line.rstrip().endswith(("}", "]")) for _, line in filled[1:5])
    if not (_OPENING.match(filled[0][1]) or later):
        return None
    records = [(number, _record(path, number, line)) for number, line in filled]
    skipped = +Counter({"blank row": len(lines) - len(filled)})

    lists = [Row(number, tuple(record)) for number, record in records if isinstance(record, list)]
    if len(lists) == len(records):
        return Table(path, "jsonl", None, lists, skipped)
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
    return Table(path, "jsonl", tuple(names.values()), rows, skipped)


def _record(path: Path, number: int, line: str) -> dict[str, object] | list[object]:
    try:
        record = json.loads(line, object_pairs_hook=_without_repeats)
        # An escape may name half a character, which no tokenizer accepts.
        if "\\u" in line:
            json.dumps(record, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise error_at(path, number, f"invalid JSON at column {error.colno} ({error.msg}). {_ONE_A_LINE}") from None
    except UnicodeEncodeError:
        raise error_at(path, number, "a \\u escape names half a character (a lone surrogate).") from None
    except (ValueError, RecursionError) as error:
        raise error_at(path, number, f"unusable JSON: {error}.") from None
    if isinstance(record, list) and any(isinstance(value, list | dict) for value in record):
        raise error_at(path, number, f"this is a JSON array of records. {_ONE_A_LINE}")
    if not isinstance(record, list | dict):
        raise error_at(path, number, f"this is a single value. {_ONE_A_LINE}")
    return record


def _without_repeats(members: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(members)
    if len(record) < len(members):
        raise ValueError(f"the key {Counter(key for key, _ in members).most_common(1)[0][0]!r} occurs twice")
    return record

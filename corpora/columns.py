"""Finds a table's columns by their usual names, by a user's name or dotted path, or by what they hold."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import regex

from corpora.errors import InputError
from corpora.options import Column
from corpora.table import ABSENT, Row, Table
from corpora.text import ends_with_stop, normalise, word_count

# Names as `fold` gives them. Each tuple is in order of preference.
ID = (
    *("id", "pairid", "docid", "documentid", "storyid", "paperid", "uid", "guid", "uuid", "idx", "index"),
    *("inputstoryid", "awardnumber", "articleid", "abstractid", "textid", "pmid"),
)
LABEL = (
    *("label", "labels", "goldlabel", "quality", "isparaphrase", "paraphrase", "isduplicate", "duplicate", "class"),
    *("target", "gold", "etiqueta", "parafrasis", "clase", "score", "similarity", "similarityscore"),
    *("relatednessscore", "labelresponses"),
)
SENTENCES = (
    *("sentences", "sents", "oraciones", "frases", "text", "document", "doc", "story", "abstract", "paragraph"),
    *("body", "content", "article", "texto", "resumen", "abstractnote", "abstracttext"),
)
ONE_SENTENCE = ("sentence", "sent", "oracion", "frase")
POSITION = (
    *("position", "pos", "order", "posicion", "orden"),
    *(
        stem + end
        for stem in ("sentence", "sent")
        for end in ("position", "order", "index", "idx", "number", "num", "no", "id")
    ),
    *("linenumber", "linenum", "lineno", "lineindex"),
)

_STEM = "(?:sentence|sent|s|text|string|question|q|phrase|texto|oracion|frase)"
_NUMBERED = re.compile(rf"{_STEM}(\d{{1,4}}|[ab])|([12])string")
NAMES_AN_ID = re.compile(r"(?i:(?:^|[\W_])(?:id|idx|index|hash)|^qid\d|^unnamed.*|^)$|[a-z]I[dD]$")
_ID_VALUE = re.compile(r"(?!\d+\.\d+$)(?=.*\d)[\w:/#.-]*\w")
_NO_PART_OF_A_NAME = regex.compile(r"[^\p{L}\p{M}\p{N}]|\p{Block=CombiningDiacriticalMarks}")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_SAMPLE_ROWS, _SAMPLE_ITEMS = 200, 20

LABEL_WORDS = {
    **dict.fromkeys(("p", "true", "yes", "sí", "si", "verdadero"), 1),
    **dict.fromkeys(("np", "false", "no", "falso"), 0),
}


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Returns a name without its case, accents, spaces and punctuation."""
    return _NO_PART_OF_A_NAME.sub("", unicodedata.normalize("NFKD", name).casefold())


def text_number(name: str) -> int | None:
    """Returns 2 for "sentence2", "Text_B" or "#2 String"; None for a name that is not of that kind."""
    match = _NUMBERED.fullmatch(fold(name))
    if not match:
        return None
    number = match[1] or match[2]
    return int(number) if number.isdigit() else "ab".index(number) + 1


def is_usual(name: str) -> bool:
    return fold(name) in (*ID, *LABEL, *SENTENCES, *ONE_SENTENCE) or text_number(name) is not None


def find(table: Table, names: Sequence[str]) -> int | None:
    """Returns the column with the first of these names that the header has."""
    folded = [fold(name) for name in table.header or ()]
    for name in names:
        if folded.count(name) > 1:
            raise InputError(f"{table.path}: more than one column is named {name!r}. Rename or remove the others.")
        if name in folded:
            return folded.index(name)
    return None


def find_each(table: Table, names: Sequence[str]) -> list[int]:
    """Returns the columns of those names that the header has."""
    return [column for name in names if (column := find(table, [name])) is not None]


def locate(table: Table, column: Column) -> int:
    """Returns the column that a user has named, or numbered from 1."""
    if (found := find(table, [fold(str(column))]) if isinstance(column, str) else None) is not None:
        return found
    if str(column).isdecimal() and 1 <= int(column) <= table.width:
        return int(column) - 1
    has = f"Its columns are {listed(table)}." if table.header else f"It has {table.width}, and no header."
    raise InputError(f"{table.path}: has no column {column!r}. {has}")


def given(table: Table, column: Column | None, usual: Sequence[str] = ()) -> int | None:
    return find(table, usual) if column is None else locate(table, column)


def name_of(table: Table, column: int) -> str:
    return repr(table.header[column]) if table.header else str(column + 1)


def numbered_texts(table: Table) -> list[int]:
    """Returns the columns named like sentence1 to sentenceN, in the order of their numbers."""
    header = table.header or ()
    found = sorted((number, column) for column, name in enumerate(header) if (number := text_number(name)) is not None)
    if not counts_up([number for number, _ in found]):
        names = ", ".join(header[column] for _, column in found)
        raise InputError(f"{table.path}: the numbers of the columns {names} must count from 1, with no gap.")
    return [column for _, column in found]


def counts_up(numbers: Sequence[int | None]) -> bool:
    """Says whether the numbers count from 0 or from 1, with no gap."""
    return list(numbers) in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))


def look_like_ids(values: Sequence[str]) -> bool:
    # Repeated rows repeat their ids, but labels and grades repeat far more.
    return all(map(is_code, values)) and 2 * len(set(values)) > len(values)


def is_code(value: str) -> bool:
    """Says whether the value is one word with a digit in it, such as 17 or doc-17."""
    return bool(_ID_VALUE.fullmatch(value)) and word_count(value) == 1


def number_of(value: str) -> float | None:
    return float(value.replace(",", ".")) if _NUMBER.fullmatch(value) else None


def is_label_or_number(value: str) -> bool:
    return value.casefold() in LABEL_WORDS or number_of(value) is not None


def look_like_texts(values: Sequence[str]) -> bool:
    """Says whether most values are phrases or sentences, and differ, as the names of categories don't."""
    texts = {
        value for value in values if word_count(value) + ends_with_stop(value) > 2 and any(map(str.isalpha, value))
    }
    return 2 * len(texts) > len(values)


def sample_rows(table: Table) -> list[Row]:
    """Returns rows from all over the table, which may be sorted."""
    return table.rows[:: 1 + len(table.rows) // _SAMPLE_ROWS]


def values_by_path(table: Table, rows: Sequence[Row], without: Sequence[int | None] = ()) -> dict[str, list[str]]:
    """Returns each column's non-empty values as text, by its name or number, and nested ones by their dotted paths."""
    found = defaultdict(list)
    for column, name in enumerate(table.header or map(str, range(1, table.width + 1))):
        if column not in without:
            for row in rows:
                for path, value in _leaves(name, row.cell(column)):
                    found[path].append(value)
    return found


def _leaves(path: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}", item)
    elif isinstance(value, list):
        for item in value[:_SAMPLE_ITEMS]:
            yield from _leaves(path, item)
    elif isinstance(value, str | int | float) and value == value and (text := normalise(str(value))):  # not NaN
        yield path, text


def with_paths(table: Table, names: Sequence[str]) -> Table:
    """Returns the table with a further column for each of the names that is a dotted path into its records."""
    for path in names:
        if table.header and "." in path and find(table, [fold(path)]) is None:
            values = [_at(dict(zip(table.header, row.cells, strict=False)), path.split(".")) for row in table.rows]
            if any(value is not ABSENT and value != [] for value in values):
                rows = [Row(row.line, (*row.cells, value)) for row, value in zip(table.rows, values, strict=True)]
                table = replace(table, header=(*table.header, path), rows=rows)
    return table


def _at(value: object, steps: list[str]) -> object:
    """Returns what the steps lead to. In a list, a number from 0 picks an item, and a key is looked up in each."""
    if not steps:
        return value
    if isinstance(value, list) and steps[0].isdecimal():
        return _at(value[int(steps[0])], steps[1:]) if int(steps[0]) < len(value) else ABSENT
    if isinstance(value, list):
        found = [one for item in value if (one := _at(item, steps)) is not ABSENT and one is not None]
        return [item for one in found for item in (one if isinstance(one, list) else [one])]
    if isinstance(value, dict):
        for length in range(len(steps), 0, -1):  # a key may have dots of its own
            if (key := ".".join(steps[:length])) in value:
                return _at(value[key], steps[length:])
    return ABSENT


def listed(table: Table) -> str:
    """Returns the names and dotted paths of the columns for a message. Of many, those with text come first."""
    found = values_by_path(table, sample_rows(table))
    names = [name for name in table.header or () if name and not any(path.startswith(f"{name}.") for path in found)]
    names += [path for path in found if path and path not in names]
    if len(names) > 12:
        names.sort(key=lambda name: not look_like_texts(found.get(name, ())))
        return f"{quoted(names[:10])} and {len(names) - 10} more"
    return quoted(names)


def quoted(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))

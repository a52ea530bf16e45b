"""The usual names of columns, and what a column without a name looks like."""

import re
import unicodedata
from collections.abc import Sequence

from corpora.errors import InputError
from corpora.options import Column
from corpora.table import Table

# Names as `fold` gives them. Each tuple is in order of preference.
ID = (
    *("id", "pairid", "docid", "documentid", "storyid", "paperid", "uid", "guid", "uuid", "idx", "index"),
    *("inputstoryid", "awardnumber", "articleid", "abstractid", "textid", "pmid"),
)
LABEL = (
    *("label", "labels", "goldlabel", "quality", "isparaphrase", "paraphrase", "isduplicate", "duplicate", "class"),
    *("target", "gold", "etiqueta", "parafrasis", "clase", "score", "similarity", "similarityscore"),
    "relatednessscore",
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
_ID_VALUE = re.compile(r"(?!\d+\.\d+$)(?=.*\d)[\w:/#.-]*\w")


def fold(name: str) -> str:
    """A name without its case, accents, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def text_number(name: str) -> int | None:
    """2 for "sentence2", "Text_B" or "#2 String"; None for a name that is not of that kind."""
    match = _NUMBERED.fullmatch(fold(name))
    if not match:
        return None
    number = match[1] or match[2]
    return int(number) if number.isdigit() else "ab".index(number) + 1


def is_usual(name: str) -> bool:
    return fold(name) in (*ID, *LABEL, *SENTENCES, *ONE_SENTENCE) or text_number(name) is not None


def find(table: Table, names: Sequence[str]) -> int | None:
    """The column with the first of these names that the header has."""
    folded = [fold(name) for name in table.header or ()]
    for name in names:
        if folded.count(name) > 1:
            raise InputError(f"{table.path}: more than one column is named {name!r}. Rename or remove the others.")
        if name in folded:
            return folded.index(name)
    return None


def find_each(table: Table, names: Sequence[str]) -> list[int]:
    """The columns of those names that the header has."""
    return [column for name in names if (column := find(table, [name])) is not None]


def locate(table: Table, column: Column) -> int:
    """The column that a user has named, or numbered from 1."""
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
    """The columns named like sentence1 to sentenceN, in the order of their numbers."""
    header = table.header or ()
    found = sorted((number, column) for column, name in enumerate(header) if (number := text_number(name)) is not None)
    if not counts_up([number for number, _ in found]):
        names = ", ".join(header[column] for _, column in found)
        raise InputError(f"{table.path}: the numbers of the columns {names} repeat or leave a gap. Rename them.")
    return [column for _, column in found]


def counts_up(numbers: Sequence[int | None]) -> bool:
    """From 0 or from 1, with no gap."""
    return list(numbers) in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))


def look_like_ids(values: Sequence[str]) -> bool:
    # Repeated rows repeat their ids, but labels and grades repeat far more.
    return all(map(_ID_VALUE.fullmatch, values)) and 2 * len(set(values)) > len(values)


def listed(table: Table) -> str:
    """The header's names, for a message."""
    names = [repr(name) for name in table.header or () if name]
    return ", ".join(names if len(names) <= 12 else [*names[:10], "…", names[-1]])

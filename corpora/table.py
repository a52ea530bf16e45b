"""The rows and cells that every format is parsed into, and the limits on their size."""

import math
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from corpora.errors import InputError
from corpora.text import normalise

# These lie far above real use, so that a damaged file is refused before it takes all memory or hours of time.
MAX_SENTENCES = 10_000  # in a document
MAX_CHARACTERS = 1_000_000  # in a cell, a JSON string, an XML element or a paragraph
MAX_NESTING = 50  # of JSON and XML
MAX_UNPACKED_BYTES = 2 * 2**30  # of a gzip, xlsx, Parquet or Arrow file
MAX_GROWTH = 200  # unpacked bytes, or values of Parquet and Arrow, for each byte of the file; text gives under 20
_SMALL_BYTES = 2 * 2**20  # up to which any growth is allowed
TOO_DEEP = f"is nested more than {MAX_NESTING} levels deep, which is the limit."

# The value of a cell that a row lacks altogether, which is a fault, unlike an empty cell or a null.
ABSENT = object()


def check_unpacked(path: str, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(f"{path}: unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB, which is the limit. Divide it.")


def check_growth(path: str, size: int, packed_size: int) -> None:
    """Refuses a file that unpacks to too much, for its size or at all."""
    if size > max(_SMALL_BYTES, MAX_GROWTH * packed_size):
        raise InputError(
            f"{path}: unpacks to more than {MAX_GROWTH} times its size, which is the limit. "
            "If it does hold data, unpack it or save it as CSV."
        )
    check_unpacked(path, size)


def filled_lines(text: str) -> dict[int, str]:
    """Returns the lines that are not blank, by their numbers from 1."""
    return {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}


def error_at(path: str, line: int, cause: str) -> InputError:
    return InputError(f"{path}, line {line}: {cause}")


def _path_advice(value: object) -> str:
    advice = " Name one part with a dotted path: COLUMN.0 is a list's first item, and COLUMN.KEY is a key's value."
    return advice if isinstance(value, list | dict) else ""


@dataclass(frozen=True, slots=True)
class Row:
    """`line` is where the row starts in the file, from 1."""

    line: int
    cells: tuple[object, ...]

    def cell(self, column: int) -> object:
        return self.cells[column] if column < len(self.cells) else ABSENT


@dataclass(frozen=True)
class Table:
    """A file's records, without its title, header and blank rows. Cells hold text, or a typed format's values."""

    path: str
    format: str
    header: tuple[str, ...] | None
    rows: list[Row]
    skipped: Counter[str]
    notes: tuple[str, ...] = ()
    empty_records: frozenset[int] = frozenset()  # the lines of the blank rows that stand for a record
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column, what its 0, 1, … stand for
    language: str | None = None  # if telling the layout took it
    may_be_prose: bool = False  # its only separators stand where a script without spaces has its commas

    def with_empty_records(self) -> "Table":
        """Returns the table with a row for each empty record, for answers that must line up with the input."""
        if not self.empty_records:
            return self
        cells = ("",) * self.width
        rows = sorted([*self.rows, *(Row(line, cells) for line in self.empty_records)], key=lambda row: row.line)
        return replace(self, rows=rows, skipped=self.skipped - Counter({"blank row": len(self.empty_records)}))

    @property
    def delimited(self) -> bool:
        return self.format in ("csv", "tsv", "xlsx")

    @property
    def width(self) -> int:
        return max(len(row.cells) for row in self.rows) if self.header is None else len(self.header)

    def error(self, row: Row, cause: str) -> InputError:
        unit = {"parquet": "row", "arrow": "row", "xlsx": "row", "json": "record"}.get(self.format, "line")
        return InputError(f"{self.path}, {unit} {row.line}: {cause}")

    def holds(self, column: int, kind: type) -> bool:
        return any(isinstance(row.cell(column), kind) for row in self.rows)

    def text(self, row: Row, value: object) -> str:
        return normalise(self.raw_text(row, value))

    def raw_text(self, row: Row, value: object) -> str:
        """Returns a value that must be text. A null is empty text."""
        if value is None or value is ABSENT:
            return ""
        if not isinstance(value, str):
            raise self.error(row, f"expected text, found {reprlib.repr(value)}.{_path_advice(value)}")
        self.check_length(row, value)
        return value

    def check_length(self, row: Row, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise self.error(row, f"a text has {len(text):,} characters. The limit is {MAX_CHARACTERS:,}.")

    def scalar(self, row: Row, column: int) -> str:
        """Returns an id or a label as text. Annotation tools keep theirs in a list, with one for each annotator."""
        value = row.cell(column)
        if isinstance(value, list) and all(item == value[0] for item in value):
            value = value[0] if value else None
        # pandas stores a missing number as NaN, and the whole numbers beside it as floats.
        if isinstance(value, float) and (math.isnan(value) or value.is_integer()):
            return "" if math.isnan(value) else str(int(value))
        if isinstance(value, list | dict):
            raise self.error(row, f"expected a single value, found {reprlib.repr(value)}.{_path_advice(value)}")
        return "" if value is None or value is ABSENT else normalise(str(value))

    def values(self, column: int) -> list[str]:
        """Returns the column's non-empty values as text."""
        return [value for row in self.rows if (value := self.scalar(row, column))]

    def ids(self, column: int | None) -> list[str]:
        """Returns for each row its own id, or else its number among the records."""
        return [
            ("" if column is None else self.scalar(row, column)) or str(number)
            for number, row in enumerate(self.rows, 1)
        ]

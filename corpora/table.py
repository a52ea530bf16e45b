"""The rows and cells that every form is parsed into, before they are understood as documents or pairs."""

import math
import reprlib
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace

from corpora import limits
from corpora.errors import InputError

BOM = "\ufeff"

# The value of a cell that a row lacks altogether, which is a fault, unlike an empty cell or a null.
ABSENT = object()


def normalise(text: str) -> str:
    # Text pasted together from several files keeps a byte-order mark at the start of each piece.
    clean = " ".join(unicodedata.normalize("NFC", text.lstrip().lstrip(BOM)).split())
    return text if clean == text else clean  # the table's own string, so that a large file isn't held twice


def filled_lines(text: str) -> dict[int, str]:
    """The lines that are not blank, by their numbers from 1."""
    return {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}


def error_at(path: str, line: int, cause: str) -> InputError:
    return InputError(f"{path}, line {line}: {cause}")


@dataclass(frozen=True, slots=True)
class Row:
    """`line` is where the row starts in the file, from 1."""

    line: int
    cells: tuple[object, ...]

    def cell(self, column: int) -> object:
        return self.cells[column] if column < len(self.cells) else ABSENT


@dataclass(frozen=True)
class Table:
    """A file's records, without its title, header and blank rows. Cells hold text, or whatever a typed form stores."""

    path: str
    form: str
    header: tuple[str, ...] | None
    rows: list[Row]
    skipped: Counter[str]
    notes: tuple[str, ...] = ()
    empty_records: frozenset[int] = frozenset()  # the lines of the blank rows that stand for a record

    def with_empty_records(self) -> "Table":
        """For answers that must line up with the input. Training leaves them out, and its ids don't count them."""
        if not self.empty_records:
            return self
        cells = ("",) * self.width
        rows = sorted([*self.rows, *(Row(line, cells) for line in self.empty_records)], key=lambda row: row.line)
        return replace(self, rows=rows, skipped=self.skipped - Counter({"blank row": len(self.empty_records)}))

    @property
    def delimited(self) -> bool:
        return self.form in ("csv", "tsv", "xlsx")

    @property
    def width(self) -> int:
        return max(len(row.cells) for row in self.rows) if self.header is None else len(self.header)

    def error(self, row: Row, cause: str) -> InputError:
        unit = {"parquet": "row", "xlsx": "row", "json": "record"}.get(self.form, "line")
        return InputError(f"{self.path}, {unit} {row.line}: {cause}")

    def holds(self, column: int, kind: type) -> bool:
        return any(isinstance(row.cell(column), kind) for row in self.rows)

    def text(self, row: Row, value: object) -> str:
        return normalise(self.raw_text(row, value))

    def raw_text(self, row: Row, value: object) -> str:
        """A value that must be text. A null is empty text."""
        if value is None or value is ABSENT:
            return ""
        if not isinstance(value, str):
            raise self.error(row, f"expected text, found {reprlib.repr(value)}.")
        self.check_length(row, value)
        return value

    def check_length(self, row: Row, text: str) -> None:
        if len(text) > limits.CHARACTERS:
            raise self.error(row, f"a text has {len(text):,} characters. The limit is {limits.CHARACTERS:,}.")

    def scalar(self, row: Row, column: int) -> str:
        """An id or a label as text, however the form stores it."""
        value = row.cell(column)
        # pandas stores a missing number as NaN, and the whole numbers beside it as floats.
        if isinstance(value, float) and (math.isnan(value) or value.is_integer()):
            return "" if math.isnan(value) else str(int(value))
        if isinstance(value, list | dict):
            raise self.error(row, f"expected a single value, found {reprlib.repr(value)}.")
        return "" if value is None or value is ABSENT else normalise(str(value))

    def values(self, column: int) -> list[str]:
        """The column's non-empty values as text."""
        return [value for row in self.rows if (value := self.scalar(row, column))]

    def ids(self, column: int | None) -> list[str]:
        """For each row its own id, or else its number among the records."""
        return [
            ("" if column is None else self.scalar(row, column)) or str(number)
            for number, row in enumerate(self.rows, 1)
        ]

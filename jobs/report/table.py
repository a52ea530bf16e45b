"""A table, before it takes a form. Text cells may be a user's and are escaped in each form; numbers never are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

MARK = "†"


@dataclass(frozen=True)
class Measure:
    """A metric as tables show it."""

    metric: str
    heading: str
    digits: int
    is_own: bool = False  # a user's, of which a higher value need not be better


@dataclass(frozen=True)
class Number:
    value: float
    digits: int
    sd: float | None = None
    signed: bool = False
    floor: float | None = None  # a smaller value is shown as "< floor"
    bold: bool = False
    marked: bool = False  # with MARK, which the table's notes explain

    def __str__(self) -> str:
        if self.floor is not None and self.value < self.floor:
            return f"< {self.floor:.{self.digits}f}"
        text = f"{self.value:{'+' if self.signed else ''}z.{self.digits}f}"
        return text if self.sd is None else f"{text} ± {self.sd:.{self.digits}f}"


Cell = str | Number


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]
    labels: int = 2  # how many leading columns hold names, not figures
    name: str = ""  # of its files
    groups: tuple[str, ...] = ()  # a heading above each column's; neighbours that share one are spanned
    breaks: tuple[int, ...] = ()  # the rows that a rule stands above
    notes: tuple[str, ...] = ()

    @property
    def flat_header(self) -> tuple[str, ...]:
        groups = self.groups or ("",) * len(self.header)
        return tuple(f"{group} {heading}".strip() for group, heading in zip(groups, self.header, strict=True))

    def is_text(self, column: int) -> bool:
        return column < self.labels or not any(isinstance(row[column], Number) for row in self.rows)

    def without_empty_columns(self) -> "Table":
        used = [column for column in range(len(self.header)) if any(row[column] for row in self.rows)]
        return replace(
            self,
            header=tuple(self.header[column] for column in used),
            rows=tuple(tuple(row[column] for column in used) for row in self.rows),
            labels=sum(column < self.labels for column in used),
        )


def figure_cell(value: float | None, digits: int) -> Cell:
    return "" if value is None else Number(value, digits)


def over_seeds(values: Sequence[float], digits: int) -> Cell:
    """The mean, and the sample standard deviation where there are several seeds. Counts have none."""
    if not values:
        return ""
    return Number(fmean(values), digits, stdev(values) if len(values) > 1 and digits else None)

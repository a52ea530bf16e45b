"""The ways in which files say "paraphrase" and "not a paraphrase"."""

import re
from collections.abc import Sequence

from corpora.options import option
from corpora.table import Row, Table

_WORDS = {
    **dict.fromkeys(("p", "true", "yes", "sí", "si", "verdadero"), 1),
    **dict.fromkeys(("np", "false", "no", "falso"), 0),
}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def number_of(value: str) -> float | None:
    return float(value.replace(",", ".")) if _NUMBER.fullmatch(value) else None


def label_of(value: str) -> int | None:
    number = number_of(value)
    if number is None:
        return _WORDS.get(value.casefold())
    return int(number) if number in (0, 1) else None


def look_like_labels(values: Sequence[str]) -> bool:
    """Half is enough, so that a mistyped label is reported as one instead of hiding its column."""
    return bool(values) and 2 * sum(label_of(value) is not None for value in values) >= len(values)


def read_labels(table: Table, column: int | None, threshold: float | None) -> list[int | None]:
    """A label for each row, None where its cell is empty."""
    if column is None or set(table.values(column)) == {"-1"}:  # so the hub's data sets mark withheld labels
        return [None] * len(table.rows)
    if threshold is not None:
        return [_at_least(table, row, column, threshold) for row in table.rows]
    labels = []
    for row in table.rows:
        value = table.scalar(row, column)
        label = label_of(value)
        if value and label is None:
            if number_of(value) is not None and _are_grades(table.values(column)):
                raise table.error(
                    row,
                    f"{value!r} is a graded score, not a label. Scores need a threshold: "
                    f"give the lowest that counts as a paraphrase with {option('threshold')}.",
                )
            raise table.error(row, f"unknown label {value!r}. Labels are 1/0, P/NP, true/false, yes/no or sí/no.")
        labels.append(label)
    return labels


def _at_least(table: Table, row: Row, column: int, threshold: float) -> int | None:
    if not (value := table.scalar(row, column)):
        return None
    if (score := number_of(value)) is None:
        raise table.error(row, f"{value!r} is not a number, so the threshold can't apply to it.")
    return int(score >= threshold)


def _are_grades(values: Sequence[str]) -> bool:
    """A lone 2 or -1 among ones and zeros is a slip or a third class rather than a scale."""
    others = {number for value in values if (number := number_of(value)) not in (None, 0, 1)}
    return len(others) > 1 or any(not number.is_integer() for number in others if number is not None)

"""The ways in which files say "paraphrase" and "not a paraphrase"."""

import math
import re
from collections.abc import Sequence

from corpora.errors import InputError
from corpora.options import LabelMap, Options, option
from corpora.table import Row, Table, normalise

_WORDS = {
    **dict.fromkeys(("p", "true", "yes", "sí", "si", "verdadero"), 1),
    **dict.fromkeys(("np", "false", "no", "falso"), 0),
}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_WITHHELD = -1  # so the hub's data sets mark a label that they keep back
_FLOAT32_ERROR = 1e-7  # stored as float32, 3.8 comes back as 3.79999995, also in the CSV or JSON made from it


def number_of(value: str) -> float | None:
    return float(value.replace(",", ".")) if _NUMBER.fullmatch(value) else None


def label_of(value: str) -> int | None:
    number = number_of(value)
    if number is None:
        return _WORDS.get(value.casefold())
    return int(number) if number in (0, 1) else None


def is_label_or_number(value: str) -> bool:
    return value.casefold() in _WORDS or number_of(value) is not None


def look_like_labels(values: Sequence[str]) -> bool:
    """Half is enough, so that a mistyped label is reported as one instead of hiding its column."""
    return bool(values) and 2 * sum(label_of(value) is not None for value in values) >= len(values)


def key_of(value: str) -> str | float:
    """What the spellings of one label share. YAML makes 1 of a spec's `yes`, so the usual words count as numbers."""
    number = number_of(value)
    return _WORDS.get(value.casefold(), value.casefold()) if number is None else number


def by_key(label_map: LabelMap | None) -> dict[str | float, int | None]:
    mapped: dict[str | float, int | None] = {}
    for name, label in (label_map or {}).items():
        if mapped.setdefault(key_of(normalise(str(name))), label) != label:
            raise InputError(f"{option('label_map')} gives {name!r} and another spelling of it different labels.")
    return mapped


def read_labels(table: Table, column: int | None, options: Options) -> list[int | None]:
    """A label for each row, None where its cell is empty."""
    if column is None:
        return [None] * len(table.rows)
    mapped = by_key(options.label_map)
    keys = {key_of(value) for value in set(table.values(column))}
    if keys == {_WITHHELD} and _WITHHELD not in mapped:
        return [None] * len(table.rows)
    if options.threshold is not None and _WITHHELD not in mapped:
        _refuse_withheld_scores(table, column, keys)
    labels: list[int | None] = []
    for row in table.rows:
        value = table.scalar(row, column)
        if not value:
            labels.append(None)
        elif mapped and key_of(value) in mapped:
            labels.append(mapped[key_of(value)])
        elif options.threshold is not None:
            labels.append(_at_least(table, row, value, options.threshold))
        elif mapped:
            raise table.error(row, f"the label {value!r} is not among those of {option('label_map')}. Name them all.")
        else:
            labels.append(_usual(table, row, column))
    return labels


def notes_on(labels: Sequence[int | None], threshold: float | None) -> tuple[str, ...]:
    """For a file with a column of labels."""
    given = [label for label in labels if label is not None]
    if not given:
        return ("its labels are all empty or withheld (-1), so its pairs have none.",)
    if len(set(given)) > 1 or len(given) == 1:
        return ()
    which = "every" if given[0] else "no"
    cause = "" if threshold is None else f", as {which} score reaches the threshold of {threshold:g}"
    return (f"one class is empty: {which} pair is a paraphrase{cause}.",)


def _usual(table: Table, row: Row, column: int) -> int:
    value = table.scalar(row, column)
    if (label := label_of(value)) is not None:
        return label
    if number_of(value) is not None and _are_grades(table.values(column)):
        raise table.error(
            row,
            f"{value!r} is a graded score, not a label. Scores need a threshold: "
            f"give the lowest that counts as a paraphrase with {option('threshold')}.",
        )
    raise table.error(
        row,
        f"unknown label {value!r}. Labels are 1/0, P/NP, true/false, yes/no or sí/no. "
        f"For others, give each as NAME=1, NAME=0 or NAME=null with {option('label_map')}.",
    )


def _at_least(table: Table, row: Row, value: str, threshold: float) -> int:
    if (score := number_of(value)) is None:
        raise table.error(row, f"{value!r} is not a number, so the threshold can't apply to it.")
    return int(score >= threshold or math.isclose(score, threshold, rel_tol=_FLOAT32_ERROR))


def _refuse_withheld_scores(table: Table, column: int, keys: set[str | float]) -> None:
    """A scale that goes above 1, and has no other negative score, hardly starts at -1."""
    scores = [key for key in keys if not isinstance(key, str)]
    if [score for score in scores if score < 0] == [_WITHHELD] and max(scores) > 1:
        row = next(row for row in table.rows if number_of(table.scalar(row, column)) == _WITHHELD)
        raise table.error(
            row, f"-1 may be a score or a withheld label. Give -1=0 or -1=null with {option('label_map')}."
        )


def _are_grades(values: Sequence[str]) -> bool:
    """A lone 2 or -1 among ones and zeros is a slip or a third class rather than a scale."""
    others = {number for value in values if (number := number_of(value)) not in (None, 0, 1)}
    return len(others) > 1 or any(not number.is_integer() for number in others if number is not None)

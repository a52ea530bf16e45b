"""Tables of paired differences. Each table is one family for Holm's correction."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

import numpy as np

from jobs.report.bootstrap import ALPHA, Difference, Resampled, Scores, holm, resample
from jobs.report.bootstrap import difference as paired_difference
from jobs.report.table import Cell, Number, Table

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Comparison:
    labels: tuple[str, ...]
    first: str
    second: str
    difference: Difference
    digits: int
    extra: tuple[Cell, ...] = ()


def resampled(scores: Mapping[Key, Scores], fingerprint: str) -> dict[Key, Resampled]:
    """Seeded by the data, so that a report comes out the same each time and data sets are drawn independently."""
    rng = np.random.default_rng(list(fingerprint.encode()))
    return dict(zip(scores, resample(list(scores.values()), rng), strict=True)) if scores else {}


def all_pairs(systems: Mapping[str, Resampled], labels: tuple[str, ...], digits: int) -> list[Comparison]:
    return [
        Comparison(labels, first, second, paired_difference([(systems[first], systems[second])]), digits)
        for first, second in combinations(systems, 2)
    ]


def comparison_table(
    name: str,
    title: str,
    comparisons: Sequence[Comparison],
    *,
    items: str,
    labels: tuple[str, ...] = (),
    extra: tuple[str, ...] = (),
    notes: tuple[str, ...] = (),
    family: int | None = None,
) -> Table:
    """`items` says what was resampled. `labels` and `extra` head the comparisons' own cells.

    `family` counts the comparisons from which these were picked by their outcome.
    """
    family = family or len(comparisons)
    corrected = holm([comparison.difference.p for comparison in comparisons] + [1.0] * (family - len(comparisons)))
    rows = [_row(comparison, p) for comparison, p in zip(comparisons, corrected, strict=False)]
    breaks = [index for index in range(1, len(rows)) if labels and rows[index][0] != rows[index - 1][0]]
    header = (*labels, "A", "B", "A − B", "95% low", "95% high", "Holm p", "finding", *extra)
    method = (
        f"Paired bootstrap over seeds and {items}. Each interval stands alone; p is corrected for "
        f"{family} {'comparisons' if family > 1 else 'comparison'}. "
        '"Not supported" means that these data can\'t tell A from B, not that the two are equal.'
    )
    if any(comparison.difference.single_seed for comparison in comparisons):
        method += ' With "one seed", the interval leaves out how much another seed would differ: add seeds.'
    return Table(title, header, tuple(rows), len(labels) + 2, name, breaks=tuple(breaks), notes=(*notes, method))


def _row(comparison: Comparison, p: float) -> tuple[Cell, ...]:
    found = comparison.difference
    finding = "not supported" if p >= ALPHA else "A is better" if found.value > 0 else "B is better"
    return (
        *comparison.labels,
        comparison.first,
        comparison.second,
        *(Number(value, comparison.digits, signed=True) for value in (found.value, found.low, found.high)),
        Number(p, 3, floor=0.001),
        f"{finding} (one seed)" if found.single_seed else finding,
        *comparison.extra,
    )

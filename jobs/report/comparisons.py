"""Tables of paired differences, with Holm's correction."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from jobs.report.bootstrap import ALPHA, Difference, Resampled, Scores, holm, resample
from jobs.report.seeds_needed import SEEDS_NOTE, seeds_cell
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
    family: Hashable = None  # those of a table that share it are corrected together
    better: str = "better"  # what the side with the higher figure is
    same_trials: bool = False  # two rows with the same settings, between which there is nothing to test


class Corrected(NamedTuple):
    p: float
    family_size: int


def resampled(scores: Mapping[Key, Scores], fingerprint: str) -> dict[Key, Resampled]:
    """Seeded by the data, so that a report comes out the same each time and data sets are drawn independently."""
    rng = np.random.default_rng(list(fingerprint.encode()))
    return dict(zip(scores, resample(list(scores.values()), rng), strict=True)) if scores else {}


def corrected(comparisons: Sequence[Comparison], picked_from: int | None = None) -> list[Corrected]:
    families = defaultdict(list)
    for index, comparison in enumerate(comparisons):
        if not comparison.same_trials:
            families[comparison.family].append(index)
    found = [Corrected(1.0, 1)] * len(comparisons)
    for members in families.values():
        size = picked_from or len(members)
        p_values = [comparisons[index].difference.p for index in members] + [1.0] * (size - len(members))
        for index, p in zip(members, holm(p_values), strict=False):
            found[index] = Corrected(p, size)
    return found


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
    covers: str = "",
) -> Table:
    """`items` says what was resampled. `labels` and `extra` head the comparisons' own cells.

    `family` counts the comparisons from which these were picked by their outcome. `covers` says what a family is.
    """
    verdicts = corrected(comparisons, family)
    rows = [_row(comparison, verdict) for comparison, verdict in zip(comparisons, verdicts, strict=True)]
    breaks = [index for index in range(1, len(rows)) if labels and rows[index][0] != rows[index - 1][0]]
    header = (*labels, "A", "B", "A − B", "95% low", "95% high", "Holm p", "finding", *extra, "seeds needed")
    sizes = {verdict.family_size for own, verdict in zip(comparisons, verdicts, strict=True) if not own.same_trials}
    count = " or ".join(map(str, sorted(sizes))) or "0"
    scope = f"{count} {'comparison' if count == '1' else 'comparisons'} {covers}".strip()
    method = (
        f"Paired bootstrap over seeds and {items}. Each interval stands alone; p is corrected for {scope}. "
        '"Not supported" means that these data can\'t tell A from B, not that the two are equal.'
    )
    if any(comparison.difference.single_seed for comparison in comparisons):
        method += ' With "one seed", the interval leaves out how much another seed would differ: add seeds.'
    if any(row[-1] for row in rows):
        method += f" {SEEDS_NOTE}"
    return Table(title, header, tuple(rows), len(labels) + 2, name, breaks=tuple(breaks), notes=(*notes, method))


def _row(comparison: Comparison, verdict: Corrected) -> tuple[Cell, ...]:
    found = comparison.difference
    needed: Cell = ""
    if comparison.same_trials:
        finding = "the same trials"
    elif verdict.p < ALPHA:
        finding = f"{'A' if found.value > 0 else 'B'} is {comparison.better}"
    else:
        finding, needed = "not supported", seeds_cell(found, ALPHA / verdict.family_size)
    return (
        *comparison.labels,
        comparison.first,
        comparison.second,
        *(Number(value, comparison.digits, signed=True) for value in (found.value, found.low, found.high)),
        Number(verdict.p, 3, floor=0.001),
        f"{finding} (one seed)" if found.single_seed else finding,
        *comparison.extra,
        needed,
    )

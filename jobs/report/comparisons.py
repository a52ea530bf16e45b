"""Tables of paired differences, with Holm's correction."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from jobs.report.seeds_needed import SEEDS_NOTE, seeds_cell
from jobs.report.table import Cell, Number, Table
from jobs.results.bootstrap import ALPHA, Difference, Groups, Resampled, Scores, holm, resample, seeded_by

Key = TypeVar("Key", bound=Hashable)
_CHOSEN = "not tested: chosen on these data"
_CHOSEN_NOTE = (
    "Data that chose a row's point in a search, or its best epoch, flatter it, so no difference is tested on them. "
    "Add a test split."
)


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
    chosen_here: bool = False  # these data chose a side's point or epoch, and so can't test it

    @property
    def is_tested(self) -> bool:
        return not (self.same_trials or self.chosen_here)


class Corrected(NamedTuple):
    p: float
    family_size: int


def resampled(scores: Mapping[Key, Scores], groups: Groups, fingerprint: str) -> dict[Key, Resampled]:
    if not scores:
        return {}
    return dict(zip(scores, resample(list(scores.values()), seeded_by(fingerprint), groups), strict=True))


def corrected(comparisons: Sequence[Comparison]) -> list[Corrected]:
    families = defaultdict(list)
    for index, comparison in enumerate(comparisons):
        if comparison.is_tested:
            families[comparison.family].append(index)
    found = [Corrected(1.0, 1)] * len(comparisons)
    for members in families.values():
        for index, p in zip(members, holm([comparisons[index].difference.p for index in members]), strict=True):
            found[index] = Corrected(p, len(members))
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
    covers: str = "",
) -> Table:
    """`items` says what was resampled. `labels` and `extra` head the comparisons' own cells.

    `covers` says what a family is.
    """
    verdicts = corrected(comparisons)
    rows = [_row(comparison, verdict) for comparison, verdict in zip(comparisons, verdicts, strict=True)]
    breaks = [index for index in range(1, len(rows)) if labels and rows[index][0] != rows[index - 1][0]]
    header = (*labels, "A", "B", "A − B", "95% low", "95% high", "Holm p", "finding", *extra, "seeds needed")
    sizes = {verdict.family_size for own, verdict in zip(comparisons, verdicts, strict=True) if own.is_tested}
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
    if not all(comparison.chosen_here for comparison in comparisons):
        notes += (method,)
    if any(comparison.chosen_here for comparison in comparisons):
        notes += (_CHOSEN_NOTE,)
    return Table(title, header, tuple(rows), len(labels) + 2, name, breaks=tuple(breaks), notes=notes)


def _row(comparison: Comparison, verdict: Corrected) -> tuple[Cell, ...]:
    found = comparison.difference
    if comparison.chosen_here:
        value = Number(found.value, comparison.digits, signed=True)
        return (
            *comparison.labels,
            comparison.first,
            comparison.second,
            value,
            "",
            "",
            "",
            _CHOSEN,
            *comparison.extra,
            "",
        )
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

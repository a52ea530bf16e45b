"""Tests the differences between rows, and tabulates them with Holm's correction.

With a reference, a family for the correction is one metric on one test set, which is one column of the main table.
Without one, no comparison was named beforehand, and a family is a whole table.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from jobs.report.table import Cell, Number, Table
from jobs.results.bootstrap import (
    ALPHA,
    MOST_SEEDS,
    POWER,
    Difference,
    Groups,
    Resampled,
    Scores,
    difference,
    holm,
    resample,
    seeded_by,
)
from jobs.results.custom_metrics import stored_draws
from jobs.results.reporter import Measure
from jobs.results.results import Results, runs_name, split_heading
from jobs.store.job_files import CustomMetric
from jobs.store.records import TrialRecord
from jobs.store.tables import StoredScores

Key = TypeVar("Key", bound=Hashable)

_SMALLEST_P = 0.001  # that is shown
_CHOSEN = "not tested: chosen on these data"
_CHOSEN_NOTE = (
    "Data that chose a row's point in a search, or its best epoch, flatter it, so no difference is tested on them. "
    "Add a test split."
)
_SEEDS_NOTE = (
    f'"Seeds needed" is about how many of each side would support the difference seen {POWER:.0%} of the time, if it '
    "is real. It is rough, as it comes from the seeds at hand. "
    '"More seeds can\'t" means that the choice of items alone leaves too much error: add test data.'
)


@dataclass(frozen=True)
class Comparison:
    labels: tuple[str, ...]
    first: str
    second: str
    difference: Difference
    measure: Measure
    extra: tuple[Cell, ...] = ()
    family: Hashable = None  # those of a table that share it are corrected together
    same_trials: bool = False  # two rows with the same settings, between which there is nothing to test
    chosen_here: bool = False  # these data chose a side's point or epoch, and so can't test it
    split: str = ""  # where a finding may quote it

    @property
    def is_tested(self) -> bool:
        return not (self.same_trials or self.chosen_here)


class Differences:
    """Resamples each split once, so that the main table's marks and the tables of differences agree."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.faults: dict[str, None] = {}  # a sentence on each reason why a task's metric has no test
        self._draws: dict[tuple[str, str], dict[tuple[str, str], Resampled]] = {}

    def draws(self, dataset: str, split: str) -> Mapping[tuple[str, str], Resampled]:
        """Returns the resamples by row and metric."""
        if (dataset, split) not in self._draws:
            rows, measures = self.results.scored_on(dataset, split), self.results.measures
            self._draws[dataset, split] = self.resample(dataset, split, rows, measures) if len(rows) > 1 else {}
        return self._draws[dataset, split]

    def groups(self, dataset: str, split: str) -> Groups | None:
        """Returns None for a hold-out, which is too small a part, and another for each seed, to pair anything."""
        results = self.results
        paired = [*results.reporter.folds, *results.datasets[dataset].sizes, *results.extra_splits(dataset)]
        return results.groups(dataset, split) if split in paired else None

    def resample(
        self, dataset: str, split: str, systems: Mapping[Key, Sequence[TrialRecord]], measures: Sequence[Measure]
    ) -> dict[tuple[Key, str], Resampled]:
        """Returns `measures` and the custom metrics on the same draws of items, by system and metric."""
        if not (groups := self.groups(dataset, split)):
            return {}
        reporter, fingerprint = self.results.reporter, self.results.fingerprint(dataset, split)
        called = [measure.metric for measure in measures if not measure.is_ratio]
        ratios: dict[tuple[Key, str], Scores] = {}
        found = {}
        for key, seeds in systems.items():
            scores = reporter.item_scores(self.results, seeds, split)
            ratios |= {(key, one.metric): scores[one.metric] for one in measures if one.metric in scores}
            by_seed = [{**self._stored(seed, split, called), **seed.custom_metrics(split)} for seed in seeds]
            runs = runs_name(seeds, on_folds=split in reporter.folds)
            for metric in by_seed[0]:
                if draws := stored_draws(runs, [seed.get(metric) for seed in by_seed], groups, fingerprint):
                    found[key, metric] = draws
                elif metric in called:
                    cause = "too few of its stored resamples have a value, or they were drawn in another way"
                    self.faults[f"Differences in {metric} are not tested for every row, as {cause}."] = None
        return resample(ratios, seeded_by(fingerprint), groups) | found

    def _stored(self, record: TrialRecord, split: str, metrics: Sequence[str]) -> dict[str, CustomMetric]:
        """Returns the resamples that a plug-in's trial stored with its predictions."""
        if not metrics or not (tables := self.results.predictions([record], split)):
            return {}
        stored = StoredScores.of(tables[0]).resampled
        return {metric: CustomMetric(**stored[metric]) for metric in metrics if metric in stored}

    def comparisons(self, dataset: str, split: str, measure: Measure) -> list[Comparison]:
        draws, seeds = self.draws(dataset, split), self.results.seeds(dataset)
        trials = {row: {record.trial.id for record in seeds[row]} for row in seeds}
        has_reference, chosen = bool(self.results.references), self.results.chosen_on(dataset, split)
        return [
            Comparison(
                (measure.heading,),
                first,
                second,
                difference([(draws[first, measure.metric], draws[second, measure.metric])]),
                measure,
                family=(split, measure.metric) if has_reference else None,
                same_trials=has_reference and trials[first] == trials[second],
                chosen_here=first in chosen or second in chosen,
                split=split,
            )
            for first, second in self.results.pairs([row for row, metric in draws if metric == measure.metric])
        ]

    def supported(self, dataset: str, split: str, measure: Measure) -> set[str]:
        """Returns the rows that differ from the reference: from each, where they meet several."""
        comparisons = self.comparisons(dataset, split, measure) if self.results.references else []
        in_doubt = {verdict.comparison.first for verdict in verdicts(comparisons) if verdict.p >= ALPHA}
        return {comparison.first for comparison in comparisons} - in_doubt

    @property
    def covers(self) -> str:
        """Returns the words that complete "p is corrected for 3 comparisons"."""
        return "with the reference, for each metric and set of items on its own" if self.results.references else ""

    def tables(self, dataset: str, split: str, name: str = "") -> Iterator[Table]:
        """Yields one table for the task's metrics, and one for the custom ones."""
        results = self.results
        name = name or f"{results.split_stem(dataset, split)}-comparisons"
        yield from self._tables(dataset, split, results.measures, name, "between models", with_gaps=True)
        yield from self.custom_tables(dataset, split)

    def custom_tables(self, dataset: str, split: str) -> Iterator[Table]:
        name = f"{self.results.split_stem(dataset, split)}-own-comparisons"
        return self._tables(dataset, split, self.results.custom_measures, name, "in your metrics", with_gaps=False)

    def _tables(
        self, dataset: str, split: str, measures: Sequence[Measure], name: str, subject: str, *, with_gaps: bool
    ) -> Iterator[Table]:
        return comparison_tables(
            name,
            f"Differences {subject} on {split_heading(dataset, split)}",
            comparisons := [one for measure in measures for one in self.comparisons(dataset, split, measure)],
            items=self.results.reporter.drawn,
            labels=("metric",),
            notes=self.results.left_out(dataset, [split]) if comparisons and with_gaps else (),
            covers=self.covers,
        )


class Verdict(NamedTuple):
    comparison: Comparison
    p: float  # corrected for its family
    family_size: int

    def standing_of(self, side: str) -> str | None:
        """Returns "better" or "worse" for one of the two sides, or None if no difference is supported."""
        if self.p >= ALPHA:
            return None
        return "better" if self._lead_of(side) > 0 else "worse"

    def evidence_for(self, side: str) -> str:
        """Returns that side's lead and the p-value, for a sentence."""
        p = _p_cell(self.p)
        lead = Number(self._lead_of(side), self.comparison.measure.digits, signed=True)
        return f"{lead}, p {p}" if self.p < _SMALLEST_P else f"{lead}, p = {p}"

    def _lead_of(self, side: str) -> float:
        value = self.comparison.difference.value
        return value if side == self.comparison.first else -value


def _p_cell(p: float) -> Number:
    return Number(p, 3, floor=_SMALLEST_P)


def verdicts(comparisons: Sequence[Comparison]) -> list[Verdict]:
    """Returns those of one table's comparisons, in the same order."""
    families = defaultdict(list)
    for index, comparison in enumerate(comparisons):
        if comparison.is_tested:
            families[comparison.family].append(index)
    found = [Verdict(comparison, 1.0, 1) for comparison in comparisons]
    for members in families.values():
        for index, p in zip(members, holm([comparisons[index].difference.p for index in members]), strict=True):
            found[index] = Verdict(comparisons[index], p, len(members))
    return found


def comparison_tables(
    name: str,
    title: str,
    comparisons: Sequence[Comparison],
    *,
    items: str,
    labels: Sequence[str] = (),
    extra: Sequence[str] = (),
    notes: Sequence[str] = (),
    covers: str = "",
) -> Iterator[Table]:
    """Yields a table if there are comparisons.

    `items` says what was resampled, and `covers` what a family is. `labels` and `extra` head the comparisons' cells.
    """
    if not comparisons:
        return
    judged = verdicts(comparisons)
    lines = [_line(verdict) for verdict in judged]
    breaks = [index for index in range(1, len(lines)) if labels and lines[index][0] != lines[index - 1][0]]
    header = (*labels, "A", "B", "A − B", "95% low", "95% high", "Holm p", "finding", *extra, "seeds needed")
    sizes = {verdict.family_size for verdict in judged if verdict.comparison.is_tested}
    count = " or ".join(map(str, sorted(sizes))) or "0"
    scope = f"{count} {'comparison' if count == '1' else 'comparisons'} {covers}".strip()
    method = (
        f"Paired bootstrap over seeds and {items}. Each interval stands alone; p is corrected for {scope}. "
        '"Not supported" means that these data can\'t tell A from B, not that the two are equal.'
    )
    if any(comparison.difference.single_seed for comparison in comparisons):
        method += ' With "one seed", the interval leaves out how much another seed would differ: add seeds.'
    if any(line[-1] for line in lines):
        method += f" {_SEEDS_NOTE}"
    if not all(comparison.chosen_here for comparison in comparisons):
        notes = [*notes, method]
    if any(comparison.chosen_here for comparison in comparisons):
        notes = [*notes, _CHOSEN_NOTE]
    yield Table(title, header, lines, len(labels) + 2, name, breaks=breaks, notes=notes)


def _line(verdict: Verdict) -> Sequence[Cell]:
    comparison = verdict.comparison
    found, measure = comparison.difference, comparison.measure
    value, low, high = (Number(number, measure.digits, signed=True) for number in (found.value, found.low, found.high))
    start: Sequence[Cell] = (*comparison.labels, comparison.first, comparison.second, value)
    if comparison.chosen_here:
        return (*start, "", "", "", _CHOSEN, *comparison.extra, "")
    needed: Cell = ""
    if comparison.same_trials:
        finding = "the same trials"
    elif verdict.p < ALPHA:
        finding = f"{'A' if found.value > 0 else 'B'} is {'better' if measure.higher_is_better else 'higher'}"
    else:
        finding, needed = "not supported", seeds_cell(found, ALPHA / verdict.family_size)
    finding += " (one seed)" if found.single_seed else ""
    return (*start, low, high, _p_cell(verdict.p), finding, *comparison.extra, needed)


def seeds_cell(found: Difference, alpha: float) -> Cell:
    if found.single_seed:
        return "unknown with one seed"
    needed = found.seeds_needed(alpha)
    if needed is None:
        return "more seeds can't"
    return Number(needed, 0) if needed <= MOST_SEEDS else f"over {max(MOST_SEEDS, found.spread.seeds)}"

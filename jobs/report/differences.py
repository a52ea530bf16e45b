"""The comparisons between a study's rows, which the main table's marks and the tables of differences share.

With a reference, a family for Holm's correction is one metric on one test set, which is one column of the main table.
Without one, no comparison was named beforehand, and a family is a whole table.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jobs.report.bootstrap import ALPHA, Resampled, Scores, difference
from jobs.report.comparisons import Comparison, comparison_table, corrected, resampled
from jobs.report.further import own_measures
from jobs.report.reporter import Reporter
from jobs.report.study import Study, runs_name, split_heading
from jobs.report.table import Measure, Table
from jobs.store.records import TrialRecord

Draws = Mapping[tuple[str, str], Resampled]  # by row and metric
OWN_ITEMS = "the jackknife's pseudo-values for up to 100 groups of items"


class Differences:
    def __init__(self, study: Study, reporter: Reporter) -> None:
        self.study, self.reporter = study, reporter
        self.own_measures = own_measures(study)
        self._draws: dict[tuple[str, str], Draws] = {}

    def draws(self, dataset: str, split: str) -> Draws:
        if (dataset, split) not in self._draws:
            self._draws[dataset, split] = self._draw(dataset, split)
        return self._draws[dataset, split]

    def _draw(self, dataset: str, split: str) -> Draws:
        rows = self.study.scored_on(dataset, split)
        data = "train" if split in self.reporter.folds else split
        if len(rows) < 2 or data not in [*self.study.datasets[dataset].sizes, *self.study.further(dataset)]:
            return {}  # a hold-out has other items for each seed, so nothing can be paired
        built_in, own = {}, {}
        for row, seeds in rows.items():
            for metric, scores in self.reporter.item_scores(self.study, seeds, split).items():
                built_in[row, metric] = scores
            for metric, scores in _own_scores(seeds, split).items():
                own[row, metric] = scores
        fingerprint = self.study.fingerprint(dataset, data)
        return resampled(built_in, fingerprint) | resampled(own, fingerprint)

    def comparisons(self, dataset: str, split: str, measure: Measure) -> list[Comparison]:
        draws, seeds = self.draws(dataset, split), self.study.seeds(dataset)
        trials = {row: {record.trial.id for record in seeds[row]} for row in seeds}
        has_reference = bool(self.study.references)
        return [
            Comparison(
                (measure.heading,),
                first,
                second,
                difference([(draws[first, measure.metric], draws[second, measure.metric])]),
                measure.digits,
                family=(split, measure.metric) if has_reference else None,
                better="higher" if measure.is_own else "better",
                same_trials=has_reference and trials[first] == trials[second],
            )
            for first, second in self.study.pairs([row for row, metric in draws if metric == measure.metric])
        ]

    def supported(self, dataset: str, split: str, measure: Measure) -> set[str]:
        """The rows that differ from the reference: from each, where they meet several."""
        comparisons = self.comparisons(dataset, split, measure) if self.study.references else []
        verdicts = zip(comparisons, corrected(comparisons), strict=True)
        in_doubt = {comparison.first for comparison, verdict in verdicts if verdict.p >= ALPHA}
        return {comparison.first for comparison in comparisons} - in_doubt

    @property
    def covers(self) -> str:
        """Completes "p is corrected for 3 comparisons"."""
        return "with the reference, for each metric and set of items on its own" if self.study.references else ""

    def tables(self, dataset: str, split: str, name: str = "") -> Iterator[Table]:
        """One for the task's metrics, and one for the user's."""
        if comparisons := self._on(dataset, split, self.reporter.measures):
            yield comparison_table(
                name or f"{self.study.split_stem(dataset, split)}-comparisons",
                f"Differences between models on {split_heading(dataset, split)}",
                comparisons,
                items=self.reporter.drawn,
                labels=("metric",),
                notes=tuple(self.study.left_out(dataset, [split])),
                covers=self.covers,
            )
        yield from self.own_tables(dataset, split)

    def own_tables(self, dataset: str, split: str) -> Iterator[Table]:
        if comparisons := self._on(dataset, split, self.own_measures):
            yield comparison_table(
                f"{self.study.split_stem(dataset, split)}-own-comparisons",
                f"Differences in your metrics on {split_heading(dataset, split)}",
                comparisons,
                items=OWN_ITEMS,
                labels=("metric",),
                covers=self.covers,
            )

    def labelled(self, dataset: str, labels: Mapping[str, str], measure: Measure) -> list[Comparison]:
        """One metric on several splits. `labels` is by split."""
        return [
            replace(comparison, labels=(label,))
            for split, label in labels.items()
            for comparison in self.comparisons(dataset, split, measure)
        ]

    def _on(self, dataset: str, split: str, measures: Sequence[Measure]) -> list[Comparison]:
        return [comparison for measure in measures for comparison in self.comparisons(dataset, split, measure)]


def _own_scores(seeds: Sequence[TrialRecord], split: str) -> dict[str, Scores]:
    scores = {}
    for name in seeds[0].own_metrics(split):
        if all(name in record.own_metrics(split) for record in seeds):
            groups = np.array([record.own_metrics(split)[name].groups for record in seeds])
            scores[name] = Scores(runs_name(seeds), groups, np.ones_like(groups))
    return scores

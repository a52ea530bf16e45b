"""The comparisons between a study's rows, which the main table's marks and the tables of differences share.

With a reference, a family for Holm's correction is one metric on one test set, which is one column of the main table.
Without one, no comparison was named beforehand, and a family is a whole table.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jobs.report.comparisons import Comparison, comparison_table, corrected, resampled
from jobs.report.further import own_measures
from jobs.report.reporter import Reporter
from jobs.report.table import Measure, Table
from jobs.results.bootstrap import ALPHA, Groups, Resampled, difference
from jobs.results.results import Results, runs_name, split_heading
from jobs.store.job_files import CustomMetric

Draws = Mapping[tuple[str, str], Resampled]  # by row and metric


class Differences:
    def __init__(self, results: Results, reporter: Reporter) -> None:
        self.results, self.reporter = results, reporter
        self.own_measures = own_measures(results)
        self._draws: dict[tuple[str, str], Draws] = {}

    def draws(self, dataset: str, split: str) -> Draws:
        if (dataset, split) not in self._draws:
            self._draws[dataset, split] = self._draw(dataset, split)
        return self._draws[dataset, split]

    def _draw(self, dataset: str, split: str) -> Draws:
        rows = self.results.scored_on(dataset, split)
        if len(rows) < 2 or not (groups := self.groups(dataset, split)):
            return {}
        fingerprint = self.results.fingerprint(dataset, split)
        built_in, own = {}, {}
        for row, seeds in rows.items():
            for metric, scores in self.reporter.item_scores(self.results, seeds, split).items():
                built_in[row, metric] = scores
            runs = runs_name(seeds, on_folds=split in self.reporter.folds)
            for name in seeds[0].custom_metrics(split):
                stored = [record.custom_metrics(split).get(name) for record in seeds]
                if found := stored_draws(runs, stored, groups, fingerprint):
                    own[row, name] = found
        return resampled(built_in, groups, fingerprint) | own

    def groups(self, dataset: str, split: str) -> Groups | None:
        """None for a hold-out, which is too small a part, and another for each seed, for anything to be paired."""
        is_paired = split in [
            *self.reporter.folds,
            *self.results.datasets[dataset].sizes,
            *self.results.extra_splits(dataset),
        ]
        return self.results.groups(dataset, split) if is_paired else None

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
                measure.digits,
                family=(split, measure.metric) if has_reference else None,
                better="higher" if measure.is_own else "better",
                same_trials=has_reference and trials[first] == trials[second],
                chosen_here=first in chosen or second in chosen,
            )
            for first, second in self.results.pairs([row for row, metric in draws if metric == measure.metric])
        ]

    def supported(self, dataset: str, split: str, measure: Measure) -> set[str]:
        """The rows that differ from the reference: from each, where they meet several."""
        comparisons = self.comparisons(dataset, split, measure) if self.results.references else []
        verdicts = zip(comparisons, corrected(comparisons), strict=True)
        in_doubt = {comparison.first for comparison, verdict in verdicts if verdict.p >= ALPHA}
        return {comparison.first for comparison in comparisons} - in_doubt

    @property
    def covers(self) -> str:
        """Completes "p is corrected for 3 comparisons"."""
        return "with the reference, for each metric and set of items on its own" if self.results.references else ""

    def tables(self, dataset: str, split: str, name: str = "") -> Iterator[Table]:
        """One for the task's metrics, and one for the user's."""
        if comparisons := self._on(dataset, split, self.reporter.measures):
            yield comparison_table(
                name or f"{self.results.split_stem(dataset, split)}-comparisons",
                f"Differences between models on {split_heading(dataset, split)}",
                comparisons,
                items=self.reporter.drawn,
                labels=("metric",),
                notes=tuple(self.results.left_out(dataset, [split])),
                covers=self.covers,
            )
        yield from self.own_tables(dataset, split)

    def own_tables(self, dataset: str, split: str) -> Iterator[Table]:
        if comparisons := self._on(dataset, split, self.own_measures):
            yield comparison_table(
                f"{self.results.split_stem(dataset, split)}-own-comparisons",
                f"Differences in your metrics on {split_heading(dataset, split)}",
                comparisons,
                items=self.reporter.drawn,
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


def stored_draws(runs: str, seeds: Sequence[CustomMetric | None], groups: Groups, fingerprint: str) -> Resampled | None:
    """A user's metric as the run resampled it. None unless every seed's is from these groups, and nearly whole."""
    digest = groups.digest(fingerprint)
    stored = [own for own in seeds if own and own.draws == digest and own.has_interval]
    if len(stored) < len(seeds):
        return None
    drawn = np.array([own.replicates for own in stored], float).T
    crossing = np.array([own.crossing_replicates for own in stored], float).T
    return Resampled(runs, np.array([own.value for own in stored]), drawn, crossing, groups)

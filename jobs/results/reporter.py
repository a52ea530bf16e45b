"""What results and reports ask of a task. Every answer has a default, so a task needs no reporter of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord
from jobs.store.tables import StoredScores, item_rows
from jobs.task import Task

if TYPE_CHECKING:
    import pyarrow as pa

    from jobs.report.comparisons import Comparison, Differences
    from jobs.report.plots import Plot
    from jobs.report.table import Table
    from jobs.results.bootstrap import Scores
    from jobs.results.results import Results

Metrics = Mapping[str, float | None]


@dataclass(frozen=True)
class Measure:
    """A metric as tables show it."""

    metric: str
    heading: str
    digits: int
    higher_is_better: bool = True  # False if that is not known, and then no value is called the best
    is_ratio: bool = False  # of two sums over items, which `Reporter.item_scores` gives


class Column(NamedTuple):
    heading: str
    split: str
    metric: str
    digits: int


class Reporter:
    items = "items"  # what the task's data sets are made of
    drawn = "items"  # what the bootstrap draws
    folds: tuple[str, ...] = ()  # the splits whose predictions are about the training items, in folds that a seed makes
    baseline_note = ""  # says what the baselines are

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    def title(self) -> str:
        return self.task.name

    @property
    def metric_names(self) -> Sequence[str]:
        """Returns the metrics that a DataFrame of trials has columns for, even before a trial has finished."""
        return [self.task.primary_metric.metric]

    def measures(self, records: Sequence[TrialRecord]) -> Sequence[Measure]:
        """Returns the metrics of the main table: the primary one, and then each float that stands beside it."""
        primary = self.task.primary_metric
        others = dict.fromkeys(
            name
            for record in records
            for split in record.scored_splits
            for name, value in record.metrics_on(split).items()
            if isinstance(value, float) and name != primary.metric and name not in record.custom_metrics(split)
        )
        return [
            Measure(primary.metric, primary.heading, primary.digits),
            *(Measure(name, name, primary.digits, higher_is_better=False) for name in others),
        ]

    def summary(self, results: Results) -> tuple[str, Sequence[Column]]:
        """Returns the title and the columns of the table that ends a run."""
        splits = dict.fromkeys(split for record in results.records for split in record.scored_splits)
        return self.title, [
            Column(f"{split} {measure.metric}", split, measure.metric, measure.digits)
            for split in splits
            for measure in results.measures
        ]

    def sections(self, differences: Differences) -> Mapping[str, Iterable[Table | Plot]]:
        """Returns the task's parts of a report by heading.

        Those under "Results" follow the main table. Those under "Comparisons" and "Figures" replace the default ones.
        """
        return {}

    def expectation(self, results: Results, dataset: str, row: str) -> list[str]:
        """Returns the sentences that give the best row's figure, if that is not simply the main table's."""
        return []

    def families(self, differences: Differences, dataset: str, split: str) -> list[list[Comparison]]:
        """Returns the comparisons of each table that tests the primary metric on the split."""
        measures = differences.results.measures
        return [[one for measure in measures for one in differences.comparisons(dataset, split, measure)]]

    def main_splits(self, results: Results, dataset: str) -> list[str]:
        """Returns the splits that the main table shows before any extra test sets."""
        splits = ("test", "dev", *self.task.primary_metric.splits)
        return [split for split in splits if results.scored_on(dataset, split)][:1]

    def baselines(self, results: Results, dataset: str, split: str) -> Mapping[str, Metrics]:
        """Returns the metrics of what needs no training, by name."""
        return {}

    def metrics_of(self, predictions: pa.Table) -> Metrics:
        """Returns the metrics of one source's part of a split's predictions, or nothing if they are unknown."""
        rows = item_rows(predictions)
        return StoredScores.of(predictions).parts.get(f"{rows[0]}:{rows[-1] + 1}", {})

    def item_scores(self, results: Results, seeds: Sequence[TrialRecord], split: str) -> Mapping[str, Scores]:
        """Returns each ratio's two terms for every item of the split, or nothing if the files can't be read."""
        return {}

    def split_notes(self, results: Results, shown: Sequence[tuple[str, str]]) -> Iterator[str]:
        """Yields what a reader of the main table must be told. `shown` has each data set and split in it."""
        yield from ()

    def trial_remarks(self, experiment: Experiment, record: TrialRecord) -> Iterator[str]:
        """Yields what a reader must be told about a finished trial."""
        yield from ()

    def search_remarks(self, experiment: Experiment, records: Sequence[TrialRecord]) -> Iterator[str]:
        yield from ()

    def extra_results(self, experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, Any]:
        """Returns the task's own keys of results.json."""
        return {}


def reporter_of(task: Task) -> Reporter:
    return task.reporter() or Reporter(task)

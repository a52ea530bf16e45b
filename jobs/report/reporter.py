"""A task's part of a report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

    from jobs.report.drawing import Drawing
    from jobs.report.table import Measure, Table
    from jobs.results.bootstrap import Scores
    from jobs.results.results import Results
    from jobs.store.experiment import Experiment
    from jobs.store.records import TrialRecord


class Reporter:
    """A task overrides `summary` and `sections`, and of the rest what it has something to say on."""

    title: str  # of the task
    items: str  # what its data sets are made of, in the plural
    drawn: str = "items"  # what the bootstrap draws
    measures: tuple[Measure, ...] = ()  # those of the main table, the primary metric first
    folds: tuple[str, ...] = ()  # the splits whose predictions are about the training items, in folds that a seed makes
    baseline_note: str = ""  # says what the baselines are

    def summary(self, records: Sequence[TrialRecord]) -> Table | None:
        """The table that ends a run. In a search, `records` has each model's best point alone."""
        raise NotImplementedError

    def sections(self, results: Results) -> Iterator[tuple[str, Iterator[Table | Drawing]]]:
        """Each heading, with what stands under it."""
        raise NotImplementedError

    def main_splits(self, results: Results, dataset: str) -> list[str]:
        """Those of a data set's own splits that the main table shows."""
        return [results.split(dataset)]

    def split_notes(self, splits: Sequence[str]) -> Iterator[str]:
        """What a reader of figures on these splits must be told."""
        yield from ()

    def cautions(self, results: Results, dataset: str, split: str) -> Iterator[str]:
        """What is wrong with some rows' figures on a split."""
        yield from ()

    def baselines(self, results: Results, dataset: str, split: str) -> Mapping[str, Mapping[str, float | None]]:
        """By name, the figures of what needs no training."""
        return {}

    def item_scores(self, results: Results, seeds: Sequence[TrialRecord], split: str) -> Mapping[str, Scores]:
        """Each of `measures`, for every item of `Results.texts`. Empty if the files can't be read."""
        return {}

    def metrics_of(self, predictions: pa.Table) -> Mapping[str, float | None]:
        """The metrics of any part of a split's predictions. Empty if they can't be judged."""
        return {}

    def trial_remarks(self, experiment: Experiment, record: TrialRecord) -> Iterator[str]:
        """What a reader must be told about a finished trial."""
        yield from ()

    def search_remarks(self, experiment: Experiment, records: Sequence[TrialRecord]) -> Iterator[str]:
        yield from ()

    def extra_results(self, experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, Any]:
        """The task's own keys of results.json."""
        return {}

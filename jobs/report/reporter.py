"""A task's part of a report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jobs.report.bootstrap import Scores
    from jobs.report.drawing import Drawing
    from jobs.report.study import Study
    from jobs.report.table import Table
    from jobs.store.experiment import Experiment
    from jobs.store.records import TrialRecord


class Reporter:
    """A task overrides `summary` and `sections`, and of the rest what it has something to say on."""

    title: str  # of the task
    items: str  # what its data sets are made of, in the plural

    def summary(self, records: Sequence[TrialRecord]) -> Table | None:
        """The table that ends a run. In a search, `records` has each model's best point alone."""
        raise NotImplementedError

    def sections(self, study: Study) -> Iterator[tuple[str, Iterator[Table | Drawing]]]:
        """Each heading, with what stands under it."""
        raise NotImplementedError

    def trial_remarks(self, experiment: Experiment, record: TrialRecord) -> Iterator[str]:
        """What a reader must be told about a finished trial."""
        yield from ()

    def search_remarks(self, experiment: Experiment, records: Sequence[TrialRecord]) -> Iterator[str]:
        yield from ()

    def validation_scores(self, study: Study, seeds: Sequence[TrialRecord]) -> Scores | None:
        """The headline figure item by item, for testing a search's best point against the others."""
        return None

    def extra_results(self, experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, Any]:
        """The task's own keys of results.json."""
        return {}

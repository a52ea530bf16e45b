"""What a report says on paraphrase identification. The sections import matplotlib, and so are imported late."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from jobs.report.reporter import Reporter
from jobs.report.seed_tables import Column, seed_table
from jobs.report.study import Study
from jobs.report.table import Table
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord
from jobs.tasks.paraphrase.report.majority import majority_flags
from jobs.tasks.paraphrase.report.tables import metric_columns, paraphrase_tables

if TYPE_CHECKING:
    from jobs.report.drawing import Drawing

_TELLING_DROP = 0.1  # in F1
_OTHER_SPLITS = {"cv_grouped": "grouped", "holdout": "holdout", "dev": "dev", "test": "test"}


class ParaphraseReporter(Reporter):
    title = "Paraphrase identification"
    items = "pairs"

    def summary(self, records: Sequence[TrialRecord]) -> Table | None:
        others = [Column(f"{heading} f1", split, "f1", 3) for split, heading in _OTHER_SPLITS.items()]
        has_folds = any(record.metrics("cv") for record in records)
        title = f"{self.title}, medians over stratified folds" if has_folds else self.title
        return seed_table(title, [*metric_columns("cv"), *others], records)

    def sections(self, study: Study) -> Iterator[tuple[str, Iterator[Table | Drawing]]]:
        from jobs.tasks.paraphrase.report.figures import paraphrase_figures
        from jobs.tasks.paraphrase.report.pairs import difference_tables, mistake_tables

        yield "Results", paraphrase_tables(study)
        yield "Comparisons", difference_tables(study)
        yield "Figures", paraphrase_figures(study)
        yield "Mistakes", mistake_tables(study)

    def trial_remarks(self, experiment: Experiment, record: TrialRecord) -> Iterator[str]:
        yield from majority_flags(record, list(experiment.datasets[record.trial.dataset].sizes))
        if (grouped := record.metrics("cv_grouped")) and record.metrics("cv")["f1"] - grouped["f1"] > _TELLING_DROP:
            yield (
                "F1 falls steeply on folds grouped by first sentence, so the system relies on sentences that it has "
                "seen. For new text, choose by the grouped figure."
            )

"""What a report says on paraphrase identification. The sections import matplotlib, and so are imported late."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa

from jobs.report.further import own_metric_tables
from jobs.report.reporter import Reporter
from jobs.report.seed_tables import Column, seed_table
from jobs.report.sources import source_tables
from jobs.report.table import Measure, Table
from jobs.results.results import Results
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord
from jobs.tasks.paraphrase.report.baselines import BASELINE_NOTE, baselines
from jobs.tasks.paraphrase.report.majority import LEAKY, majority_flags
from jobs.tasks.paraphrase.report.splits import FOLDS, has_leaky_groups, main_splits
from jobs.tasks.paraphrase.report.tables import metric_columns, paraphrase_tables
from paraphrase.metrics import measure

if TYPE_CHECKING:
    from jobs.report.drawing import Drawing
    from jobs.results.bootstrap import Scores

_TELLING_DROP = 0.1  # in F1
_SPLITS = {"cv": "stratified (Table 1)", "holdout": "holdout", "dev": "dev", "test": "test"}


class ParaphraseReporter(Reporter):
    title = "Paraphrase identification"
    items = "pairs"
    drawn = "groups of pairs that share a sentence"
    measures = (Measure("f1", "F1", 3), Measure("accuracy", "Accuracy", 3))
    folds = tuple(FOLDS)
    baseline_note = BASELINE_NOTE

    def summary(self, records: Sequence[TrialRecord]) -> Table | None:
        folds = next((split for split in FOLDS if any(record.metrics_on(split) for record in records)), None)
        columns = [Column(f"{heading} f1", split, "f1", 3) for split, heading in _SPLITS.items() if split != folds]
        if not folds:
            return seed_table(self.title, columns, records)
        title = f"{self.title}, medians over {FOLDS[folds]} folds"
        return seed_table(title, [*metric_columns(folds), *columns], records)

    def sections(self, results: Results) -> Iterator[tuple[str, Iterator[Table | Drawing]]]:
        from jobs.report.differences import Differences
        from jobs.report.main_table import main_tables
        from jobs.report.transfer import transfer_parts
        from jobs.tasks.paraphrase.report.by_length import length_parts
        from jobs.tasks.paraphrase.report.confusion import confusion_tables
        from jobs.tasks.paraphrase.report.differences import difference_tables
        from jobs.tasks.paraphrase.report.figures import paraphrase_figures
        from jobs.tasks.paraphrase.report.mistakes import mistake_tables, worst_cases

        differences = Differences(results, self)
        details = chain(own_metric_tables(results), source_tables(results, self))
        yield "Results", chain(main_tables(differences), paraphrase_tables(results), details)
        yield "Transfer", transfer_parts(results, self)
        yield "Comparisons", difference_tables(differences)
        yield "Figures", paraphrase_figures(results)
        yield (
            "Mistakes",
            chain(confusion_tables(results), length_parts(results), mistake_tables(results), worst_cases(results)),
        )

    def main_splits(self, results: Results, dataset: str) -> list[str]:
        return main_splits(results, dataset)

    def split_notes(self, splits: Sequence[str]) -> Iterator[str]:
        if "cv_grouped" in splits:
            yield "Under cv_grouped, F1 and accuracy are medians over folds that keep related pairs together."
        if "cv" in splits:
            yield "Under cv, F1 and accuracy are medians over stratified folds, as in the paper's Table 1."
        if any(split in FOLDS for split in splits):
            yield "The baselines and any test are over all out-of-fold predictions together."
        if "holdout" in splits:
            yield "The hold-out is one grouped part of the training pairs. No difference on it is tested."

    def cautions(self, results: Results, dataset: str, split: str) -> Iterator[str]:
        for row, seeds in results.scored_on(dataset, split).items():
            if any(has_leaky_groups(table, split) for table in results.predictions(seeds, split) or ()):
                yield f"Warning: {row} on {dataset} {LEAKY}."

    def baselines(self, results: Results, dataset: str, split: str) -> Mapping[str, Mapping[str, float | None]]:
        return baselines(results, dataset, split)

    def item_scores(self, results: Results, seeds: Sequence[TrialRecord], split: str) -> Mapping[str, Scores]:
        from jobs.tasks.paraphrase.report.differences import pair_scores

        return pair_scores(results, seeds, split)

    def metrics_of(self, predictions: pa.Table) -> Mapping[str, float | None]:
        if predictions["gold"].null_count:
            return {}
        return asdict(measure(predictions["gold"].to_numpy(), predictions["label"].to_numpy()))

    def trial_remarks(self, experiment: Experiment, record: TrialRecord) -> Iterator[str]:
        yield from majority_flags(record, list(experiment.datasets[record.trial.dataset].sizes))
        if (grouped := record.metrics_on("cv_grouped")) and record.metrics_on("cv")["f1"] - grouped[
            "f1"
        ] > _TELLING_DROP:
            yield (
                "F1 falls steeply on grouped folds, so the system relies on sentences that it has seen. "
                "Expect the grouped figure on new text."
            )

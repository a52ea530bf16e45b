"""What a report says on sentence ordering. The sections import matplotlib and scipy, and so are imported late."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from jobs.report.further import own_metric_tables
from jobs.report.reporter import Reporter
from jobs.report.seed_tables import Column, seed_table
from jobs.report.sources import source_tables
from jobs.report.table import Measure, Table
from jobs.results.best import chosen
from jobs.results.results import Results
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord, finished
from jobs.tasks.ordering.report.baselines import baselines
from jobs.tasks.ordering.trained_start import lost_its_heads

if TYPE_CHECKING:
    from jobs.report.differences import Differences
    from jobs.report.drawing import Drawing
    from jobs.results.bootstrap import Scores


class OrderingReporter(Reporter):
    title = "Sentence ordering"
    items = "documents"
    drawn = "groups of documents that share a sentence"
    measures = (Measure("acc", "Acc", 2), Measure("tau", "Tau", 3), Measure("pmr", "PMR", 2))
    baseline_note = "The order as shown leaves the shuffled input as it is. Chance is the mean over all orders."

    def summary(self, records: Sequence[TrialRecord]) -> Table | None:
        columns = [Column("dev acc", "dev", "acc", 2)]
        shown = {"test" if record.metrics_on("test") else "dev" for record in finished(records)}
        for split in sorted(shown, reverse=True):
            columns += [Column(f"{split} {own.metric}", split, own.metric, own.digits) for own in self.measures]
            columns.append(Column(f"{split} long docs", split, "long_documents", 0))
        is_search = any(record.trial.point for record in records)
        title = f"{self.title}, at each model's best point" if is_search else self.title
        return seed_table(title, list(dict.fromkeys(columns)), records)

    def sections(self, results: Results) -> Iterator[tuple[str, Iterator[Table | Drawing]]]:
        from jobs.report.differences import Differences
        from jobs.report.main_table import main_tables
        from jobs.report.transfer import transfer_parts
        from jobs.tasks.ordering.report.by_length import length_tables
        from jobs.tasks.ordering.report.figures import ordering_figures
        from jobs.tasks.ordering.report.methods import method_tables
        from jobs.tasks.ordering.report.questions import question_tables
        from jobs.tasks.ordering.report.tables import paper_tables
        from jobs.tasks.ordering.report.worst import worst_cases, worst_documents

        differences = Differences(results, self)
        details = chain(own_metric_tables(results), source_tables(results, self))
        yield "Results", chain(main_tables(differences), method_tables(results), paper_tables(results), details)
        yield "Transfer", transfer_parts(results, self)
        yield "Comparisons", chain(question_tables(differences), _difference_tables(differences))
        yield "Figures", ordering_figures(results)
        yield "Mistakes", chain(length_tables(results), worst_documents(results), worst_cases(results))

    def baselines(self, results: Results, dataset: str, split: str) -> Mapping[str, Mapping[str, float | None]]:
        return baselines(results, dataset, split)

    def item_scores(self, results: Results, seeds: Sequence[TrialRecord], split: str) -> Mapping[str, Scores]:
        from jobs.tasks.ordering.report.documents import judged

        documents = judged(results, seeds, split)
        return {measure.metric: documents.scores(measure.metric) for measure in self.measures} if documents else {}

    def metrics_of(self, predictions: pa.Table) -> Mapping[str, float | None]:
        from jobs.tasks.ordering.report.documents import main_figures

        return main_figures(predictions)

    def trial_remarks(self, experiment: Experiment, record: TrialRecord) -> Iterator[str]:
        if lost_its_heads(record.trial):
            yield (
                "WARNING: an earlier release started from the trained model's encoder alone, with new heads. "
                "Run the experiment again to start from all of its weights."
            )
        for split in ("dev", "test"):
            metrics = record.metrics_on(split)
            if trimmed := metrics.get("trimmed_documents"):
                yield f"{trimmed} of {metrics['documents']} {split} documents were trimmed to fit the encoder."

    def search_remarks(self, experiment: Experiment, records: Sequence[TrialRecord]) -> Iterator[str]:
        lengths = {(record.trial.model, record.trial.dataset, record.trial.steps) for record in records}
        on_purpose = experiment.search.get("max_steps") or experiment.search.get("max_epochs")
        if len(lengths) > len({length[:2] for length in lengths}) and not on_purpose:
            yield "The points train for different numbers of steps. To hold those equal, set train.max_steps."
        stopped_early = any(record.steps < record.trial.steps for record in finished(records))
        if stopped_early and experiment.spec["train"]["max_steps"]:
            yield "Some trials stopped early, so the steps were not equal. To prevent that, raise train.patience."

    def extra_results(self, experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, Any]:
        if len(experiment.spec["models"]) > 1:
            return {}
        return {"best_augment": next((own.trial.settings["augment"] for own in finished(chosen(records))), None)}


def _difference_tables(differences: Differences) -> Iterator[Table]:
    results = differences.results
    for dataset in results.scored:
        yield from differences.tables(dataset, results.split(dataset), f"{results.stem(dataset)}-comparisons")
        for split in results.extra_splits(dataset):
            yield from differences.tables(dataset, split)

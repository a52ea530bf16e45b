"""What a report says on sentence ordering. The sections import matplotlib and scipy, and so are imported late."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from jobs.report.reporter import Reporter
from jobs.report.seed_tables import Column, seed_table
from jobs.report.study import Study
from jobs.report.table import Table
from jobs.search.standings import chosen
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord, finished
from jobs.tasks.ordering.trained_start import lost_its_heads

if TYPE_CHECKING:
    from jobs.report.bootstrap import Scores
    from jobs.report.drawing import Drawing

_DIGITS = {"acc": 2, "tau": 3, "pmr": 2}


class OrderingReporter(Reporter):
    title = "Sentence ordering"
    items = "documents"

    def summary(self, records: Sequence[TrialRecord]) -> Table | None:
        columns = [Column("dev acc", "dev", "acc", 2)]
        shown = {"test" if record.metrics("test") else "dev" for record in finished(records)}
        for split in sorted(shown, reverse=True):
            columns += [Column(f"{split} {name}", split, name, digits) for name, digits in _DIGITS.items()]
            columns.append(Column(f"{split} long docs", split, "long_documents", 0))
        is_search = any(record.trial.point for record in records)
        title = f"{self.title}, at each model's best point" if is_search else self.title
        return seed_table(title, list(dict.fromkeys(columns)), records)

    def sections(self, study: Study) -> Iterator[tuple[str, Iterator[Table | Drawing]]]:
        from jobs.tasks.ordering.report.differences import difference_tables
        from jobs.tasks.ordering.report.figures import ordering_figures
        from jobs.tasks.ordering.report.tables import paper_tables
        from jobs.tasks.ordering.report.worst import worst_documents

        yield "Results", paper_tables(study)
        yield "Comparisons", difference_tables(study)
        yield "Figures", ordering_figures(study)
        yield "Mistakes", worst_documents(study)

    def trial_remarks(self, experiment: Experiment, record: TrialRecord) -> Iterator[str]:
        if lost_its_heads(record.trial):
            yield (
                "WARNING: an earlier release started from the trained model's encoder alone, with new heads. "
                "Run the experiment again to start from all of its weights."
            )
        for split in ("dev", "test"):
            metrics = record.metrics(split)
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

    def validation_scores(self, study: Study, seeds: Sequence[TrialRecord]) -> Scores | None:
        from jobs.tasks.ordering.report.documents import judged

        documents = judged(study, seeds, "dev")
        return documents.scores("acc") if documents else None

    def extra_results(self, experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, Any]:
        if len(experiment.spec["models"]) > 1:
            return {}
        return {"best_augment": next((own.trial.settings["augment"] for own in finished(chosen(records))), None)}

"""Adds sentence ordering's own tables, plots and remarks to a report."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coherence.metrics import accuracy
from coherence.saved import is_trained
from coherence.settings import OURS
from jobs.report.comparisons import Differences
from jobs.report.error_analysis import by_length, length_table, worst_case_tables
from jobs.report.metric_tables import seed_cell
from jobs.report.plots import (
    Lines,
    Plot,
    Series,
    by_dataset,
    cost_plots,
    draw_series,
    learning_curves,
    saved,
    whole_ticks,
)
from jobs.report.provenance import GRAPHS, GRAPHS_NOTE, path_columns
from jobs.report.table import Cell, Number, Table, in_blocks
from jobs.results.best import chosen
from jobs.results.bootstrap import Scores
from jobs.results.reporter import Column, Measure, Metrics, Reporter
from jobs.results.results import Results, runs_name, seed_count
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord, finished
from jobs.store.trials import Trial, short_name
from jobs.tasks.ordering.paper_tables import (
    AS_SHOWN,
    CHANCE,
    baselines,
    held_out,
    method_of,
    paper_tables,
    question_tables,
    shown_orders,
    stand_in_notes,
)

_ACC = Measure("acc", "Acc", 2, is_ratio=True)
_MEASURES = (_ACC, Measure("tau", "Tau", 3, is_ratio=True), Measure("pmr", "PMR", 2, is_ratio=True))
_WORST_DOCUMENTS = 3
_METHOD_HEADER = ("model", "method", "encoder", "seeds", "Acc", "Tau", "PMR", "training seconds", "documents a second")
_METHOD_NOTES = (
    "Accuracy is the mean ± sample standard deviation over seeds, and times are means. All rows saw the same shuffles.",
    "Training time counts only the steps. Ordering runs from tokens to orders, in fp32.",
    "Times are by the wall clock, on the hardware listed under Provenance, and include any wait for other trials.",
)


class OrderingReporter(Reporter):
    title = "Sentence ordering"
    items = "documents"
    drawn = "groups of documents that share a sentence"
    baseline_note = "The order as shown leaves the shuffled input as it is. Chance is the mean over all orders."

    @property
    def metric_names(self) -> Sequence[str]:
        return self.task.scorer().metric_names

    def measures(self, records: Sequence[TrialRecord]) -> Sequence[Measure]:
        return _MEASURES

    def summary(self, results: Results) -> tuple[str, Sequence[Column]]:
        columns = [Column("dev acc", "dev", "acc", 2)]
        shown = {"test" if record.metrics_on("test") else "dev" for record in finished(results.records)}
        for split in sorted(shown, reverse=True):
            columns += [Column(f"{split} {one.metric}", split, one.metric, one.digits) for one in _MEASURES]
            columns.append(Column(f"{split} long docs", split, "long_documents", 0))
        is_search = any(record.trial.point for record in results.records)
        return f"{self.title}, at each model's best point" if is_search else self.title, list(dict.fromkeys(columns))

    def sections(self, differences: Differences) -> Mapping[str, Iterable[Table | Plot]]:
        results = differences.results
        worst_cases = worst_case_tables(results, ("document", "its order", "tau", "sentences in gold order"), _cases)
        return {
            "Results": chain(method_tables(results), paper_tables(results)),
            "Comparisons": chain(question_tables(differences), _difference_tables(differences)),
            "Figures": _plots(results),
            "Mistakes": chain(_length_tables(results), _worst_documents(results), worst_cases),
        }

    def main_splits(self, results: Results, dataset: str) -> list[str]:
        return [held_out(results, dataset)]

    def baselines(self, results: Results, dataset: str, split: str) -> Mapping[str, Metrics]:
        return baselines(results, dataset, split)

    def metrics_of(self, predictions: pa.Table) -> Metrics:
        """Sums each document's stored scores, as going through every trial's orders again would take minutes."""
        lengths = _lengths(predictions)
        if not (kept := lengths > 1).any():
            return {}
        acc, tau, exact = (predictions[name].to_numpy()[kept].astype(float) for name in ("acc", "tau", "exact"))
        pooled = np.average(acc, weights=lengths[kept])
        return {"acc": float(pooled), "tau": float(tau.mean()), "pmr": float(100 * exact.mean())}

    def item_scores(self, results: Results, seeds: Sequence[TrialRecord], split: str) -> Mapping[str, Scores]:
        if not (tables := results.predictions(seeds, split)):
            return {}
        acc, tau, exact = (
            np.array([one[name].to_numpy() for one in tables], float) for name in ("acc", "tau", "exact")
        )
        runs, lengths, ones = runs_name(seeds), _lengths(tables[0]), np.ones_like(acc)  # [seeds, documents]
        return {
            "acc": Scores(runs, acc * lengths, ones * lengths),
            "tau": Scores(runs, tau, ones),
            "pmr": Scores(runs, 100 * exact, ones),
        }

    def split_notes(self, results: Results, shown: Sequence[tuple[str, str]]) -> Iterator[str]:
        return stand_in_notes(results, (dataset for dataset, _ in shown))

    def trial_remarks(self, experiment: Experiment, record: TrialRecord) -> Iterator[str]:
        if _lost_its_heads(record.trial):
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
        trained = (one.trial for one in finished(chosen(records)) if not one.trial.is_answers)
        return {"best_augment": next((trial.settings["augment"] for trial in trained), None)}


def _lengths(predictions: pa.Table) -> np.ndarray:
    return pc.list_value_length(predictions["order"]).to_numpy()


def method_tables(results: Results) -> Iterator[Table]:
    """Yields every row's accuracy beside its time to train and to order, where a rival method has run."""
    for dataset in results.scored:
        rows, split = results.seeds(dataset) | results.failed(dataset), held_out(results, dataset)
        rows = {row: seeds for row, seeds in rows.items() if not seeds[0].trial.is_answers}
        if all(method_of(seeds[0]) == OURS for seeds in rows.values()):
            continue
        paths = path_columns(results, [record for seeds in rows.values() for record in finished(seeds)])
        lines = []
        for row, seeds in rows.items():
            encoder = short_name(seeds[0].trial.pretrained["encoder"].name)
            cells = [seed_cell(results, row, dataset, split, measure) for measure in _MEASURES]
            for key in ("train_seconds", "documents_per_second"):  # an earlier release did not record the second
                times = results.values(row, dataset, "", key)
                cells.append(Number(fmean(times), 1) if len(times) == len(seeds) else "")
            cells += [cell(seeds) for cell in paths.values() if finished(seeds)]
            lines.append((row, method_of(seeds[0]), encoder, seed_count(seeds), *cells))
        notes = (*_METHOD_NOTES, *([GRAPHS_NOTE] if GRAPHS in paths else []))
        name = f"{results.stem(dataset)}-methods"
        yield Table(f"Methods on {dataset} {split}", (*_METHOD_HEADER, *paths), lines, 4, name, notes=notes)


def _difference_tables(differences: Differences) -> Iterator[Table]:
    results = differences.results
    for dataset in results.scored:
        yield from differences.tables(dataset, held_out(results, dataset), f"{results.stem(dataset)}-comparisons")
        for split in results.extra_splits(dataset):
            yield from differences.tables(dataset, split)


def _plots(results: Results) -> Iterator[Plot]:
    def draw_by_length(dataset: str, axes: Any) -> Lines:
        split = held_out(results, dataset)
        if not (rows := results.predictions_by_row(dataset, split)):
            return {}
        sizes, counts = np.unique(_lengths(next(iter(rows.values()))[0]), return_counts=True)
        lines = draw_series(axes, results, {row: _accuracy_by_length(tables) for row, tables in rows.items()})
        (line,) = axes.plot(sizes, 100 / sizes, ":", color="grey", marker="_")
        for size, count in list(zip(sizes, counts, strict=True))[:: 1 + len(sizes) // 20]:
            axes.text(size, 103, str(count), ha="center", va="bottom", fontsize=6, color="dimgrey", rotation=90)
        axes.set(xlabel="Sentences", ylabel=f"Acc on {split}", ylim=(0, 118), yticks=range(0, 101, 20))
        whole_ticks(axes)
        return lines | {"chance (expected)" if "chance" in results.models else "chance": line}

    if not results.scored:
        return
    yield learning_curves(results, "learning-curves")
    caption = "Accuracy by document length: mean ± sd over seeds. The numbers along the top count the documents."
    left_out = [note for name in results.scored for note in results.left_out(name, [held_out(results, name)])]
    yield saved("accuracy-by-length", " ".join([caption, *left_out]), *by_dataset(results.scored, draw_by_length))
    yield from cost_plots(results, _ACC, ("Minutes of training", lambda record: record.metrics["train_seconds"] / 60))


def _accuracy_by_length(seeds: Sequence[pa.Table]) -> Series:
    return by_length([(_lengths(seeds[0]), np.array([table["acc"].to_numpy() for table in seeds], float))])


def _length_tables(results: Results) -> Iterator[Table]:
    for dataset in results.scored:
        for split in results.shown_splits(dataset):
            if not (rows := results.predictions_by_row(dataset, split)):
                continue
            lengths = _lengths(next(iter(rows.values()))[0])
            columns = [(row, _accuracy_by_length(tables)) for row, tables in rows.items()]
            if shown := shown_orders(results, dataset, split):
                columns.append((AS_SHOWN, by_length([(lengths, np.array(list(map(accuracy, shown))))])))
            columns.append((CHANCE, by_length([(lengths, 100 / lengths)])))
            sizes = zip(*np.unique(lengths, return_counts=True), strict=True)
            labels = {float(size): (str(size), int(count)) for size, count in sizes}
            headings = ("sentences", "documents")
            yield length_table(results, dataset, split, headings=headings, lengths=labels, columns=columns, digits=2)


def _worst_first(predictions: pa.Table) -> list[int]:
    """Returns the misordered documents. Of equally bad ones the longer leads, as any slip reverses a pair."""
    tau, lengths = predictions["tau"].to_numpy(), _lengths(predictions)
    return sorted(np.flatnonzero(tau < 1).tolist(), key=lambda index: (tau[index], -lengths[index]))


def _cases(wrong: pa.Table, right: pa.Table, texts: pa.Table) -> tuple[int, Iterator[Sequence[Cell]]]:
    def line(index: int) -> Sequence[Cell]:
        order = " ".join(str(gold + 1) for gold in wrong["order"][index].as_py())
        text = " ".join(f"({place}) {sentence}" for place, sentence in enumerate(texts["sentences"][index].as_py(), 1))
        return texts["id"][index].as_py(), order, Number(float(wrong["tau"][index].as_py()), 2), text

    is_solved = right["tau"].to_numpy() == 1
    found = [index for index in _worst_first(wrong) if is_solved[index]]
    return len(found), map(line, found)


def _worst_documents(results: Results) -> Iterator[Table]:
    for dataset in results.scored:
        record, split = results.leader(dataset), held_out(results, dataset)
        tables, texts = results.predictions([record], split), results.texts(dataset, split)
        if not tables or texts is None or record.trial.is_answers:
            continue
        blocks = []
        for index in _worst_first(tables[0])[:_WORST_DOCUMENTS]:
            gold, order = texts["sentences"][index].as_py(), tables[0]["order"][index].as_py()
            name = f"{texts['id'][index].as_py()} (tau {tables[0]['tau'][index].as_py():.2f})"
            sides = [(f"({put + 1}) {gold[put]}", f"({place + 1}) {gold[place]}") for place, put in enumerate(order)]
            blocks.append([(name, *sides[0]), *(("", *both) for both in sides[1:])])
        if blocks:
            seed = "" if record.trial.seed is None else f" with seed {record.trial.seed}"
            yield in_blocks(
                f"The worst-ordered documents of {dataset} {split}",
                ("document", "predicted order", "gold order"),
                blocks,
                labels=3,
                name=f"{results.stem(dataset)}-worst-documents",
                notes=[f"As ordered by {record.trial.model}{seed}, the best on validation data."],
            )


def _lost_its_heads(trial: Trial) -> bool:
    """Returns whether an earlier release trained this from a trained model's folder, as far as this machine sees."""
    if trial.is_answers:
        return False
    if "start" in trial.settings:  # earlier releases dropped the heads, and their trials lack this
        return False
    folder = Path(trial.pretrained["encoder"].name)
    try:
        return folder.is_absolute() and is_trained(folder)
    except OSError:  # such as a folder in another user's home
        return False

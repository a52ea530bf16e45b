"""Figures for each source of a split that the spec gives as a list, from the stored predictions."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from jobs.report.reporter import Reporter
from jobs.report.table import Cell, Table, over_seeds
from jobs.results.results import Results
from jobs.store.records import TrialRecord
from jobs.store.tables import DataRecord, UnreadableTable, item_rows, read_table

BySource = dict[str, dict[str, Any]]


def source_metrics(record: TrialRecord, data: DataRecord, reporter: Reporter) -> dict[str, BySource]:
    """By split and then by source: the task's metrics, and the count of `items`. `data` is the trial's data set.

    A split that is not a list, or has no labels or unreadable predictions is left out.
    """
    found = {}
    for split, counts in _mixed_splits(data, reporter).items():
        if record.metrics_on(split):
            try:
                found[split] = _by_source(read_table(record.predictions(split)), counts, reporter)
            except UnreadableTable:
                continue
    return found


def source_tables(results: Results, reporter: Reporter) -> Iterator[Table]:
    for dataset in results.scored:
        rows: list[tuple[Cell, ...]] = []
        breaks = []
        mixed = _mixed_splits(results.datasets[dataset], reporter)
        for split, counts in mixed.items():
            figures = {
                model: [_by_source(table, counts, reporter) for table in tables]
                for model, seeds in results.scored_on(dataset, split).items()
                if (tables := results.predictions(seeds, split))
            }
            for source in counts:
                breaks.append(len(rows))
                for model, by_seed in figures.items():
                    cells = [_cell(by_seed, source, measure.metric, measure.digits) for measure in reporter.measures]
                    rows.append((split, source, model, _cell(by_seed, source, "items", 0), *cells))
        if rows:
            rows += [("", "", label, "", *("" for _ in reporter.measures)) for label in results.failed_labels(dataset)]
            notes = ["Mean ± sample standard deviation over seeds.", *results.unread(dataset, list(mixed))]
            if any(split in reporter.folds for split in mixed):
                notes.append("A figure on folds is over all of the source's out-of-fold predictions together.")
            yield Table(
                f"Each source of {dataset}",
                ("split", "source", "model", reporter.items, *(measure.heading for measure in reporter.measures)),
                tuple(rows),
                labels=3,
                name=f"{results.stem(dataset)}-sources",
                breaks=tuple(breaks),
                notes=tuple(notes),
            )


def _mixed_splits(data: DataRecord, reporter: Reporter) -> dict[str, dict[str, int]]:
    counts = dict.fromkeys(reporter.folds, data.sources.get("train", {}))
    counts |= {split: own for split, own in data.sources.items() if split != "train"}
    return {split: own for split, own in counts.items() if own}


def _by_source(predictions: pa.Table, counts: Mapping[str, int], reporter: Reporter) -> BySource:
    found, first, rows = {}, 0, item_rows(predictions)
    for source, count in counts.items():
        own = predictions.filter((first <= rows) & (rows < first + count))
        found[source] = {**(reporter.metrics_of(own) if len(own) else {}), "items": len(own)}
        first += count
    return found


def _cell(by_seed: list[BySource], source: str, metric: str, digits: int) -> Cell:
    values = (seed[source].get(metric) for seed in by_seed)
    return over_seeds([value for value in values if value is not None], digits)

"""Figures for each source of a split that the spec gives as a list, from the stored predictions."""

from collections.abc import Iterator

from jobs.report.reporter import Reporter
from jobs.report.table import Cell, Table, over_seeds
from jobs.results.results import BySource, Results, by_source, mixed_splits


def source_tables(results: Results, reporter: Reporter) -> Iterator[Table]:
    for dataset in results.scored:
        rows: list[tuple[Cell, ...]] = []
        breaks = []
        mixed = mixed_splits(results.datasets[dataset], reporter)
        for split, counts in mixed.items():
            figures = {
                model: [by_source(table, counts, reporter) for table in tables]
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


def _cell(by_seed: list[BySource], source: str, metric: str, digits: int) -> Cell:
    values = (seed[source].get(metric) for seed in by_seed)
    return over_seeds([value for value in values if value is not None], digits)

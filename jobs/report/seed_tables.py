"""Tables with a row for each data set and model, and the mean ± sd over seeds in each cell."""

from collections.abc import Sequence
from dataclasses import dataclass

from jobs.report.table import Cell, Table, over_seeds
from jobs.results.results import has_failed, seed_count
from jobs.store.records import TrialRecord, by_row_and_dataset, finished
from jobs.store.trials import dotted


@dataclass(frozen=True)
class Column:
    heading: str
    section: str
    metric: str
    digits: int


def seed_table(title: str, columns: Sequence[Column], records: Sequence[TrialRecord], name: str = "") -> Table | None:
    """Leaves out the rows and columns that have no figure, but no row that has failed."""
    columns = [column for column in columns if _values(column, finished(records))]
    groups = by_row_and_dataset(records)
    datasets = list(dict.fromkeys(dataset for _, dataset in groups))
    rows = []
    for (model, dataset), seeds in sorted(groups.items(), key=lambda group: datasets.index(group[0][1])):
        cells = [over_seeds(_values(column, finished(seeds)), column.digits) for column in columns]
        if any(cells) or has_failed(seeds):
            rows.append((dataset, model, seed_count(seeds), *cells))
    header = ("dataset", "model", "seeds", *(column.heading for column in columns))
    return Table(title, header, tuple(rows), name=name) if rows else None


def seed_counts(records: Sequence[TrialRecord], row: str, datasets: Sequence[str]) -> str:
    """How many seeds a row has: for each data set in turn, if they differ."""
    cells = by_row_and_dataset(records)
    counts = [seed_count(cells.get((row, dataset), ())) for dataset in datasets]
    return counts[0] if len(set(counts)) == 1 else " / ".join(counts)


def seed_cell(seeds: Sequence[TrialRecord], split: str, metric: str, digits: int) -> Cell:
    """Empty unless every seed has the figure."""
    values = [record.metrics_on(split).get(metric) for record in seeds]
    return "" if None in values else over_seeds([value for value in values if value is not None], digits)


def _values(column: Column, records: Sequence[TrialRecord]) -> list[float]:
    found = (dotted(record.metrics_on(column.section)).get(column.metric) for record in records)
    return [value for value in found if value is not None]

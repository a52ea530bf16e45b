"""Tables with a row for each data set and model, and the mean ± sd over seeds in each cell."""

from collections.abc import Sequence
from dataclasses import dataclass

from jobs.report.study import model_labels
from jobs.report.table import Table, over_seeds
from jobs.search.standings import chosen
from jobs.store.records import by_model_and_dataset, finished
from jobs.store.trials import Entry, dotted


@dataclass(frozen=True)
class Column:
    heading: str
    section: str
    metric: str
    digits: int


def headline(task: str, entries: Sequence[Entry]) -> Table | None:
    """The table that ends a run. There is none before a trial, or in a search a point, has finished."""
    labels = model_labels(entries)
    entries = [{**entry, "model": labels[entry["model"]]} for entry in chosen(entries)]
    if task == "paraphrase":
        columns = [Column(metric, "cv", metric, 3) for metric in ("f1", "accuracy", "precision", "recall")]
        columns += [
            Column(f"{key.removeprefix('cv_')} f1", key, "f1", 3) for key in ("cv_grouped", "holdout", "dev", "test")
        ]
        folds = ", medians over stratified folds" * any(entry["cv"] for entry in finished(entries))
        return seed_table(f"Paraphrase identification{folds}", columns, entries)
    columns = [Column("dev acc", "dev", "acc", 2)]
    for split in ("test", "dev"):  # dev stands in for a data set that has no test split
        if any(bool(entry["test"]) == (split == "test") for entry in finished(entries)):
            columns += [Column(f"{split} {name}", split, name, 2 + (name == "tau")) for name in ("acc", "tau", "pmr")]
            columns.append(Column(f"{split} long docs", split, "long_documents", 0))
    title = "Sentence ordering" + ", at each model's best point" * any("point" in entry for entry in entries)
    return seed_table(title, list(dict.fromkeys(columns)), entries)


def seed_table(title: str, columns: Sequence[Column], entries: Sequence[Entry]) -> Table | None:
    """Leaves out the rows and columns that have no figure."""
    columns = [column for column in columns if _values(column, finished(entries))]
    groups = by_model_and_dataset(entries)
    datasets = list(dict.fromkeys(dataset for _, dataset in groups))
    rows = []
    for (model, dataset), seeds in sorted(groups.items(), key=lambda group: datasets.index(group[0][1])):
        cells = [over_seeds(_values(column, finished(seeds)), column.digits) for column in columns]
        count = len(finished(seeds))
        if any(cells):
            rows.append((dataset, model, f"{count}" + f" of {len(seeds)}" * (count < len(seeds)), *cells))
    header = ("dataset", "model", "seeds", *(column.heading for column in columns))
    return Table(title, header, tuple(rows)) if rows else None


def _values(column: Column, entries: Sequence[Entry]) -> list[float]:
    found = (dotted(entry.get(column.section) or {}).get(column.metric) for entry in entries)
    return [value for value in found if value is not None]

"""Results as tables of text, with the mean ± sd over seeds in each cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from jobs.results import Entry, by_model_and_dataset, finished
from jobs.trials import dotted, short_name


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    labels: int = 2  # how many leading columns hold names, not figures


@dataclass(frozen=True)
class _Column:
    heading: str
    section: str
    metric: str
    digits: int


def _ordering(split: str, *metrics: str) -> list[_Column]:
    return [
        _Column(f"{split} {metric.replace('_', ' ')}", split, metric, 3 if metric.endswith("tau") else 2)
        for metric in metrics
    ]


def _paraphrase(section: str) -> list[_Column]:
    return [_Column(metric, section, metric, 3) for metric in ("f1", "accuracy", "precision", "recall")]


def _overlaps() -> list[_Column]:
    return [
        _Column(f"{kind}: {side}", "overlap", f"{section}.{side}", 3)
        for kind, section in (("stratified", "cv"), ("grouped", "cv_grouped"))
        for side in ("first", "either", "both")
    ]


def _layouts(task: str, entries: Sequence[Entry]) -> list[tuple[str, list[_Column]]]:
    """Each table's title and columns. The first is the headline."""
    if task == "paraphrase":
        weights = dict.fromkeys(name for entry in entries for name in entry.get("weights") or ())
        others = [
            _Column(f"{name} f1", key, "f1", 3)
            for name, key in (("grouped", "cv_grouped"), ("dev", "dev"), ("test", "test"))
        ]
        return [
            ("Paraphrase identification, medians over stratified folds", _paraphrase("cv") + others),
            ("Medians over folds grouped by first sentence", _paraphrase("cv_grouped")),
            ("Share of held-out pairs that have a sentence in the training folds", _overlaps()),
            ("Median weights", [_Column(name, "weights", name, 2) for name in weights]),
            ("Dev", _paraphrase("dev")),
            ("Test", _paraphrase("test")),
        ]
    # Dev stands in for a data set that has no test split.
    splits = [
        split
        for split in ("test", "dev")
        if any(bool(entry["test"]) == (split == "test") for entry in finished(entries))
    ]
    headline, details = _ordering("dev", "acc"), []
    for split in splits:
        long = _Column(f"{split} long docs", split, "long_documents", 0)
        headline += [*_ordering(split, "acc", "tau", "pmr"), long]
        details += [
            (f"First and last sentences in {split}", _ordering(split, "first", "last", "first_last")),
            (f"Displacement in {split}", _ordering(split, "acc_per_document", "win1", "win2", "win3", "lcs")),
            (f"Long documents in {split}", [long, *_ordering(split, "long_acc", "long_tau", "long_pmr")]),
        ]
    validation = ("Validation", _ordering("dev", "acc", "tau", "pmr"))
    return [("Sentence ordering", list(dict.fromkeys(headline))), *details, validation]


def tables(task: str, entries: Sequence[Entry]) -> list[Table]:
    """The headline table first. There are none before a trial has finished."""
    return [table for title, columns in _layouts(task, entries) if (table := _table(title, columns, entries))]


def _table(title: str, columns: Sequence[_Column], entries: Sequence[Entry]) -> Table | None:
    """Leaves out the rows and columns that have no figure."""
    done = finished(entries)
    columns = [column for column in columns if _values(column, done)]
    groups = by_model_and_dataset(entries)
    models = {model for model, _ in groups}
    shorten = short_name if len(set(map(short_name, models))) == len(models) else str
    datasets = list(dict.fromkeys(dataset for _, dataset in groups))
    rows = []
    for (model, dataset), seeds in sorted(groups.items(), key=lambda group: datasets.index(group[0][1])):
        cells = [_cell(_values(column, finished(seeds)), column.digits) for column in columns]
        count = len(finished(seeds))
        if any(cells):
            rows.append((dataset, shorten(model), f"{count}" + f" of {len(seeds)}" * (count < len(seeds)), *cells))
    header = ("dataset", "model", "seeds", *(column.heading for column in columns))
    return Table(title, header, tuple(rows)) if rows else None


def _values(column: _Column, entries: Sequence[Entry]) -> list[float]:
    found = (dotted(entry.get(column.section) or {}).get(column.metric) for entry in entries)
    return [value for value in found if value is not None]


def _cell(values: Sequence[float], digits: int) -> str:
    """The sample standard deviation, where there are several seeds. Counts have none."""
    if not values:
        return ""
    mean = f"{fmean(values):.{digits}f}"
    return f"{mean} ± {stdev(values):.{digits}f}" if len(values) > 1 and digits else mean

"""Accuracy by an item's length, as a table, and a line with its deviation over seeds."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from jobs.report.drawing import look
from jobs.report.table import Number, Table, over_seeds
from jobs.results.results import Results, split_heading

Series = dict[float, list[float]]  # at each x, a value for each seed


def plot_series(axes: Any, series: Series, index: int) -> Any:
    """Returns the line, for a legend. `index` picks its colour and marker."""
    places = sorted(series)
    means = [fmean(series[x]) for x in places]
    deviations = [stdev(series[x]) if len(series[x]) > 1 else 0.0 for x in places]
    every = 1 + len(places) // 20
    style = {"markevery": every, "errorevery": every, "elinewidth": 0.8, **look(index)}
    return axes.errorbar(places, means, deviations, **style).lines[0]


def length_table(
    results: Results,
    dataset: str,
    split: str,
    *,
    headings: tuple[str, str],
    lengths: Mapping[float, tuple[str, float]],
    columns: Sequence[tuple[str, Series]],
    digits: int,
) -> Table:
    """`lengths` has, for each x of the series, its label and its count of items. `headings` are for those two."""
    rows = tuple(
        (label, Number(count, 0), *(over_seeds(series.get(x, ()), digits) for _, series in columns))
        for x, (label, count) in lengths.items()
    )
    return Table(
        f"Accuracy by length on {split_heading(dataset, split)}",
        (*headings, *(name for name, _ in columns)),
        rows,
        labels=1,
        name=f"{results.split_stem(dataset, split)}-by-length",
        notes=("Mean ± sample standard deviation over seeds.", *results.left_out(dataset, [split])),
    )

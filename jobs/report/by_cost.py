"""Accuracy against what a trial cost, with a panel for each data set."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean

from jobs.report.drawing import Drawing, drawing, legend, panels
from jobs.report.lengths import plot_series
from jobs.report.training_paths import GRAPHS, GRAPHS_NOTE, path_columns, path_label
from jobs.results.results import Results
from jobs.store.records import TrialRecord

Amount = Callable[[TrialRecord], float | None]


def cost_figure(
    results: Results, splits: Mapping[str, str], metric: tuple[str, str], older: tuple[str, Amount], remark: str = ""
) -> Iterator[Drawing]:
    """`splits` is by data set. `metric` is a key and its heading.

    `older` is a label and the amount to plot where some trial has no recorded cost. Without that there is no figure.
    """
    rows = {dataset: results.scored_on(dataset, split) for dataset, split in splits.items()}
    records = [record for own in rows.values() for seeds in own.values() for record in seeds]
    label, amount = _axis(records) or older
    if not records or any(amount(record) is None for record in records):
        return
    figure, all_axes = panels(len(splits))
    handles = {}
    for (dataset, split), axes in zip(splits.items(), all_axes, strict=True):
        most = 0.0
        for row, seeds in rows[dataset].items():
            mean = fmean(amount(record) or 0.0 for record in seeds)
            scores = [record.metrics_on(split)[metric[0]] for record in seeds]
            handles[row] = plot_series(axes, {mean: scores}, results.models.index(row))
            most = max(most, mean)
        axes.set(title=dataset, xlabel=label, ylabel=f"{metric[1]} on {split}", xlim=(0, 1.1 * most or 1))
        axes.locator_params(axis="x", nbins=5)
        axes.grid(alpha=0.25)
    columns = path_columns(results, records)
    trials = {row: [record for own in rows.values() for record in own.get(row, ())] for row in handles}
    legend(figure, {path_label(row, trials[row], columns): handle for row, handle in handles.items()})
    caption = "Accuracy against what one trial cost, on the hardware listed under Provenance: mean ± sd over seeds."
    remarks = filter(None, [remark, GRAPHS_NOTE if GRAPHS in columns else ""])
    yield drawing("accuracy-by-cost", " ".join([caption, *remarks]), figure)


def _axis(records: Sequence[TrialRecord]) -> tuple[str, Amount] | None:
    """The most telling unit that all trials have."""
    costs = [record.cost for record in records if record.cost]
    if len(costs) < len(records):
        return None
    if all(cost.money for cost in costs):
        return "Cost of a trial, at resources.price", lambda record: record.cost.money if record.cost else None
    if all(cost.gpu_hours for cost in costs):
        return "GPU hours of a trial", lambda record: record.cost.gpu_hours if record.cost else None
    if not any(cost.gpu_hours for cost in costs):
        return "CPU hours of a trial", lambda record: record.cost.cpu_hours if record.cost else None
    return "Minutes of a trial", lambda record: record.cost.seconds / 60 if record.cost else None

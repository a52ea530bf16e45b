"""Figures of ordering models, with a panel for each data set."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from jobs.report.by_cost import cost_figure
from jobs.report.drawing import Drawing, drawing, legend, panels
from jobs.report.lengths import Series, plot_series
from jobs.results.results import Results
from jobs.tasks.ordering.report.by_length import by_length
from jobs.tasks.ordering.report.documents import judged_models


def ordering_figures(results: Results) -> Iterator[Drawing]:
    if not results.scored:
        return
    caption = "Validation accuracy after each epoch: mean ± sd over the seeds that got that far."
    yield _draw(results, "learning-curves", caption, _curves)
    caption = "Accuracy by document length: mean ± sd over seeds. The numbers along the top count the documents."
    left_out = [note for dataset in results.scored for note in results.left_out(dataset, [results.split(dataset)])]
    yield _draw(results, "accuracy-by-length", " ".join([caption, *left_out]), _by_length)
    splits = {dataset: results.split(dataset) for dataset in results.scored}
    yield from cost_figure(
        results, splits, ("acc", "Acc"), ("Minutes of training", lambda record: record.metrics["train_seconds"] / 60)
    )


def _draw(results: Results, name: str, caption: str, panel: Callable[[Results, str, Any], dict[str, Any]]) -> Drawing:
    figure, all_axes = panels(len(results.scored))
    handles: dict[str, Any] = {}
    for dataset, axes in zip(results.scored, all_axes, strict=True):
        axes.set_title(dataset)
        axes.grid(alpha=0.25)
        handles |= panel(results, dataset, axes)
    if handles:
        legend(figure, handles)
    return drawing(name, caption, figure)


def _curves(results: Results, dataset: str, axes: Any) -> dict[str, Any]:
    handles = {}
    for model, seeds in results.seeds(dataset).items():
        series: Series = defaultdict(list)
        for point in (point for record in seeds for point in record.curve):
            series[point.epoch].append(point.metrics["dev_acc"])
        if series:  # an untrained row has no epochs
            handles[model] = plot_series(axes, series, results.models.index(model))
    axes.set(xlabel="Epoch", ylabel="Acc on dev")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return handles


def _by_length(results: Results, dataset: str, axes: Any) -> dict[str, Any]:
    handles, models = {}, judged_models(results, dataset, results.split(dataset))
    if not models:
        return {}
    sizes, counts = np.unique(next(iter(models.values())).lengths, return_counts=True)
    for model, documents in models.items():
        handles[model] = plot_series(axes, by_length(documents.acc, documents.lengths), results.models.index(model))
    (line,) = axes.plot(sizes, 100 / sizes, ":", color="grey", marker="_")
    handles["chance (expected)" if "chance" in results.models else "chance"] = line
    for size, count in list(zip(sizes, counts, strict=True))[:: 1 + len(sizes) // 20]:
        axes.text(size, 103, str(count), ha="center", va="bottom", fontsize=6, color="dimgrey", rotation=90)
    axes.set(xlabel="Sentences", ylabel=f"Acc on {results.split(dataset)}", ylim=(0, 118), yticks=range(0, 101, 20))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return handles

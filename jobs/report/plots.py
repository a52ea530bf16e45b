"""Draws a report's plots in one style, and saves each as SVG and PDF.

Matplotlib is imported when the first is drawn, as a run's summary and a model's card need only tables.
"""

import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

import numpy as np

from jobs.report.provenance import GRAPHS, GRAPHS_NOTE, path_columns, path_label
from jobs.report.table import visible
from jobs.results.reporter import Measure
from jobs.results.results import Results
from jobs.store.records import TrialRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Series = dict[float, list[float]]  # at each x, a value for each seed
Lines = dict[str, Any]  # by their names in the legend
Amount = Callable[[TrialRecord], float | None]

# Okabe and Ito's palette, which colour-blind readers can tell apart. The markers do the same in print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
_MARKERS = "os^Dv<P>"
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is text
    "svg.fonttype": "none",
    "svg.hashsalt": "sentlab",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,  # so that `saved` can take a figure's layout engine away
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 9,
}
_PANELS_IN_A_ROW = 3


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    caption: str
    svg: bytes
    pdf: bytes
    is_wide: bool  # too wide for half of the page

    @property
    def files(self) -> dict[str, bytes]:
        return {f"figures/{self.name}.svg": self.svg, f"figures/{self.name}.pdf": self.pdf}


@contextmanager
def styled() -> Iterator[None]:
    import matplotlib

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a letter that the font lacks, or a name too long for the layout
        yield


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def panels(count: int, width: float = 3.4, height: float = 2.8) -> tuple["Figure", list[Any]]:
    columns = min(count, _PANELS_IN_A_ROW)
    rows = -(-count // columns)
    figure = new_figure(max(5.0, width * columns), height * rows + 0.4)
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def saved(name: str, caption: str, figure: "Figure", lines: Lines | None = None) -> Plot:
    """Returns the finished plot, with a legend of `lines`."""
    from matplotlib.text import Text

    if lines:
        _add_legend(figure, lines)
    for text in figure.findobj(Text):
        text.set_text(visible(text.get_text()))
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    figure.set_layout_engine(None)  # it is laid out, and with any engine, even "none", it would be drawn twice
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(name, caption, svg.getvalue(), pdf.getvalue(), figure.get_figwidth() > 6.6)


def _add_legend(figure: "Figure", lines: Lines) -> None:
    fitting = int(figure.get_figwidth() / (0.7 + 0.07 * max(map(len, lines))))
    columns = max(1, min(len(lines), fitting))
    figure.set_figheight(figure.get_figheight() + 0.2 * (-(-len(lines) // columns) - 1))
    # The space keeps a name that starts with _ from being taken for a hidden line's.
    figure.legend(list(lines.values()), [f" {name}" for name in lines], loc="outside lower center", ncols=columns)


def by_dataset(datasets: Sequence[str], draw: Callable[[str, Any], Lines]) -> tuple["Figure", Lines]:
    """Returns a figure with a panel for each data set, and the lines that `draw` has put on their axes."""
    figure, all_axes = panels(len(datasets))
    lines: Lines = {}
    for dataset, axes in zip(datasets, all_axes, strict=True):
        axes.set_title(dataset)
        axes.grid(alpha=0.25)
        lines |= draw(dataset, axes)
    return figure, lines


def look(results: Results, row: str) -> dict[str, Any]:
    """Returns the colour and marker that a row has in every plot."""
    index = results.models.index(row)
    return {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)], "markersize": 4}


def draw_series(axes: Any, results: Results, rows: Mapping[str, Series]) -> Lines:
    """Draws each row's mean over seeds, with the deviation as error bars."""
    lines = {}
    for row, series in rows.items():
        places = sorted(series)
        means = [fmean(series[x]) for x in places]
        deviations = [stdev(series[x]) if len(series[x]) > 1 else 0.0 for x in places]
        every = 1 + len(places) // 20
        style = {"markevery": every, "errorevery": every, "elinewidth": 0.8, **look(results, row)}
        lines[row] = axes.errorbar(places, means, deviations, **style).lines[0]
    return lines


def whole_ticks(axes: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def draw_cells(axes: Any, grid: np.ndarray, labels: Mapping[tuple[int, int], str], **text_style: Any) -> Any:
    """Draws a heat map of `grid`, which is [y, x], with `labels` by (x, y). Returns what a colour bar needs."""
    mesh = axes.pcolormesh(np.arange(grid.shape[1] + 1) - 0.5, np.arange(grid.shape[0] + 1) - 0.5, grid, cmap="viridis")
    for (x, y), label in labels.items():
        colour = "white" if mesh.norm(grid[y, x]) < 0.6 else "black"
        axes.text(x, y, label, ha="center", va="center", color=colour, **text_style)
    return mesh


def add_colour_bar(axes: Any, colours: Any, label: str) -> None:
    if scale := axes.figure.colorbar(colours, ax=axes, label=label).solids:
        scale.set(rasterized=False, edgecolor="face")


def learning_curves(results: Results, name: str) -> Plot:
    """Plots the primary metric on validation data after each epoch."""
    primary = results.reporter.task.primary_metric

    def draw(dataset: str, axes: Any) -> Lines:
        rows: dict[str, Series] = defaultdict(lambda: defaultdict(list))
        for row, seeds in results.seeds(dataset).items():
            for point in (point for record in seeds for point in record.curve if primary.key in point.metrics):
                rows[row][point.epoch].append(point.metrics[primary.key])
        axes.set(xlabel="Epoch", ylabel=f"{primary.heading} on {primary.splits[0]}")
        whole_ticks(axes)
        return draw_series(axes, results, rows)

    caption = f"Validation {primary.noun} after each epoch: mean ± sd over the seeds that got that far."
    return saved(name, caption, *by_dataset(results.scored, draw))


def cost_plots(results: Results, accuracy: Measure, fallback: tuple[str, Amount], remark: str = "") -> Iterator[Plot]:
    """Plots accuracy against what a trial cost.

    `fallback` is a label and the amount to plot where some trial has no recorded cost. Without that there is no plot.
    """
    splits = {name: main[0] for name in results.scored if (main := results.reporter.main_splits(results, name))}
    trials: dict[str, list[TrialRecord]] = defaultdict(list)
    for dataset, split in splits.items():
        for row, seeds in results.scored_on(dataset, split).items():
            if not seeds[0].trial.is_answers:  # their cost is unknown
                trials[row] += seeds
    records = [record for seeds in trials.values() for record in seeds]
    label, amount = _cost_axis(records) or fallback
    if not records or any(amount(record) is None for record in records):
        return

    def draw(dataset: str, axes: Any) -> Lines:
        split = splits[dataset]
        rows = {
            row: {fmean(amount(one) or 0.0 for one in seeds): results.values(row, dataset, split, accuracy.metric)}
            for row, seeds in results.scored_on(dataset, split).items()
            if row in trials
        }
        lines = draw_series(axes, results, rows)
        most = max((cost for series in rows.values() for cost in series), default=0.0)
        axes.set(xlabel=label, ylabel=f"{accuracy.heading} on {split}", xlim=(0, 1.1 * most or 1))
        axes.locator_params(axis="x", nbins=5)
        return {path_label(row, trials[row], columns): line for row, line in lines.items()}

    columns = path_columns(results, records)
    caption = "Accuracy against what one trial cost, on the hardware listed under Provenance: mean ± sd over seeds."
    remarks = filter(None, [remark, GRAPHS_NOTE if GRAPHS in columns else ""])
    yield saved("accuracy-by-cost", " ".join([caption, *remarks]), *by_dataset(list(splits), draw))


def _cost_axis(records: Sequence[TrialRecord]) -> tuple[str, Amount] | None:
    """Returns the most telling unit that all trials have."""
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

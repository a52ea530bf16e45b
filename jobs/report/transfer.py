"""The train × test matrix: a table for each metric, and a heat map of the primary metric."""

from collections.abc import Iterator

import numpy as np

from jobs.report.drawing import Drawing, drawing, panels
from jobs.report.further import transfer_matrix
from jobs.report.reporter import Reporter
from jobs.report.table import Measure, Number, Table
from jobs.results.results import Results


def transfer_parts(results: Results, reporter: Reporter) -> Iterator[Table | Drawing]:
    if not results.tests or not results.scored:
        return
    tables = [transfer_matrix(results, measure, reporter) for measure in reporter.measures]
    if any(any(row[2:]) for row in tables[0].rows):
        yield _heat_map(tables[0], reporter.measures[0])
        yield from tables


def _heat_map(table: Table, measure: Measure) -> Drawing:
    tests = table.header[2:]
    grid = np.array([[cell.value if isinstance(cell, Number) else np.nan for cell in row[2:]] for row in table.rows])
    names = [f"{dataset}: {model}" for dataset, model, *_ in table.rows]
    width = 1.4 + 0.07 * min(60, max(map(len, names))) + 0.9 * len(tests)
    figure, (axes,) = panels(1, width=width, height=0.8 + 0.28 * len(names))
    mesh = axes.pcolormesh(np.arange(len(tests) + 1) - 0.5, np.arange(len(names) + 1) - 0.5, grid, cmap="viridis")
    if scale := figure.colorbar(mesh, ax=axes, label=measure.heading).solids:
        scale.set(rasterized=False, edgecolor="face")
    for y, x in np.argwhere(~np.isnan(grid)):
        colour = "white" if mesh.norm(grid[y, x]) < 0.6 else "black"
        axes.text(x, y, f"{grid[y, x]:.{measure.digits}f}", ha="center", va="center", color=colour, in_layout=False)
    for first in table.breaks:
        axes.axhline(first - 0.5, color="white", linewidth=3)
    slant = {"rotation": 30, "ha": "right"} if max(map(len, tests)) > 12 else {}
    axes.set_xticks(range(len(tests)), tests, **slant)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Tested on", ylabel="Trained on")
    axes.invert_yaxis()
    return drawing(table.name, f"{table.title}: the mean over seeds. A blank cell has no figure.", figure)

"""A search's scores over its first two settings: cells for lists of values, and dots for ranges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from jobs.report.drawing import Drawing, drawing, panels
from jobs.results.best import Standing
from jobs.spec.search import value_text


def heat_map(name: str, model: str, points: Sequence[Standing], best: Standing, spec: dict[str, Any]) -> Drawing:
    """`spec` is the spec's `search` section."""
    varied = [key for key in best.point if len({standing.point[key] for standing in points}) > 1] or [*best.point]
    keys, primary_metric = varied[:2], best.records[0].primary_metric
    figure, (axes,) = panels(1, height=3.2 if len(keys) == 2 else 1.6)
    axes.set_title(model)
    if all(isinstance(spec[key], list) for key in keys):
        colours = _cells(axes, keys, points, best)
        caption = f"Mean validation {primary_metric.noun} at each point. The best one has a frame."
        hidden = " A cell shows its best value over {}."
    else:
        colours = _dots(axes, keys, points, best, spec)
        caption = f"Mean validation {primary_metric.noun} at each point tried. "
        caption += "The best has a ring; a cross has no final score."
        hidden = " The points also differ in {}."
    caption += hidden.format(", ".join(varied[2:])) if varied[2:] else ""
    axes.set(xlabel=keys[0], ylabel=keys[1] if len(keys) == 2 else "")
    if scale := figure.colorbar(colours, ax=axes, label=f"{primary_metric.heading} on {best.judged_on}").solids:
        scale.set(rasterized=False, edgecolor="face")
    return drawing(name, caption, figure)


def _values(key: str, points: Sequence[Standing]) -> list[Any]:
    values = list(dict.fromkeys(standing.point[key] for standing in points))
    return sorted(values) if all(isinstance(value, int | float) for value in values) else values


def _cells(axes: Any, keys: Sequence[str], points: Sequence[Standing], best: Standing) -> Any:
    across, up = _values(keys[0], points), _values(keys[1], points) if len(keys) == 2 else [""]

    def place(standing: Standing) -> tuple[int, int]:
        return across.index(standing.point[keys[0]]), up.index(standing.point[keys[1]]) if len(keys) == 2 else 0

    digits = best.records[0].primary_metric.digits - 1
    cells = {place(standing): standing for standing in sorted(points, key=lambda standing: standing.score or -1)}
    grid = np.full((len(up), len(across)), np.nan)
    for (x, y), standing in cells.items():
        grid[y, x] = np.nan if standing.score is None else standing.score
    mesh = axes.pcolormesh(np.arange(len(across) + 1) - 0.5, np.arange(len(up) + 1) - 0.5, grid, cmap="viridis")
    for (x, y), standing in cells.items():
        text = standing.status if standing.score is None else f"{standing.score:.{digits}f}"
        is_dark = standing.score is not None and mesh.norm(standing.score) < 0.6
        size = 9 if len(across) < 7 else 6
        axes.text(x, y, text, ha="center", va="center", color="white" if is_dark else "black", fontsize=size)
    x, y = place(best)
    axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, edgecolor="#D55E00", linewidth=2.5, clip_on=False))
    axes.set_xticks(range(len(across)), map(value_text, across))
    axes.set_yticks(range(len(up)), map(value_text, up))
    return mesh


def _dots(axes: Any, keys: Sequence[str], points: Sequence[Standing], best: Standing, spec: dict[str, Any]) -> Any:
    def places(standings: Sequence[Standing]) -> list[list[Any]]:
        both = [
            [spec[key].index(s.point[key]) if isinstance(spec[key], list) else s.point[key] for s in standings]
            for key in keys
        ]
        return both if len(keys) == 2 else [both[0], [0] * len(standings)]

    scored = [standing for standing in points if standing.score is not None]
    dots = axes.scatter(*places(scored), c=[standing.score for standing in scored], s=70, cmap="viridis")
    axes.scatter(*places([standing for standing in points if standing.score is None]), marker="x", color="grey")
    axes.scatter(*places([best]), s=220, facecolors="none", edgecolors="#D55E00", linewidths=2)
    for key, axis, scale in zip(keys, (axes.xaxis, axes.yaxis), (axes.set_xscale, axes.set_yscale), strict=False):
        if isinstance(spec[key], list):
            axis.set_ticks(range(len(spec[key])), map(value_text, spec[key]))
        elif spec[key].get("log"):
            scale("log")
            ticks = np.geomspace(spec[key]["low"], spec[key]["high"], 5)
            axis.set_ticks(ticks, [f"{tick:.3g}" for tick in ticks])  # the default labels are mathtext, which is off
            axis.set_ticks([], minor=True)
    ends = [
        (0, len(own) - 1) if isinstance(own, list) else (own["low"], own["high"]) for own in map(spec.get, keys) if own
    ]
    axes.update_datalim(list(zip(*[*ends, (0, 0)][:2], strict=True)))  # show the whole space, tried or not
    axes.margins(0.08)
    if len(keys) == 1:
        axes.set_yticks([])
    return dots

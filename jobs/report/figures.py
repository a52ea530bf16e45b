"""An experiment's figures, as SVG."""

import io
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from jobs.results import Entry, Experiment, by_model_and_dataset, finished


def figures(experiment: Experiment, entries: Sequence[Entry]) -> dict[str, bytes]:
    """By file name: for each paraphrase data set, the paper's score densities and learning curves."""
    if experiment.task != "paraphrase":
        return {}
    from paraphrase.figures import curve_figure, density_figure

    drawn = {}
    for number, dataset in enumerate(experiment.datasets, 1):
        own = [entry for entry in finished(entries) if entry["dataset"] == dataset]
        stem = dataset if re.fullmatch(r"[A-Za-z][\w-]*", dataset, re.ASCII) else str(number)
        if densities := {name: density for entry in own for name, density in entry["densities"].items()}:
            drawn[f"{stem}-score-densities.svg"] = _svg(density_figure(densities))
        curves = {
            model: _mean_curve([entry["learning_curve"] for entry in seeds])
            for (model, _), seeds in by_model_and_dataset(own).items()
            if seeds[0]["learning_curve"]
        }
        if curves:
            drawn[f"{stem}-learning-curves.svg"] = _svg(curve_figure(curves))
    return drawn


def _mean_curve(curves: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Over seeds, at the sizes that all have: a seed lacks those at which it had one class only."""
    points = [dict(zip(curve["sizes"], curve["f1"], strict=True)) for curve in curves]
    sizes = [size for size in points[0] if all(size in seed for seed in points)]
    return {"sizes": sizes, "f1": [fmean(seed[size] for seed in points) for size in sizes]}


def _svg(figure: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()

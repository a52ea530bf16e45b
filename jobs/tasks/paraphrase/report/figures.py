"""For each data set: the paper's score densities and learning curves, and precision against recall."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jobs.report.by_cost import cost_figure
from jobs.report.drawing import Drawing, drawing, legend, look, panels
from jobs.results.results import Results, file_stem
from jobs.store.records import TrialRecord, finished
from jobs.tasks.paraphrase.report.splits import FOLDS, leading_folds, main_splits
from paraphrase.systems import SCORES

_MOST_CORNERS = 1000  # of a precision-recall curve; more can't be seen


def paraphrase_figures(results: Results) -> Iterator[Drawing]:
    for dataset in results.scored:
        stem = results.stem(dataset)
        yield from _densities(results, dataset)
        systems = results.seeds(dataset)
        curves = {
            system: _mean_curve([record.metrics["learning_curve"] for record in seeds])
            for system, seeds in systems.items()
            if all(record.metrics["learning_curve"] for record in seeds)
        }
        if curves:
            caption = f"F1 on a held-out fifth of {dataset}, trained on growing parts of the rest; mean over seeds."
            if stratified := [own for own in curves if not systems[own][0].metrics["learning_curve"].get("grouped")]:
                caption += (
                    f" For {', '.join(stratified)} it is a stratified fifth, which may share sentences with the rest."
                )
            yield drawing(f"{stem}-learning-curves", caption, _lines(results, curves, "Training pairs", "F1"))
        folds = leading_folds(results, dataset)
        curves = {
            system: _precision_by_recall(
                *(np.concatenate([table[name].to_numpy() for table in tables]) for name in ("gold", "probability"))
            )
            for system, seeds in systems.items()
            if (tables := results.predictions(seeds, folds))
        }
        if curves:
            caption = f"Precision against recall on {dataset}, over all seeds' predictions on {FOLDS[folds]} folds."
            caption = " ".join([caption, *results.left_out(dataset, [folds])])
            yield drawing(f"{stem}-precision-recall", caption, _lines(results, curves, "Recall", "Precision"))
    splits = {dataset: shown[0] for dataset in results.scored if (shown := main_splits(results, dataset))}
    remark = "Features are computed once for all trials, and are not in a trial's cost."
    yield from cost_figure(results, splits, ("accuracy", "Accuracy"), ("Minutes of a trial", _minutes), remark)


def _minutes(record: TrialRecord) -> float | None:
    """Of its last attempt."""
    started, ended = record.environment.started, record.environment.ended
    return (ended - started) / 60 if started and ended else None


def _densities(results: Results, dataset: str) -> Iterator[Drawing]:
    """Each experiment and each variant may have pretrained models of its own. Variants that agree share a figure."""
    for number, experiment in enumerate(results.experiments, 1):
        name, where = f"{results.stem(dataset)}-score-densities", dataset
        if len(results.experiments) > 1:
            name, where = f"{name}-{number}", f"{dataset}, in {experiment}"
        by_variant: dict[str, dict[str, Any]] = {}
        for record in finished(results.records):
            if (record.trial.dataset, record.experiment) == (dataset, experiment) and record.metrics["densities"]:
                by_variant.setdefault(results.variants[record.trial.model] or "", {}).update(
                    record.metrics["densities"]
                )
        variants = list(by_variant)
        for variant, densities in by_variant.items():
            alike = [other for other in variants if by_variant[other] == densities]
            if variant == alike[0]:
                suffix = "" if variant == variants[0] else f"-of-{file_stem(variant, variants)}"
                whose = f", for {', '.join(alike)}" if variant else ""
                caption = f"Scores of paraphrases and of other pairs in {where}{whose}."
                yield drawing(name + suffix, caption, density_figure(densities))


def _lines(results: Results, curves: dict[str, tuple[list[float], list[float]]], across: str, up: str) -> Any:
    figure, (axes,) = panels(1, width=6.5, height=3.8)
    handles = {}
    for system, (xs, ys) in curves.items():
        index = results.models.index(system)
        spacing = 1 if len(xs) < 15 else (0.015 * index, 0.12)
        (handles[system],) = axes.plot(xs, ys, linewidth=1.2, markevery=spacing, **look(index))
    bottom, top = axes.get_ylim()
    axes.set(xlabel=across, ylabel=up, xlim=(0, None), ylim=(max(bottom, -0.01), min(top, 1.01)))
    axes.grid(alpha=0.25)
    legend(figure, handles)
    return figure


def _mean_curve(curves: Sequence[dict[str, Any]]) -> tuple[list[float], list[float]]:
    """Over seeds, at the sizes that all have: a seed lacks those at which it had one class only."""
    points = [dict(zip(curve["sizes"], curve["f1"], strict=True)) for curve in curves]
    sizes = [size for size in points[0] if all(size in seed for seed in points)]
    return sizes, [fmean(seed[size] for seed in points) for size in sizes]


def _precision_by_recall(gold: np.ndarray, probability: np.ndarray) -> tuple[list[float], list[float]]:
    from sklearn.metrics import precision_recall_curve

    precision, recall, _ = precision_recall_curve(gold, probability, drop_intermediate=True)
    # Without the last corner, which stands for no threshold.
    kept = np.unique(np.linspace(0, len(recall) - 2, _MOST_CORNERS).round().astype(int))[::-1]
    return recall[kept].tolist(), precision[kept].tolist()


def density_figure(densities: Mapping[str, Mapping[str, Any]]) -> Figure:
    """`densities` maps one or more score features to the fields of their `Density`."""
    panels = [(title, densities[feature]) for feature, title in SCORES.items() if feature in densities]
    figure = Figure(figsize=(max(4.5, 3.4 * len(panels)), 3.1), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, density) in zip(row, panels, strict=True):
        for field, label, colour, dashes in (
            ("others", "Not a paraphrase", "#D55E00", "--"),
            ("paraphrases", "Paraphrase", "#0072B2", "-"),
        ):
            axes.plot(density["scores"], density[field], dashes, color=colour, label=label)
            axes.fill_between(density["scores"], density[field], color=colour, alpha=0.2, linewidth=0)
        axes.set(xlabel=title, xlim=(min(0, density["scores"][0]), 1), ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set_ylabel("Density")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure

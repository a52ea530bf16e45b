"""Shows a search's points on validation data, and tests the best against the others on data that is apart."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from jobs.report.comparisons import Comparison, Differences, comparison_tables
from jobs.report.plots import COLOURS, Plot, add_colour_bar, draw_cells, panels, saved
from jobs.report.table import Cell, Number, Table, over_seeds
from jobs.results.best import Standing, standings, winners
from jobs.results.bootstrap import difference
from jobs.results.results import file_stem, row_labels, row_names
from jobs.spec.search import is_number, point_label, value_text
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord, finished

_NEVER_READ = "The choice of the best point never read the {} data. Choosing again by this table would spoil them."


def search_parts(
    experiment: Experiment, records: Sequence[TrialRecord], differences: Differences, prefix: str
) -> Iterator[Table | Plot]:
    """`prefix` starts each file's name. Outside a search there are none."""
    best, names, labels = winners(records), row_names(records), row_labels(records)
    for row, points in standings(records).items():
        name = f"{prefix}search-{file_stem(names[row], list(names.values()))}"
        search = experiment.parts()[points[0].records[0].trial.variant].search
        if row in best:
            yield heat_map(f"{name}-heat-map", labels[row], points, best[row], search)
        yield _points(name, labels[row], points, best.get(row))
        if split := split_apart(experiment, points):
            results = differences.results
            yield from comparison_tables(
                f"{name}-comparisons",
                f"The best point of {labels[row]} against the others, by {split} {results.measures[0].heading}",
                against_the_best(differences, points, split),
                items=results.reporter.drawn,
                notes=[_NEVER_READ.format(split)],
            )


def _points(name: str, model: str, points: Sequence[Standing], best: Standing | None) -> Table:
    primary_metric = points[0].records[0].primary_metric

    def row(standing: Standing) -> tuple[Cell, ...]:
        records = standing.records
        at_the_end = [(record.trial.own_seed, record.score) for record in records if standing.status == "finished"]
        when_pruned = [(one.trial.own_seed, one.pause.score) for one in records if one.pause and one.status == "pruned"]
        steps = [record.steps for record in records if record.steps]
        return (
            *map(value_text, standing.point.values()),
            "best" if standing == best else standing.status,
            over_seeds(_by_seed(at_the_end), primary_metric.digits),
            over_seeds(_by_seed(when_pruned), primary_metric.digits) if len(when_pruned) == len(records) else "",
            Number(fmean(steps), 0) if steps else "",
        )

    score = f"{(best or points[0]).judged_on} {primary_metric.heading}"
    return Table(
        f"Points tried for {model}",
        (*points[0].point, "status", score, "when pruned", "steps a trial"),
        [row(standing) for standing in sorted(points, key=lambda standing: -(standing.score or -1))],
        labels=len(points[0].point) + 1,
        numerals=[key for key in points[0].point if any(is_number(one.point[key]) for one in points)],
        name=name,
        notes=("Mean ± sd over seeds, of the mean over data sets. Only a point whose trials all finished can win.",),
    ).without_empty_columns()


def _by_seed(scores: Sequence[tuple[int, float]]) -> list[float]:
    """Returns each seed's mean over the data sets."""
    return [fmean(score for other, score in scores if other == seed) for seed in dict(scores)]


def split_apart(experiment: Experiment, points: Sequence[Standing]) -> str | None:
    """Returns a split on which every finished trial was scored, and whose items did not choose the best point."""
    records = finished(record for standing in points for record in standing.records)
    choosing = {data.fingerprint_of(experiment.primary_metric.splits[0]) for data in experiment.datasets.values()}
    for split in ("test", "dev"):
        is_apart = all(data.fingerprint_of(split) not in choosing for data in experiment.datasets.values())
        if is_apart and all(record.metrics_on(split) for record in records):
            return split
    return None


def against_the_best(differences: Differences, points: Sequence[Standing], split: str) -> list[Comparison]:
    """Returns a comparison with each other finished point, or none unless all their predictions can be read."""
    results, measure = differences.results, differences.results.measures[0]
    scored = sorted((standing for standing in points if standing.score is not None), key=lambda s: -(s.score or 0))
    if len(scored) < 2:
        return []
    by_dataset = []
    for in_the_spec, dataset in results.dataset_names[scored[0].records[0].experiment].items():
        systems = {
            place: [
                replace(record, trial=replace(record.trial, dataset=dataset))
                for record in standing.records
                if record.trial.dataset == in_the_spec
            ]
            for place, standing in enumerate(scored)
        }
        draws = differences.resample(dataset, split, systems, [measure])
        if any((place, measure.metric) not in draws for place in systems):
            return []
        by_dataset.append([draws[place, measure.metric] for place in systems])
    best, *others = (point_label(standing.point) for standing in scored)
    return [
        Comparison((), best, other, difference([(draws[0], draws[place]) for draws in by_dataset]), measure)
        for place, other in enumerate(others, 1)
    ]


def heat_map(name: str, model: str, points: Sequence[Standing], best: Standing, spec: dict[str, Any]) -> Plot:
    """Plots the scores over the first two settings of the section `spec`: cells for lists, and dots for ranges."""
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
    add_colour_bar(axes, colours, f"{primary_metric.heading} on {best.judged_on}")
    return saved(name, caption, figure)


def _values(key: str, points: Sequence[Standing]) -> list[Any]:
    values = list(dict.fromkeys(standing.point[key] for standing in points))
    return sorted(values) if all(isinstance(value, int | float) for value in values) else values


def _cells(axes: Any, keys: Sequence[str], points: Sequence[Standing], best: Standing) -> Any:
    from matplotlib.patches import Rectangle

    across, up = _values(keys[0], points), _values(keys[1], points) if len(keys) == 2 else [""]

    def place(standing: Standing) -> tuple[int, int]:
        return across.index(standing.point[keys[0]]), up.index(standing.point[keys[1]]) if len(keys) == 2 else 0

    digits = best.records[0].primary_metric.digits - 1
    cells = {place(standing): standing for standing in sorted(points, key=lambda standing: standing.score or -1)}
    grid = np.full((len(up), len(across)), np.nan)
    for (x, y), standing in cells.items():
        grid[y, x] = np.nan if standing.score is None else standing.score
    labels = {at: one.status if one.score is None else f"{one.score:.{digits}f}" for at, one in cells.items()}
    mesh = draw_cells(axes, grid, labels, fontsize=9 if len(across) < 7 else 6)
    x, y = place(best)
    axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, edgecolor=COLOURS[1], linewidth=2.5, clip_on=False))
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
    axes.scatter(*places([best]), s=220, facecolors="none", edgecolors=COLOURS[1], linewidths=2)
    for key, axis, scale in zip(keys, (axes.xaxis, axes.yaxis), (axes.set_xscale, axes.set_yscale), strict=False):
        if isinstance(spec[key], list):
            axis.set_ticks(range(len(spec[key])), map(value_text, spec[key]))
        elif spec[key].get("log"):
            scale("log")
            ticks = np.geomspace(spec[key]["low"], spec[key]["high"], 5)
            axis.set_ticks(ticks, [f"{tick:.3g}" for tick in ticks])  # the default labels are mathtext, which is off
            axis.set_ticks([], minor=True)
    spaces = [spec[key] for key in keys]
    ends = [(0, len(space) - 1) if isinstance(space, list) else (space["low"], space["high"]) for space in spaces]
    axes.update_datalim(list(zip(*[*ends, (0, 0)][:2], strict=True)))  # show the whole space, tried or not
    axes.margins(0.08)
    if len(keys) == 1:
        axes.set_yticks([])
    return dots

"""A search's points, the best one against the others, and the heat map. All figures here are from validation data."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from jobs.report.bootstrap import Resampled, difference
from jobs.report.comparisons import Comparison, comparison_table, resampled
from jobs.report.drawing import Drawing
from jobs.report.heat_map import heat_map
from jobs.report.study import Study, file_stem, model_labels
from jobs.report.table import Cell, Number, Table, over_seeds
from jobs.search.standings import Standing, standings, winners
from jobs.spec.points import point_label, value_text
from jobs.store.experiment import Experiment
from jobs.store.trials import Entry
from jobs.tasks.ordering.report.documents import judged


def search_parts(
    experiment: Experiment, entries: Sequence[Entry], study: Study, prefix: str
) -> Iterator[Table | Drawing]:
    """`prefix` starts each file's name."""
    best, labels = winners(entries), model_labels(entries)
    for model, points in standings(entries).items():
        name = f"{prefix}search-{file_stem(labels[model], list(labels.values()))}"
        if any(standing.score is not None for standing in points):
            yield heat_map(f"{name}-heat-map", labels[model], points, best[model], experiment.spec["search"])
        yield _points(name, labels[model], points, best.get(model))
        if model in best and (comparisons := _against_the_best(experiment, study, points)):
            yield comparison_table(
                f"{name}-comparisons",
                f"The best point of {labels[model]} against the others, by validation Acc",
                comparisons,
                items="documents",
                family=math.comb(len(comparisons) + 1, 2),
                notes=("The best point was picked on these same data, so the correction covers all pairs of points.",),
            )


def _by_seed(standing: Standing, key: Callable[[Entry], float]) -> list[float]:
    """For each seed, the mean over the data sets."""
    seeds = dict.fromkeys(entry["seed"] for entry in standing.entries)
    return [fmean(key(entry) for entry in standing.entries if entry["seed"] == seed) for seed in seeds]


def _points(name: str, model: str, points: Sequence[Standing], best: Standing | None) -> Table:
    def row(standing: Standing) -> tuple[Cell, ...]:
        status = "best" if standing == best else standing.status
        steps = [entry["steps"] for entry in standing.entries if "steps" in entry]
        score = _by_seed(standing, lambda entry: entry["dev"]["acc"]) if standing.status == "finished" else []
        stopped = standing.status == "pruned" and all(entry["status"] == "pruned" for entry in standing.entries)
        return (
            *map(value_text, standing.point.values()),
            status,
            over_seeds(score, 2),
            over_seeds(_by_seed(standing, lambda entry: entry["dev_acc_at_stop"]) if stopped else [], 2),
            Number(fmean(steps), 0) if steps else "",
        )

    header = (*points[0].point, "status", "dev Acc", "when pruned", "steps a trial")
    rows = [row(standing) for standing in sorted(points, key=lambda standing: -(standing.score or -1))]
    used = [column for column in range(len(header)) if any(cells[column] for cells in rows)]
    return Table(
        f"Points tried for {model}",
        tuple(header[column] for column in used),
        tuple(tuple(cells[column] for column in used) for cells in rows),
        labels=len(points[0].point) + 1,
        name=name,
        notes=("Mean ± sd over seeds, of the mean over data sets. Only a point whose trials all finished can win.",),
    )


def _against_the_best(experiment: Experiment, study: Study, points: Sequence[Standing]) -> list[Comparison]:
    scored = sorted((standing for standing in points if standing.score is not None), key=lambda s: -(s.score or 0))
    if len(scored) < 2:
        return []
    draws: list[dict[int, Resampled]] = []
    for dataset, data in experiment.datasets.items():
        found = [judged(study, [e for e in standing.entries if e["dataset"] == dataset], "dev") for standing in scored]
        scores = {index: documents.scores("acc") for index, documents in enumerate(found) if documents}
        if len(scores) < len(scored):
            return []
        draws.append(resampled(scores, data["fingerprints"]["dev"]))
    return [
        Comparison(
            (),
            point_label(scored[0].point),
            point_label(scored[other].point),
            difference([(drawn[0], drawn[other]) for drawn in draws]),
            2,
        )
        for other in range(1, len(scored))
    ]

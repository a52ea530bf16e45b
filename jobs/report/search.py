"""A search's points and heat map on validation data, and the best point against the others on data that is apart."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from jobs.report.comparisons import Comparison, comparison_table, resampled
from jobs.report.drawing import Drawing
from jobs.report.heat_map import heat_map
from jobs.report.reporter import Reporter
from jobs.report.table import Cell, Number, Table, over_seeds
from jobs.results.best import Standing, standings, winners
from jobs.results.bootstrap import Resampled, difference
from jobs.results.results import Results, file_stem, row_labels, row_names
from jobs.spec.search import point_label, value_text
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord, finished


def search_parts(
    experiment: Experiment, records: Sequence[TrialRecord], results: Results, reporter: Reporter, prefix: str
) -> Iterator[Table | Drawing]:
    """`prefix` starts each file's name. Outside a search there are none."""
    best, names, labels = winners(records), row_names(records), row_labels(records)
    for row, points in standings(records).items():
        name = f"{prefix}search-{file_stem(names[row], list(names.values()))}"
        search = experiment.parts()[points[0].records[0].trial.variant].search
        if row in best:
            yield heat_map(f"{name}-heat-map", labels[row], points, best[row], search)
        yield _points(name, labels[row], points, best.get(row))
        if split := _test_split(experiment, points):
            yield from _against_the_best(f"{name}-comparisons", labels[row], results, reporter, points, split)


def _by_seed(scores: Sequence[tuple[int, float]]) -> list[float]:
    """For each seed, the mean over the data sets."""
    return [fmean(score for own, score in scores if own == seed) for seed in dict(scores)]


def _points(name: str, model: str, points: Sequence[Standing], best: Standing | None) -> Table:
    primary_metric = points[0].records[0].primary_metric

    def row(standing: Standing) -> tuple[Cell, ...]:
        records = standing.records
        at_the_end = [(record.trial.own_seed, record.score) for record in records if standing.status == "finished"]
        when_pruned = [(own.trial.own_seed, own.pause.score) for own in records if own.pause and own.status == "pruned"]
        steps = [record.steps for record in records if record.steps]
        return (
            *map(value_text, standing.point.values()),
            "best" if standing == best else standing.status,
            over_seeds(_by_seed(at_the_end), primary_metric.digits),
            over_seeds(_by_seed(when_pruned), primary_metric.digits) if len(when_pruned) == len(records) else "",
            Number(fmean(steps), 0) if steps else "",
        )

    return Table(
        f"Points tried for {model}",
        (
            *points[0].point,
            "status",
            f"{(best or points[0]).judged_on} {primary_metric.heading}",
            "when pruned",
            "steps a trial",
        ),
        tuple(row(standing) for standing in sorted(points, key=lambda standing: -(standing.score or -1))),
        labels=len(points[0].point) + 1,
        name=name,
        notes=("Mean ± sd over seeds, of the mean over data sets. Only a point whose trials all finished can win.",),
    ).without_empty_columns()


def _test_split(experiment: Experiment, points: Sequence[Standing]) -> str | None:
    """One that every finished trial has figures on, and whose items had no part in choosing the best point."""
    records = finished(record for standing in points for record in standing.records)
    choosing = {data.fingerprint_of(experiment.primary_metric.splits[0]) for data in experiment.datasets.values()}
    for split in ("test", "dev"):
        is_apart = all(data.fingerprint_of(split) not in choosing for data in experiment.datasets.values())
        if is_apart and all(record.metrics_on(split) for record in records):
            return split
    return None


def _against_the_best(
    name: str, label: str, results: Results, reporter: Reporter, points: Sequence[Standing], split: str
) -> Iterator[Table]:
    scored = sorted((standing for standing in points if standing.score is not None), key=lambda s: -(s.score or 0))
    if len(scored) < 2:
        return
    primary_metric, experiment = scored[0].records[0].primary_metric, scored[0].records[0].experiment
    draws: list[dict[int, Resampled]] = []
    for own_name, dataset in results.dataset_names[experiment].items():
        scores = {}
        for place, standing in enumerate(scored):
            own = (record for record in standing.records if record.trial.dataset == own_name)
            seeds = [replace(record, trial=replace(record.trial, dataset=dataset)) for record in own]
            if not (found := reporter.item_scores(results, seeds, split).get(primary_metric.metric)):
                return
            scores[place] = found
        if not (groups := results.groups(dataset, split)):
            return
        draws.append(resampled(scores, groups, results.fingerprint(dataset, split)))
    comparisons = [
        Comparison(
            (),
            point_label(scored[0].point),
            point_label(scored[other].point),
            difference([(drawn[0], drawn[other]) for drawn in draws]),
            primary_metric.digits,
        )
        for other in range(1, len(scored))
    ]
    title = f"The best point of {label} against the others, by {split} {primary_metric.heading}"
    note = f"The choice of the best point never read the {split} data. Choosing again by this table would spoil them."
    yield comparison_table(name, title, comparisons, items=reporter.drawn, notes=(note,))

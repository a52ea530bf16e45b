"""A row of the comparison: a model in one variant on one data set, in a search at one point, over its seeds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from jobs.spec.search import point_label, value_text
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord, finished
from jobs.store.trials import Trial, head_start, trial_id
from jobs.task import Task
from jobs.tracking.contents import FURTHER_TESTS, metrics_of, params_of, run_name

SEEDS = "seeds"  # the metric that counts the finished ones
DEVIATION = "_sd"
POINT = "point."

Place = tuple[str, str | None, str, str]


@dataclass(frozen=True)
class Row:
    id: str  # other settings make another row, so that the earlier one keeps its figures and its seeds
    name: str
    head_start: str  # the part of the name that says so, if any
    params: dict[str, str]


def place_of(trial: Trial) -> Place:
    """What the seeds of a row have in common."""
    return trial.model, trial.variant, trial.dataset, point_label(trial.point)


def by_place(records: Iterable[TrialRecord]) -> dict[Place, list[TrialRecord]]:
    seeds = defaultdict(list)
    for record in records:
        seeds[place_of(record.trial)].append(record)
    return dict(seeds)


def rows_of(experiment: Experiment, records: Iterable[TrialRecord]) -> dict[Place, Row]:
    """Those of one data set stand together."""
    datasets = list(experiment.datasets)
    in_order = sorted(records, key=lambda record: datasets.index(record.trial.dataset))
    return {place: _row(experiment, [own.trial for own in seeds]) for place, seeds in by_place(in_order).items()}


def _row(experiment: Experiment, seeds: Sequence[Trial]) -> Row:
    first, *others = (params_of(experiment, trial) for trial in seeds)
    params = {name: value for name, value in first.items() if all(own.get(name) == value for own in others)}
    params.pop("seed", None)
    # A searched setting gets a param of its own, as a trial lists no setting that has its neutral value.
    params |= {POINT + name: value_text(value) for name, value in seeds[0].point.items()}
    return Row(trial_id(params), run_name(experiment, seeds[0].label_of_seeds), head_start(seeds), params)


def row_metrics(task: Task, seeds: Sequence[TrialRecord], earlier: Iterable[str]) -> dict[str, float]:
    """The mean and sample deviation of each figure that all finished seeds have, and NaN for `earlier` ones besides.

    A mean has the name of the seeds' figure, so that they stand in one column.
    """
    metrics = {name: math.nan for name in earlier if name.startswith((*task.logged, FURTHER_TESTS))}
    figures = [metrics_of(task, record) for record in finished(seeds)]
    for name in figures[0] if figures else ():
        values = [own.get(name, math.nan) for own in figures]
        if all(map(math.isfinite, values)):
            metrics[name] = fmean(values)
            if len(values) > 1:
                metrics[name + DEVIATION] = stdev(values)
    return metrics | {SEEDS: len(figures)}


def row_seconds(seeds: Sequence[TrialRecord]) -> float:
    """What its seeds took together."""
    environments = [record.environment for record in seeds]
    return sum(own.ended - own.started for own in environments if own.started and own.ended)

"""Saved views of MLflow's UI: the columns, order and charts that a link opens on.

Each is a tag of the experiment, in the form that the UI's own "Save view" writes.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord, finished, judged_alike
from jobs.store.trials import short_name
from jobs.task import Task
from jobs.tracking.contents import RECIPE, further_test_name, point_score_name, run_name
from jobs.tracking.index import CURRENT, ROW
from jobs.tracking.rows import DEVIATION, POINT, SEEDS

_TAG = "mlflow.sharedViewState."
_COMPARISON = "sentlab"
_RANKING = "sentlab-ranking"
_IS_CURRENT = f"tags.`{CURRENT}` = 'True'"
_NAME_COLUMN = "attributes.`Run Name`"
_MOST_FIGURES = 12  # a tag's length is limited


def opening_view(tags: Mapping[str, str]) -> str | None:
    """The key of the view that a link should name, given the experiment's tags. An earlier release saved none."""
    return _COMPARISON if _TAG + _COMPARISON in tags else None


def view_tags(task: Task, experiment: Experiment, records: Sequence[TrialRecord], created: int) -> dict[str, str]:
    layout = _layout(task, experiment, records)
    primary_metric = task.primary_metric
    score = point_score_name(task) if experiment.has_search else primary_metric.key
    if not experiment.has_search and any(
        own.judged_on == primary_metric.preferred for own in judged_alike(finished(records))
    ):
        score = f"{primary_metric.preferred}_{primary_metric.metric}"
    # Seeds are nested under their rows in this order alone.
    nested = {"searchFilter": _IS_CURRENT, "orderByKey": "attributes.start_time", "orderByAsc": True}
    ranked = {"searchFilter": f"{_IS_CURRENT} and tags.`{ROW}` != ''", "orderByKey": _metric(score)}
    views = {
        _COMPARISON: ("Rows and their seeds", layout | nested),
        _RANKING: ("Rows, best first", layout | ranked | {"orderByAsc": False}),
    }
    return {
        _TAG + key: json.dumps({"name": name, "createdAt": created, "state": json.dumps(state)})
        for key, (name, state) in views.items()
    }


def _layout(task: Task, experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, Any]:
    metrics = [point_score_name(task)] if experiment.has_search else []
    metrics += [name + suffix for name in _figures(task, experiment, records) for suffix in ("", DEVIATION)]
    params = [RECIPE, *(POINT + name for name in _searched(experiment))]
    models = {trial.model for trial in experiment.trials}
    if len(set(map(short_name, models))) < len(models):
        params.insert(0, "model")
    columns = {_metric(name): _width(name) for name in [*metrics, SEEDS]}
    columns |= {f"params.`{name}`": _width(name) for name in params}
    longest = max((len(run_name(experiment, trial.label)) for trial in experiment.trials), default=0)
    widths = {_NAME_COLUMN: min(90 + 6 * longest, 560), **columns}
    layout = {"selectedColumns": list(columns), "columnOrder": list(widths), "columnWidths": widths}
    layout["runsHiddenMode"] = "SHOW_ALL"  # or charts show the first ten rows
    return layout | (_parallel_coordinates(task, experiment) if experiment.has_search else {})


def _figures(task: Task, experiment: Experiment, records: Sequence[TrialRecord]) -> list[str]:
    """The primary metric on every split, and on the last of them the report's other measures and the user's own."""
    primary_metric = task.primary_metric
    given = [split for split in ("dev", "test") if any(split in data.sizes for data in experiment.datasets.values())]
    splits, done = list(dict.fromkeys([*primary_metric.splits, *given])), finished(records)
    if primary_metric.preferred and (not done or any(record.metrics(primary_metric.preferred) for record in done)):
        splits.insert(0, primary_metric.preferred)
    measures = [measure.metric for measure in task.reporter().measures]
    measures += [name.partition(":")[2] for name in experiment.spec.get("metrics", ())]
    names = [f"{split}_{primary_metric.metric}" for split in splits]
    names += [f"{given[-1] if given else splits[0]}_{measure}" for measure in measures]
    tests = [test for dataset in experiment.datasets for test in experiment.test_sets(dataset)]
    names += [f"{further_test_name(test)}_{primary_metric.metric}" for test in tests]
    return list(dict.fromkeys(names))[:_MOST_FIGURES]


def _searched(experiment: Experiment) -> list[str]:
    return list(dict.fromkeys(name for trial in experiment.trials for name in trial.point))


def _parallel_coordinates(task: Task, experiment: Experiment) -> dict[str, Any]:
    """A chart leaves out the runs that lack one of its axes, so variants that search other settings get their own."""
    charts: list[dict[str, Any]] = []
    for settings in dict.fromkeys(tuple(trial.point) for trial in experiment.trials if trial.point):
        trials = [trial for trial in experiment.trials if tuple(trial.point) == settings]
        axes = [name for name in ("model", "variant") if len({getattr(trial, name) for trial in trials}) > 1]
        chart = {"uuid": f"search-{len(charts)}", "type": "PARALLEL", "metricSectionId": "search"}
        axes += [POINT + name for name in settings]
        charts.append({**chart, "selectedParams": axes, "selectedMetrics": [point_score_name(task)]})
    section = {"uuid": "search", "name": "Search", "display": True, "isReordered": True, "columns": 1}
    return {"compareRunCharts": charts, "compareRunSections": [section], "isAccordionReordered": True}


def _metric(name: str) -> str:
    return f"metrics.`{name}`"


def _width(heading: str) -> int:
    """In pixels."""
    return max(80, 30 + 7 * len(heading))

"""Says what MLflow is to show: each run's name, params, metrics and tags, and the UI's saved views."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from jobs.results.reporter import reporter_of
from jobs.results.results import Results, judged_splits, metric_table
from jobs.spec.search import point_label, value_text
from jobs.spec.sweep import swept_variants
from jobs.store.experiment import Experiment
from jobs.store.records import TESTS, TrialRecord, finished, judged_alike
from jobs.store.trials import Trial, dotted, head_start, short_name, trial_id
from jobs.task import Task

TRIAL = "sentlab.trial"  # a trial's id, or EXPERIMENT
EXPERIMENT = "parent"
VARIANT = "sentlab.variant"  # variants that share a trial each have a run
ROW = "sentlab.row"  # a row's id
CURRENT = "sentlab.current"  # whether the spec as last run has the trial or row
PARENT_RUN = "mlflow.parentRunId"
RECIPE = "recipe"
EXTRA_TESTS = "tests/"
_SETTING = "long_from"  # it stands among a split's metrics, to say what they cover

SEEDS = "seeds"  # the metric that counts the finished ones
DEVIATION = "_sd"
POINT = "point."
SWEEP = "sweep."

_TAG = "mlflow.sharedViewState."
_COMPARISON = "sentlab"
_RANKING = "sentlab-ranking"
_IS_CURRENT = f"tags.`{CURRENT}` = 'True'"
_NAME_COLUMN = "attributes.`Run Name`"
_MOST_METRICS = 12  # a tag's length is limited


def run_name(experiment: Experiment, label: str) -> str:
    """MLflow's comparisons show runs of several experiments by their names alone."""
    return f"{experiment.name}: {label}"


def params_of(experiment: Experiment, trial: Trial) -> dict[str, str]:
    data = experiment.datasets[trial.dataset]
    spec = experiment.variants[trial.variant] if trial.variant else experiment.spec
    params = {"model": trial.model, "dataset": trial.dataset, "seed": trial.seed, **trial.settings}
    splits = {split: data.summary(split) for split in data.sizes}
    params["data"] = splits | trial.settings.get("data", {})
    if trial.variant:
        params["variant"] = trial.variant
    if RECIPE in spec:
        params[RECIPE] = spec[RECIPE]
    return {name: str(value) for name, value in dotted(params).items()}


def metrics_of(task: Task, record: TrialRecord) -> dict[str, float]:
    logged = (*_logged(task), *judged_splits(record), f"{record.primary_metric.key}_at_stop")
    metrics = {}
    for _, split, metric, value in metric_table([record]):
        if (split or metric) in logged and value is not None and not metric.endswith(_SETTING):
            section = extra_test_name(split.removeprefix(TESTS)) if split.startswith(TESTS) else split
            metrics[_allowed(f"{section}_{metric}" if section else metric)] = float(value)
    return metrics


def _allowed(name: str) -> str:
    """Returns the name without the characters that MLflow refuses, such as the @ of a task's acc@1."""
    return re.sub(r"[^\w/.: -]", "-", name)


def _logged(task: Task) -> tuple[str, ...]:
    return ("dev", "test", *task.primary_metric.splits, *task.logged)


def tags_of(record: TrialRecord) -> dict[str, Any]:
    tags = {name: getattr(record.environment, name) for name in ("device", "threads", "host", "commit")}
    tags |= {"status": record.status, "model_path": record.model_path}
    tags["error"] = record.failure.error if record.failure else None
    return tags | {name: value for name, value in record.metrics.items() if isinstance(value, str)}


def note_of(record: TrialRecord) -> str:
    return record.failure.error if record.failure else "\n\n".join(record.notes)


def extra_test_name(test: str) -> str:
    """Returns the start of an extra test set's metrics, in the characters that MLflow takes."""
    return EXTRA_TESTS + re.sub(r"[^\w -]", "-", test)[:100]


def point_score_name(task: Task) -> str:
    """Returns the name of a search point's score, which has the split unless that depends on the data."""
    return f"point_{task.primary_metric.metric if task.primary_metric.preferred else task.primary_metric.key}"


def outcome_of(record: TrialRecord) -> str:
    """Returns a text that changes whenever the trial's run has to."""
    if record.result:
        mark: object = record.model_path or record.result.outputs
        if record.result.custom_metrics or record.tests:  # these can come after the result
            later = {split: record.metrics_on(split) for split in judged_splits(record)}
            mark = f"{trial_id(later)} {mark}"
    else:
        mark = record.failure.error if record.failure else record.steps
    return f"{record.status} {mark}"


Place = tuple[str, str | None, str, str]


@dataclass(frozen=True)
class Row:
    id: str  # other settings make another row, so that the earlier one keeps its metrics and its seeds
    name: str
    head_start: str  # the part of the name that says so, if any
    params: dict[str, str]


def place_of(trial: Trial) -> Place:
    """Returns what the seeds of a row have in common."""
    return trial.model, trial.variant, trial.dataset, point_label(trial.point)


def by_place(records: Iterable[TrialRecord]) -> dict[Place, list[TrialRecord]]:
    seeds = defaultdict(list)
    for record in records:
        seeds[place_of(record.trial)].append(record)
    return dict(seeds)


def rows_of(experiment: Experiment, records: Iterable[TrialRecord]) -> dict[Place, Row]:
    """Returns the rows, with those of one data set together."""
    datasets = list(experiment.datasets)
    in_order = sorted(records, key=lambda record: datasets.index(record.trial.dataset))
    return {place: _row(experiment, [own.trial for own in seeds]) for place, seeds in by_place(in_order).items()}


def _row(experiment: Experiment, seeds: Sequence[Trial]) -> Row:
    first, *others = (params_of(experiment, trial) for trial in seeds)
    params = {name: value for name, value in first.items() if all(own.get(name) == value for own in others)}
    params.pop("seed", None)
    # A searched setting gets a param of its own, as a trial lists no setting that has its neutral value.
    params |= {POINT + name: value_text(value) for name, value in seeds[0].point.items()}
    if swept := swept_variants(experiment.spec).get(str(seeds[0].variant)):
        params[_allowed(SWEEP + swept.key)] = value_text(swept.value)
    return Row(trial_id(params), run_name(experiment, seeds[0].label_of_seeds), head_start(seeds), params)


def row_metrics(task: Task, seeds: Sequence[TrialRecord], earlier: Iterable[str]) -> dict[str, float]:
    """Returns the mean and deviation of each metric that all finished seeds have, and NaN for other `earlier` ones.

    A mean has the name of the seeds' metric, so that they stand in one column.
    """
    metrics = {name: math.nan for name in earlier if name.startswith((*_logged(task), EXTRA_TESTS))}
    by_seed = [metrics_of(task, record) for record in finished(seeds)]
    for name in by_seed[0] if by_seed else ():
        values = [seed.get(name, math.nan) for seed in by_seed]
        if all(map(math.isfinite, values)):
            metrics[name] = fmean(values)
            if len(values) > 1:
                metrics[name + DEVIATION] = stdev(values)
    return metrics | {SEEDS: len(by_seed)}


def row_seconds(seeds: Sequence[TrialRecord]) -> float:
    """Returns what a row's seeds took together."""
    environments = [record.environment for record in seeds]
    return sum(own.ended - own.started for own in environments if own.started and own.ended)


def opening_view(tags: Mapping[str, str]) -> str | None:
    """Returns the key of the view that a link should name, if the experiment's tags have it."""
    return next((key for key in (_RANKING, _COMPARISON) if _TAG + key in tags), None)


def view_tags(task: Task, experiment: Experiment, records: Sequence[TrialRecord], created: int) -> dict[str, str]:
    score = _ranking_metric(task, experiment, records)
    layout = _with_sweep_chart(_layout(task, experiment, records, score), task, experiment, records)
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


def _ranking_metric(task: Task, experiment: Experiment, records: Sequence[TrialRecord]) -> str:
    """Returns a search's score, or a grid's primary metric: on the test split if all its data has labels there."""
    if experiment.has_search:
        return point_score_name(task)
    primary_metric, done = task.primary_metric, finished(records)
    on_test = f"test_{primary_metric.metric}"
    has_tests = all("test" in data.sizes for data in experiment.datasets.values())
    if has_tests and all(_allowed(on_test) in metrics_of(task, record) for record in done):
        return on_test
    if any(own.judged_on == primary_metric.preferred for own in judged_alike(done)):
        return f"{primary_metric.preferred}_{primary_metric.metric}"
    return primary_metric.key


def _layout(task: Task, experiment: Experiment, records: Sequence[TrialRecord], score: str) -> dict[str, Any]:
    """The score comes first, as a laptop's window has room for few columns."""
    metrics = [score] if experiment.has_search else [score, score + DEVIATION]
    metrics += [name + suffix for name in _shown_metrics(task, experiment, records) for suffix in ("", DEVIATION)]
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


def _shown_metrics(task: Task, experiment: Experiment, records: Sequence[TrialRecord]) -> list[str]:
    """Returns the primary metric on every split, and on the last of them the main table's other metrics."""
    primary_metric = task.primary_metric
    given = [split for split in ("dev", "test") if any(split in data.sizes for data in experiment.datasets.values())]
    splits, done = list(dict.fromkeys([*primary_metric.splits, *given])), finished(records)
    if primary_metric.preferred and (not done or any(record.metrics_on(primary_metric.preferred) for record in done)):
        splits.insert(0, primary_metric.preferred)
    measures = [measure.metric for measure in reporter_of(task).measures(done)]
    measures += [name.partition(":")[2] for name in experiment.spec.get("metrics", ())]
    names = [f"{split}_{primary_metric.metric}" for split in splits]
    names += [f"{given[-1] if given else splits[0]}_{measure}" for measure in measures]
    tests = [test for dataset in experiment.datasets for test in experiment.test_sets(dataset)]
    names += [f"{extra_test_name(test)}_{primary_metric.metric}" for test in tests]
    return list(dict.fromkeys(names))[:_MOST_METRICS]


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


def _with_sweep_chart(
    layout: dict[str, Any], task: Task, experiment: Experiment, records: Sequence[TrialRecord]
) -> dict[str, Any]:
    """Adds the main table's first metric against the swept value. Only rows have that param, so a dot is a mean."""
    if not (key := next(iter(experiment.spec.get("sweep") or ()), None)):
        return layout
    results = Results([(experiment, records)])
    shown = [split for name in results.scored for split in results.reporter.main_splits(results, name)[:1]]
    charts = [
        {
            "uuid": f"sweep-{split}",
            "type": "SCATTER",
            "metricSectionId": "sweep",
            "xaxis": {"key": _allowed(SWEEP + key), "type": "PARAM"},
            "yaxis": {"key": _allowed(f"{split}_{task.primary_metric.metric}"), "type": "METRIC"},
            "runsCountToCompare": 100,
        }
        for split in dict.fromkeys(shown or task.primary_metric.splits[:1])
    ]
    section = {"uuid": "sweep", "name": "Sweep", "display": True, "isReordered": True, "columns": 1}
    return layout | {
        "compareRunCharts": [*charts, *layout.get("compareRunCharts", ())],
        "compareRunSections": [section, *layout.get("compareRunSections", ())],
        "isAccordionReordered": True,
    }


def _metric(name: str) -> str:
    return f"metrics.`{_allowed(name)}`"


def _width(heading: str) -> int:
    """Returns a column's width in pixels."""
    return max(80, 30 + 7 * len(heading))

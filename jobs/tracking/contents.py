"""What a trial's run is called and holds: its params, metrics and tags."""

import re
from typing import Any

from jobs.store.experiment import Experiment
from jobs.store.records import TESTS, TrialRecord
from jobs.store.trials import Trial, dotted, trial_id
from jobs.task import Task

RECIPE = "recipe"
FURTHER_TESTS = "tests/"
_SETTING = "_long_from"  # it stands among a split's figures, to say what they cover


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
    keys = (*task.logged, f"{record.primary_metric.key}_at_stop")
    figures = dotted({key: record.figures.get(key) for key in keys}, "_")
    for test in record.tests:
        figures |= dotted({further_test_name(test): record.metrics(TESTS + test)}, "_")
    figures = {name: value for name, value in figures.items() if not name.endswith(_SETTING)}
    return {name: float(value) for name, value in figures.items() if isinstance(value, int | float)}


def tags_of(record: TrialRecord) -> dict[str, Any]:
    tags = {name: getattr(record.environment, name) for name in ("device", "threads", "host", "commit")}
    tags |= {"status": record.status, "model_path": record.model_path}
    tags["error"] = record.failure.error if record.failure else None
    return tags | {name: value for name, value in record.figures.items() if isinstance(value, str)}


def note_of(record: TrialRecord) -> str:
    return record.failure.error if record.failure else "\n\n".join(record.notes)


def further_test_name(test: str) -> str:
    """MLflow refuses other characters."""
    return FURTHER_TESTS + re.sub(r"[^\w -]", "-", test)[:100]


def point_score_name(task: Task) -> str:
    """It names the split, unless that depends on the data."""
    return f"point_{task.primary_metric.metric if task.primary_metric.preferred else task.primary_metric.key}"


def outcome_of(record: TrialRecord) -> str:
    """A text that changes whenever the trial's run has to."""
    if record.result:
        mark: object = record.model_path or record.result.outputs
        if record.result.custom_metrics or record.tests:  # these can come after the result
            splits = (*record.scored_splits, *(TESTS + test for test in record.tests))
            later = {split: record.metrics(split) for split in splits}
            mark = f"{trial_id(later)} {mark}"
    else:
        mark = record.failure.error if record.failure else record.steps
    return f"{record.status} {mark}"

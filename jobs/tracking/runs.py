"""An experiment's runs in MLflow: one parent, and one child for each trial. Every method can be repeated safely."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jobs.registry import task_named
from jobs.results.best import best_by_dataset
from jobs.search.standings import all_standings
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.records import TESTS, TrialRecord
from jobs.store.trial_files import CurvePoint
from jobs.store.trials import Trial, dotted, trial_id
from jobs.tracking.models import log_model
from jobs.tracking.store import Store

_TRIAL = "sentlab.trial"  # a trial's id, or _PARENT
_PARENT = "parent"
_VARIANT = "sentlab.variant"  # variants that share a trial each have a run
_RECORDED = "sentlab.recorded"  # which outcome a run shows, so that a rerun skips it
_CURRENT = "sentlab.current"  # whether the spec as last run has the trial
_PARENT_RUN = "mlflow.parentRunId"
_NOTE = "mlflow.note.content"
_STATUS = {"finished": "FINISHED", "failed": "FAILED", "pruned": "KILLED"}  # MLflow has no status for pruned
_BATCH = 900
_LONGEST_TAG = 5000


class Runs:
    def __init__(self, store: Store, experiment: Experiment) -> None:
        self._client = store.client()
        self._experiment, self._task = experiment, task_named(experiment.task)
        found = self._find_experiment(store)
        self.experiment_id = str(found.experiment_id)
        # MLflow records where artifacts go once and for all. After a move, that place belongs to another storage.
        self.was_moved = store.is_in_storage and found.artifact_location != store.artifact_location(experiment.name)
        self._index: dict[str, Any] | None = None  # the runs as they were when found or made, by `_key`

    def forget(self) -> None:
        """Look again before the next call: a request that timed out may have succeeded."""
        self._index = None

    def start(self, trial: Trial) -> None:
        for run in (self._parent(), self._child(trial)):
            self._client.update_run(run.info.run_id, status="RUNNING")
        self._tag(self._child(trial), {_RECORDED: None, "status": None, "error": None, _NOTE: None})

    def add_curve(self, trial: Trial, points: Sequence[CurvePoint]) -> None:
        """Logs the epochs that the run lacks. MLflow would show a repeated one twice."""
        if not points:
            return
        run_id = self._child(trial).info.run_id
        known = self._client.get_metric_history(run_id, f"epoch/{next(iter(points[0].metrics))}")
        epochs = {metric.step for metric in known}
        new = [point for point in points if point.epoch not in epochs]
        self._log(run_id, [(f"epoch/{name}", value, own.epoch) for own in new for name, value in own.metrics.items()])

    def add_step(self, trial: Trial, step: int, figures: Mapping[str, float]) -> None:
        self._log(self._child(trial).info.run_id, [(f"step/{name}", value, step) for name, value in figures.items()])

    def record(self, record: TrialRecord) -> None:
        """Makes the trial's run show its result, its failure or where it was pruned."""
        environment, error = record.environment, record.failure.error if record.failure else None
        run = self._child(record.trial, environment.started)
        self.add_curve(record.trial, record.curve)
        keys = (*self._task.logged, f"{record.headline.key}_at_stop")
        figures = dotted({key: record.figures.get(key) for key in keys}, "_")
        for test in record.tests:
            figures |= dotted({f"tests/{_metric_name(test)}": record.metrics(TESTS + test)}, "_")
        numbers = [(name, value, 0) for name, value in figures.items() if isinstance(value, int | float)]
        self._log(run.info.run_id, numbers)
        self._client.set_terminated(run.info.run_id, _STATUS[record.status], _milliseconds(environment.ended))
        tags = {name: getattr(environment, name) for name in ("device", "threads", "host", "commit")}
        tags |= {"status": record.status, "model_path": record.model_path, "error": error}
        tags |= {name: value for name, value in record.figures.items() if isinstance(value, str)}
        self._tag(run, {**tags, _NOTE: error or "\n\n".join(record.notes), _RECORDED: _outcome(record)})

    def reconcile(self, experiment: Experiment, records: Sequence[TrialRecord], attachments: Path) -> None:
        """Makes MLflow agree with the storage, whatever earlier drivers left."""
        self.forget()
        parent = self._parent()
        current: dict[str, TrialRecord] = {}
        for record in records:
            current.setdefault(_key(record.trial.id, record.trial.variant), record)
        for record in current.values():
            if record.status != "unfinished":
                run = self._child(record.trial, record.environment.started)
                if run.data.tags.get(_RECORDED) != _outcome(record) or run.info.status != _STATUS[record.status]:
                    self.record(record)
        self._log_point_scores(records)
        for key, run in self._runs().items():
            if key != _PARENT:
                self._tag(run, {_CURRENT: key in current, _PARENT_RUN: parent.info.run_id})
                if run.info.status == "RUNNING" and (key not in current or current[key].status == "unfinished"):
                    self._client.set_terminated(run.info.run_id, "KILLED")
        statuses = {record.status for record in records}
        status = "KILLED" if "unfinished" in statuses else "FAILED" if "failed" in statuses else "FINISHED"
        self._client.set_terminated(parent.info.run_id, status)
        if not self.was_moved:
            self._client.log_artifacts(parent.info.run_id, str(attachments))

    def log_best_models(self, experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, str]:
        """Returns their URIs, by data set. An unfinished experiment has no best yet."""
        if self.was_moved or any(record.status == "unfinished" for record in records):
            return {}
        return {
            name: log_model(
                self._client,
                self._runs()[_key(best.trial, best.variant)],
                self._task,
                best.trial,
                Location(best.model_path),
            )
            for name, best in best_by_dataset(experiment, records).items()
            if best.model_path
        }

    def _log_point_scores(self, records: Sequence[TrialRecord]) -> None:
        """Gives each trial its point's mean, since the contour view shows just one of the runs at a place."""
        name = f"point_{self._task.headline.key}"
        for standing in all_standings(records):
            for record in standing.records:
                if run := self._runs().get(_key(record.trial.id, record.trial.variant)):
                    # A metric can't be removed, so a point that has lost its score, to a new seed, gets NaN.
                    score = math.nan if standing.score is None else standing.score
                    if repr(run.data.metrics.get(name, math.nan)) != repr(score):
                        self._log(run.info.run_id, [(name, score, 0)])

    def _find_experiment(self, store: Store) -> Any:
        from mlflow.exceptions import MlflowException

        name = store.experiment_name(self._experiment.name)
        if not self._client.get_experiment_by_name(name):
            try:
                # Without this tag the UI opens on its GenAI view, which shows no runs.
                tags = {"mlflow.experimentKind": "custom_model_development"}
                self._client.create_experiment(name, store.artifact_location(self._experiment.name), tags)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another driver was first
                    raise
        found = self._client.get_experiment_by_name(name)
        if found.lifecycle_stage == "deleted":  # it keeps its name, so it can't be made anew
            self._client.restore_experiment(found.experiment_id)
        return found

    def _runs(self) -> dict[str, Any]:
        if self._index is None:
            runs, token = [], None
            while True:
                page = self._client.search_runs([self.experiment_id], page_token=token)
                runs += [run for run in page if _TRIAL in run.data.tags]
                if not (token := page.token):
                    break
            index: dict[str, Any] = {}
            # Two drivers can each make a run for one trial. Both then keep the same one.
            for run in sorted(runs, key=lambda run: (run.info.start_time, run.info.run_id)):
                if index.setdefault(_key(run.data.tags[_TRIAL], run.data.tags.get(_VARIANT)), run) is not run:
                    self._client.delete_run(run.info.run_id)
            self._index = index
        return self._index

    def _parent(self) -> Any:
        runs = self._runs()
        if _PARENT not in runs:
            tags = {_TRIAL: _PARENT, "task": self._experiment.task, "storage": str(self._experiment.storage)}
            runs[_PARENT] = self._client.create_run(self.experiment_id, tags=tags, run_name=self._experiment.name)
        return runs[_PARENT]

    def _child(self, trial: Trial, started: float | None = None) -> Any:
        from mlflow.entities import Param

        runs, params, key = self._runs(), self._params(trial), _key(trial.id, trial.variant)
        if key in runs and runs[key].data.params != params:
            # The spec now calls the trial's model or data set otherwise, and a run's params can't change.
            self._client.delete_run(runs.pop(key).info.run_id)
        if key not in runs:
            tags = {_TRIAL: trial.id, _PARENT_RUN: self._parent().info.run_id, _CURRENT: "True"}
            if trial.variant:
                tags[_VARIANT] = trial.variant
            run_id = self._client.create_run(self.experiment_id, _milliseconds(started), tags, trial.label).info.run_id
            self._client.log_batch(run_id, params=[Param(name, value) for name, value in params.items()])
            runs[key] = self._client.get_run(run_id)
        return runs[key]

    def _params(self, trial: Trial) -> dict[str, str]:
        data = self._experiment.datasets[trial.dataset]
        params = {"model": trial.model, "dataset": trial.dataset, "seed": trial.seed, **trial.settings}
        splits = {split: f"{size} items, {data.fingerprints[split][:8]}" for split, size in data.sizes.items()}
        params["data"] = splits | trial.settings.get("data", {})
        if trial.variant:
            params["variant"] = trial.variant
        return {name: str(value) for name, value in dotted(params).items()}

    def _log(self, run_id: str, metrics: Sequence[tuple[str, float, int]]) -> None:
        from mlflow.entities import Metric

        for start in range(0, len(metrics), _BATCH):
            batch = [
                Metric(name, value, _milliseconds(), step) for name, value, step in metrics[start : start + _BATCH]
            ]
            self._client.log_batch(run_id, metrics=batch)

    def _tag(self, run: Any, tags: Mapping[str, Any]) -> None:
        from mlflow.entities import RunTag

        texts = {name: "" if value is None else str(value)[:_LONGEST_TAG] for name, value in tags.items()}
        changed = {name: text for name, text in texts.items() if text != run.data.tags.get(name, "")}
        if changed:
            self._client.log_batch(run.info.run_id, tags=[RunTag(name, text) for name, text in changed.items()])
            run.data.tags.update(changed)


def _key(trial: str, variant: str | None) -> str:
    return f"{trial} {variant}" if variant else trial


def _metric_name(text: str) -> str:
    """MLflow refuses other characters."""
    return re.sub(r"[^\w -]", "-", text)[:100]


def _outcome(record: TrialRecord) -> str:
    if record.result:
        mark: object = record.model_path or record.result.outputs
        if record.result.own_metrics or record.tests:  # these can come after the result
            later = {
                split: record.metrics(split) for split in (*record.scored_splits, *(TESTS + t for t in record.tests))
            }
            mark = f"{trial_id(later)} {mark}"
    else:
        mark = record.failure.error if record.failure else record.steps
    return f"{record.status} {mark}"[:_LONGEST_TAG]


def _milliseconds(seconds: float | None = None) -> int:
    return int(1000 * (seconds or time.time()))

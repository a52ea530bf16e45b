"""Makes an experiment's runs show its trials. Every method can be repeated safely.

One run holds the report. Each row of the comparison has a run, and its seeds are that run's children. A row is no child
of the report's run, as a link can't tell the UI to unfold a parent.
"""

import math
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from jobs.registry import task_of
from jobs.results.best import all_standings, best_by_dataset
from jobs.secret_scan import LikelySecret
from jobs.store.experiment import Experiment
from jobs.store.job_files import CurvePoint
from jobs.store.location import Location
from jobs.store.records import TrialRecord
from jobs.store.trials import Trial, head_start
from jobs.tracking.backend import TrackingBackend, every
from jobs.tracking.contents import (
    CURRENT,
    EXPERIMENT,
    PARENT_RUN,
    RECIPE,
    ROW,
    TRIAL,
    VARIANT,
    Row,
    by_place,
    metrics_of,
    note_of,
    opening_view,
    outcome_of,
    params_of,
    place_of,
    point_score_name,
    row_metrics,
    row_seconds,
    rows_of,
    run_name,
    tags_of,
    view_tags,
)
from jobs.tracking.experiments import OWNER, PLACE, RECORDED, Owner, is_from_sentlab, open_experiment
from jobs.tracking.models import log_model

_NOTE = "mlflow.note.content"
_OUR_NOTE = "sentlab.note"  # the note as we wrote it, which tells it from one that a user has written or edited
_BATCH = 900
_PARAM_BATCH = 100
_LONGEST_TAG = 5000
_LONGEST_NAME = 250

_ROWS_LEAD = 60_000  # milliseconds

_STATUS = {"finished": "FINISHED", "failed": "FAILED", "pruned": "KILLED"}  # MLflow has no status for pruned


class Step(NamedTuple):
    step: int
    metrics: Mapping[str, float]
    seconds: float  # the time of day


class Value(NamedTuple):
    name: str
    value: float
    step: int = 0
    seconds: float | None = None  # when it was measured, if not just now


class Run:
    def __init__(self, client: Any, found: Any) -> None:
        self._client = client
        self.id: str = found.info.run_id
        self.name: str = found.info.run_name
        self.status: str = found.info.status
        self.start: int = found.info.start_time  # in milliseconds, as is the end
        self._end: int | None = found.info.end_time
        self.params: dict[str, str] = dict(found.data.params)
        self.metrics: dict[str, float] = dict(found.data.metrics)
        self.tags: dict[str, str] = dict(found.data.tags)

    def rename(self, name: str) -> None:
        if fitted_name(name) != self.name:
            self._client.update_run(self.id, name=fitted_name(name))
            self.name = fitted_name(name)

    def set_status(self, status: str, end: int | None = None) -> None:
        """Without `end`, a run that ends does so now."""
        if status == self.status and end in (None, self._end):
            return
        if status in ("RUNNING", "SCHEDULED"):
            self._client.update_run(self.id, status=status)
        else:
            self._client.set_terminated(self.id, status, end)
        self.status, self._end = status, end

    def add_params(self, params: Mapping[str, str]) -> None:
        """Adds those that the run lacks, as MLflow lets none change."""
        from mlflow.entities import Param

        new = [Param(name, value) for name, value in params.items() if name not in self.params]
        for start in range(0, len(new), _PARAM_BATCH):
            self._client.log_batch(self.id, params=new[start : start + _PARAM_BATCH])
        self.params = {**params, **self.params}

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        from mlflow.entities import RunTag

        texts = {name: tag_text(value) for name, value in tags.items()}
        changed = {name: text for name, text in texts.items() if text != self.tags.get(name, "")}
        if changed:
            self._client.log_batch(self.id, tags=[RunTag(name, text) for name, text in changed.items()])
            self.tags |= changed

    def set_note(self, text: str) -> None:
        """Sets the run's note, unless a user has written one."""
        if tag_text(text) == self.tags.get(_OUR_NOTE, self.tags.get(_NOTE, "")):
            return
        note = self._client.get_run(self.id).data.tags.get(_NOTE, "")  # it may have been written a moment ago
        self.tags[_NOTE] = note
        # Earlier releases did not mark their notes, which were a trial's error or the first of its notes.
        is_ours = note in ("", self.tags.get(_OUR_NOTE), self.tags.get("error")) or text.startswith(note)
        if is_ours:
            self.set_tags({_OUR_NOTE: text, _NOTE: text})

    def set_metrics(self, metrics: Mapping[str, float]) -> None:
        """A metric can't be removed, so NaN stands for one that is gone."""
        self.log(Value(name, value) for name, value in metrics.items() if not self._has(name, value))

    def log(self, values: Iterable[Value]) -> None:
        from mlflow.entities import Metric

        metrics = [Metric(own.name, float(own.value), milliseconds(own.seconds), own.step) for own in values]
        for start in range(0, len(metrics), _BATCH):
            self._client.log_batch(self.id, metrics=metrics[start : start + _BATCH])
        self.metrics |= {metric.key: metric.value for metric in metrics}

    def steps_of(self, name: str) -> set[int]:
        history = self._client.get_metric_history(self.id, name) if name in self.metrics else ()
        return {metric.step for metric in history}

    def _has(self, name: str, value: float) -> bool:
        known = self.metrics.get(name, math.nan)
        if math.isinf(value):  # a database keeps the largest number in its place
            return known in (value, math.copysign(sys.float_info.max, value))
        return known == value or (math.isnan(known) and math.isnan(value))


def tag_text(value: Any) -> str:
    return "" if value is None else str(value)[:_LONGEST_TAG]


def fitted_name(name: str) -> str:
    """Returns the name without its middle if it is too long, as its end has the seed."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def milliseconds(seconds: float | None = None) -> int:
    return int(1000 * (seconds or time.time()))


def trial_key(trial: str, variant: str | None) -> str:
    return f"{trial} {variant}" if variant else trial


class Index:
    """The storage's own runs as they were when it was made, with all that has been written through it."""

    def __init__(self, client: Any, experiment_id: str, storage: Location, owner: Owner) -> None:
        self._client, self._experiment_id = client, experiment_id
        self._tags = {CURRENT: "True", PLACE: str(storage), **owner.tags}
        self.rows: dict[str, Run] = {}  # by the row's id
        self.trials: dict[str, Run] = {}  # by `trial_key`
        found = list(every(client.search_runs, [experiment_id]))
        runs = [Run(client, own) for own in owner.own_runs(found)]
        self.of_other_storages = {own.info.run_id for own in found if is_from_sentlab(own)} - {run.id for run in runs}
        self._unmarked = [run for run in runs if OWNER not in run.tags]
        self._spare: list[Run] = []
        # Two drivers can each make a run for one trial. Both then keep the same one.
        for run in sorted(runs, key=lambda run: (run.start, run.id)):
            if TRIAL in run.tags:
                kept = self.trials.setdefault(trial_key(run.tags[TRIAL], run.tags.get(VARIANT)), run)
            elif ROW in run.tags:
                kept = self.rows.setdefault(run.tags[ROW], run)
            else:
                continue  # it stays for its model or its notes
            if kept is not run:
                self._spare.append(run)
        self._experiment_run = self.trials.pop(EXPERIMENT, None)

    def tidy(self) -> None:
        """Marks the runs of an earlier release, and deletes a second run of a trial or row if it was made here."""
        mark = self._tags.get(OWNER)
        while mark and self._unmarked:
            self._unmarked.pop().set_tags({OWNER: mark})
        while self._spare:
            if (run := self._spare.pop()).tags.get(OWNER) == mark or not mark:
                self._client.delete_run(run.id)

    def experiment_run(self, experiment: Experiment) -> Run:
        if not self._experiment_run:
            tags = {TRIAL: EXPERIMENT, "task": experiment.task}
            self._experiment_run = self._create(experiment.name, tags, milliseconds())
        return self._experiment_run

    def row(self, row: Row, first_start: float) -> Run:
        """`first_start` is the time at which the experiment's first trial began."""
        if row.id not in self.rows:
            self.rows[row.id] = self._create(row.name, {ROW: row.id}, self._next_row_start(first_start))
        self.rows[row.id].add_params(row.params)
        _complete_name(self.rows[row.id], row.name, row.head_start)
        return self.rows[row.id]

    def trial(self, experiment: Experiment, trial: Trial, row: Run, started: float | None = None) -> Run:
        key, params = trial_key(trial.id, trial.variant), params_of(experiment, trial)
        if key in self.trials and _contradicts(self.trials[key], params):
            # The spec now calls the trial's model or data set otherwise, and a run's params can't change.
            # The earlier run stays, as it has the steps' curves, any notes of the user's, and perhaps a model.
            self.trials[key].set_tags({CURRENT: False})
            self._client.delete_tag(self.trials.pop(key).id, TRIAL)
        if key not in self.trials:
            tags = {TRIAL: trial.id, PARENT_RUN: row.id}
            if trial.variant:
                tags[VARIANT] = trial.variant
            self.trials[key] = self._create(run_name(experiment, trial.label), tags, milliseconds(started))
        self.trials[key].add_params(params)
        _complete_name(self.trials[key], run_name(experiment, trial.label), head_start([trial]))
        self.trials[key].set_tags({PARENT_RUN: row.id})
        return self.trials[key]

    def _next_row_start(self, first_start: float) -> int:
        """The UI nests runs only in the order of their starts, and loads a hundred at a time. So the rows go first."""
        if self.rows:
            return max(row.start for row in self.rows.values()) + 1
        runs = filter(None, [self._experiment_run, *self.trials.values()])
        return min([milliseconds(first_start), *(run.start for run in runs)]) - _ROWS_LEAD

    def _create(self, name: str, tags: dict[str, str], start: int) -> Run:
        created = self._client.create_run(self._experiment_id, start, tags | self._tags, fitted_name(name))
        return Run(self._client, created)


def _complete_name(run: Run, name: str, ending: str) -> None:
    """An earlier release did not name a run's head start. A name that a user gave it stays."""
    if ending and run.name == name.replace(ending, ""):
        run.rename(name)


def _contradicts(run: Run, params: dict[str, str]) -> bool:
    """Two recipes may come to the same trial, whose run then names the first."""
    return any(run.params.get(name, value) != value for name, value in params.items() if name != RECIPE)


class Runs:
    def __init__(
        self, backend: TrackingBackend, experiment: Experiment, note: Callable[[str], None] = lambda _: None
    ) -> None:
        self._client = backend.client()
        self._experiment, self._task = experiment, task_of(experiment)
        self._owner = Owner(backend)
        found = open_experiment(self._client, backend, self._owner, experiment.name, note)
        self.experiment_id = str(found.experiment_id)
        self._created: int = found.creation_time or 0
        self._experiment_tags: dict[str, str] = dict(found.tags)
        unstarted = [TrialRecord(trial, experiment.name, experiment.primary_metric) for trial in experiment.trials]
        self.plan(experiment, unstarted)
        self._found: Index | None = None
        self._last_steps: dict[str, int] = {}  # by the run's id
        if not self.view:
            self._save_views()

    @property
    def view(self) -> str | None:
        return opening_view(self._experiment_tags)

    def forget(self) -> None:
        """Makes the next call look at MLflow again, as a request that timed out may have succeeded."""
        self._found = None
        self._last_steps.clear()

    def plan(self, experiment: Experiment, records: Sequence[TrialRecord]) -> None:
        """Takes the trials that later calls are about. It asks nothing of MLflow."""
        self._experiment, self._records = experiment, list(records)
        self._rows = rows_of(experiment, records)
        self._first_start = min((own.environment.started or time.time() for own in records), default=time.time())

    def show_plan(self) -> None:
        """Shows every row, and the trials that have ended, in place of those of an earlier spec."""
        experiment, index = self._experiment, self._index
        index.tidy()
        self._save_views()
        index.experiment_run(experiment).set_tags({CURRENT: True})
        for row in self._rows.values():
            index.row(row, self._first_start)
        self._show(self._records)
        current = {row.id for row in self._rows.values()} | _with_a_run_each(self._records).keys()
        for key, run in index.rows.items():
            run.set_tags({CURRENT: key in current})
        for key, run in index.trials.items():
            run.set_tags({CURRENT: key in current})
            # An earlier release named a run by its label alone. A name that a user gave it stays.
            if run.name.endswith(f" / seed {run.params.get('seed')}") and not run.name.startswith(self._name("")):
                run.rename(self._name(run.name))

    def start(self, trial: Trial) -> None:
        self._index.experiment_run(self._experiment).set_status("RUNNING")
        for own in self._sharing(trial.id):
            run = self._trial_run(own)
            run.set_status("RUNNING")
            run.set_note("")
            run.set_tags({RECORDED: None, "status": None, "error": None})
            self._row_run(own).set_status("RUNNING")
        self._records = [replace(own, failure=None) if own.trial.id == trial.id else own for own in self._records]

    def add_curve(self, trial: Trial, points: Sequence[CurvePoint]) -> None:
        for own in self._sharing(trial.id):
            _log_curve(self._trial_run(own), points)

    def add_steps(self, trial_id: str, steps: Sequence[Step]) -> None:
        """A trial that resumes from a checkpoint takes some steps again, which are left out."""
        for trial in self._sharing(trial_id):
            run = self._trial_run(trial)
            last, values = self._last_step(run), []
            for own in steps:
                if own.step > last:
                    last = own.step
                    values += [Value(f"step/{name}", value, last, own.seconds) for name, value in own.metrics.items()]
            run.log(values)
            self._last_steps[run.id] = last

    def record(self, record: TrialRecord) -> None:
        """Shows a trial's result, its failure or where it was pruned, and what that makes of its rows."""
        points = []
        for number, own in enumerate(self._records):
            if own.trial.id == record.trial.id:
                # A trial that two rows share may be pruned in one of them alone.
                is_same = place_of(own.trial) == place_of(record.trial)
                self._records[number] = record if is_same else replace(record, trial=own.trial)
                points.append(own.trial.point)
        self._show([own for own in self._records if own.trial.point in points])

    def reconcile(self, attachments: Path) -> None:
        """Makes MLflow agree with the plan's records, whatever earlier drivers left. No trial runs any more."""
        self.show_plan()
        for run in self._index.trials.values():
            if run.status == "RUNNING":
                run.set_status("KILLED")
        for run in self._index.rows.values():
            if run.status in ("RUNNING", "SCHEDULED"):
                run.set_status("KILLED", run.start)
        statuses = {record.status for record in self._records}
        run = self._index.experiment_run(self._experiment)
        run.set_status("KILLED" if "unfinished" in statuses else "FAILED" if "failed" in statuses else "FINISHED")
        self._client.log_artifacts(run.id, str(attachments))

    def log_best_models(self, note: Callable[[str], None]) -> dict[str, str]:
        """Returns their ids, by data set. An unfinished experiment has no best yet."""
        if any(record.status == "unfinished" for record in self._records):
            return {}
        logged = {}
        for dataset, best in best_by_dataset(self._experiment, self._records).items():
            if best.model_path:
                run = self._index.trials[trial_key(best.trial, best.variant)]
                model, others = Location(best.model_path), self._index.of_other_storages
                try:
                    logged[dataset] = log_model(
                        self._client, self.experiment_id, run.id, self._task, best.trial, model, others
                    )
                except LikelySecret as refusal:
                    note(f"The best model on {dataset} is not copied to MLflow. {refusal}")
        return logged

    @property
    def _index(self) -> Index:
        self._found = self._found or Index(self._client, self.experiment_id, self._experiment.storage, self._owner)
        return self._found

    def _name(self, label: str) -> str:
        return run_name(self._experiment, label)

    def _sharing(self, trial_id: str) -> list[Trial]:
        """Returns the trial as each of the variants that share it has it."""
        same = _with_a_run_each(record for record in self._records if record.trial.id == trial_id)
        return [record.trial for record in same.values()]

    def _row_run(self, trial: Trial) -> Run:
        return self._index.row(self._rows[place_of(trial)], self._first_start)

    def _trial_run(self, trial: Trial, started: float | None = None) -> Run:
        return self._index.trial(self._experiment, trial, self._row_run(trial), started)

    def _last_step(self, run: Run) -> int:
        if run.id not in self._last_steps:
            names = [name for name in run.metrics if name.startswith("step/")]
            self._last_steps[run.id] = max((step for name in names for step in run.steps_of(name)), default=-1)
        return self._last_steps[run.id]

    def _show(self, records: Sequence[TrialRecord]) -> None:
        """`records` holds all trials of the rows and points in it."""
        scores = {
            place_of(record.trial): math.nan if standing.score is None else standing.score
            for standing in all_standings(records)
            for record in standing.records
        }
        for key, record in _with_a_run_each(records).items():
            if record.status != "unfinished" or key in self._index.trials:
                self._show_trial(record, scores.get(place_of(record.trial), math.nan))
        for place, seeds in by_place(records).items():
            self._show_row(seeds, scores.get(place, math.nan))

    def _show_trial(self, record: TrialRecord, point_score: float) -> None:
        run = self._trial_run(record.trial, record.environment.started)
        # A trial has its point's mean too, since the contour view shows just one of the runs at a place.
        metrics = {point_score_name(self._task): point_score}
        if record.status == "unfinished":
            run.set_metrics(metrics)
            return
        run.set_metrics(metrics | metrics_of(self._task, record))
        if run.tags.get(RECORDED) != tag_text(outcome_of(record)) or run.status != _STATUS[record.status]:
            _log_curve(run, record.curve)
            run.set_status(_STATUS[record.status], milliseconds(record.environment.ended))
            run.set_note(note_of(record))
            run.set_tags({**tags_of(record), RECORDED: outcome_of(record)})

    def _show_row(self, seeds: Sequence[TrialRecord], point_score: float) -> None:
        row = self._row_run(seeds[0].trial)
        row.set_metrics(row_metrics(self._task, seeds, row.metrics) | {point_score_name(self._task): point_score})
        statuses = {record.status for record in seeds}
        if "unfinished" not in statuses:
            worst = next(status for status in ("failed", "pruned", "finished") if status in statuses)
            row.set_status(_STATUS[worst], row.start + int(1000 * row_seconds(seeds)))
        elif row.status != "KILLED":
            runs = [self._index.trials.get(trial_key(own.trial.id, own.trial.variant)) for own in seeds]
            row.set_status("RUNNING" if any(run and run.status == "RUNNING" for run in runs) else "SCHEDULED")

    def _save_views(self) -> None:
        for name, view in view_tags(self._task, self._experiment, self._records, self._created).items():
            if self._experiment_tags.get(name) != view:
                self._client.set_experiment_tag(self.experiment_id, name, view)
                self._experiment_tags[name] = view


def _with_a_run_each(records: Iterable[TrialRecord]) -> dict[str, TrialRecord]:
    """Returns them by `trial_key`. Where a spec names the same model or data twice, the first name has the run."""
    first: dict[str, TrialRecord] = {}
    for record in records:
        first.setdefault(trial_key(record.trial.id, record.trial.variant), record)
    return first


def _log_curve(run: Run, points: Sequence[CurvePoint]) -> None:
    """Logs the epochs that the run lacks. MLflow would show a repeated one twice."""
    firsts = [next(iter(point.metrics)) for point in points]  # a trial that trains several networks has several
    epochs = {name: run.steps_of(f"epoch/{name}") for name in set(firsts)}
    if new := [point for point, first in zip(points, firsts, strict=True) if point.epoch not in epochs[first]]:
        run.log(Value(f"epoch/{name}", value, own.epoch) for own in new for name, value in own.metrics.items())

"""Makes an experiment's runs show its trials. Every method can be repeated safely.

One run holds the report. Each row of the comparison has a run, and its seeds are that run's children. A row is no child
of the report's run, as a link can't tell the UI to unfold a parent.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from jobs.registry import task_named
from jobs.results.best import best_by_dataset
from jobs.results.standings import all_standings
from jobs.secret_scan import LikelySecret
from jobs.store.experiment import Experiment
from jobs.store.job_files import CurvePoint
from jobs.store.location import Location
from jobs.store.records import TrialRecord
from jobs.store.trials import Trial
from jobs.tracking.contents import metrics_of, note_of, outcome_of, point_score_name, run_name, tags_of
from jobs.tracking.experiments import open_experiment
from jobs.tracking.index import CURRENT, Index, trial_key
from jobs.tracking.models import log_model
from jobs.tracking.owner import RECORDED, Owner
from jobs.tracking.rows import by_place, place_of, row_metrics, row_seconds, rows_of
from jobs.tracking.run import Run, Value, milliseconds, tag_text
from jobs.tracking.steps import Step
from jobs.tracking.store import Store
from jobs.tracking.views import opening_view, view_tags

_STATUS = {"finished": "FINISHED", "failed": "FAILED", "pruned": "KILLED"}  # MLflow has no status for pruned


class Runs:
    def __init__(self, store: Store, experiment: Experiment, note: Callable[[str], None] = lambda _: None) -> None:
        self._client = store.client()
        self._experiment, self._task = experiment, task_named(experiment.task)
        self._owner = Owner(store)
        found = open_experiment(self._client, store, self._owner, experiment.name, note)
        self.experiment_id = str(found.experiment_id)
        self._created: int = found.creation_time or 0
        self._experiment_tags: dict[str, str] = dict(found.tags)
        self.plan(
            experiment, [TrialRecord(trial, experiment.name, experiment.primary_metric) for trial in experiment.trials]
        )
        self._found: Index | None = None
        self._last_steps: dict[str, int] = {}  # by the run's id
        if not self.view:
            self._save_views()

    @property
    def view(self) -> str | None:
        return opening_view(self._experiment_tags)

    def forget(self) -> None:
        """Look again before the next call: a request that timed out may have succeeded."""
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
                    values += [Value(f"step/{name}", value, last, own.seconds) for name, value in own.figures.items()]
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
        """The trial as each of the variants that share it has it."""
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
    """By `trial_key`. A spec may name the same model or data twice, and then the first name has the run."""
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

"""The driver's side of running trials: what it shows, logs and stores as their events come in."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from corpora.errors import InputError
from jobs.cluster.job import Ended, Event, Halt, Job, Note, Progress, Retried
from jobs.run.garbage import remove_unwanted_models
from jobs.run.heartbeat import Heartbeat
from jobs.store.experiment import Experiment
from jobs.store.job_files import CurvePoint, Failure, JobFiles, Pause
from jobs.store.records import TrialRecord
from jobs.store.trials import Trial
from jobs.terminal import Display
from jobs.tracking.tracker import Tracker

_ALL = "all trials"
_SCORING = "scoring on extra test sets"
_NFS_SECONDS = 70  # for so long a shared folder may remember that a worker's result was not there yet
_REMOVAL_PAUSE_SECONDS = 300  # after a refusal, as asking a silent MLflow holds up the driver


class Monitor:
    def __init__(self, experiment: Experiment, display: Display, tracker: Tracker, heartbeat: Heartbeat) -> None:
        self._display, self._tracker, self._heartbeat = display, tracker, heartbeat
        self._failures: dict[str, Failure] = {}
        self._runs: set[tuple[str, int | None]] = set()  # each trial that has ended, with the stop that it had
        self._removal_paused_until = 0.0
        self._scored = self._to_score = 0
        self.begin(experiment, ())

    def begin(self, experiment: Experiment, jobs: Sequence[Job]) -> None:
        """Starts a round. Only a search has several."""
        self._experiment = experiment
        self._pretrainings = {job.id for job in jobs if job.kind == "pretraining"}  # which MLflow doesn't list
        pending = [job.trial for job in jobs if job.trial]
        self._trials = {trial.id: trial for trial in pending}
        self._fractions: dict[str, float] = {}
        self._ended: set[str] = set()
        self._display.drop(_ALL)
        if pending:
            self._tracker.begin(experiment)
            self._heartbeat.begin(experiment, pending)

    def begin_scoring(self, jobs: Sequence[Job]) -> None:
        self._to_score = len(jobs)
        self._display.count(_SCORING, 0, len(jobs))

    @property
    def failed(self) -> set[str]:
        return set(self._failures)

    def has_run(self, trial: Trial) -> bool:
        """Returns whether this command has given the trial its try."""
        return trial.id in self._failures or (trial.id, trial.stop) in self._runs

    def on_event(self, job: Job, event: Event) -> None:
        if job.trial:
            self._on_trial_event(job.trial, event)
        elif isinstance(event, Failure):  # the next run tries this scoring again
            self._display.note(f"{job.label}: FAILED: {event.error}")
        elif isinstance(event, Ended):
            self._scored += 1
            self._display.count(_SCORING, self._scored, self._to_score)

    def _on_trial_event(self, trial: Trial, event: Event) -> None:
        trial_id = trial.id
        match event:
            case Progress(fraction):
                if trial_id not in self._fractions:
                    self._display.note(f"{trial.label}: started")
                    self._track(trial, lambda runs: runs.start(trial))
                self._display.advance(trial_id, fraction, trial.label)
                self._advance(trial_id, fraction)
                self._heartbeat.on_progress(trial_id, event)
                if event.metrics and event.step is not None and trial_id not in self._pretrainings:
                    self._tracker.add_step(trial, event.step, event.metrics)
            case CurvePoint(epoch, metrics):
                values = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in metrics.items())
                self._display.note(f"{trial.label}: epoch {epoch}, {values}")
                self._track(trial, lambda runs: runs.add_curve(trial, [event]))
            case Note(text):
                self._display.note(f"{trial.label}: {text}")
            case Pause(steps, score):
                primary_metric = self._experiment.primary_metric
                self._display.note(f"{trial.label}: paused at step {steps}, {primary_metric.label} {score:.4g}")
                try:
                    JobFiles(self._experiment.storage, trial_id).record_pause(event, primary_metric)
                except OSError as error:
                    self._on_trial_event(trial, Failure(f"Its score at step {steps} could not be stored: {error}", ""))
            case Halt(step):
                self._display.note(f"{trial.label}: saved at step {step}")
                self._display.drop(trial_id)
                self._heartbeat.on_retry(trial_id)  # it no longer runs
                with suppress(OSError):  # only `status` reads it
                    JobFiles(self._experiment.storage, trial_id).record_halt(step or 0)
            case Failure():
                self._failures[trial_id] = event
                with suppress(OSError):  # a full disk, which the failure itself then reports
                    JobFiles(self._experiment.storage, trial_id).fail(event)
            case Retried():
                self._display.note(f"{trial.label}: its worker, node or connection failed; trying again")
                self._display.drop(trial_id)
                self._heartbeat.on_retry(trial_id)
            case Ended():
                self._on_end(trial_id)

    def _on_end(self, trial_id: str) -> None:
        self._ended.add(trial_id)
        self._runs.add((trial_id, self._trials[trial_id].stop))
        self._display.drop(trial_id)
        self._advance(trial_id, 1.0)
        self._heartbeat.on_end(trial_id, failed=trial_id in self._failures)
        try:
            self._take_outcome(self._trials[trial_id])
        except (OSError, InputError) as error:  # Tune would blame the trial. The end of the run reads it again.
            self._display.note(f"{self._trials[trial_id].label}: ended, but the storage fails: {error}")

    def on_pruned(self, experiment: Experiment, trial: Trial) -> None:
        record = experiment.record(trial)
        self._display.note(f"{trial.label}: pruned at step {trial.stop}")
        self._tracker.later(lambda runs: runs.record(record))

    def _track(self, trial: Trial, write: Callable[[Any], None]) -> None:
        if trial.id not in self._pretrainings:
            self._tracker.later(write)

    def _take_outcome(self, trial: Trial) -> None:
        record = self._with_failure(self._experiment.record(trial))
        if record.result:
            score = f"{record.judged_on} {record.primary_metric.metric} {record.score:.4g}"
            self._display.note(f"{trial.label}: finished, {score}")
        elif record.failure:
            self._display.note(f"{trial.label}: FAILED: {record.failure.error}")
        else:
            return
        if trial.id in self._pretrainings:
            return
        self._tracker.later(lambda runs: runs.record(record))
        # Now, as a grid may not fit on the disk whole. But extra test sets need every model first.
        is_paused = time.monotonic() < self._removal_paused_until
        if not self._experiment.keeps_all_models and not self._experiment.tests and not is_paused:
            linked = self._experiment.records(_linked(self._experiment, trial))
            remove_unwanted_models(self._experiment, linked, self._pause_removal)

    def _pause_removal(self, reason: str) -> None:
        if not self._removal_paused_until:
            self._display.note(reason)
        self._removal_paused_until = time.monotonic() + _REMOVAL_PAUSE_SECONDS

    def records(self, experiment: Experiment) -> list[TrialRecord]:
        """Waits until the storage shows what each trial that has ended came to."""
        deadline = time.monotonic() + _NFS_SECONDS
        while True:
            records = [self._with_failure(record) for record in experiment.records()]
            unseen = any(self.has_run(own.trial) and not (own.has_arrived or own.failure) for own in records)
            if not unseen or time.monotonic() > deadline:
                return records
            time.sleep(1)

    def _with_failure(self, record: TrialRecord) -> TrialRecord:
        """Adds a failure that the storage could not take."""
        failure = self._failures.get(record.trial.id)
        return replace(record, failure=failure) if failure and not record.result else record

    def _advance(self, trial_id: str, fraction: float) -> None:
        self._fractions[trial_id] = fraction
        done = sum(self._trials[key].cost * share for key, share in self._fractions.items())
        total = sum(trial.cost for trial in self._trials.values())
        self._display.advance(_ALL, done / total, f"{_ALL} ({len(self._ended)} of {len(self._trials)} done)")


def _linked(experiment: Experiment, trial: Trial) -> list[Trial]:
    """Returns the trials of its row and of all rows that share one: one row's loser may be another's best."""
    linked, count = [trial], 0
    while len(linked) > count:
        count, ids = len(linked), {own.id for own in linked}
        rows = {other.row for other in experiment.trials if other.id in ids}
        linked = [other for other in experiment.trials if other.row in rows]
    return linked

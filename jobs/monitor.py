"""The driver's side of running trials: what it shows, logs and stores as their events come in."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from corpora.errors import InputError
from jobs.attempt import CurvePoint, Event, Failure, Note, Progress
from jobs.display import Display
from jobs.results import CHOSEN_ON, Entry, Experiment
from jobs.retention import remove_unwanted_models
from jobs.tracking.tracker import Tracker
from jobs.trials import Trial, TrialFiles

_ALL = "all trials"
_NFS_SECONDS = 70  # for so long a shared folder may remember that a worker's result was not there yet


class Monitor:
    def __init__(self, experiment: Experiment, pending: Sequence[Trial], display: Display, tracker: Tracker) -> None:
        self._experiment, self._display, self._tracker = experiment, display, tracker
        self._trials = {trial.id: trial for trial in pending}
        self._fractions: dict[str, float] = {}
        self._ended: set[str] = set()
        self._failures: dict[str, Failure] = {}

    def on_event(self, trial_id: str, event: Event) -> None:
        trial = self._trials[trial_id]
        match event:
            case Progress(fraction):
                if trial_id not in self._fractions:
                    self._display.note(f"{trial.label}: started")
                    self._tracker.later(lambda runs: runs.start(trial))
                self._display.advance(trial_id, fraction, trial.label)
                self._advance(trial_id, fraction)
            case CurvePoint(epoch, metrics):
                figures = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in metrics.items())
                self._display.note(f"{trial.label}: epoch {epoch}, {figures}")
                point = asdict(event)
                self._tracker.later(lambda runs: runs.add_curve(trial, [point]))
            case Note(text):
                self._display.note(f"{trial.label}: {text}")
            case Failure(error, details):
                self._failures[trial_id] = event
                with suppress(OSError):  # a full disk, which the failure itself then reports
                    TrialFiles(self._experiment.storage, trial_id).fail(error, details)

    def on_retry(self, trial_id: str) -> None:
        self._display.note(f"{self._trials[trial_id].label}: its worker, node or connection failed; trying again")
        self._display.drop(trial_id)

    def on_end(self, trial_id: str) -> None:
        self._ended.add(trial_id)
        self._display.drop(trial_id)
        self._advance(trial_id, 1.0)
        try:
            self._take_outcome(self._trials[trial_id])
        except (OSError, InputError) as error:  # Tune would blame the trial. The end of the run reads it again.
            self._display.note(f"{self._trials[trial_id].label}: ended, but the storage fails: {error}")

    def _take_outcome(self, trial: Trial) -> None:
        entry = self._with_failure(self._experiment.entry(trial))
        if entry["status"] == "finished":
            split, metric = CHOSEN_ON[self._experiment.task]
            self._display.note(f"{trial.label}: finished, {split} {metric} {entry[split][metric]:.4g}")
        elif entry["status"] == "failed":
            self._display.note(f"{trial.label}: FAILED: {entry['error']}")
        else:
            return
        self._tracker.later(lambda runs: runs.record(trial, entry))
        if self._experiment.spec["keep_models"] != "all":  # now, as a grid may not fit on the disk whole
            cells = {(other.model, other.dataset) for other in self._experiment.trials if other.id == trial.id}
            seeds = [other for other in self._experiment.trials if (other.model, other.dataset) in cells]
            remove_unwanted_models(self._experiment, self._experiment.entries(seeds))

    def entries(self) -> list[Entry]:
        deadline = time.monotonic() + _NFS_SECONDS
        while True:
            entries = [self._with_failure(entry) for entry in self._experiment.entries()]
            unseen = any(entry["status"] == "unfinished" and entry["id"] in self._ended for entry in entries)
            if not unseen or time.monotonic() > deadline:
                return entries
            time.sleep(1)

    def _with_failure(self, entry: Entry) -> Entry:
        """Adds a failure that the storage could not take."""
        failure = self._failures.get(entry["id"])
        return {**entry, "status": "failed", **asdict(failure)} if failure and entry["status"] != "finished" else entry

    def _advance(self, trial_id: str, fraction: float) -> None:
        self._fractions[trial_id] = fraction
        done = sum(self._trials[key].cost * share for key, share in self._fractions.items())
        total = sum(trial.cost for trial in self._trials.values())
        self._display.advance(_ALL, done / total, f"{_ALL} ({len(self._ended)} of {len(self._trials)} done)")

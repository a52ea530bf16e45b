"""Logs to MLflow from a thread of its own, so that a slow or dead server neither stops nor stalls training."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord
from jobs.store.trials import Trial
from jobs.tracking.backend import TrackingBackend
from jobs.tracking.runs import Runs, Step

_PAUSE_SECONDS = 30  # after a failure; the live updates of that time are dropped, and `close` makes up for them
_MOST_WAITING = 200  # steps of each trial


@dataclass
class _Curve:
    """When it is full it keeps every other step, from then on too, and so gets coarser and keeps its shape."""

    steps: list[Step] = field(default_factory=list)
    stride: int = 1
    count: int = 0

    def add(self, step: Step) -> None:
        if self.steps and (self.count - 1) % self.stride:
            self.steps.pop()  # it was there only as the latest
        if len(self.steps) >= _MOST_WAITING:
            del self.steps[1::2]
            self.stride *= 2
        self.steps.append(step)
        self.count += 1


class _WaitingSteps:
    """The running trials' metrics that wait for MLflow. However slow that is, they take little room."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_trial: dict[str, _Curve] = {}

    def add(self, trial: str, step: int, metrics: Mapping[str, float]) -> None:
        with self._lock:
            self._by_trial.setdefault(trial, _Curve()).add(Step(step, metrics, time.time()))

    def all(self) -> dict[str, list[Step]]:
        """Returns them by the trial's id. They stay until they are dropped, as logging them may fail."""
        with self._lock:
            return {trial: list(curve.steps) for trial, curve in self._by_trial.items()}

    def drop(self, trial: str, last_logged: int) -> None:
        with self._lock:
            if rest := [one for one in self._by_trial.pop(trial).steps if one.step > last_logged]:
                self._by_trial[trial] = _Curve(rest)


class Tracker:
    def __init__(self, backend: TrackingBackend, experiment: Experiment, note: Callable[[str], None]) -> None:
        with backend.answering():
            self._runs = Runs(backend, experiment, note)
        self._backend, self._note = backend, note
        self._thread = ThreadPoolExecutor(1)
        self._paused_until = 0.0
        self._steps = _WaitingSteps()
        self._steps_job: Future[None] | None = None

    @property
    def directions(self) -> str:
        return self._backend.directions(self._runs.experiment_id, self._runs.view)

    def begin(self, experiment: Experiment) -> None:
        """Shows the plan, before each round of trials."""
        records = experiment.records()
        self._thread.submit(self._runs.plan, experiment, records)  # also during a pause
        self.later(Runs.show_plan)

    def later(self, update: Callable[[Runs], None]) -> None:
        self._thread.submit(self._live, update)

    def add_step(self, trial: Trial, step: int, metrics: Mapping[str, float]) -> None:
        self._steps.add(trial.id, step, metrics)
        job = self._steps_job
        if not job or job.running() or job.done():  # one that has yet to start takes this step along
            self._steps_job = self._thread.submit(self._live, self._log_steps)

    def close(self, experiment: Experiment, records: Sequence[TrialRecord], attachments: Path) -> None:
        """Brings MLflow up to date with `records`, or says why not."""
        self._thread.shutdown(cancel_futures=True)
        try:
            self._runs.forget()
            self._runs.plan(experiment, records)
            self._log_steps(self._runs)
            self._runs.reconcile(attachments)
            best = self._runs.log_best_models(self._note)
        except Exception as error:
            self._note(
                f"MLflow at {self._backend} is not up to date ({self._backend.cause(error)}). The results are safe "
                "in the storage, and the next `sentlab run` or `sentlab report` fills MLflow in."
            )
            return
        for dataset, model_id in best.items():
            self._note(f"The best model on {dataset} is in MLflow as models:/{model_id}")

    def _log_steps(self, runs: Runs) -> None:
        for trial_id, steps in self._steps.all().items():
            runs.add_steps(trial_id, steps)
            self._steps.drop(trial_id, max(one.step for one in steps))

    def _live(self, update: Callable[[Runs], None]) -> None:
        if time.monotonic() < self._paused_until:
            return
        try:
            update(self._runs)
        except Exception as error:
            if not self._paused_until:
                self._note(
                    f"Logging to MLflow failed ({self._backend.cause(error)}). It is filled in after the trials."
                )
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            self._runs.forget()

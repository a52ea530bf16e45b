"""Tells the storage every few seconds that this driver lives, what it needs, and how far it has come.

A thread of its own writes, so that a slow or failing storage neither stalls nor ends the run.
"""

import math
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from jobs.cluster.job import Progress
from jobs.store.drivers import BEAT_SECONDS, Beat, Phase, Running, new_heartbeat_file, read_drivers, share_to_stop
from jobs.store.experiment import Experiment, experiment_names
from jobs.store.location import Location
from jobs.store.references import References, references_of
from jobs.store.trials import Trial
from jobs.terminal import Display

_PATIENCE_SECONDS = 5.0  # for the first beat, and for the file's removal
_SOONEST_SECONDS = 1.0  # between two beats; a bucket may take no more writes of one object


@dataclass
class _JobPace:
    fraction: float = 0.0  # of the way to its end or its pause
    first_fraction: float = 0.0  # a resumed trial starts part of the way
    first_time: float = 0.0
    last_time: float = 0.0
    step: int | None = None
    loss: float | None = None

    @property
    def gained(self) -> float:
        return self.fraction - self.first_fraction

    @property
    def left(self) -> float:
        return max(1 - self.fraction, 0.0)

    @property
    def seconds_left(self) -> float | None:
        return (self.last_time - self.first_time) * self.left / self.gained if self.gained > 0 else None


class Pace:
    """Times are the seconds of any one steady clock."""

    def __init__(self, pending: Sequence[Trial]) -> None:
        self._costs = {trial.id: trial.cost * share_to_stop(trial) for trial in pending}
        self._paces = {trial.id: _JobPace() for trial in pending}
        self._running: set[str] = set()
        self._ended: set[str] = set()
        self._started: float | None = None  # with the first trial, as a wait for nodes says nothing about the pace

    def advance(self, trial_id: str, progress: Progress, now: float) -> None:
        if self._started is None:
            self._started = now
        self._running.add(trial_id)
        pace = self._paces[trial_id]
        if not pace.first_fraction:  # nor does loading a model
            pace.first_fraction, pace.first_time = progress.fraction, now
        pace.fraction, pace.last_time = progress.fraction, now
        if progress.step is not None:
            pace.step = progress.step
        if (loss := progress.metrics.get("loss")) is not None:
            pace.loss = loss if math.isfinite(loss) else None

    def retry(self, trial_id: str) -> None:
        self._running.discard(trial_id)
        self._paces[trial_id] = _JobPace()

    def end(self, trial_id: str, *, failed: bool) -> None:
        self._running.discard(trial_id)
        self._ended.add(trial_id)
        if not failed:
            self._paces[trial_id].fraction = 1.0

    @property
    def has_ended(self) -> bool:
        return len(self._ended) == len(self._paces)

    def running(self) -> dict[str, Running]:
        paces = {key: self._paces[key] for key in self._running}
        return {key: Running(own.fraction, own.step, own.loss, own.seconds_left) for key, own in paces.items()}

    def seconds_left(self, now: float) -> float | None:
        """Returns the work that is left, at the rate of all trials together.

        It ends no sooner than its slowest trial.
        """
        gained = sum(self._costs[key] * pace.gained for key, pace in self._paces.items())
        if self._started is None or gained <= 0 or self.has_ended:
            return None
        left = sum(self._costs[key] * pace.left for key, pace in self._paces.items() if key not in self._ended)
        slowest = max((self._paces[key].seconds_left or 0.0 for key in self._running), default=0.0)
        return max((now - self._started) * left / gained, slowest)


class Heartbeat:
    def __init__(
        self,
        storage: Location,
        name: str,
        display: Display,
        phase: Phase | None = "planning",
        references: References | None = None,
    ) -> None:
        """With no `phase`, as for a dry run, it writes nothing."""
        self.file = new_heartbeat_file(storage, name)
        self._storage, self._name, self._display, self._phase = storage, name, display, phase
        self._started = time.monotonic()
        self._references = references
        self._trials: list[Trial] = []
        self._failed: set[str] = set()
        self._pace = Pace(())
        self._lock = threading.Lock()  # never held while the storage is asked
        self._changed, self._tried, self._closed = threading.Event(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True)
        self._is_written = self._has_complained = False

    def __enter__(self) -> Self:
        if not self._phase:
            return self
        self._thread.start()
        try:
            self._tried.wait(None if self._phase == "removing" else _PATIENCE_SECONDS)
            if self._is_written and self._phase != "removing":
                self._wait_for_removals()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        if self._phase:
            self._closed.set()
            self._changed.set()
            self._thread.join(_PATIENCE_SECONDS)

    def claim(self, experiment: Experiment) -> None:
        """Says what the run needs, which a stored plan does only once the trials start."""
        self._enter_phase("preparing", experiment, ())

    def begin(self, experiment: Experiment, pending: Sequence[Trial]) -> None:
        self._enter_phase("training", experiment, pending)

    def on_progress(self, trial_id: str, progress: Progress) -> None:
        with self._lock:
            self._pace.advance(trial_id, progress, time.monotonic())
        if not progress.fraction:
            self._changed.set()

    def on_retry(self, trial_id: str) -> None:
        with self._lock:
            self._pace.retry(trial_id)

    def on_end(self, trial_id: str, *, failed: bool) -> None:
        with self._lock:
            self._pace.end(trial_id, failed=failed)
            if failed:
                self._failed.add(trial_id)
            if self._phase and self._pace.has_ended:
                self._phase = "finishing"
        self._changed.set()

    def _enter_phase(self, phase: Phase, experiment: Experiment, pending: Sequence[Trial]) -> None:
        if self._phase:
            references = references_of(experiment)
            listed = {trial.id for trial in experiment.trials}
            trials = [*(trial for trial in pending if trial.id not in listed), *experiment.trials]  # pretraining first
            with self._lock:
                self._phase, self._references, self._trials, self._pace = phase, references, trials, Pace(pending)
            self._changed.set()

    def _wait_for_removals(self) -> None:
        """A run and a removal each write their file and then look for the other's, so one of them sees it."""
        told = False
        with suppress(OSError):  # the run's own check of the storage says more
            while removals := [own for own in read_drivers(self._storage) if own.is_removing and own.is_alive]:
                if not told:
                    self._display.note(f"Waiting for the removal of {removals[0].experiment} to end.")
                    told = True
                time.sleep(_SOONEST_SECONDS)

    def _keep_beating(self) -> None:
        while not self._closed.is_set():
            self._changed.clear()
            try:
                # A spec that is then refused must not have made a storage. An empty one has nothing to protect.
                if self._is_written or self._references or self._phase == "removing" or experiment_names(self._storage):
                    self._beat().write(self.file)
                    self._is_written = True
            except Exception as error:
                if self._trials and not self._has_complained:
                    self._display.note(f"The heartbeat can't be written, so this run may look dead to others: {error}")
                    self._has_complained = True
            self._tried.set()
            if not self._closed.wait(_SOONEST_SECONDS):
                self._changed.wait(BEAT_SECONDS - _SOONEST_SECONDS)
        if self._is_written:
            with suppress(OSError):  # the file then stands for a dead driver
                self._clear()

    def _beat(self) -> Beat:
        now, bars = time.monotonic(), self._display.bar_texts()
        with self._lock:
            assert self._phase
            return Beat(
                self._phase,
                socket.gethostname(),
                written=time.time(),
                seconds=now - self._started,
                activity="" if self._phase == "training" else "; ".join(bars),
                references=self._references,
                trials=self._trials,
                running=self._pace.running(),
                failed=sorted(self._failed),
                seconds_left=self._pace.seconds_left(now),
            )

    def _clear(self) -> None:
        """Deletes its file, and those of this experiment's dead drivers once this one has taken up their work."""
        self.file.remove()
        for driver in read_drivers(self._storage) if self._references else ():
            if driver.experiment == self._name and not driver.is_alive:
                driver.file.remove()

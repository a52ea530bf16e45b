"""How far a round's trials have come, and the time that they have left at their pace so far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jobs.cluster.attempt import Progress
from jobs.store.drivers import Running, share_to_stop
from jobs.store.trials import Trial


@dataclass
class _Course:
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
        self._courses = {trial.id: _Course() for trial in pending}
        self._running: set[str] = set()
        self._ended: set[str] = set()
        self._started: float | None = None  # with the first trial, as a wait for nodes says nothing about the pace

    def advance(self, trial_id: str, progress: Progress, now: float) -> None:
        if self._started is None:
            self._started = now
        self._running.add(trial_id)
        course = self._courses[trial_id]
        if not course.first_fraction:  # nor does loading a model
            course.first_fraction, course.first_time = progress.fraction, now
        course.fraction, course.last_time = progress.fraction, now
        if progress.step is not None:
            course.step = progress.step
        if (loss := progress.figures.get("loss")) is not None:
            course.loss = loss if math.isfinite(loss) else None

    def retry(self, trial_id: str) -> None:
        self._running.discard(trial_id)
        self._courses[trial_id] = _Course()

    def end(self, trial_id: str, *, failed: bool) -> None:
        self._running.discard(trial_id)
        self._ended.add(trial_id)
        if not failed:
            self._courses[trial_id].fraction = 1.0

    @property
    def has_ended(self) -> bool:
        return len(self._ended) == len(self._courses)

    def running(self) -> dict[str, Running]:
        courses = {key: self._courses[key] for key in self._running}
        return {key: Running(own.fraction, own.step, own.loss, own.seconds_left) for key, own in courses.items()}

    def seconds_left(self, now: float) -> float | None:
        """The work that is left, at the rate of all trials together. It ends no sooner than its slowest trial."""
        gained = sum(self._costs[key] * course.gained for key, course in self._courses.items())
        if self._started is None or gained <= 0 or self.has_ended:
            return None
        left = sum(self._costs[key] * course.left for key, course in self._courses.items() if key not in self._ended)
        slowest = max((self._courses[key].seconds_left or 0.0 for key in self._running), default=0.0)
        return max((now - self._started) * left / gained, slowest)

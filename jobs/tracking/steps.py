"""The figures of running trials that wait for MLflow. However slow that is, they take little room."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_MOST_WAITING = 200  # for each trial


class Step(NamedTuple):
    step: int
    metrics: Mapping[str, float]
    seconds: float  # the time of day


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


class WaitingSteps:
    """The driver adds to them, and the tracker's thread logs them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_trial: dict[str, _Curve] = {}

    def add(self, trial: str, step: int, metrics: Mapping[str, float]) -> None:
        with self._lock:
            self._by_trial.setdefault(trial, _Curve()).add(Step(step, metrics, time.time()))

    def all(self) -> dict[str, list[Step]]:
        """By the trial's id. They stay until they are dropped, as logging them may fail."""
        with self._lock:
            return {trial: list(curve.steps) for trial, curve in self._by_trial.items()}

    def drop(self, trial: str, last_logged: int) -> None:
        with self._lock:
            if rest := [own for own in self._by_trial.pop(trial).steps if own.step > last_logged]:
                self._by_trial[trial] = _Curve(rest)

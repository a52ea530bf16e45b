"""One attempt at a trial, as a worker runs it."""

import errno
import os
import platform
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

from corpora.errors import SentlabError
from corpora.user_code import blame
from jobs.cluster.capacity import Allocation
from jobs.cluster.step_meter import StepMeter
from jobs.provenance import hardware
from jobs.store.cost import Cost
from jobs.store.location import Damaged, is_disk_full
from jobs.store.trial_files import CurvePoint, Environment, Failure, Pause, Result, TrialFiles

_PROGRESS_SECONDS = 2.0
_RETRY_SECONDS = 5.0
_LIBRARIES = ("torch", "transformers", "sentence-transformers", "scikit-learn", "ray")


@dataclass(frozen=True)
class Progress:
    fraction: float
    step: int | None = None  # of a trial that trains in steps
    # Since the last message, as far as the task has them: loss, learning_rate, items_a_second, gpu_memory (bytes)
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Checkpointed:
    """The trial has stored progress, so a death after this is not the same one again."""


@dataclass(frozen=True)
class Halt:
    """The budget is spent, or the trial moves to another GPU. It has not begun, or has saved a checkpoint."""

    step: int | None = None


Event = Progress | CurvePoint | Note | Checkpointed | Pause | Halt | Failure


class Attempt:
    """What a runner may use: its files, its share of the node, and a line to the driver."""

    def __init__(
        self,
        files: TrialFiles,
        allocation: Allocation,
        send: Callable[[Event], None],
        price: float | None = None,
        is_told_to_halt: Callable[[], bool] = lambda: False,
        gpu_share: Callable[[], float] | None = None,
    ) -> None:
        """`gpu_share` gives the mean part of its GPU that it has had so far, where that isn't the allocation's."""
        self.files = files
        self.allocation = allocation
        self.send = send
        self.outputs = files.new_outputs()
        self.meter = StepMeter()
        self.should_halt = False  # a runner that has checkpoints then saves one, and returns a Halt
        self._price, self._is_told_to_halt, self._gpu_share = price, is_told_to_halt, gpu_share
        self._last_progress = 0.0
        self._started = time.monotonic()
        self._earlier: Cost | None = None
        self._built_on = Cost()

    def progress(self, done: int, total: int, *, in_steps: bool = False) -> None:
        """`in_steps`: `done` counts optimiser steps, and each of them was added to `meter`."""
        # Each message waits for the driver, so a step doesn't send one.
        if time.monotonic() - self._last_progress >= _PROGRESS_SECONDS:
            self.send(Progress(done / total, done if in_steps else None, self.meter.read()))
            self.should_halt = self.should_halt or self._is_told_to_halt()
            self._last_progress = time.monotonic()

    def checkpointed(self) -> None:
        self.record_cost()
        self.send(Checkpointed())

    def cost(self) -> Cost:
        """The trial's until now, with its earlier attempts."""
        if self._earlier is None:
            try:
                self._earlier = self.files.cost_so_far()
            except Damaged as damage:
                self._earlier = Cost()
                self.send(Note(f"{damage.finding} Its cost is counted from this attempt on."))
        held = replace(self.allocation, gpu=self._gpu_share()) if self._gpu_share else self.allocation
        return self._earlier + held.cost(time.monotonic() - self._started, self._price)

    def count_in(self, earlier: Result) -> None:
        """Adds the cost of a trial that this one builds on to `whole_cost`."""
        self._built_on += earlier.cost or Cost(money=None)

    def whole_cost(self) -> Cost:
        """What it would take to get this trial's model from nothing."""
        return self._built_on + self.cost()

    def record_cost(self) -> None:
        self.files.record_cost(self.cost())

    @contextmanager
    def writing_outputs(self) -> Iterator[Path]:
        """Yields the folder for `model/` and the predictions."""
        with self.outputs.filling() as folder:
            yield folder


class Runner(Protocol):
    """A task's part of a trial. It pickles, and holds no data, only where the data is."""

    def run(self, attempt: Attempt) -> dict[str, Any] | Pause | Halt:
        """Writes the outputs and returns the figures, as JSON values; or stops part of the way."""


def attempt_trial(runner: Runner, attempt: Attempt, code: dict[str, Any]) -> None:
    """Leaves a result in the storage or sends a Pause, Halt or Failure. It raises only what a retry may get past."""
    files, started, has_begun = attempt.files, time.time(), False
    try:
        if not (files.storage / "experiments").exists():
            raise SentlabError(
                f"The node {socket.gethostname()} does not see the storage {files.storage}. "
                "Use a bucket, or a folder that every node mounts."
            )
        if files.result():
            return
        has_begun = True
        result = runner.run(attempt)
        if isinstance(result, Pause | Halt):
            attempt.record_cost()
            attempt.send(replace(result, cost=attempt.whole_cost()) if isinstance(result, Pause) else result)
        else:
            environment = _environment(attempt, code, started)
            files.finish(Result(result, environment, attempt.outputs, cost=attempt.whole_cost()))
    except Exception as error:
        if has_begun:
            with suppress(OSError, SentlabError):  # the trial's own error says more
                attempt.record_cost()
        if _may_pass(error) and not blame(error):
            time.sleep(_RETRY_SECONDS)
            raise
        cause = str(error) if isinstance(error, SentlabError) else blame(error) or f"{type(error).__name__}: {error}"
        attempt.send(Failure(cause, traceback.format_exc()))


def _may_pass(error: BaseException) -> bool:
    """Whether the network, a bucket or the model hub is at fault, and not the trial."""
    # pyarrow reports a bucket's faults as bare OSErrors.
    if type(error) is OSError and not is_disk_full(error) and error.errno != errno.EFBIG:
        return True
    cause: BaseException | None = error
    while cause:
        status = getattr(getattr(cause, "response", None), "status_code", 0)
        if isinstance(cause, ConnectionError | TimeoutError | socket.gaierror) or status == 429 or status >= 500:
            return True
        cause = cause.__cause__ or cause.__context__
    return False


def _environment(attempt: Attempt, code: dict[str, Any], started: float) -> Environment:
    import ray

    return Environment(
        **code,
        device=attempt.allocation.device,
        hardware=hardware(attempt.allocation.device),
        threads=attempt.allocation.threads,
        gpus=[str(gpu) for gpu in ray.get_gpu_ids()],
        host=socket.gethostname(),
        node=ray.get_runtime_context().get_node_id(),
        process=os.getpid(),
        platform=platform.platform(),
        python=platform.python_version(),
        libraries={name: version(name) for name in _LIBRARIES},
        started=started,
        ended=time.time(),
    )

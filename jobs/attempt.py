"""One attempt at a trial, as a worker runs it."""

import os
import platform
import socket
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

from corpora.errors import SentlabError
from jobs.cluster.capacity import Allocation
from jobs.trials import TrialFiles

_PROGRESS_SECONDS = 2.0
_LIBRARIES = ("torch", "transformers", "sentence-transformers", "scikit-learn", "ray")


@dataclass(frozen=True)
class Progress:
    fraction: float


@dataclass(frozen=True)
class CurvePoint:
    epoch: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Failure:
    error: str
    details: str


Event = Progress | CurvePoint | Note | Failure


class Attempt:
    """What a task's work may use: its files, its share of the node, and a line to the driver."""

    def __init__(self, files: TrialFiles, allocation: Allocation, send: Callable[[Event], None]) -> None:
        self.files = files
        self.allocation = allocation
        self.send = send
        self.outputs = files.folder / f"outputs-{uuid.uuid4().hex[:8]}"
        self._last_progress = 0.0

    def progress(self, done: int, total: int) -> None:
        # Each message waits for the driver, so a step doesn't send one.
        if time.monotonic() - self._last_progress >= _PROGRESS_SECONDS:
            self.send(Progress(done / total))
            self._last_progress = time.monotonic()

    @contextmanager
    def writing_outputs(self) -> Iterator[Path]:
        """Yields the folder for `model/` and the predictions."""
        with self.outputs.filling() as folder:
            yield folder


class Work(Protocol):
    """A task's part of a trial. It pickles, and holds no data, only where the data is."""

    def run(self, attempt: Attempt) -> dict[str, Any]:
        """Writes the outputs and returns the result, as JSON values."""


def attempt_trial(work: Work, attempt: Attempt, code: dict[str, Any]) -> None:
    """Leaves a result in the storage or sends a Failure. It doesn't raise, as Ray would retry what must fail again."""
    files, started = attempt.files, time.time()
    try:
        if not (files.storage / "experiments").exists():
            raise SentlabError(
                f"The node {socket.gethostname()} does not see the storage {files.storage}. "
                "Use a bucket, or a folder that every node mounts."
            )
        if files.is_complete():
            return
        result = work.run(attempt)
        files.finish({**result, "environment": {**code, **_machine(attempt, started)}}, attempt.outputs)
    except Exception as error:
        cause = str(error) if isinstance(error, SentlabError) else f"{type(error).__name__}: {error}"
        attempt.send(Failure(cause, traceback.format_exc()))


def _machine(attempt: Attempt, started: float) -> dict[str, Any]:
    import ray

    return {
        "device": attempt.allocation.device,
        "threads": attempt.allocation.threads,
        "gpus": [str(gpu) for gpu in ray.get_gpu_ids()],
        "host": socket.gethostname(),
        "node": ray.get_runtime_context().get_node_id(),
        "process": os.getpid(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "libraries": {name: version(name) for name in _LIBRARIES},
        "started": started,
        "ended": time.time(),
    }

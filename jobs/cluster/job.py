"""A job, the context that it runs in on a worker, and the events that it sends to the driver."""

import errno
import math
import os
import platform
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

from corpora.errors import SentlabError, is_disk_full
from corpora.user_code import blame
from jobs.cluster.resources import Allocation
from jobs.provenance import hardware
from jobs.store.job_files import Cost, CurvePoint, Environment, Failure, JobFiles, Pause, Result
from jobs.store.location import Damaged, Location
from jobs.store.trials import Trial

if TYPE_CHECKING:
    import torch

    from encoder_kit.checkpoint import Checkpoints, TrainingState


_PROGRESS_SECONDS = 2.0
_RETRY_SECONDS = 5.0
_LIBRARIES = ("torch", "transformers", "sentence-transformers", "scikit-learn", "ray")


class StepMeter:
    """Losses stay on their device until they are read, so a step never waits for a GPU."""

    def __init__(self) -> None:
        self._losses: list[torch.Tensor] = []
        self._items = self._timed_items = 0
        self._rate = 0.0
        self._since: float | None = None

    def add(self, summed_loss: "torch.Tensor", items: int, learning_rate: float) -> None:
        self._losses.append(summed_loss)
        self._items += items
        self._rate = learning_rate
        if self._since is None:
            self._since = time.perf_counter()
        else:
            self._timed_items += items

    def stop_clock(self) -> None:
        """The next step starts it again, so that loading and validation don't count as slow steps."""
        self._since, self._timed_items = None, 0

    def read(self) -> dict[str, float]:
        """Returns the metrics of the steps since the last reading."""
        import torch

        if not self._losses:
            return {}
        losses = torch.stack(self._losses)
        metrics = {"loss": sum(losses.tolist()) / self._items, "learning_rate": self._rate}
        now = time.perf_counter()  # only now has a GPU taken all these steps
        if self._since is not None and self._timed_items:
            metrics["items_a_second"] = self._timed_items / (now - self._since)
        if losses.is_cuda:
            metrics["gpu_memory"] = torch.cuda.memory_reserved(losses.device)
        self._losses, self._items, self._timed_items, self._since = [], 0, 0, now
        # Training itself reports a loss that is not finite, and JSON can't hold it.
        return {name: value for name, value in metrics.items() if math.isfinite(value)}


@dataclass(frozen=True)
class Progress:
    fraction: float
    step: int | None = None  # of a trial that trains in steps
    # Since the last message, as far as the task has them: loss, learning_rate, items_a_second, gpu_memory (bytes)
    metrics: dict[str, float] = field(default_factory=dict)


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


@dataclass(frozen=True)
class Retried:
    """The job's worker, node or connection failed, and it waits again."""


@dataclass(frozen=True)
class Ended:
    """The job has a result, a pause or a failure."""


@dataclass(frozen=True)
class Timing:
    """What an estimate found out about a job. Times are in seconds."""

    loading: float  # until its first progress
    working: float  # all the rest, had it run to its end
    steps: int  # of an optimiser
    scoring: float  # one item
    disk: int  # bytes, or 0 if it saved nothing


Event = Progress | CurvePoint | Note | Checkpointed | Pause | Halt | Failure | Retried | Ended | Timing


@dataclass(frozen=True)
class Evaluating:
    """The work of a job that its progress does not count, in a form that an estimate can time."""

    score: Callable[[list[int]], object]  # scores the items at these places of one split
    available: int  # items of that split
    items: float  # that the whole job scores, with every validation
    save: Callable[[Path], object]  # saves its model


class Context:
    """What a runner may use: its files, its share of the node, and a line to the driver."""

    def __init__(
        self,
        files: JobFiles,
        allocation: Allocation,
        send: Callable[[Event], None],
        price: float | None = None,
        gpu_share: Callable[[], float] | None = None,
    ) -> None:
        """`gpu_share` gives the mean part of its GPU that it has had so far. Without it, the allocation's counts."""
        self.files = files
        self.allocation = allocation
        self.send = send
        self.outputs = files.new_outputs()
        self.meter = StepMeter()
        self.should_halt = False  # a runner that has checkpoints then saves one, and returns a Halt
        self._price, self._gpu_share = price, gpu_share
        self._last_progress = 0.0
        self._started = time.monotonic()
        self._earlier: Cost | None = None
        self._built_on = Cost()
        self._writer: CheckpointWriter | None = None

    def progress(self, done: int, total: int, *, in_steps: bool = False) -> None:
        """`in_steps`: `done` counts optimiser steps, and each of them was added to `meter`."""
        if self._writer:
            self._writer.poll()
        # Each message waits for the driver, so a step doesn't send one.
        if time.monotonic() - self._last_progress >= _PROGRESS_SECONDS:
            self.send(Progress(done / total, done if in_steps else None, self.meter.read()))
            self._last_progress = time.monotonic()

    def note(self, text: str) -> None:
        self.send(Note(text))

    def end_epoch(self, epoch: int, metrics: dict[str, float]) -> None:
        """Adds a point to the learning curve."""
        self.meter.stop_clock()
        self.send(CurvePoint(epoch, metrics))

    def will_evaluate(self, work: Evaluating) -> None:
        """Tells an estimate what goes with the steps. In a run it does nothing."""

    def read_checkpoint(self) -> "TrainingState | None":
        """Returns the state to resume from, or None if there is none or it is damaged. It tells the user which."""
        from encoder_kit.checkpoint import DamagedCheckpoint, TrainingState

        if not self.files.checkpoint.exists():
            return None
        try:
            with self.files.checkpoint.reading() as path:
                state = TrainingState.read(path)
        except DamagedCheckpoint as error:
            self.note(f"starting over. {error}")
            return None
        self.note("resuming from its checkpoint")
        return state

    @contextmanager
    def checkpointing(
        self, every_seconds: float, resume: "TrainingState | None", pause_at: int | None = None
    ) -> Iterator["Checkpoints"]:
        """Yields a training's checkpoints, which are written in the background and interrupt it at `should_halt`."""
        from encoder_kit.checkpoint import Checkpoints

        with CheckpointWriter(self.files.checkpoint, self.checkpointed) as self._writer:
            yield Checkpoints(every_seconds, self._writer.save, resume, pause_at, lambda: self.should_halt)

    def checkpointed(self) -> None:
        self.record_cost()
        self.send(Checkpointed())

    def cost(self) -> Cost:
        """Returns the job's cost until now, with its earlier attempts."""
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
        """Returns what it would take to get this trial's model from nothing."""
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

    def run(self, context: Context) -> dict[str, Any] | Pause | Halt:
        """Writes the outputs and returns the metrics, as JSON values; or stops part of the way."""


@dataclass(frozen=True)
class Job:
    """One piece of work. Its id is a hash of its inputs, and names its folder in the storage."""

    id: str
    kind: Literal["pretraining", "trial", "ensemble", "scoring"]
    label: str
    runner: Runner
    allocation: Allocation
    cost: float = 1.0  # proportional to its running time, within an experiment
    needs: tuple[str, ...] = ()  # the ids of jobs that must end first
    trial: Trial | None = None  # of every kind but a scoring


def run_job(runner: Runner, context: Context, code: dict[str, Any]) -> None:
    """Leaves a result in the storage or sends a Pause, Halt or Failure. It raises only what a retry may get past."""
    files, started, has_begun = context.files, time.time(), False
    try:
        if not (files.storage / "experiments").exists():
            raise SentlabError(
                f"The node {socket.gethostname()} does not see the storage {files.storage}. "
                "Use a bucket, or a folder that every node mounts."
            )
        if files.result():
            return
        has_begun = True
        result = runner.run(context)
        if isinstance(result, Pause | Halt):
            context.record_cost()
            context.send(replace(result, cost=context.whole_cost()) if isinstance(result, Pause) else result)
        else:
            environment = _environment(context, code, started)
            files.finish(Result(result, environment, context.outputs, cost=context.whole_cost()))
    except Exception as error:
        if has_begun:
            with suppress(OSError, SentlabError):  # the trial's own error says more
                context.record_cost()
        if _may_pass(error) and not blame(error):
            time.sleep(_RETRY_SECONDS)
            raise
        cause = str(error) if isinstance(error, SentlabError) else blame(error) or f"{type(error).__name__}: {error}"
        context.send(Failure(cause, traceback.format_exc()))


def _may_pass(error: BaseException) -> bool:
    """Returns whether the network, a bucket or the model hub is at fault, and not the trial."""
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


def _environment(context: Context, code: dict[str, Any], started: float) -> Environment:
    import ray

    return Environment(
        **code,
        device=context.allocation.device,
        hardware=hardware(context.allocation.device),
        threads=context.allocation.threads,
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


class CheckpointWriter:
    """One write is under way at most, and leaving the block waits for it.

    A write's error and `on_written` reach the training thread at the next call here, since only it may talk to Tune.
    """

    def __init__(self, file: Location, on_written: Callable[[], None]) -> None:
        self._file, self._on_written = file, on_written
        self._thread = ThreadPoolExecutor(1)
        self._under_way: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._thread.shutdown()
        self._wait()

    def save(self, state: "TrainingState") -> None:
        self._wait()
        self._under_way = self._thread.submit(self._write, state)

    def poll(self) -> None:
        if self._under_way and self._under_way.done():
            self._wait()

    def _wait(self) -> None:
        write, self._under_way = self._under_way, None
        if write:
            write.result()
            self._on_written()

    def _write(self, state: "TrainingState") -> None:
        with self._file.writing() as path:
            state.write(path)

"""Writes a trial's checkpoints from a thread, so that training waits for neither the disk nor a bucket."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Self

from jobs.store.location import Location

if TYPE_CHECKING:
    from encoder_kit.training.checkpoint import TrainingState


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

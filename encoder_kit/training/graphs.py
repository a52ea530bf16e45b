"""Records a training step as a CUDA graph, once for each shape, and replays it on later batches."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch

from corpora.errors import first_line
from corpora.user_code import blame
from encoder_kit import devices
from encoder_kit.training.graph_check import GraphFailure, StepState, checked

Step = Callable[[], torch.Tensor]  # gives the loss


class Recorder:
    """All that needs a card. Its graphs share one pool of memory, since they never run at the same time."""

    def __init__(self, device: torch.device) -> None:
        # An earlier graph that was collected later could spoil a recording, or free a workspace that ours use.
        devices.free_memory()
        self._device, self._stream = device, _side_stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def eagerly(self, step: Step) -> torch.Tensor:
        """On the stream that records, so that cuBLAS has set up for it before a recording."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                return step()
        finally:
            usual.wait_stream(self._stream)

    def record(self, step: Step) -> Step:
        """Computes nothing. Returns the replay."""
        # The outer stream block restores the usual stream, which a failed recording doesn't.
        with torch.cuda.device(self._device), torch.cuda.stream(torch.cuda.current_stream(self._device)):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                loss = step()

        def replay() -> torch.Tensor:
            graph.replay()
            return loss.clone()  # the next replay, of any shape, may overwrite it

        return replay


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for the process: cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)


@dataclass
class _Slot:
    batch: torch.Tensor  # where the step reads it
    step: Step  # of the first batch of this shape
    replay: Step | None = None


class Graphs:
    """A shape's first batch is taken eagerly. At its second, the step is recorded, and from then on replayed."""

    def __init__(self, device: torch.device, state: Callable[[], StepState]) -> None:
        self._device, self._state = device, state
        self._recorder = Recorder(device)
        self._slots: dict[Hashable, _Slot] = {}
        self._is_proven = False
        self.replays = 0

    def step(self, shape: Hashable, batch: np.ndarray, take: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """`take` does a whole step on `batch`, once they are on the device. After a GraphFailure none was taken."""
        slot = self._slots.get(shape)
        if slot is None:
            held = devices.send(batch, self._device)
            slot = self._slots[shape] = _Slot(held, partial(take, held))
            return self._recorder.eagerly(slot.step)

        if slot.replay is None:
            slot.replay = self._record(slot.step)
        slot.batch.copy_(devices.staged(batch, self._device), non_blocking=True)
        if self._is_proven:
            loss = slot.replay()
        else:  # the recording is of another batch and rate, so this shows whatever it has frozen
            eager = partial(self._recorder.eagerly, partial(take, slot.batch))
            loss, self._is_proven = checked(slot.replay, eager, self._state())
        self.replays += 1
        return loss

    def _record(self, step: Step) -> Step:
        try:
            return self._recorder.record(step)
        except RuntimeError as error:
            # Closing a spoilt recording raises too, and says less.
            cause = error.__context__ if isinstance(error.__context__, RuntimeError) else error
            raise GraphFailure(f"the step could not be recorded ({blame(cause) or first_line(cause)})") from error

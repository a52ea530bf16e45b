"""Records a training step as a CUDA graph, once for each shape, and replays it on later batches.

Until a replay has been proven, the step is taken twice from the same state, eagerly and by replay, and compared.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch

from corpora.errors import first_line
from corpora.user_code import blame
from encoder_kit import devices
from encoder_kit.checkpoint import copy_to_cpu

# A GPU sums in no fixed order, and half precision rounds those sums either way.
_LOSS_TOLERANCE = 0.01
_CHANGE_TOLERANCE = 0.1
_STRIDE = 101  # between the values that are compared

Step = Callable[[], torch.Tensor]  # gives the loss


class GraphFailure(Exception):
    """Says why training can't go on with graphs. It can without them."""


class StepState(NamedTuple):
    """All that a step changes."""

    weights: list[torch.Tensor]
    mean_gradients: list[torch.Tensor]  # Adam's first moments
    others: list[torch.Tensor]
    generator: torch.Generator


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


class Recorder:
    """Makes all calls to CUDA. Its graphs share one pool of memory, since they never run at the same time."""

    def __init__(self, device: torch.device) -> None:
        # An earlier graph that was collected later could spoil a recording, or free a workspace that ours use.
        devices.free_memory()
        self._device, self._stream = device, _side_stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def eagerly(self, step: Step) -> torch.Tensor:
        """Takes the step on the stream that records, so that cuBLAS has set up for it before a recording."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                return step()
        finally:
            usual.wait_stream(self._stream)

    def record(self, step: Step) -> Step:
        """Returns the replay of the step, and computes nothing."""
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
    """Returns the process's one stream for recording: cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)


class _Effect(NamedTuple):
    loss: torch.Tensor
    weights: torch.Tensor  # a sample of their changes
    mean_gradients: torch.Tensor


def checked(replay: Step, eager: Step, state: StepState) -> tuple[torch.Tensor, bool]:
    """Takes the step. Returns its loss, and whether it proves the graph: one that overflowed or has no rate doesn't."""
    tensors = [tensor.detach() for tensor in (*state.weights, *state.mean_gradients, *state.others)]
    saved, random_state = copy_to_cpu(tensors), state.generator.get_state()
    weights, mean_gradients = _sample(state.weights), _sample(state.mean_gradients)

    def effect_of(step: Step) -> _Effect:
        loss = step()
        return _Effect(loss, _sample(state.weights) - weights, _sample(state.mean_gradients) - mean_gradients)

    def go_back() -> None:
        for tensor, value in zip(tensors, saved, strict=True):
            tensor.copy_(value)
        state.generator.set_state(random_state)

    try:
        expected = effect_of(eager)
        go_back()
        found = effect_of(replay)
        if difference := _difference(found, expected):
            raise GraphFailure(f"the replayed step disagreed with the eager one ({difference})")
    except (GraphFailure, torch.OutOfMemoryError):
        go_back()
        raise
    return found.loss, bool(expected.weights.any())


def _sample(tensors: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([tensor.detach().flatten()[::_STRIDE] for tensor in tensors]).double()


def _difference(found: _Effect, expected: _Effect) -> str | None:
    if not expected.loss.isfinite():
        return None  # training reports that itself
    if not found.loss.isclose(expected.loss, rtol=_LOSS_TOLERANCE, atol=1e-4):
        return f"a loss of {found.loss.item():.5g} against {expected.loss.item():.5g}"
    gap = (found.mean_gradients - expected.mean_gradients).norm()
    if not gap <= _CHANGE_TOLERANCE * expected.mean_gradients.norm():
        return "other gradients"
    # By size alone: Adam scales a gradient that is only rounding noise up to a whole step, in any direction.
    if not found.weights.norm().isclose(expected.weights.norm(), rtol=_CHANGE_TOLERANCE, atol=0):
        return "an update of another size"
    return None

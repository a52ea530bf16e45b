"""Takes one step twice from the same state, eagerly and by replay, and compares what the two changed."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from encoder_kit.training.checkpoint import copy_to_cpu

# A card sums in no fixed order, and half precision rounds those sums either way.
_LOSS_TOLERANCE = 0.01
_CHANGE_TOLERANCE = 0.1
_STRIDE = 101  # between the values that are compared


class GraphFailure(Exception):
    """Says why training can't go on with graphs. It can without them."""


class StepState(NamedTuple):
    """All that a step changes."""

    weights: list[torch.Tensor]
    mean_gradients: list[torch.Tensor]  # Adam's first moments
    others: list[torch.Tensor]
    generator: torch.Generator


class _Effect(NamedTuple):
    loss: torch.Tensor
    weights: torch.Tensor  # a sample of their changes
    mean_gradients: torch.Tensor


def checked(
    replay: Callable[[], torch.Tensor], eager: Callable[[], torch.Tensor], state: StepState
) -> tuple[torch.Tensor, bool]:
    """Takes the step. Returns its loss, and whether it proves the graph: one that overflowed or has no rate doesn't."""
    tensors = [tensor.detach() for tensor in (*state.weights, *state.mean_gradients, *state.others)]
    saved, random_state = copy_to_cpu(tensors), state.generator.get_state()
    weights, mean_gradients = _sample(state.weights), _sample(state.mean_gradients)

    def effect_of(step: Callable[[], torch.Tensor]) -> _Effect:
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

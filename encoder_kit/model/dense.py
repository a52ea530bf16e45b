"""The matrix products of an encoder's layers, in the way that is quickest on each kind of device."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import torch
from torch import nn

from encoder_kit import devices
from encoder_kit.model import int8

Group = tuple[nn.Linear, ...]  # dense layers that read the same input; all have a bias, or none has
Project = Callable[[torch.Tensor, Group], Sequence[torch.Tensor]]  # an output for each of the group


def for_device(groups: Sequence[Group], device: torch.device) -> Project:
    """Good for one forward pass through `groups`."""
    if half := devices.autocast_type(device):
        return _in_half(groups, half)
    if all(isinstance(linear.forward, int8.Linear) for linear in groups[0]):
        return int8.project
    return _by_onednn if device.type == "cpu" and prefers_onednn() else _by_torch


@cache
def prefers_onednn() -> bool:
    """torch multiplies fp32 matrices with MKL, which runs at under half speed on an AMD processor with AVX-512."""
    processor = torch.cpu.get_capabilities()
    is_amd = processor.get("sse4a", False)  # no Intel processor has these instructions
    return bool(is_amd and processor.get("avx512_f") and torch.backends.mkldnn.is_available())


def _by_torch(input_TH: torch.Tensor, group: Group) -> list[torch.Tensor]:
    return [linear(input_TH) for linear in group]


def _by_onednn(input_TH: torch.Tensor, group: Group) -> list[torch.Tensor]:
    return [_OneDnnLinear.apply(input_TH, linear.weight, linear.bias) for linear in group]


class _OneDnnLinear(torch.autograd.Function):
    """On the operator that torch.compile emits for a CPU. Going by `to_mkldnn` loses the gain to copies."""

    @staticmethod
    def forward(
        context: Any, input_TI: torch.Tensor, weight_OI: torch.Tensor, bias_O: torch.Tensor | None
    ) -> torch.Tensor:
        context.has_bias = bias_O is not None
        context.save_for_backward(input_TI, weight_OI)
        return _onednn_linear(input_TI, weight_OI, bias_O)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (gradient_TO,), (input_TI, weight_OI) = gradients, context.saved_tensors
        weight_IO, input_IT = weight_OI.T, input_TI.T
        if len(weight_IO) > len(weight_OI):  # oneDNN reads a wide transpose slowly enough to pay for a copy
            weight_IO, input_IT = weight_IO.contiguous(), input_IT.contiguous()
        bias_O = gradient_TO.sum(0) if context.has_bias else None
        return _onednn_linear(gradient_TO, weight_IO), _onednn_linear(gradient_TO.T, input_IT), bias_O


def _onednn_linear(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _in_half(groups: Sequence[Group], half: torch.dtype) -> Project:
    """What autocast computes, in far fewer kernels: one product for a group, and one cast for all weights."""
    weights = [[linear.weight for linear in group] for group in groups]
    biased = [group for group in groups if group[0].bias is not None]
    biases = [[linear.bias for linear in group] for group in biased]
    rows = [[len(part) for part in parts] for parts in weights + biases]
    joined = _JoinedInHalf.apply(half, rows, *chain.from_iterable(weights + biases))
    places = {group: place for place, group in enumerate(groups)}
    joined_biases = dict(zip(biased, joined[len(groups) :], strict=True))

    def project(input_TH: torch.Tensor, group: Group) -> Sequence[torch.Tensor]:
        place = places[group]
        output = nn.functional.linear(input_TH, joined[place], joined_biases.get(group))
        return output.split(rows[place], dim=1) if len(group) > 1 else [output]

    return project


class _JoinedInHalf(torch.autograd.Function):
    """Casts fp32 tensors, and joins each run of them. `rows` has, for each run, the lengths of its tensors."""

    @staticmethod
    def forward(context: Any, half: torch.dtype, rows: list[list[int]], *parts: torch.Tensor) -> tuple[Any, ...]:
        context.rows = rows
        joined: list[torch.Tensor] = []
        targets: list[torch.Tensor] = []
        for lengths in rows:
            first = parts[len(targets)]
            joined.append(first.new_empty((sum(lengths), *first.shape[1:]), dtype=half))
            targets += joined[-1].split(lengths)
        torch._foreach_copy_(targets, list(parts))
        return tuple(joined)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        runs = zip(gradients, context.rows, strict=True)
        parts = [part for gradient, lengths in runs for part in gradient.contiguous().split(lengths)]
        targets = [part.new_empty(part.shape, dtype=torch.float32) for part in parts]
        torch._foreach_copy_(targets, parts)
        return None, None, *targets

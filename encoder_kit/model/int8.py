"""Dense layers that multiply 8-bit integers, for inference on a CPU. I is a layer's input width and O its output's.

Each token and each row of weights has a scale of its own, so an answer doesn't depend on the rest of its batch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

_HIGHEST_INPUT = 255
_LARGEST_WEIGHT = 63  # 7 bits: without VNNI a CPU adds two products in 16 bits, and 8 would overflow there


def is_fast(device: torch.device) -> bool:
    """Elsewhere the same sums are taken in fp32, which serves to check a model's accuracy and gains no time."""
    has_avx2 = torch.cpu.get_capabilities().get("avx2", False)
    return device.type == "cpu" and bool(has_avx2) and torch.backends.mkldnn.is_available()


class _Quantised(NamedTuple):
    """The input is close to `lowest + step × level`."""

    level_TI: torch.Tensor  # uint8
    step_T1: torch.Tensor
    lowest_T1: torch.Tensor


def _quantise(input_TI: torch.Tensor) -> _Quantised:
    lowest_T1, highest_T1 = input_TI.amin(1, keepdim=True), input_TI.amax(1, keepdim=True)
    step_T1 = ((highest_T1 - lowest_T1) / _HIGHEST_INPUT).clamp(min=1e-12)
    level_TI = (input_TI - (lowest_T1 - step_T1 / 2)).div_(step_T1)  # half a step more, as the cast rounds down
    return _Quantised(level_TI.to(torch.uint8), step_T1, lowest_T1)


class Linear:
    """Stands in for the `forward` of an `nn.Linear`, with the weights that it has now."""

    @torch.no_grad()
    def __init__(self, linear: nn.Linear) -> None:
        weight_OI = linear.weight
        self._step_O = (weight_OI.abs().amax(1) / _LARGEST_WEIGHT).clamp(min=1e-12)
        level_OI = (weight_OI / self._step_O[:, None]).round()
        self._is_fast = is_fast(weight_OI.device)
        self._level_OI = torch.ops.onednn.qlinear_prepack(level_OI.to(torch.int8), None) if self._is_fast else level_OI
        self._zero_O = torch.zeros_like(self._step_O, dtype=torch.long)
        bias_O = torch.zeros_like(self._step_O) if linear.bias is None else linear.bias
        self._offset_2O = torch.stack([level_OI.sum(1) * self._step_O, bias_O])

    def __call__(self, states: torch.Tensor) -> torch.Tensor:
        output_TO = self.of(_quantise(states.reshape(-1, states.shape[-1])))
        return output_TO.view(*states.shape[:-1], -1)

    def of(self, quantised: _Quantised) -> torch.Tensor:
        level_TI, step_T1, lowest_T1 = quantised
        if self._is_fast:  # the operator that torch.compile emits for a quantised layer
            weights = self._level_OI, self._step_O, self._zero_O
            sum_TO = torch.ops.onednn.qlinear_pointwise(
                level_TI, 1.0, 0, *weights, None, 1.0, 0, torch.float32, "none", [], ""
            )
        else:
            sum_TO = (level_TI.float() @ self._level_OI.T) * self._step_O
        return sum_TO.mul_(step_T1).addmm_(nn.functional.pad(lowest_T1, (0, 1), value=1.0), self._offset_2O)


def project(input_TH: torch.Tensor, group: Sequence[Any]) -> list[torch.Tensor]:
    """Returns the outputs of layers that read the same input, which is then quantised once."""
    quantised = _quantise(input_TH)
    return [linear.forward.of(quantised) for linear in group]

"""Runs an encoder in a lower precision than fp32, and chooses that precision for bulk inference.

In int8, each token and each row of weights has a scale of its own, so an answer doesn't depend on the rest of its
batch. I is a dense layer's input width and O its output's.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import torch
from torch import nn

from encoder_kit import devices
from encoder_kit.precision import InferencePrecision

_HIGHEST_INPUT = 255
_LARGEST_WEIGHT = 63  # 7 bits: without VNNI a CPU adds two products in 16 bits, and 8 would overflow there


class Arithmetic:
    """How encoders compute inside `in_force`. Under int8 it keeps a quantised copy of the weights that they have now.

    Half precision is by autocast, so whatever switches autocast off stays in fp32.
    """

    def __init__(self, precision: InferencePrecision, *encoders: nn.Module) -> None:
        self.precision, self._device = precision, next(encoders[0].parameters()).device
        modules = [module for encoder in encoders for module in encoder.modules()] if precision == "int8" else []
        self._quantised = {module: Int8Linear(module) for module in modules if type(module) is nn.Linear}

    @contextmanager
    def in_force(self) -> Iterator[None]:
        half = devices.HALF_TYPES.get(self.precision)
        for linear, quantised in self._quantised.items():
            linear.forward = quantised  # type: ignore[method-assign]
        try:
            with devices.autocast(self._device, half), devices.fp32_products(tf32=self.precision == "tf32"):
                yield
        finally:
            for linear in self._quantised:
                del linear.forward


def for_cpus(holds: Callable[[InferencePrecision], bool], device: torch.device) -> InferencePrecision:
    """Returns the fastest precision of a CPU in which a model's metric `holds`, of those that `device` can try."""
    if holds("int8"):
        return "int8"
    return "bf16" if devices.has_bf16(device) and holds("bf16") else "fp32"


def bulk_precision(device: torch.device, on_cpus: InferencePrecision) -> InferencePrecision:
    """Returns half precision on a GPU, and on a CPU what `for_cpus` gave for the model, if this one gains by it."""
    if device.type == "cuda":
        return cast(InferencePrecision, devices.precision_on(device, "auto"))
    gains = has_fast_int8(device) if on_cpus == "int8" else devices.has_bf16(device)
    return on_cpus if gains else "fp32"


def has_fast_int8(device: torch.device) -> bool:
    """Returns whether the device has int8 kernels. Others take the same sums in fp32, which still checks accuracy."""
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


class Int8Linear:
    """Stands in for the `forward` of an `nn.Linear`, with the weights that it has now."""

    @torch.no_grad()
    def __init__(self, linear: nn.Linear) -> None:
        weight_OI = linear.weight
        self._step_O = (weight_OI.abs().amax(1) / _LARGEST_WEIGHT).clamp(min=1e-12)
        level_OI = (weight_OI / self._step_O[:, None]).round()
        self._is_fast = has_fast_int8(weight_OI.device)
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


def project_in_int8(input_TH: torch.Tensor, group: Sequence[Any]) -> list[torch.Tensor]:
    """Returns the outputs of layers that read the same input, which is then quantised once."""
    quantised = _quantise(input_TH)
    return [linear.forward.of(quantised) for linear in group]

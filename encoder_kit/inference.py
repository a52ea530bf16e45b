"""Runs an encoder in a lower precision than fp32, and chooses that precision for bulk inference."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import nn

from encoder_kit import devices
from encoder_kit.model import int8
from encoder_kit.precision import InferencePrecision


class Arithmetic:
    """How encoders compute inside `in_force`. Under int8 it keeps a quantised copy of the weights that they have now.

    Half precision is by autocast, so whatever switches autocast off stays in fp32.
    """

    def __init__(self, precision: InferencePrecision, *encoders: nn.Module) -> None:
        self.precision, self._device = precision, next(encoders[0].parameters()).device
        modules = [module for encoder in encoders for module in encoder.modules()] if precision == "int8" else []
        self._quantised = {module: int8.Linear(module) for module in modules if type(module) is nn.Linear}

    @contextmanager
    def in_force(self) -> Iterator[None]:
        half = devices.HALF_TYPES.get(self.precision)
        for linear, quantised in self._quantised.items():
            linear.forward = quantised  # type: ignore[method-assign,assignment]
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
    gains = int8.is_fast(device) if on_cpus == "int8" else devices.has_bf16(device)
    return on_cpus if gains else "fp32"

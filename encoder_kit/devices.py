"""The device that a model computes on, and what follows from its kind."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from corpora.errors import InputError
from encoder_kit.precision import resolve_precision, without_bf16

HALF_TYPES = {"fp32": None, "fp16": torch.float16, "bf16": torch.bfloat16}


def usable_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"{name!r} is not a device. Use cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs here.")
    return device


def is_gpu(device: torch.device) -> bool:
    """Returns whether to take a GPU's paths. A CPU pays for each padded place, and a GPU for each kernel launch."""
    return device.type == "cuda"


def is_ampere_or_later(device: torch.device) -> bool:
    """Returns whether the GPU has bf16 and flash attention. torch's test for bf16 also counts a slow emulation."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def has_bf16(device: torch.device) -> bool:
    """Returns whether the hardware multiplies in bf16. A CPU that emulates it is up to a hundred times slower."""
    if device.type != "cpu":
        return is_ampere_or_later(device)
    if not (torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.mkldnn.is_available()):
        return False
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())  # not under ONEDNN_MAX_CPU_ISA=AVX2


def precision_on(device: torch.device, precision: str) -> str:
    """Returns the precision of training, with what `resolve_precision` leaves open until the hardware is known."""
    precision = resolve_precision(precision, str(device))
    otherwise = without_bf16(device.type)
    if precision == "auto":
        return "bf16" if has_bf16(device) else otherwise
    if precision == "bf16" and not has_bf16(device):
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "this CPU"
        raise InputError(f"train.precision=bf16 needs hardware that has bf16, and {name} doesn't. Use {otherwise}.")
    return precision


@contextmanager
def fp32_products(*, tf32: bool = False) -> Iterator[None]:
    """Decides how a GPU multiplies fp32 values in the block. Left alone, cuDNN rounds an LSTM's inputs to TF32."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    torch.backends.cudnn.allow_tf32 = tf32  # `cudnn.flags`, as in a user's head, raises unless this older switch agrees
    for backend in backends:
        backend.fp32_precision = "tf32" if tf32 else "ieee"
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before[-1] == "tf32"
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def autocast_type(device: torch.device) -> torch.dtype | None:
    """Returns the half precision that is in force, if any."""
    in_force = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if in_force else None


def autocast(device: torch.device, half: torch.dtype | None) -> torch.autocast:
    # Autocast's cache of cast weights would outlive a recording.
    return torch.autocast(device.type, dtype=half, enabled=half is not None, cache_enabled=False)


def generator(device: torch.device) -> torch.Generator:
    """Returns the generator that dropout draws from."""
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


def free_memory() -> None:
    """Gives a GPU back what this process no longer uses."""
    gc.collect()
    torch.cuda.empty_cache()


def staged(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """Returns a tensor on the host, in memory from which `device` can copy while the host goes on."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def send(values: np.ndarray, device: torch.device) -> torch.Tensor:
    return staged(values, device).to(device, non_blocking=device.type == "cuda")


def take(values: torch.Tensor, dim: int, index: torch.Tensor) -> torch.Tensor:
    """Returns `values` indexed along `dim`. With brackets, a CPU would sum the gradient in no fixed order."""
    return values.index_select(dim, index.flatten()).unflatten(dim, index.shape)

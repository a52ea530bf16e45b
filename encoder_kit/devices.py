"""The device that a model computes on, and what follows from its kind."""

import gc

import numpy as np
import torch

from corpora.errors import InputError
from encoder_kit.precision import resolve_precision

HALF_TYPES = {"fp32": None, "fp16": torch.float16, "bf16": torch.bfloat16}


def usable_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"{name!r} is not a device. Use cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs here.")
    return device


def is_card(device: torch.device) -> bool:
    """A CPU pays for each padded place, and a card for each kernel that the host starts. The paths part on this."""
    return device.type == "cuda"


def is_ampere_or_later(device: torch.device) -> bool:
    """Such a card has bf16 and flash attention. torch's own test for bf16 also counts a slow emulation."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def precision_on(device: torch.device, precision: str) -> str:
    """`resolve_precision`, and what it leaves open until the card is known."""
    precision = resolve_precision(precision, str(device))
    if precision == "auto":
        return "bf16" if is_ampere_or_later(device) else "fp16"
    if precision == "bf16" and not is_ampere_or_later(device):
        card = torch.cuda.get_device_name(device)
        raise InputError(f"train.precision=bf16 needs a card that has bf16, and {card} doesn't. Use fp16.")
    return precision


def autocast_type(device: torch.device) -> torch.dtype | None:
    """The half precision in force here, if any."""
    in_force = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if in_force else None


def autocast(device: torch.device, half: torch.dtype | None) -> torch.autocast:
    # Autocast's cache of cast weights would outlive a recording.
    return torch.autocast(device.type, dtype=half, enabled=half is not None, cache_enabled=False)


def generator(device: torch.device) -> torch.Generator:
    """The one that dropout draws from."""
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


def free_memory() -> None:
    """Gives a card back what this process no longer uses."""
    gc.collect()
    torch.cuda.empty_cache()


def staged(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """On the host, in memory from which `device` can copy while the host goes on."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def send(values: np.ndarray, device: torch.device) -> torch.Tensor:
    return staged(values, device).to(device, non_blocking=device.type == "cuda")


def take(values: torch.Tensor, dim: int, index: torch.Tensor) -> torch.Tensor:
    """Indexes along `dim`. With brackets, a CPU would sum the gradient in no fixed order."""
    return values.index_select(dim, index.flatten()).unflatten(dim, index.shape)

"""What a user's loss, head and augmentation share in how they are called, and in how a mistake in one is told."""

import inspect
from typing import Any

import torch

from corpora.errors import InputError
from corpora.user_code import Code


def breach(code: Code, fault: str) -> InputError:
    """For a mistake that raised nothing, and so has no line but that of the definition."""
    defined = code.load()
    function = inspect.unwrap(getattr(defined, "forward", defined))
    source = getattr(function, "__code__", None)
    if source and source.co_filename in {module.path for module in code.modules}:
        return InputError(f"{source.co_filename}, line {source.co_firstlineno}: {code.name} {fault}.")
    return InputError(f"{code.name} {fault}.")


def checked_tensor(code: Code, value: Any, shape: tuple[int, ...], meaning: str) -> torch.Tensor:
    """`value` in fp32, if it is a tensor of that shape. It reads nothing from the device."""
    if not isinstance(value, torch.Tensor):
        raise breach(code, f"must return {meaning} as a tensor, and gave a {type(value).__name__}")
    if value.shape != shape:
        raise breach(code, f"must return {meaning}, here of shape {tuple(shape)}, and gave shape {tuple(value.shape)}")
    return value.float()


def real_rows(real_BN: torch.Tensor) -> torch.Tensor:
    """Each document's row, with the first in place of one that is all padding, on which a mean would be NaN."""
    return torch.arange(len(real_BN), device=real_BN.device) * real_BN[:, 0]

"""What a user's loss, head and augmentation share in how they are called, and in how a mistake in one is told."""

from typing import Any

import torch

from corpora.errors import InputError
from corpora.user_code import Code


def breach(code: Code, fault: str) -> InputError:
    """For a mistake that raised nothing, and so has no line but that of the definition."""
    return InputError(f"{code.defined_at} {fault}.")


def checked_tensor(code: Code, value: Any, shape: tuple[int, ...], meaning: str) -> torch.Tensor:
    """`value` in fp32, if it is a tensor of that shape. It reads nothing from the device."""
    if not isinstance(value, torch.Tensor):
        raise breach(code, f"must return {meaning} as a tensor, and gave a {type(value).__name__}")
    if value.shape != shape:
        raise breach(code, f"must return {meaning}, here of shape {tuple(shape)}, and gave shape {tuple(value.shape)}")
    return value.float()


def without_empty_documents(values: torch.Tensor, real_BN: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Both, with the first document in place of any that is all padding, on which a mean would be NaN."""
    row_B = torch.arange(len(real_BN), device=real_BN.device) * real_BN[:, 0]
    return values.index_select(0, row_B), real_BN.index_select(0, row_B)

"""The precisions of training and inference, as far as a plan can know them. Imports no torch."""

from typing import Literal

from corpora.errors import InputError

Precision = Literal["auto", "fp32", "fp16", "bf16"]
InferencePrecision = Literal["fp32", "tf32", "fp16", "bf16", "int8"]


def resolve_precision(precision: str, device: str, recipe: str = "fast") -> str:
    """Returns the precision that training uses on `device` ("cpu", "cuda" or "cuda:N"): fp32, fp16 or bf16.

    It stays auto where that is up to the hardware, which a plan may not know yet: bf16 wherever the hardware has it.
    """
    kind = str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise InputError(f"Training runs on cpu or cuda, not on {device}.")
    if kind == "cpu" and precision == "fp16":
        raise InputError("train.precision=fp16 needs a GPU. On a CPU, use auto or fp32.")
    return without_bf16(kind) if precision == "auto" and recipe == "paper" else precision


def without_bf16(device_type: str) -> str:
    """Returns the precision of training on hardware that lacks bf16."""
    return "fp16" if device_type == "cuda" else "fp32"

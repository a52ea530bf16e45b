"""The precision of training, as far as a plan can know it. Imports no torch."""

from typing import Literal

from corpora.errors import InputError

Precision = Literal["auto", "fp32", "fp16", "bf16"]


def resolve_precision(precision: str, device: str, recipe: str = "fast") -> str:
    """The precision that training uses on `device` ("cpu", "cuda" or "cuda:N"): fp32, fp16 or bf16.

    It stays auto where that is up to the card, which a plan may not know yet: bf16 if the card has it, else fp16.
    """
    kind = str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise InputError(f"Training runs on cpu or cuda, not on {device}.")
    if kind == "cuda":
        return "fp16" if precision == "auto" and recipe == "paper" else precision
    if precision not in ("auto", "fp32"):
        raise InputError(f"train.precision={precision} needs a GPU. On a CPU, use auto or fp32.")
    return "fp32"

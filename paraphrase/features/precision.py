"""The precision of each step. Half precision is fp16 and not bf16: every GPU has it, and it keeps three more bits."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from corpora.errors import InputError
from encoder_kit.precision import InferencePrecision
from paraphrase.features.extractor import Extractor
from paraphrase.features.steps import Step
from paraphrase.settings import LARGE_ENCODER, SMALL_ENCODER, Precision

# Their alignments in fp16 leave the stack's cross-validated F1 within 0.003: see benchmarks/half_features.py.
_MEASURED = (SMALL_ENCODER, LARGE_ENCODER)
_NOT_LOWERED = ("translation", "entailment")  # to fp16 or int8
ON_GPUS: tuple[InferencePrecision, ...] = ("fp16", "tf32")  # besides fp32, from the least exact
IN_TRIALS: tuple[InferencePrecision, ...] = (*ON_GPUS, "bf16")


def in_precision(extractor: Extractor, precision: Precision, device: str) -> Extractor:
    if precision == "fp16" and device == "cpu":
        raise InputError("precision=fp16 needs a GPU, and these features would run on a CPU. Set precision=auto.")
    if precision == "fp32":
        return extractor
    if device == "cpu":
        return _with(extractor, lambda step: "bf16" if step.kind == "entailment" else step.precision)
    return _with(extractor, lambda step: "fp16" if _is_half(step, precision) else "tf32")


def without_tf32(extractor: Extractor) -> Extractor:
    return _with(extractor, lambda step: "fp32" if step.precision == "tf32" else step.precision)


def with_encoders_in(extractor: Extractor, precision: InferencePrecision) -> Extractor:
    return _with(extractor, lambda step: step.precision if step.kind in _NOT_LOWERED else precision)


def check_finite(step: Step, values: np.ndarray) -> np.ndarray:
    if np.isfinite(values).all():
        return values
    problem = f"{step.pretrained.name} gave values that are not finite"
    if step.precision == "fp16":
        raise InputError(
            f"{problem} in fp16, whose range is too small for some models. "
            "Set precision=fp32 in a spec, or pass --precision fp32 to predict or mine."
        )
    raise InputError(f"{problem}. Its weights may be damaged.")


def _with(extractor: Extractor, precision_of: Callable[[Step], InferencePrecision]) -> Extractor:
    steps = (replace(step, precision=precision_of(step)) if step.runs_on_torch else step for step in extractor.steps)
    return replace(extractor, steps=tuple(steps))


def _is_half(step: Step, precision: Precision) -> bool:
    if precision == "fp16":
        # T5 and mDeBERTa overflow, and one changed token changes the rest of a translation.
        return step.kind not in _NOT_LOWERED
    return step.aligns and step.pretrained.name in _MEASURED

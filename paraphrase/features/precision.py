"""Which steps run in half precision. That is fp16 and not bf16: every card has it, and it keeps three more bits."""

from dataclasses import replace

from corpora.errors import InputError
from paraphrase.features.extractor import Extractor
from paraphrase.features.steps import Step
from paraphrase.settings import LARGE_ENCODER, SMALL_ENCODER, Precision

# Their alignments in fp16 leave the stack's cross-validated F1 within 0.003: see benchmarks/half_features.py.
_MEASURED = (SMALL_ENCODER, LARGE_ENCODER)


def in_precision(extractor: Extractor, precision: Precision, device: str) -> Extractor:
    if precision == "fp16" and device == "cpu":
        raise InputError("precision=fp16 needs a GPU, and these features would run on a CPU. Set precision=auto.")
    if precision == "fp32" or device == "cpu":
        return extractor
    steps = tuple(replace(step, half=_is_half(step, precision)) for step in extractor.steps)
    return replace(extractor, steps=steps)


def _is_half(step: Step, precision: Precision) -> bool:
    if precision == "fp16":
        return step.role != "translator"  # T5 overflows, and one changed token changes the rest of a translation
    return step.aligns and step.pretrained.name in _MEASURED

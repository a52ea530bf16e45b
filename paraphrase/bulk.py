"""Bulk inference in a lower precision than fp32, and the check on labelled pairs that allows it on a CPU."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from corpora.user_code import is_code
from corpora.values import Pair
from encoder_kit.precision import InferencePrecision
from paraphrase.evaluation.metrics import measure
from paraphrase.features.extraction import FeatureSource
from paraphrase.features.precision import ON_GPUS, in_precision, with_encoders_in
from paraphrase.saved import Inference, SavedModel
from paraphrase.systems.catalogue import system_named

_FEWEST_IN_BULK = 100  # pairs or sentences; for fewer, a CPU would gain little
_FEWEST_PAIRS = 200
_FEWEST_OF_A_CLASS = 30
_MOST_PAIRS = 500
_LARGEST_LOSS = 0.01  # of F1


class Sample(NamedTuple):
    pairs: list[Pair]
    split: Literal["validation", "training"]


def sample_to_check(train: Sequence[Pair], *validation: Sequence[Pair]) -> Sample | None:
    """Draws from the first validation set that has enough labelled pairs, or else from `train`.

    No seed has a say, so that all trials on a data set need the same features.
    """
    for pairs in (*validation, train):
        chosen = random.Random(0).sample(pairs, min(len(pairs), _MOST_PAIRS))
        labels = [pair.label for pair in chosen]
        if len(chosen) >= _FEWEST_PAIRS and min(labels.count(0), labels.count(1)) >= _FEWEST_OF_A_CLASS:
            return Sample(chosen, "training" if pairs is train else "validation")
    return None


def check_inference(model: SavedModel, sample: Sample | None, source: FeatureSource) -> Inference:
    """Returns the precision that CPUs may use, with its evidence. `source` has the sample's features in int8 too."""
    # Translation takes most of a cascade's time, and another precision would send other pairs to it.
    if sample is None or system_named(model.system).has_band or _on_cpus(model, "int8") == model:
        return Inference()
    if sample.split == "training" and _can_memorise(model):
        return Inference()

    def f1_of(judged: SavedModel) -> float:
        answers, _ = judged.classify(sample.pairs, source)
        return measure([pair.label or 0 for pair in sample.pairs], [answer.label for answer in answers]).f1

    of_steps = {step.precision for step in model.extractor.steps}
    trained_in = next((precision for precision in ON_GPUS if precision in of_steps), "fp32")
    f1: dict[str, float] = {trained_in: f1_of(model)}

    def holds(precision: InferencePrecision) -> bool:
        f1[precision] = f1_of(_on_cpus(model, precision))
        return f1[precision] > f1[trained_in] - _LARGEST_LOSS

    if model.network is not None and not model.extractor.steps:
        from encoder_kit.inference import for_cpus

        precision = for_cpus(holds, model.network.device)
    else:  # features are computed before the trial, where nobody knows yet whether bf16 will be wanted
        precision = "int8" if holds("int8") else "fp32"
    return Inference(precision, len(sample.pairs), sample.split, f1)


def in_bulk(model: SavedModel, device: str, items: int, on_note: Callable[[str], object]) -> SavedModel:
    """Returns the model in the fastest precision that it may use here, and says which unless that is fp32."""
    checked = model.inference
    if checked is None or (device == "cpu" and items < _FEWEST_IN_BULK):
        return model
    if device == "cpu":
        model = _with_nli_in_bf16(model, on_note)
        if checked.cpu == "fp32":
            return model
    import torch

    from encoder_kit.inference import bulk_precision

    if device == "cpu":
        precision = bulk_precision(torch.device(device), checked.cpu)
        lowered = _on_cpus(model, precision)
        used = f"{precision}, in which the model kept its F1 on {checked.pairs} {checked.split} pairs"
    else:
        precision = "fp32" if model.network is None else bulk_precision(model.network.device, checked.cpu)
        lowered = replace(model, extractor=in_precision(model.extractor, "auto", device), network_precision=precision)
        precisions = {precision, *(step.precision for step in lowered.extractor.steps)} - {"fp32"}
        used = " and ".join(sorted(precisions)).replace("tf32", "TF32 if the GPU has it")
    if lowered != model:
        on_note(f"computing in {used}; --precision fp32 turns that off")
    return lowered


def _with_nli_in_bf16(model: SavedModel, on_note: Callable[[str], object]) -> SavedModel:
    """As its trial had it."""
    lowered = replace(model, extractor=in_precision(model.extractor, "auto", "cpu"))
    if lowered.extractor != model.extractor:
        on_note("computing entailment in bf16 if the CPU has it; --precision fp32 turns that off")
    return lowered


def _can_memorise(model: SavedModel) -> bool:
    """Such a model gets its training pairs right in any precision. A regression on a few features doesn't."""
    is_regression = model.classifier.kind in ("logistic", "stack") and not is_code(model.system)
    return model.network is not None or not is_regression


def _on_cpus(model: SavedModel, precision: InferencePrecision) -> SavedModel:
    of_network = "fp32" if model.network is None else precision
    return replace(model, extractor=with_encoders_in(model.extractor, precision), network_precision=of_network)

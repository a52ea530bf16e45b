"""Bulk inference in a lower precision than fp32, and the check on validation data that allows it on a CPU."""

import random
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TypeVar

import numpy as np

from coherence.decoding.scoring import NonFiniteScore
from coherence.evaluation import Evaluation, Prediction, ShuffledDocuments, evaluate_shuffled
from coherence.model.saved import Inference, documents_to_check
from coherence.orderer import Orderer
from coherence.settings import EvaluateSettings
from encoder_kit.inference import Arithmetic, for_cpus
from encoder_kit.precision import InferencePrecision

_LARGEST_LOSS = 1.0  # points of accuracy
_CONFIDENT = 1.645  # standard errors, for a one-sided 95% bound

_Result = TypeVar("_Result")


class Bulk:
    """Calls a model with its encoders in `precision`. Make a new one after its weights have changed."""

    def __init__(self, model: Orderer, precision: InferencePrecision, on_note: Callable[[str], object]) -> None:
        encoders = [member.encoder for member in (model, *getattr(model, "others", ()))]
        self._arithmetic, self._on_note = Arithmetic(precision, *encoders), on_note

    def run(self, compute: Callable[[], _Result]) -> _Result:
        try:
            with self._arithmetic.in_force():
                return compute()
        except NonFiniteScore:
            if self._arithmetic.precision != "fp16":
                raise
        result = compute()
        self._on_note("Some documents overflowed in fp16, so their batch was scored in fp32.")
        return result


def check_inference(model: Orderer, documents: ShuffledDocuments, in_fp32: Evaluation) -> Inference:
    """Returns the precision that CPUs may use, with its evidence. `in_fp32` is the evaluation of `documents`."""
    judged = [index for index, prediction in enumerate(in_fp32.predictions) if prediction.acc is not None]
    chosen = random.Random(0).sample(judged, documents_to_check(len(judged)))
    if not chosen:
        return Inference("fp32", 0, {})
    accuracies = {"fp32": _accuracies([in_fp32.predictions[index] for index in chosen])}
    sample = documents.select(chosen)

    def holds(precision: InferencePrecision) -> bool:
        bulk = Bulk(model, precision, lambda note: None)
        found = bulk.run(lambda: evaluate_shuffled(model, sample, EvaluateSettings()))
        accuracies[precision] = _accuracies(found.predictions)
        return is_no_worse(accuracies[precision], accuracies["fp32"])

    precision = for_cpus(holds, model.device)
    return Inference(precision, len(chosen), {name: fmean(values) for name, values in accuracies.items()})


def is_no_worse(lowered: Sequence[float], exact: Sequence[float]) -> bool:
    """Whether these accuracies of the same documents show, at 95%, that less than a point is lost."""
    losses = np.subtract(exact, lowered)
    return bool(losses.mean() + _CONFIDENT * losses.std(ddof=1) / len(losses) ** 0.5 < _LARGEST_LOSS)


def _accuracies(predictions: Sequence[Prediction]) -> list[float]:
    """Returns each document's, weighted by its sentences so that their mean is the metric `acc`."""
    mean_length = fmean(len(prediction.order) for prediction in predictions)
    return [(prediction.acc or 0.0) * len(prediction.order) / mean_length for prediction in predictions]

"""Bulk inference in a lower precision than fp32, and the check on validation data that allows it on a CPU."""

import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import fmean
from typing import TypeVar

import numpy as np
import torch

from coherence.decoding.scoring import NonFiniteScore
from coherence.evaluation import Evaluation, Prediction, ShuffledDocuments, evaluate_shuffled
from coherence.model.network import Network
from coherence.model.saved import Inference, documents_to_check
from coherence.orderer import Orderer
from coherence.settings import EvaluateSettings
from encoder_kit.inference import Arithmetic, for_cpus
from encoder_kit.precision import InferencePrecision

_LARGEST_LOSS = 1.0  # points of accuracy
_CONFIDENT = 1.645  # standard errors, for a one-sided 95% bound

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")


class Bulk:
    """Calls a model with its encoders in `precision`. Make a new one after its weights have changed."""

    def __init__(self, model: Orderer, precision: InferencePrecision, on_note: Callable[[str], object]) -> None:
        encoders = [member.encoder for member in (model, *getattr(model, "others", ()))]
        self._arithmetic, self._on_note = Arithmetic(precision, *encoders), on_note
        # Only our own network is known to be safe in threads, and only int8 needs no state of a thread's.
        is_ours = isinstance(model, Network) and model.own_head is None
        self.threads = 2 if precision == "int8" and is_ours and torch.get_num_threads() % 2 == 0 else 1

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

    def map(self, compute: Callable[[_Part], _Result], parts: Sequence[_Part]) -> list[_Result]:
        """Operators in int8 are so short that a CPU's threads gain more by dividing the parts than each operator."""
        if self.threads == 1:
            return [self.run(partial(compute, part)) for part in parts]
        threads = torch.get_num_threads()
        each = threads // self.threads
        try:
            with ThreadPoolExecutor(self.threads, initializer=torch.set_num_threads, initargs=(each,)) as pool:
                return self.run(lambda: list(pool.map(compute, parts)))
        finally:
            torch.set_num_threads(threads)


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

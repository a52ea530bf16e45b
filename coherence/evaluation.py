"""Shuffles documents, has the model order them, and only then compares with the gold order.

The same evaluation decides in which precision a CPU may run the model on many documents.
"""

import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import TypeVar

import numpy as np
import torch

from coherence import metrics
from coherence.decoding import Scored
from coherence.orderer import Decoded, NonFiniteScore, Orderer
from coherence.saved import Inference, documents_to_check
from coherence.settings import OURS, EvaluateSettings
from corpora.values import Document
from encoder_kit.inference import Arithmetic, for_cpus
from encoder_kit.precision import InferencePrecision
from encoder_kit.tokens import TokenizedDocuments

_LARGEST_LOSS = 1.0  # points of accuracy
_CONFIDENT = 1.645  # standard errors, for a one-sided 95% bound

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class Prediction:
    """One document's result. With fewer than two sentences there is nothing to order, and the last three are None."""

    id: str
    shown: tuple[int, ...]  # gold indices, in the order that the model saw
    order: tuple[int, ...]  # gold indices, in predicted order: 0, 1, 2, … is right
    scores: tuple[float, ...] | None  # by gold index; None from a method that has none
    confidence: float | None  # the probability that the model gives its order
    trimmed: bool
    acc: float | None  # 0 to 100
    tau: float | None
    exact: bool | None


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float | int | None]  # over the documents with two sentences or more
    predictions: tuple[Prediction, ...]  # one for each document, in input order
    scored: list[Scored] = field(default_factory=list, compare=False, repr=False)  # for calibrating without the encoder
    seconds: float = field(default=0.0, compare=False)  # from tokens to orders


@dataclass(frozen=True)
class ShuffledDocuments:
    """Documents made ready once, to be evaluated after each epoch."""

    ids: list[str]
    shuffles: list[tuple[int, ...]]
    shown: TokenizedDocuments

    def select(self, documents: Sequence[int]) -> "ShuffledDocuments":
        ids, shuffles = [self.ids[index] for index in documents], [self.shuffles[index] for index in documents]
        return ShuffledDocuments(ids, shuffles, self.shown.select(documents))


def shuffle_documents(model: Orderer, documents: Sequence[Document]) -> ShuffledDocuments:
    shown = model.show([document.sentences for document in documents])
    return ShuffledDocuments([document.id for document in documents], *shown)


def evaluate_shuffled(model: Orderer, documents: ShuffledDocuments, settings: EvaluateSettings) -> Evaluation:
    trimmed = model.trimmed(documents.shown).tolist()
    began = time.perf_counter()
    decoded = model.decode(documents.shown)
    seconds = time.perf_counter() - began
    predictions = tuple(map(_prediction, documents.ids, documents.shuffles, decoded, trimmed))
    summary = summarize_predictions(predictions, settings.long_document)
    return Evaluation(summary, predictions, [one.scored for one in decoded], seconds)


def summarize_predictions(predictions: Sequence[Prediction], long_document: int) -> dict[str, float | int | None]:
    """Returns the metrics over the documents with two sentences or more."""
    counted = [prediction for prediction in predictions if len(prediction.order) >= 2]
    orders = [prediction.order for prediction in counted]
    return {
        **metrics.summarize(orders),
        "documents": len(orders),
        "trimmed_documents": sum(prediction.trimmed for prediction in counted),
        **metrics.summarize_long(orders, long_document),
    }


def _prediction(identifier: str, shown: tuple[int, ...], decoded: Decoded, trimmed: bool) -> Prediction:
    best, scores = decoded.orders[0], decoded.scores
    order = tuple(shown[place] for place in best.order)
    counts = len(order) >= 2
    return Prediction(
        id=identifier,
        shown=shown,
        order=order,
        scores=None if scores is None else tuple(score for _, score in sorted(zip(shown, scores, strict=True))),
        confidence=best.confidence,
        trimmed=trimmed,
        acc=metrics.accuracy(order) if counts else None,
        tau=metrics.kendall_tau(order) if counts else None,
        exact=metrics.is_exact(order) if counts else None,
    )


class Bulk:
    """Calls a model with its encoders in `precision`. Make a new one after its weights have changed."""

    def __init__(self, model: Orderer, precision: InferencePrecision, on_note: Callable[[str], object]) -> None:
        encoders = [model.encoder, *(other.get_submodule("encoder") for other in model.others)]
        self._arithmetic, self._on_note = Arithmetic(precision, *encoders), on_note
        # Only our own network is known to be safe in threads, and only int8 needs no state of a thread's.
        is_ours = model.method == OURS and model.own_head is None
        self.threads = 2 if precision == "int8" and is_ours and torch.get_num_threads() % 2 == 0 else 1

    def run(self, compute: Callable[[], _Result]) -> _Result:
        """Returns `compute()` in this precision, or in fp32 if that overflows in fp16."""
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
        """Returns each part's result. Operators in int8 are so short that threads gain more by dividing the parts."""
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
    counted = [index for index, prediction in enumerate(in_fp32.predictions) if prediction.acc is not None]
    chosen = random.Random(0).sample(counted, documents_to_check(len(counted)))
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
    """Returns whether these accuracies of the same documents show, at 95%, that less than a point is lost."""
    losses = np.subtract(exact, lowered)
    return bool(losses.mean() + _CONFIDENT * losses.std(ddof=1) / len(losses) ** 0.5 < _LARGEST_LOSS)


def _accuracies(predictions: Sequence[Prediction]) -> list[float]:
    """Returns each document's accuracy, weighted by its sentences so that their mean is the metric `acc`."""
    mean_length = fmean(len(prediction.order) for prediction in predictions)
    return [(prediction.acc or 0.0) * len(prediction.order) / mean_length for prediction in predictions]

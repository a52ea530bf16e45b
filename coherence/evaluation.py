"""Shuffles documents, has the model order them, and only then compares with the gold order."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from coherence import metrics
from coherence.decoding.scoring import Decoded, Scored
from coherence.orderer import Orderer
from coherence.settings import EvaluateSettings
from corpora.values import Document
from encoder_kit.encoding.tokens import TokenizedDocuments


@dataclass(frozen=True, slots=True)
class Prediction:
    """One document's result. With fewer than two sentences there is nothing to judge, and the last three are None."""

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
    predictions = tuple(map(_judge, documents.ids, documents.shuffles, decoded, trimmed))
    judged = [prediction for prediction in predictions if len(prediction.order) >= 2]
    orders = [prediction.order for prediction in judged]
    summary = {
        **metrics.summarize(orders),
        "documents": len(orders),
        "trimmed_documents": sum(prediction.trimmed for prediction in judged),
        **metrics.summarize_long(orders, settings.long_document),
    }
    return Evaluation(summary, predictions, [(list(own.scores or ()), own.pairs) for own in decoded], seconds)


def _judge(identifier: str, shown: tuple[int, ...], decoded: Decoded, trimmed: bool) -> Prediction:
    best, scores = decoded.orders[0], decoded.scores
    order = tuple(shown[place] for place in best.order)
    judged = len(order) >= 2
    return Prediction(
        id=identifier,
        shown=shown,
        order=order,
        scores=None if scores is None else tuple(score for _, score in sorted(zip(shown, scores, strict=True))),
        confidence=best.confidence,
        trimmed=trimmed,
        acc=metrics.accuracy(order) if judged else None,
        tau=metrics.kendall_tau(order) if judged else None,
        exact=metrics.is_exact(order) if judged else None,
    )

"""Orders that were made elsewhere, scored under the shuffles that every model sees."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from coherence import metrics
from coherence.evaluation import Prediction, summarize_predictions
from coherence.orderer import evaluation_shuffle
from corpora import Document
from jobs.task import AnswerFormat, Scored

_INDICES = re.compile(r"[\[(]?\s*\d{1,5}([\s,;]+\d{1,5})*\s*[\])]?")  # a list, as a table's cell holds it
_AROUND_AN_INDEX = re.compile(r"""['"]|(?<=\d)\.0\b""")  # where it was saved as a text or as a float


class OrderingAnswers(AnswerFormat):
    column = "order"
    advice = "An order lists each index of the sentences as shown once, from 0."
    as_wrong = "Each counts as the reversed order, changed if need be so that no sentence is in its place."

    def shown(self, item: Document) -> dict[str, Any]:
        return {"sentences": [item.sentences[index] for index in evaluation_shuffle(item.sentences)]}

    def understood(self, item: Document, given: object) -> list[int] | None:
        text = " ".join(map(str, given)) if isinstance(given, list) else str(given)
        text = _AROUND_AN_INDEX.sub("", text).strip()
        if not _INDICES.fullmatch(text):
            return None
        order = [int(index) for index in re.findall(r"\d+", text)]
        return order if sorted(order) == list(range(len(item.sentences))) else None

    def settings(self, spec: Any) -> dict[str, Any]:
        return {"evaluate": {"long_document": spec.evaluate.long_document}}

    def score(self, items: Sequence[Document], answers: Sequence[Any], settings: Mapping[str, Any]) -> Scored:
        predictions = list(map(_prediction, items, answers))
        summary = summarize_predictions(predictions, settings["evaluate"]["long_document"])
        return Scored(summary, [asdict(prediction) for prediction in predictions], [])


def _prediction(document: Document, answer: Sequence[int] | None) -> Prediction:
    shown = evaluation_shuffle(document.sentences)
    order = _wrong_order(len(shown)) if answer is None else tuple(shown[place] for place in answer)
    acc, tau, exact = metrics.accuracy(order), metrics.kendall_tau(order), metrics.is_exact(order)
    return Prediction(document.id, shown, order, None, None, trimmed=False, acc=acc, tau=tau, exact=exact)


def _wrong_order(length: int) -> tuple[int, ...]:
    """Returns the order with the lowest tau of those with an accuracy of 0. Every metric is computed from an order."""
    order, middle = list(reversed(range(length))), length // 2
    if length % 2:
        order[middle], order[middle + 1] = order[middle + 1], order[middle]
    return tuple(order)

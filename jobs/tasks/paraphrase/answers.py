"""Labels that were given elsewhere, scored as a trial's are on `test`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from corpora import InputError, Pair
from corpora.pairs import label_of
from jobs.task import AnswerFormat, Scored
from paraphrase.metrics import measure


class ParaphraseAnswers(AnswerFormat):
    column = "label"
    advice = "A label is 1 for a paraphrase and 0 for none, or a word such as yes or no."
    as_wrong = "Each counts as the wrong label."

    def shown(self, item: Pair) -> dict[str, Any]:
        return {"text1": item.text1, "text2": item.text2}

    def understood(self, item: Pair, given: object) -> int | None:
        return None if isinstance(given, list | dict) else label_of(str(given).strip())

    def score(self, items: Sequence[Pair], answers: Sequence[Any], settings: Mapping[str, Any]) -> Scored:
        gold = [pair.label for pair in items if pair.label is not None]
        if len(gold) < len(items):
            raise InputError("answers can't be scored on a test split that has no labels.")
        labels = [1 - truth if answer is None else answer for truth, answer in zip(gold, answers, strict=True)]
        predictions = [
            {
                "id": pair.id,
                "gold": pair.label,
                "label": label,
                "probability": float(label),
                "answered": own is not None,
            }
            for pair, label, own in zip(items, labels, answers, strict=True)
        ]
        return Scored(asdict(measure(gold, labels)), predictions, [])

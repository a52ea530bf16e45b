"""F1, accuracy, precision and recall, with paraphrases as the positive class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from corpora.errors import InputError
from corpora.values import Pair


@dataclass(frozen=True)
class Metrics:
    """Each metric runs from 0 to 1. A ratio with nothing to divide by is 0, as in scikit-learn."""

    f1: float
    accuracy: float
    precision: float
    recall: float


def measure(labels: ArrayLike, probabilities: ArrayLike, threshold: float = 0.5) -> Metrics:
    gold, predicted = np.asarray(labels) == 1, np.asarray(probabilities) > threshold
    assert gold.shape == predicted.shape
    hits, positives, claimed = int((gold & predicted).sum()), int(gold.sum()), int(predicted.sum())
    return Metrics(
        f1=2 * hits / max(positives + claimed, 1),
        accuracy=int((gold == predicted).sum()) / max(len(gold), 1),
        precision=hits / max(claimed, 1),
        recall=hits / max(positives, 1),
    )


def calibration(labels: ArrayLike, probabilities: ArrayLike) -> dict[str, float]:
    """Returns the Brier score, and the mean gap between probability and outcome over ten bins of equal width."""
    gaps = np.asarray(probabilities) - np.asarray(labels)
    bins = np.minimum(10 * np.asarray(probabilities), 9).astype(int)
    return {"brier": float(np.mean(gaps**2)), "error": float(np.abs(np.bincount(bins, gaps)).sum() / len(gaps))}


def check_all_or_none(pairs: Sequence[Pair], source: str) -> None:
    """Refuses partly labelled pairs, as metrics on the labelled part would pass for those of the whole."""
    unlabelled = [pair.id for pair in pairs if pair.label is None]
    if 0 < len(unlabelled) < len(pairs):
        raise InputError(
            f"{source} has no label for {len(unlabelled)} of its {len(pairs)} pairs "
            f"(the first has id {unlabelled[0]}). Label all of them or none."
        )


def check_labels(pairs: Sequence[Pair], folds: int, source: str = "The training data") -> None:
    """Refuses pairs that can't be cross-validated. `source`, a file's or a data set's name, opens the message."""
    if not pairs:
        raise InputError(f"{source} has no pairs.")
    if unlabelled := [pair.id for pair in pairs if pair.label is None]:
        raise InputError(
            f"{source} has no label for {len(unlabelled)} of its {len(pairs)} pairs (the first has id "
            f"{unlabelled[0]}). Every training pair needs one: 1 for a paraphrase, 0 for none."
        )
    if unknown := next((pair for pair in pairs if pair.label not in (0, 1)), None):
        raise InputError(f"{source} has the unknown label {unknown.label!r} at id {unknown.id}. Labels are 0 or 1.")
    positives = sum(pair.label == 1 for pair in pairs)
    fewest, kind = min((positives, "positive"), (len(pairs) - positives, "negative"))
    if fewest == 0:
        raise InputError(
            f"{source} has only one class: every pair has label {pairs[0].label}. "
            "Training needs both paraphrases (1) and other pairs (0)."
        )
    if fewest < folds:
        fix = f"Add some, or set evaluate.folds={fewest}." if fewest > 1 else "Add some."
        raise InputError(f"{source} has fewer {kind} pairs ({fewest}) than folds ({folds}). {fix}")

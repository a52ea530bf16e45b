"""F1, accuracy, precision and recall, with paraphrases as the positive class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Metrics:
    """Each from 0 to 1. A ratio with nothing to divide by is 0, as in scikit-learn."""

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
    """The Brier score, and the mean gap between probability and outcome over ten bins of equal width."""
    gaps = np.asarray(probabilities) - np.asarray(labels)
    bins = np.minimum(10 * np.asarray(probabilities), 9).astype(int)
    return {"brier": float(np.mean(gaps**2)), "error": float(np.abs(np.bincount(bins, gaps)).sum() / len(gaps))}

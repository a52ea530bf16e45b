"""F1, accuracy, precision and recall, with paraphrases as the positive class."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import ArrayLike

from paraphrase.classifiers import decide


@dataclass(frozen=True)
class Metrics:
    """Each from 0 to 1. A ratio with nothing to divide by is 0, as in scikit-learn."""

    f1: float
    accuracy: float
    precision: float
    recall: float


def measure(labels: ArrayLike, probabilities: ArrayLike) -> Metrics:
    gold, predicted = np.asarray(labels) == 1, decide(np.asarray(probabilities)) == 1
    assert gold.shape == predicted.shape
    hits, positives, claimed = int((gold & predicted).sum()), int(gold.sum()), int(predicted.sum())
    return Metrics(
        f1=2 * hits / max(positives + claimed, 1),
        accuracy=int((gold == predicted).sum()) / max(len(gold), 1),
        precision=hits / max(claimed, 1),
        recall=hits / max(positives, 1),
    )


def medians(folds: Sequence[Metrics]) -> Metrics:
    """Each metric's own median, so the four need not come from one fold."""
    return Metrics(*np.median([astuple(fold) for fold in folds], axis=0).tolist())

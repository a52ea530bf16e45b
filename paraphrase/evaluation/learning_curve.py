"""F1 on a held-out fifth as the training set grows (the paper's section 2.3.2)."""

import math
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import train_test_split

from paraphrase.evaluation.metrics import measure
from paraphrase.systems.fitting import Fit, Weights, weights_at


@dataclass(frozen=True)
class LearningCurve:
    sizes: tuple[int, ...]
    f1: tuple[float, ...]
    held_out: int  # pairs


@dataclass(frozen=True, eq=False)
class CurveSplit:
    train: np.ndarray  # rows, shuffled: each point trains on the first `size` of them
    held_out: np.ndarray
    sizes: tuple[int, ...]


def curve_split(labels: np.ndarray, step: int, seed: int) -> CurveSplit:
    """A stratified 80/20 split. The last size is all of the 80%, and sizes that hold one class only are left out."""
    train, held_out = train_test_split(
        np.arange(len(labels)), test_size=max(2, math.ceil(len(labels) / 5)), stratify=labels, random_state=seed
    )
    positives = np.cumsum(labels[train])
    sizes = (*range(step, len(train), step), len(train))
    return CurveSplit(train, held_out, tuple(size for size in sizes if 0 < positives[size - 1] < size))


def learning_curve(
    fit: Fit, matrix: np.ndarray, labels: np.ndarray, split: CurveSplit, weights: Weights = None
) -> LearningCurve:
    f1 = []
    for size in split.sizes:
        rows = split.train[:size]
        classifier = fit(matrix[rows], labels[rows], weights_at(weights, rows))
        probabilities = classifier.probabilities(matrix[split.held_out])
        f1.append(measure(labels[split.held_out], probabilities, classifier.threshold).f1)
    return LearningCurve(split.sizes, tuple(f1), len(split.held_out))

"""F1 on a held-out fifth as the training set grows (the paper's section 2.3.2)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from sklearn.model_selection import train_test_split

from paraphrase.evaluation.cross_validation import Fold
from paraphrase.evaluation.metrics import measure
from paraphrase.systems.fitting import Fit, Weights, weights_at


@dataclass(frozen=True)
class LearningCurve:
    sizes: tuple[int, ...]
    f1: tuple[float, ...]
    held_out: int  # pairs
    grouped: bool  # whether they share no sentence with the training pairs


@dataclass(frozen=True, eq=False)
class CurveSplit:
    train: np.ndarray  # rows, shuffled: each point trains on the first `size` of them
    held_out: np.ndarray
    sizes: tuple[int, ...]
    grouped: bool


def curve_split(labels: np.ndarray, step: int, seed: int, grouped: Sequence[Fold] = ()) -> CurveSplit:
    """Holds out a fifth of the `grouped` folds, or without any a stratified fifth of the pairs.

    The last size is all that is left to train on, and sizes that hold one class only are left out.
    """
    if folds := grouped[: math.ceil(len(grouped) / 5)]:
        train = np.random.RandomState(seed).permutation(reduce(np.intersect1d, (train for train, _ in folds)))
        held_out = np.concatenate([held_out for _, held_out in folds])
    else:
        train, held_out = train_test_split(
            np.arange(len(labels)), test_size=max(2, math.ceil(len(labels) / 5)), stratify=labels, random_state=seed
        )
    positives = np.cumsum(labels[train])
    sizes = (*range(step, len(train), step), len(train))
    return CurveSplit(
        train, held_out, tuple(size for size in sizes if size and 0 < positives[size - 1] < size), bool(folds)
    )


def learning_curve(
    fit: Fit, matrix: np.ndarray, labels: np.ndarray, split: CurveSplit, weights: Weights = None
) -> LearningCurve:
    f1 = []
    for size in split.sizes:
        rows = split.train[:size]
        classifier = fit(matrix[rows], labels[rows], weights_at(weights, rows))
        probabilities = classifier.probabilities(matrix[split.held_out])
        f1.append(measure(labels[split.held_out], probabilities, classifier.threshold).f1)
    return LearningCurve(split.sizes, tuple(f1), len(split.held_out), split.grouped)

"""Turns log-odds that a classifier gave to pairs it never saw into calibrated probabilities and a threshold."""

from dataclasses import replace

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve

from paraphrase.evaluation.cross_validation import stratified_folds
from paraphrase.systems.classifiers import Classifier
from paraphrase.systems.fitting import fit_scaled_logistic

_INNER_FOLDS = 5
_LEAST_SLOPE = 0.01


def calibrate(logits: np.ndarray, labels: np.ndarray) -> Classifier:
    """Platt's scaling, as a classifier with one feature. His softened labels keep separable data from certainty."""
    positives, negatives = labels.sum(), (1 - labels).sum()
    targets = np.where(labels == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    model = LogisticRegression(C=1e4, solver="newton-cholesky", tol=1e-10).fit(
        np.tile(logits, 2)[:, None], np.repeat([1, 0], len(labels)), sample_weight=np.r_[targets, 1 - targets]
    )
    slope, shift = model.coef_.T, model.intercept_
    if slope.item() < _LEAST_SLOPE:  # by chance, on few pairs; the ranking must not be turned upside down
        slope = np.array([[_LEAST_SLOPE]])
        shift = np.array([logit(targets.mean()) - _LEAST_SLOPE * logits.mean()])
    scaling = Classifier("logistic", {"weights.0": slope, "bias.0": shift})
    precision, recall, _ = precision_recall_curve(labels, scaling.logits(logits[:, None]))
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
    # On calibrated probabilities, F1 is highest at half of its own best value. The cut that happened to reach that
    # value on these pairs would be far noisier.
    return replace(scaling, threshold=float(best / 2))


def fit_calibrated(matrix: np.ndarray, labels: np.ndarray, seed: int) -> Classifier:
    """A logistic regression whose calibration and threshold come from folds within these pairs."""
    whole = fit_scaled_logistic(matrix, labels)
    if (count := min(_INNER_FOLDS, np.bincount(labels).min())) < 2:
        return whole
    logits = np.zeros(len(labels))
    for train, held_out in stratified_folds(labels, count, seed):
        logits[held_out] = fit_scaled_logistic(matrix[train], labels[train]).logits(matrix[held_out])
    scaling = calibrate(logits, labels)
    slope, shift = scaling.arrays["weights.0"].item(), scaling.arrays["bias.0"]
    arrays = {"weights.0": slope * whole.arrays["weights.0"], "bias.0": slope * whole.arrays["bias.0"] + shift}
    return Classifier("logistic", arrays, scaling.threshold)

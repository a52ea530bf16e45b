"""Turns log-odds that a classifier gave to pairs it never saw into calibrated probabilities and a threshold."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve

from corpora.user_code import Code
from paraphrase.evaluation.cross_validation import stratified_folds
from paraphrase.systems.classifiers import Classifier
from paraphrase.systems.estimator import Estimator, fit_estimator
from paraphrase.systems.fitting import Fit, Weights, fit_scaled_logistic, weights_at

_INNER_FOLDS = 5
_LEAST_SLOPE = 0.01


def calibrate(logits: np.ndarray, labels: np.ndarray, weights: Weights = None) -> Classifier:
    """Platt's scaling, as a classifier with one feature. His softened labels keep separable data from certainty."""
    counts = np.ones(len(labels)) if weights is None else weights
    positives, negatives = counts[labels == 1].sum(), counts[labels == 0].sum()
    targets = np.where(labels == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    either_way = np.r_[counts * targets, counts * (1 - targets)]
    model = LogisticRegression(C=1e4, solver="newton-cholesky", tol=1e-10).fit(
        np.tile(logits, 2)[:, None], np.repeat([1, 0], len(labels)), sample_weight=either_way
    )
    slope, shift = model.coef_.T, model.intercept_
    if slope.item() < _LEAST_SLOPE:  # by chance, on few pairs; the ranking must not be turned upside down
        slope = np.array([[_LEAST_SLOPE]])
        shift = np.array(
            [logit(np.average(targets, weights=weights)) - _LEAST_SLOPE * np.average(logits, weights=weights)]
        )
    scaling = Classifier("logistic", {"weights.0": slope, "bias.0": shift})
    precision, recall, _ = precision_recall_curve(labels, scaling.logits(logits[:, None]), sample_weight=weights)
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
    # On calibrated probabilities, F1 is highest at half of its own best value. The cut that happened to reach that
    # value on these pairs would be far noisier.
    return replace(scaling, threshold=float(best / 2))


def fit_calibrated(matrix: np.ndarray, labels: np.ndarray, seed: int, weights: Weights = None) -> Classifier:
    """A logistic regression whose calibration and threshold come from folds within these pairs."""
    whole = fit_scaled_logistic(matrix, labels, weights)
    if not (scaling := _scaling_from_folds(fit_scaled_logistic, matrix, labels, seed, weights)):
        return whole
    slope, shift = scaling.arrays["weights.0"].item(), scaling.arrays["bias.0"]
    arrays = {"weights.0": slope * whole.arrays["weights.0"], "bias.0": slope * whole.arrays["bias.0"] + shift}
    return Classifier("logistic", arrays, scaling.threshold)


def fit_calibrated_estimator(
    code: Code, matrix: np.ndarray, labels: np.ndarray, seed: int, weights: Weights = None
) -> Estimator:
    """A user's estimator, calibrated as the regression is."""
    fit = partial(fit_estimator, code, seed)
    whole, scaling = fit(matrix, labels, weights), _scaling_from_folds(fit, matrix, labels, seed, weights)
    return replace(whole, scaling=scaling) if scaling else whole


def _scaling_from_folds(
    fit: Fit, matrix: np.ndarray, labels: np.ndarray, seed: int, weights: Weights
) -> Classifier | None:
    """None if a class has too few pairs for two folds."""
    if (count := min(_INNER_FOLDS, np.bincount(labels).min())) < 2:
        return None
    logits = np.zeros(len(labels))
    for train, held_out in stratified_folds(labels, count, seed):
        logits[held_out] = fit(matrix[train], labels[train], weights_at(weights, train)).logits(matrix[held_out])
    return calibrate(logits, labels, weights)

"""Turns log-odds that a classifier gave to pairs it never saw into calibrated probabilities and a threshold."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve

from corpora.user_code import Code
from paraphrase.evaluation.fits import Part, plain_part
from paraphrase.evaluation.thresholds import TOO_FEW, aimed, out_of_fold
from paraphrase.settings import DEFAULT_FITTING, Fitting, ThresholdSettings
from paraphrase.systems.classifiers import Classifier
from paraphrase.systems.estimator import Estimator, fit_estimator
from paraphrase.systems.fitting import Fit, Weights, fit_scaled_logistic, weights_at

_LEAST_SLOPE = 0.01


def calibrate(
    logits: np.ndarray, labels: np.ndarray, weights: Weights = None, aim: ThresholdSettings = DEFAULT_FITTING.threshold
) -> Classifier:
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
    if aim.precision is not None:
        return aimed(scaling, scaling.probabilities(logits[:, None]), labels, weights, aim)
    if aim.aim == "accuracy":
        return scaling  # on calibrated probabilities, accuracy is highest at 0.5
    precision, recall, _ = precision_recall_curve(labels, scaling.logits(logits[:, None]), sample_weight=weights)
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
    # On calibrated probabilities, F1 is highest at half of its own best value. The cut that happened to reach that
    # value on these pairs would be far noisier.
    return replace(scaling, threshold=float(best / 2))


def fit_calibrated(
    matrix: np.ndarray,
    labels: np.ndarray,
    seed: int,
    weights: Weights = None,
    fitting: Fitting = DEFAULT_FITTING,
    part: Part | None = None,
) -> Classifier:
    """A logistic regression whose calibration and threshold come from folds within `part`, or within all rows."""
    fit = partial(fit_scaled_logistic, penalty=fitting.classifier.penalty)
    part = part or plain_part(np.arange(len(labels)), labels, seed)
    whole = fit(matrix[part.rows], labels[part.rows], weights_at(weights, part.rows))
    if not part.inner:
        return replace(whole, missed_aim=TOO_FEW)
    return with_scaling(whole, scaling_from_folds(fit, matrix, labels, weights, part, fitting.threshold))


def with_scaling(whole: Classifier, scaling: Classifier) -> Classifier:
    """One regression that does the work of both, with the scaling's threshold."""
    slope, shift = scaling.arrays["weights.0"].item(), scaling.arrays["bias.0"]
    arrays = {"weights.0": slope * whole.arrays["weights.0"], "bias.0": slope * whole.arrays["bias.0"] + shift}
    return replace(scaling, arrays=arrays)


def fit_calibrated_estimator(
    code: Code,
    matrix: np.ndarray,
    labels: np.ndarray,
    seed: int,
    weights: Weights = None,
    fitting: Fitting = DEFAULT_FITTING,
    part: Part | None = None,
) -> Estimator:
    """A user's estimator, calibrated as the regression is."""
    fit = partial(fit_estimator, code, seed)
    part = part or plain_part(np.arange(len(labels)), labels, seed)
    whole = fit(matrix[part.rows], labels[part.rows], weights_at(weights, part.rows))
    if not part.inner:
        return replace(whole, scaling=replace(whole.scaling, missed_aim=TOO_FEW))
    return replace(whole, scaling=scaling_from_folds(fit, matrix, labels, weights, part, fitting.threshold))


def scaling_from_folds(
    fit: Fit, matrix: np.ndarray, labels: np.ndarray, weights: Weights, part: Part, aim: ThresholdSettings
) -> Classifier:
    """Only given pairs are held out, so added ones don't shift the probabilities towards their own labels."""

    def logits(train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        return fit(matrix[train], labels[train], weights_at(weights, train)).logits(matrix[held_out])

    return calibrate(out_of_fold(logits, part), labels[part.given], weights_at(weights, part.given), aim)

"""Fits scikit-learn's classifiers, by default as in the paper, calibrates them, and chooses their thresholds."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from paraphrase.classifiers import UNSCALED, Classifier
from paraphrase.estimator import Estimator
from paraphrase.features import entailment
from paraphrase.folds import Fold, Weights
from paraphrase.settings import ClassifierSettings, ThresholdSettings
from paraphrase.systems import ClassifierKind

_TOO_FEW = "a class had too few pairs to choose a threshold on, so it is 0.5"
_FEWEST = 10  # pairs above a threshold, for its precision to mean anything
_LEAST_SLOPE = 0.01
_AS_IN_THE_PAPER = ClassifierSettings()
DEFAULT_AIM = ThresholdSettings()


class Examples(NamedTuple):
    """What a classifier is fitted to."""

    values: np.ndarray  # features, (pairs, width), or scores, (pairs,)
    labels: np.ndarray
    weights: Weights = None

    def at(self, rows: np.ndarray) -> "Examples":
        return Examples(self.values[rows], self.labels[rows], None if self.weights is None else self.weights[rows])


def fit_classifier(
    kind: ClassifierKind, examples: Examples, seed: int, settings: ClassifierSettings = _AS_IN_THE_PAPER
) -> tuple[Classifier, bool]:
    """Returns the classifier, and whether it converged before scikit-learn's limit on iterations."""
    matrix, labels, weights = examples
    if kind == "entailment":
        return Classifier(kind, {}, entailment.THRESHOLD), True
    if kind == "forest":
        forest = RandomForestClassifier(
            settings.trees, max_depth=settings.max_depth, min_samples_leaf=settings.min_leaf, random_state=seed
        )
        forest.fit(matrix, labels, sample_weight=weights)
        return Classifier(kind, _tree_arrays(forest)), True
    if kind == "logistic" and settings.standardise:
        return fit_scaled_logistic(Examples(matrix.astype(np.float64), labels, weights), settings.penalty), True
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        if kind == "logistic":
            model = LogisticRegression(C=1 / settings.penalty)
            model.fit(matrix.astype(np.float64), labels, sample_weight=weights)
            layers = [(model.coef_.T, model.intercept_)]
        else:
            sizes = (settings.hidden_units,) * settings.hidden_layers
            model = MLPClassifier(sizes, alpha=settings.mlp_penalty, batch_size=min(32, len(labels)), random_state=seed)
            with _without_denormals():
                model.fit(matrix.astype(np.float32, copy=False), labels, sample_weight=weights)
            layers = list(zip(model.coefs_, model.intercepts_, strict=True))
    arrays: dict[str, np.ndarray] = {}
    for layer, (coefficients, bias) in enumerate(layers):
        arrays |= {f"weights.{layer}": np.ascontiguousarray(coefficients), f"bias.{layer}": bias}
    return Classifier(kind, arrays), bool(np.max(model.n_iter_) < model.max_iter)


def fit_scaled_logistic(examples: Examples, penalty: float = 1.0) -> Classifier:
    """Returns a regression on standardised features, with the scaling folded into its coefficients."""
    matrix, labels, weights = examples
    scaler = StandardScaler().fit(matrix, sample_weight=weights)
    # Newton's method ends at the optimum itself, so two machines agree on which pairs lie in a cascade's band.
    model = LogisticRegression(C=1 / penalty, solver="newton-cholesky", tol=1e-10)
    model.fit(scaler.transform(matrix), labels, sample_weight=weights)
    slopes = model.coef_.T / scaler.scale_[:, None]
    return Classifier("logistic", {"weights.0": slopes, "bias.0": model.intercept_ - scaler.mean_ @ slopes})


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Flushes denormals, on which a CPU is far slower. The weights and Adam moments of dead units decay into them.

    Only torch offers the switch, and it holds for the calling thread alone. Batches of 32 gain little from more.
    """
    import torch

    torch.set_flush_denormal(True)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        torch.set_flush_denormal(False)


def _tree_arrays(forest: RandomForestClassifier) -> dict[str, np.ndarray]:
    trees = [estimator.tree_ for estimator in forest.estimators_]
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    offsets = np.repeat(roots, sizes)
    left = np.concatenate([tree.children_left for tree in trees])
    right = np.concatenate([tree.children_right for tree in trees])
    shares = np.concatenate([tree.value[:, 0] for tree in trees])  # (nodes, classes)
    return {
        "roots": roots,
        "left": np.where(left < 0, -1, left + offsets),
        "right": np.where(right < 0, -1, right + offsets),
        "feature": np.concatenate([tree.feature for tree in trees]),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "probability": shares[:, 1] / shares.sum(axis=1),
    }


def aimed(classifier: Classifier, scores: Examples, aim: ThresholdSettings) -> Classifier:
    """Returns the classifier with the threshold that serves the aim best. For a precision, that has the most recall."""
    probabilities, labels, weights = scores
    counts = np.ones(len(labels)) if weights is None else weights
    values, places = np.unique(probabilities, return_inverse=True)

    def from_each_value_up(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(places, amounts)[::-1].cumsum()[::-1]

    hits, claimed = from_each_value_up(counts * (labels == 1)), from_each_value_up(counts)
    missed = ""
    if aim.precision is not None:
        has_enough = from_each_value_up(np.ones(len(labels))) >= min(_FEWEST, (labels == 1).sum())
        precision = np.where(has_enough, hits / claimed, -1)
        is_reached = precision >= aim.precision
        if is_reached.any():
            merit = np.where(is_reached & (hits == hits[is_reached].max()), precision, -1)
        else:
            merit = precision
            missed = f"no threshold reached precision {aim.precision:g} on held-out pairs, so the most precise is used"
    elif aim.aim == "accuracy":
        merit = hits - (claimed - hits)
    else:
        merit = 2 * hits / (claimed + hits[0])
    best = int(np.argmax(merit))
    halfway = (values[best] + (values[best - 1] if best else 0)) / 2
    threshold = min(halfway, np.nextafter(values[best], -1))  # a paraphrase lies above it
    return replace(classifier, threshold=float(threshold), missed_aim=missed)


def calibrate(scores: Examples, aim: ThresholdSettings = DEFAULT_AIM) -> Classifier:
    """Returns Platt's scaling of log-odds, as a classifier. His softened labels keep separable data from certainty."""
    logits, labels, weights = scores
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
        return aimed(scaling, Examples(scaling.probabilities(logits[:, None]), labels, weights), aim)
    if aim.aim == "accuracy":
        return scaling  # on calibrated probabilities, accuracy is highest at 0.5
    precision, recall, _ = precision_recall_curve(labels, scaling.logits(logits[:, None]), sample_weight=weights)
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
    # On calibrated probabilities, F1 is highest at half of its own best value. The cut that happened to reach that
    # value on these pairs would be far noisier.
    return replace(scaling, threshold=float(best / 2))


def fit_calibrated(
    fit: Callable[[Examples], Classifier | Estimator],
    examples: Examples,
    fold: Fold,
    aim: ThresholdSettings = DEFAULT_AIM,
) -> Classifier | Estimator:
    """Returns a regression or a user's estimator fitted to the fold, and calibrated on its inner folds."""
    return fit(examples.at(fold.rows)).calibrated(scaling_on_inner_folds(fit, examples, fold, aim))


def scaling_on_inner_folds(
    fit: Callable[[Examples], Classifier | Estimator], examples: Examples, fold: Fold, aim: ThresholdSettings
) -> Classifier:
    """Returns the calibration and the threshold for what `fit` makes of the fold."""

    def logits(inner: Fold) -> np.ndarray:
        return fit(examples.at(inner.rows)).logits(examples.values[inner.held_out])

    if not fold.inner:
        return replace(UNSCALED, missed_aim=_TOO_FEW)
    return calibrate(_inner_scores(logits, examples, fold), aim)


def aimed_on_inner_folds(
    classifier: Classifier,
    predict: Callable[[Fold], np.ndarray],
    examples: Examples,
    fold: Fold,
    aim: ThresholdSettings,
) -> Classifier:
    """Returns `classifier` with the threshold of its whole system, whose held-out probabilities `predict` gives."""
    if not fold.inner:
        return replace(classifier, threshold=0.5, missed_aim=_TOO_FEW)
    return aimed(classifier, _inner_scores(predict, examples, fold), aim)


def _inner_scores(predict: Callable[[Fold], np.ndarray], examples: Examples, fold: Fold) -> Examples:
    """Returns a score for each training pair, from the inner fold that held it out.

    Added pairs are never held out, so they don't shift the probabilities towards their labels.
    """
    scores = np.zeros(len(examples.labels))
    for inner in fold.inner:
        scores[inner.held_out] = predict(inner)
    return examples._replace(values=scores).at(fold.train)

"""Fits scikit-learn's classifiers. With the default settings, they are as the paper has them."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from corpora.user_code import Code
from paraphrase.classifiers import Classifier
from paraphrase.cross_validation import Fit, Part, Weights, plain_part, weights_at
from paraphrase.estimator import Estimator, fit_estimator
from paraphrase.features import entailment
from paraphrase.settings import DEFAULT_FITTING, ClassifierSettings, Fitting, ThresholdSettings
from paraphrase.systems import ClassifierKind

TOO_FEW = "a class had too few pairs to choose a threshold on, so it is 0.5"
_FEWEST = 10  # pairs above a threshold, for its precision to mean anything

_LEAST_SLOPE = 0.01


def fit_classifier(
    kind: ClassifierKind,
    matrix: np.ndarray,
    labels: np.ndarray,
    seed: int,
    weights: Weights = None,
    settings: ClassifierSettings = DEFAULT_FITTING.classifier,
) -> tuple[Classifier, bool]:
    """Returns the classifier, and whether it converged before scikit-learn's limit on iterations."""
    if kind == "entailment":
        return Classifier(kind, {}, entailment.THRESHOLD), True
    if kind == "forest":
        forest = RandomForestClassifier(
            settings.trees, max_depth=settings.max_depth, min_samples_leaf=settings.min_leaf, random_state=seed
        )
        forest.fit(matrix, labels, sample_weight=weights)
        return Classifier(kind, _tree_arrays(forest)), True
    if kind == "logistic" and settings.standardise:
        return fit_scaled_logistic(matrix.astype(np.float64), labels, weights, settings.penalty), True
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


def fit_scaled_logistic(
    matrix: np.ndarray, labels: np.ndarray, weights: Weights = None, penalty: float = 1.0
) -> Classifier:
    """Not the paper's: standardised features, with the scaling folded into the coefficients."""
    scaler = StandardScaler().fit(matrix, sample_weight=weights)
    # Newton's method ends at the optimum itself, so two machines agree on which pairs lie in a cascade's band.
    model = LogisticRegression(C=1 / penalty, solver="newton-cholesky", tol=1e-10)
    model.fit(scaler.transform(matrix), labels, sample_weight=weights)
    slopes = model.coef_.T / scaler.scale_[:, None]
    return Classifier("logistic", {"weights.0": slopes, "bias.0": model.intercept_ - scaler.mean_ @ slopes})


@contextmanager
def _without_denormals() -> Iterator[None]:
    """The weights and Adam moments of dead units decay into float32's denormal range, where a CPU is far slower.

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


Answer = Callable[[np.ndarray, np.ndarray], np.ndarray]  # rows to train on, rows to score → their scores


def out_of_fold(answer: Answer, part: Part) -> np.ndarray:
    """A score for each of the part's given pairs, from the inner fold that held it out."""
    scores = np.zeros(part.given.max() + 1)
    for train, held_out in part.inner:
        scores[held_out] = answer(train, held_out)
    return scores[part.given]


def aimed_on_folds(
    classifier: Classifier, answer: Answer, part: Part, labels: np.ndarray, weights: Weights, aim: ThresholdSettings
) -> Classifier:
    """`answer` gives the probabilities of the whole system, whose threshold `classifier` holds."""
    if not part.inner:
        return replace(classifier, threshold=0.5, missed_aim=TOO_FEW)
    return aimed(classifier, out_of_fold(answer, part), labels[part.given], weights_at(weights, part.given), aim)


def aimed(
    classifier: Classifier, probabilities: np.ndarray, labels: np.ndarray, weights: Weights, aim: ThresholdSettings
) -> Classifier:
    """With the threshold that serves the aim best on these pairs. For a precision, that is the one of most recall."""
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


def threshold_notes(missed_aims: Sequence[str]) -> list[str]:
    """From each fit's `missed_aim`. The last is the saved model's."""
    return [
        f"In {count} of {len(missed_aims)} fits, {'with' if why == missed_aims[-1] else 'but not'} the saved model's, "
        f"{why}."
        for why, count in Counter(filter(None, missed_aims)).items()
    ]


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

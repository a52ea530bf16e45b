"""Fits scikit-learn's classifiers. With the default settings, they are as the paper has them."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from paraphrase.features import entailment
from paraphrase.settings import DEFAULT_FITTING, ClassifierSettings
from paraphrase.systems.catalogue import ClassifierKind
from paraphrase.systems.classifiers import Classifier
from paraphrase.systems.estimator import Estimator

Weights = np.ndarray | None  # of the training pairs, (pairs,); None if all count alike
Fit = Callable[[np.ndarray, np.ndarray, Weights], Classifier | Estimator]  # features (pairs, width), labels (pairs,)


def weights_at(weights: Weights, rows: np.ndarray) -> Weights:
    return None if weights is None else weights[rows]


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

"""One system on one data set with one seed: the paper's whole evaluation, and the classifier to keep."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from corpora.values import Pair
from paraphrase.evaluation.cross_validation import CrossValidation, Fold, judge_folds, make_folds
from paraphrase.evaluation.densities import Density, score_density
from paraphrase.evaluation.learning_curve import LearningCurve, curve_split, learning_curve
from paraphrase.features.extraction import Features
from paraphrase.features.extractor import Feature
from paraphrase.settings import EvaluationSettings
from paraphrase.systems.catalogue import SCORES, System
from paraphrase.systems.classifiers import Classifier
from paraphrase.systems.fitting import Weights, fit_classifier, weights_at


@dataclass(frozen=True)
class Evaluation:
    """`dataclasses.asdict` turns this into JSON."""

    cv: CrossValidation
    grouped: CrossValidation | None  # None if turned off, or impossible: then a note says why
    weights: dict[str, float] | None  # a logistic regression's medians over the folds of `cv`
    curve: LearningCurve | None
    densities: dict[Feature, Density]  # for each score among the system's features
    notes: tuple[str, ...]
    band: dict[str, float] | None = None  # a cascade's: its edges, and the shares of pairs in it


def run_trial(
    system: System,
    pairs: Sequence[Pair],
    features: Features,
    seed: int,
    settings: EvaluationSettings,
    on_progress: Callable[[int, int], None] | None = None,
    weights: Weights = None,
) -> tuple[Evaluation, Classifier]:
    """Evaluates on `pairs`, which passed `check_labels`, then refits on all. `on_progress` counts the fits."""
    matrix, labels = features.matrix(system.features), np.array([pair.label for pair in pairs])
    assert len(matrix) == len(labels)
    folds = make_folds(pairs, labels, settings, seed)
    notes = [*features.notes, *folds.notes]
    split = curve_split(labels, settings.curve_step, seed) if settings.curve_step else None
    total = len(folds.stratified) + len(folds.grouped) + (len(split.sizes) if split else 0) + 1
    converged: list[bool] = []
    slopes: list[np.ndarray] = []  # of each logistic regression so far

    def fit(matrix: np.ndarray, labels: np.ndarray, weights: Weights) -> Classifier:
        classifier, has_converged = fit_classifier(system.classifier, matrix, labels, seed, weights)
        converged.append(has_converged)
        if classifier.kind == "logistic":
            slopes.append(classifier.arrays["weights.0"][:, 0])
        if on_progress:
            on_progress(len(converged), total)
        return classifier

    def cross_validate(some: list[Fold]) -> CrossValidation:
        answers = [
            fit(matrix[train], labels[train], weights_at(weights, train)).probabilities(matrix[held_out])
            for train, held_out in some
        ]
        return judge_folds(pairs, some, answers, [0.5] * len(some))

    cv = cross_validate(folds.stratified)
    medians = _by_feature(np.median(slopes, axis=0), system, features) if slopes else None
    grouped = cross_validate(folds.grouped) if folds.grouped else None
    curve = learning_curve(fit, matrix, labels, split, weights) if split else None
    classifier = fit(matrix, labels, weights)
    if not all(converged):
        notes.append(f"{converged.count(False)} of {total} fits stopped at scikit-learn's limit on iterations.")
    densities = {name: score_density(features.values[name][:, 0], labels) for name in system.features if name in SCORES}
    return Evaluation(cv, grouped, medians, curve, densities, tuple(notes)), classifier


def _by_feature(slopes: np.ndarray, system: System, features: Features) -> dict[str, float]:
    """Of the features that are one number. A user's may be hundreds, which no table could show."""
    named, column = {}, 0
    for name, values in [*((name, features.values[name]) for name in system.features), *features.own.items()]:
        if values.shape[1] == 1:
            named[name] = float(slopes[column])
        column += values.shape[1]
    return named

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
from paraphrase.systems.fitting import fit_classifier


@dataclass(frozen=True)
class Evaluation:
    """`dataclasses.asdict` turns this into JSON."""

    cv: CrossValidation
    grouped: CrossValidation | None  # None if turned off, or impossible: then a note says why
    weights: dict[Feature, float] | None  # a logistic regression's medians over the folds of `cv`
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
) -> tuple[Evaluation, Classifier]:
    """Evaluates on `pairs`, which passed `check_labels`, then refits on all. `on_progress` counts the fits."""
    matrix, labels = features.matrix(system.features), np.array([pair.label for pair in pairs])
    assert len(matrix) == len(labels)
    folds = make_folds(pairs, labels, settings, seed)
    notes = [*features.notes, *folds.notes]
    split = curve_split(labels, settings.curve_step, seed) if settings.curve_step else None
    total = len(folds.stratified) + len(folds.grouped) + (len(split.sizes) if split else 0) + 1
    converged: list[bool] = []
    weights: list[np.ndarray] = []  # of each logistic regression so far

    def fit(matrix: np.ndarray, labels: np.ndarray) -> Classifier:
        classifier, has_converged = fit_classifier(system.classifier, matrix, labels, seed)
        converged.append(has_converged)
        if classifier.kind == "logistic":
            weights.append(classifier.arrays["weights.0"][:, 0])
        if on_progress:
            on_progress(len(converged), total)
        return classifier

    def cross_validate(some: list[Fold]) -> CrossValidation:
        answers = [fit(matrix[train], labels[train]).probabilities(matrix[held_out]) for train, held_out in some]
        return judge_folds(pairs, some, answers, [0.5] * len(some))

    cv = cross_validate(folds.stratified)
    medians = dict(zip(system.features, np.median(weights, axis=0).tolist(), strict=True)) if weights else None
    grouped = cross_validate(folds.grouped) if folds.grouped else None
    curve = learning_curve(fit, matrix, labels, split) if split else None
    classifier = fit(matrix, labels)
    if not all(converged):
        notes.append(f"{converged.count(False)} of {total} fits stopped at scikit-learn's limit on iterations.")
    densities = {name: score_density(features.values[name][:, 0], labels) for name in system.features if name in SCORES}
    return Evaluation(cv, grouped, medians, curve, densities, tuple(notes)), classifier

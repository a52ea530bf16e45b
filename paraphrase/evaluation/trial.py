"""One system on one data set with one seed: the paper's whole evaluation, and the classifier to keep."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from paraphrase.evaluation.cross_validation import CrossValidation, judge_folds
from paraphrase.evaluation.densities import Density, score_density
from paraphrase.evaluation.fits import Fits, Part
from paraphrase.evaluation.learning_curve import LearningCurve, learning_curve
from paraphrase.evaluation.thresholds import aimed_on_folds, threshold_notes
from paraphrase.features.extraction import Features
from paraphrase.features.extractor import Feature
from paraphrase.settings import DEFAULT_FITTING, Fitting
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
    added: dict[str, int] | None = None  # by kind, the pairs that augmentation adds to the saved model's
    doubts: tuple[float, ...] = ()  # of a stack's veto, for each pair


def run_trial(
    system: System,
    fits: Fits,
    features: Features,
    on_progress: Callable[[int, int], None] | None = None,
    fitting: Fitting = DEFAULT_FITTING,
) -> tuple[Evaluation, Classifier]:
    """Evaluates, then refits on all pairs. `features` are those of `fits.pairs`. `on_progress` counts the fits."""
    matrix, labels, weights = features.matrix(system.features), fits.labels, fits.weights
    assert len(matrix) == len(labels)
    total = sum(1 + len(part.inner) for part in fits.parts) + (len(fits.curve.sizes) if fits.curve else 0)
    converged: list[bool] = []

    def fit(matrix: np.ndarray, labels: np.ndarray, weights: Weights) -> Classifier:
        fitted, has_converged = fit_classifier(
            system.classifier, matrix, labels, fits.seed, weights, fitting.classifier
        )
        converged.append(has_converged)
        if on_progress:
            on_progress(len(converged), total)
        return fitted

    def fit_rows(rows: np.ndarray) -> Classifier:
        return fit(matrix[rows], labels[rows], weights_at(weights, rows))

    def answer(train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        return fit_rows(train).probabilities(matrix[held_out])

    def fit_part(part: Part) -> Classifier:
        fitted = fit_rows(part.rows)
        if system.has_other_aim(fitting.threshold):
            return aimed_on_folds(fitted, answer, part, labels, weights, fitting.threshold)
        return fitted

    answers, thresholds, missed_aims, slopes = [], [], [], []
    for part, held_out in zip(fits.parts[:-1], fits.held_out[:-1], strict=True):
        classifier = fit_part(part)
        answers.append(classifier.probabilities(matrix[held_out]))
        thresholds.append(classifier.threshold)
        missed_aims.append(classifier.missed_aim)
        if classifier.kind == "logistic":
            slopes.append(classifier.arrays["weights.0"][:, 0])
    cv, grouped = judge_fits(fits, answers, thresholds)
    medians = _by_feature(np.median(slopes[: len(cv.folds)], axis=0), system, features) if slopes else None
    curve = learning_curve(fit, matrix, labels, fits.curve, weights) if fits.curve else None
    classifier = fit_part(fits.parts[-1])
    notes = [*features.notes, *fits.notes, *threshold_notes([*missed_aims, classifier.missed_aim])]
    if not all(converged):
        notes.append(f"{converged.count(False)} of {total} fits stopped at scikit-learn's limit on iterations.")
    given = len(fits.given)
    densities = {
        name: score_density(features.values[name][:given, 0], labels[:given])
        for name in system.features
        if name in SCORES
    }
    return Evaluation(cv, grouped, medians, curve, densities, tuple(notes), added=fits.added_counts), classifier


def judge_fits(
    fits: Fits, answers: list[np.ndarray], thresholds: list[float]
) -> tuple[CrossValidation, CrossValidation | None]:
    """The stratified folds and the grouped ones, from the probabilities and the threshold of each in turn."""
    folds, count = fits.folds, len(fits.folds.stratified)
    grouped = judge_folds(fits.given, folds.grouped, answers[count:], thresholds[count:]) if folds.grouped else None
    return judge_folds(fits.given, folds.stratified, answers[:count], thresholds[:count]), grouped


def _by_feature(slopes: np.ndarray, system: System, features: Features) -> dict[str, float]:
    """Of the features that are one number. A user's may be hundreds, which no table could show."""
    named, column = {}, 0
    for name, values in [*((name, features.values[name]) for name in system.features), *features.own.items()]:
        if values.shape[1] == 1:
            named[name] = float(slopes[column])
        column += values.shape[1]
    return named

"""How a score is distributed over paraphrases and over the other pairs (the paper's section 3.1.1)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from corpora.user_code import Code
from corpora.values import Pair
from paraphrase.augment import Augmenter
from paraphrase.classifiers import SLACK, Cascade, CheapFeatures, Classifier, as_scored, certain_of_copies
from paraphrase.cross_validation import (
    CrossValidation,
    Fits,
    LearningCurve,
    Part,
    Weights,
    judge_folds,
    learning_curve,
    weights_at,
)
from paraphrase.estimator import Estimator
from paraphrase.features.entailment import veto_level, vetoed
from paraphrase.features.extraction import Features, FeatureSource
from paraphrase.features.extractor import Extractor, Feature
from paraphrase.fitting import (
    aimed_on_folds,
    fit_calibrated,
    fit_calibrated_estimator,
    fit_classifier,
    fit_scaled_logistic,
    scaling_from_folds,
    threshold_notes,
    with_scaling,
)
from paraphrase.settings import DEFAULT_FITTING, EvaluationSettings, Fitting
from paraphrase.systems import COSTLY, SCORES, System

_BINS = 200


_FEWEST = 10  # of each class in a band, to fit a second stage to


@dataclass(frozen=True)
class Density:
    scores: tuple[float, ...]
    paraphrases: tuple[float, ...]  # the density at each score; it integrates to 1
    others: tuple[float, ...]


def score_density(scores: np.ndarray, labels: np.ndarray) -> Density:
    """A Gaussian kernel estimate, reflected at the ends: scores pile up against 1, and none lies beyond it."""
    edges = np.linspace(min(0.0, float(scores.min())), 1.0, _BINS + 1)

    def estimate(values: np.ndarray) -> tuple[float, ...]:
        histogram, _ = np.histogram(np.minimum(values, 1.0), edges, density=True)
        bandwidth = values.std() * len(values) ** -0.2 / (edges[1] - edges[0])  # Scott's rule, in bins
        return tuple(gaussian_filter1d(histogram, max(float(bandwidth), 1.0), mode="reflect").round(4).tolist())

    centres = ((edges[:-1] + edges[1:]) / 2).round(4)
    return Density(tuple(centres.tolist()), estimate(scores[labels == 1]), estimate(scores[labels == 0]))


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
    for name, values in [*((name, features.values[name]) for name in system.features), *features.custom.items()]:
        if values.shape[1] == 1:
            named[name] = float(slopes[column])
        column += values.shape[1]
    return named


@dataclass(frozen=True, eq=False)
class CascadeTrial:
    system: System
    extractor: Extractor
    evaluation: EvaluationSettings
    mistakes: float  # the share of the first stage's that the band holds, if the system has one
    seed: int
    estimator: Code | None = None  # a user's, in the place of a stack's regression
    weights: Weights = None
    fitting: Fitting = DEFAULT_FITTING
    augmenter: Augmenter | None = None

    @property
    def has_second_stage(self) -> bool:
        return self.system.cheap != self.system.features

    def fit_first(
        self, cheap: np.ndarray, labels: np.ndarray, weights: Weights, part: Part | None = None
    ) -> Classifier | Estimator:
        """To the rows of `part`, or else to all."""
        if self.estimator:
            return fit_calibrated_estimator(self.estimator, cheap, labels, self.seed, weights, self.fitting, part)
        if self.system.classifier == "stack":
            return fit_calibrated(cheap, labels, self.seed, weights, self.fitting, part)
        rows = part.rows if part else np.arange(len(labels))
        return self._regression(cheap[rows], labels[rows], weights_at(weights, rows))

    def _regression(self, matrix: np.ndarray, labels: np.ndarray, weights: Weights) -> Classifier:
        return fit_scaled_logistic(matrix, labels, weights, self.fitting.classifier.penalty)

    def costly_pairs(self, train: Sequence[Pair], others: Sequence[Pair], source: FeatureSource) -> list[Pair]:
        """Those in the band of any fold, and the `others` in that of the final model."""
        stages = _FirstStages(self, train, source)
        wanted = [as_scored(self.system.classifier, stages.fits.pairs[row]) for row in stages.in_any_band(SLACK)]
        if others:
            wanted += stages.cascades[-1].pairs_in_band(others, source(others, self.extractor.only(self.system.cheap)))
        return wanted

    def run(
        self, pairs: Sequence[Pair], source: FeatureSource, on_progress: Callable[[int, int], None] | None = None
    ) -> tuple[Evaluation, Cascade]:
        stages = _FirstStages(self, pairs, source, on_progress)
        fits, scored, given = stages.fits, stages.in_any_band(), len(pairs)
        notes, doubts = [*stages.notes], np.zeros(given)
        if "veto" in self.extractor.features:  # added pairs are never judged
            checked = source(pairs, self.extractor.only(["veto"], custom=False))
            notes, doubts = notes + checked.notes, checked.values["veto"][:, 0]
        costly = np.full((len(fits.pairs), len(COSTLY)), np.nan)
        if self.has_second_stage:
            shown = [as_scored(self.system.classifier, fits.pairs[row]) for row in scored]
            features = source(shown, self.extractor.only(COSTLY, custom=False))
            costly[scored] = features.matrix(COSTLY)
            notes += features.notes
        notes += fits.notes
        if self.has_second_stage and (empty := sum(not cascade.band for cascade in stages.cascades)):
            notes.append(
                f"In {empty} of {len(fits.parts)} fits the first stage decides all, as its band had too few pairs to "
                f"learn from ({_FEWEST} of each class)."
            )

        cascades, answers, shares = [], [], []
        for part, held_out, cascade in zip(fits.parts, fits.held_out, stages.cascades, strict=True):
            cheap = stages.cheap.matrix(cascade.frequencies)
            if len(rows := part.rows[cascade.uncertain(cheap[part.rows])]):
                matrix = cascade.second_features(cheap[rows], costly[rows])
                second = self._regression(matrix, fits.labels[rows], weights_at(fits.weights, rows))
                cascade = replace(cascade, second=second)
            if self.has_second_stage and self.system.has_other_aim(self.fitting.threshold):
                cascade = self._aimed(cascade, fits, part, cheap, costly)
            cascade = replace(cascade, veto_level=veto_level(doubts[part.given], fits.labels[part.given]))
            cascades.append(cascade)
            probabilities = cascade.probabilities(cheap[held_out], costly[held_out].__getitem__)
            probabilities = vetoed(probabilities, doubts[held_out], cascade.veto_level)
            answers.append(certain_of_copies(probabilities, (pairs[row] for row in held_out)))
            shares.append(int(cascade.uncertain(cheap[held_out]).sum()) / given)

        final = cascades[-1]
        cv, grouped = judge_fits(fits, answers[:-1], [cascade.threshold for cascade in cascades[:-1]])
        edge, share_scored = 1 / (1 + math.exp(-final.band)), int((scored < given).sum()) / given
        band = {"low": 1 - edge, "high": edge, "held_out": sum(shares[: len(cv.folds)]), "scored": share_scored}
        evaluation = Evaluation(
            cv=cv,
            grouped=grouped,
            weights=None,
            curve=self._curve(stages),
            densities={"source_cosine": score_density(stages.cheap.cosines[:given], fits.labels[:given])},
            notes=(*notes, *threshold_notes([cascade.first.missed_aim for cascade in cascades])),
            band=band if self.has_second_stage else None,
            added=fits.added_counts,
            doubts=tuple(doubts.tolist()),
        )
        return evaluation, final

    def _aimed(self, cascade: Cascade, fits: Fits, part: Part, cheap: np.ndarray, costly: np.ndarray) -> Cascade:
        """With a threshold for both stages together, which are fitted anew in each inner fold.

        The same pairs lie in the band as in the outer fit, since only those have costly features.
        """
        labels, weights = fits.labels, fits.weights
        in_band = np.zeros(len(labels), bool)
        in_band[part.rows] = cascade.uncertain(cheap[part.rows])
        scaling = None
        if self.system.is_calibrated and part.inner:
            scaling = scaling_from_folds(self._regression, cheap, labels, weights, part, self.fitting.threshold)

        def answer(train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
            first = self._regression(cheap[train], labels[train], weights_at(weights, train))
            inner = replace(cascade, first=with_scaling(first, scaling) if scaling else first)
            probabilities = inner.first.probabilities(cheap[held_out])
            rows, judged = train[in_band[train]], held_out[in_band[held_out]]
            if len(judged) and len(set(labels[rows])) == 2:
                matrix = inner.second_features(cheap[rows], costly[rows])
                second = self._regression(matrix, labels[rows], weights_at(weights, rows))
                shown = inner.second_features(cheap[judged], costly[judged])
                probabilities[in_band[held_out]] = second.probabilities(shown)
            return probabilities

        assert isinstance(cascade.first, Classifier), "a user's estimator has no second stage"
        return replace(
            cascade, first=aimed_on_folds(cascade.first, answer, part, labels, weights, self.fitting.threshold)
        )

    def _curve(self, stages: "_FirstStages") -> LearningCurve | None:
        """There is none with a second stage: the bands of the smallest fits would take in most pairs."""
        if self.has_second_stage or not (split := stages.fits.curve):
            return None
        cheap = stages.cheap.matrix(stages.cheap.lexical.frequencies(split.train))
        return learning_curve(self.fit_first, cheap, stages.fits.labels, split, self.weights)


class _FirstStages:
    """One for each fold, and a last one for all pairs."""

    def __init__(
        self,
        trial: CascadeTrial,
        pairs: Sequence[Pair],
        source: FeatureSource,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> None:
        inner = trial.system.needs_inner_folds(trial.fitting.threshold)
        self.fits = fits = Fits(pairs, trial.evaluation, trial.seed, trial.weights, trial.augmenter, inner_folds=inner)
        features = source(fits.pairs, trial.extractor.only(trial.system.cheap).without_veto())
        self.cheap, self.notes = CheapFeatures(trial.system.classifier, fits.pairs, features), features.notes
        self.cascades: list[Cascade] = []
        self._margins = np.full(len(fits.pairs), np.inf)  # how far each pair is outside the nearest band
        for part, held_out in zip(fits.parts, fits.held_out, strict=True):
            frequencies = self.cheap.lexical.frequencies(part.given)
            cheap = self.cheap.matrix(frequencies)
            first = trial.fit_first(cheap, fits.labels, fits.weights, part)
            band = math.inf if trial.has_second_stage else 0.0
            if trial.system.has_band:
                band = choose_band(first.logits(cheap[part.given]), fits.labels[part.given], trial.mistakes)
            self.cascades.append(Cascade(trial.system.classifier, frequencies, first, band))
            if band:
                met = np.concatenate([part.rows, held_out])
                self._margins[met] = np.minimum(self._margins[met], np.abs(first.logits(cheap[met])) - band)
            if on_progress:
                on_progress(len(self.cascades), len(fits.parts))

    def in_any_band(self, slack: float = 0.0) -> np.ndarray:
        return np.flatnonzero(self._margins < slack)


def choose_band(logits: np.ndarray, labels: np.ndarray, mistakes: float) -> float:
    """The narrowest band that holds this share of the mistakes, or 0 if it has too few pairs to learn from."""
    wrong = np.sort(np.abs(logits[(logits > 0) != labels]))
    if not (count := math.ceil(mistakes * len(wrong))):
        return 0.0
    band = float(wrong[count - 1]) + SLACK
    return band if np.bincount(labels[np.abs(logits) < band], minlength=2).min() >= _FEWEST else 0.0

"""Fits and cross-validates a cascade or a stack. All that is fitted comes from each fold's training pairs alone.

The band needs no costly feature, so `costly_pairs` can say beforehand which pairs a trial will want them for.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from corpora.user_code import Code
from corpora.values import Pair
from paraphrase.evaluation.calibration import fit_calibrated, fit_calibrated_estimator
from paraphrase.evaluation.cross_validation import Fold, judge_folds, make_folds
from paraphrase.evaluation.densities import score_density
from paraphrase.evaluation.learning_curve import LearningCurve, curve_split, learning_curve
from paraphrase.evaluation.trial import Evaluation
from paraphrase.features.extraction import FeatureSource
from paraphrase.features.extractor import Extractor
from paraphrase.settings import EvaluationSettings
from paraphrase.systems.cascade import SLACK, Cascade, Cheap, as_scored
from paraphrase.systems.catalogue import COSTLY, System
from paraphrase.systems.classifiers import Classifier, certain_of_copies
from paraphrase.systems.estimator import Estimator
from paraphrase.systems.fitting import Weights, fit_scaled_logistic, weights_at

_FEWEST = 10  # of each class in a band, to fit a second stage to


@dataclass(frozen=True, eq=False)
class CascadeTrial:
    system: System
    extractor: Extractor
    evaluation: EvaluationSettings
    mistakes: float  # the share of the first stage's that the band holds, if the system has one
    seed: int
    estimator: Code | None = None  # a user's, in the place of a stack's regression
    weights: Weights = None

    @property
    def has_second_stage(self) -> bool:
        return self.system.cheap != self.system.features

    def fit_first(self, cheap: np.ndarray, labels: np.ndarray, weights: Weights) -> Classifier | Estimator:
        if self.estimator:
            return fit_calibrated_estimator(self.estimator, cheap, labels, self.seed, weights)
        if self.system.classifier == "stack":
            return fit_calibrated(cheap, labels, self.seed, weights)
        return fit_scaled_logistic(cheap, labels, weights)

    def costly_pairs(self, train: Sequence[Pair], others: Sequence[Pair], source: FeatureSource) -> list[Pair]:
        """Those in the band of any fold, and the `others` in that of the final model."""
        stages = _FirstStages(self, train, source)
        wanted = [as_scored(self.system.classifier, train[row]) for row in stages.in_any_band(SLACK)]
        if others:
            wanted += stages.cascades[-1].pairs_in_band(others, source(others, self.extractor.only(self.system.cheap)))
        return wanted

    def run(
        self, pairs: Sequence[Pair], source: FeatureSource, on_progress: Callable[[int, int], None] | None = None
    ) -> tuple[Evaluation, Cascade]:
        stages = _FirstStages(self, pairs, source, on_progress)
        labels, scored, folds = stages.labels, stages.in_any_band(), stages.folds
        notes = [*stages.notes]
        costly = np.full((len(pairs), len(COSTLY)), np.nan)
        if self.has_second_stage:
            shown = [as_scored(self.system.classifier, pairs[row]) for row in scored]
            features = source(shown, self.extractor.only(COSTLY, own=False))
            costly[scored] = features.matrix(COSTLY)
            notes += features.notes
        notes += folds.notes
        if self.has_second_stage and (empty := sum(not cascade.band for cascade in stages.cascades)):
            notes.append(
                f"In {empty} of {len(stages.fits)} fits the first stage decides all, as its band had too few pairs to "
                f"learn from ({_FEWEST} of each class)."
            )

        cascades, answers, shares = [], [], []
        for (train, held_out), cascade in zip(stages.fits, stages.cascades, strict=True):
            cheap = stages.cheap.matrix(cascade.frequencies)
            if len(rows := train[cascade.uncertain(cheap[train])]):
                matrix = cascade.second_features(cheap[rows], costly[rows])
                second = fit_scaled_logistic(matrix, labels[rows], weights_at(self.weights, rows))
                cascade = replace(cascade, second=second)
            cascades.append(cascade)
            probabilities = cascade.probabilities(cheap[held_out], costly[held_out].__getitem__)
            answers.append(certain_of_copies(probabilities, (pairs[row] for row in held_out)))
            shares.append(int(cascade.uncertain(cheap[held_out]).sum()) / len(pairs))

        final, thresholds = cascades[-1], [cascade.threshold for cascade in cascades]
        count, edge = len(folds.stratified), 1 / (1 + math.exp(-final.band))
        band = {"low": 1 - edge, "high": edge, "held_out": sum(shares[:count]), "scored": len(scored) / len(pairs)}
        grouped = judge_folds(pairs, folds.grouped, answers[count:-1], thresholds[count:-1]) if folds.grouped else None
        evaluation = Evaluation(
            cv=judge_folds(pairs, folds.stratified, answers[:count], thresholds[:count]),
            grouped=grouped,
            weights=None,
            curve=self._curve(stages),
            densities={"source_cosine": score_density(stages.cheap.cosines, labels)},
            notes=tuple(notes),
            band=band if self.has_second_stage else None,
        )
        return evaluation, final

    def _curve(self, stages: "_FirstStages") -> LearningCurve | None:
        """There is none with a second stage: the bands of the smallest fits would take in most pairs."""
        if self.has_second_stage or not self.evaluation.curve_step:
            return None
        split = curve_split(stages.labels, self.evaluation.curve_step, self.seed)
        cheap = stages.cheap.matrix(stages.cheap.lexical.frequencies(split.train))
        return learning_curve(self.fit_first, cheap, stages.labels, split, self.weights)


class _FirstStages:
    """One for each fold, and a last one for all pairs."""

    def __init__(
        self,
        trial: CascadeTrial,
        pairs: Sequence[Pair],
        source: FeatureSource,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> None:
        self.labels = np.array([pair.label for pair in pairs])
        self.folds = make_folds(pairs, self.labels, trial.evaluation, trial.seed)
        features = source(pairs, trial.extractor.only(trial.system.cheap))
        self.cheap, self.notes = Cheap(trial.system.classifier, pairs, features), features.notes
        self.fits: list[Fold] = [*self.folds.stratified, *self.folds.grouped, (np.arange(len(pairs)), np.arange(0))]
        self.cascades: list[Cascade] = []
        self._margins = np.full(len(pairs), np.inf)  # how far each pair is outside the nearest band
        for train, _ in self.fits:
            frequencies = self.cheap.lexical.frequencies(train)
            cheap = self.cheap.matrix(frequencies)
            first = trial.fit_first(cheap[train], self.labels[train], weights_at(trial.weights, train))
            band = math.inf if trial.has_second_stage else 0.0
            if trial.system.has_band:
                band = choose_band(first.logits(cheap[train]), self.labels[train], trial.mistakes)
            self.cascades.append(Cascade(trial.system.classifier, frequencies, first, band))
            if band:
                self._margins = np.minimum(self._margins, np.abs(first.logits(cheap)) - band)
            if on_progress:
                on_progress(len(self.cascades), len(self.fits))

    def in_any_band(self, slack: float = 0.0) -> np.ndarray:
        return np.flatnonzero(self._margins < slack)


def choose_band(logits: np.ndarray, labels: np.ndarray, mistakes: float) -> float:
    """The narrowest band that holds this share of the mistakes, or 0 if it has too few pairs to learn from."""
    wrong = np.sort(np.abs(logits[(logits > 0) != labels]))
    if not (count := math.ceil(mistakes * len(wrong))):
        return 0.0
    band = float(wrong[count - 1]) + SLACK
    return band if np.bincount(labels[np.abs(logits) < band], minlength=2).min() >= _FEWEST else 0.0

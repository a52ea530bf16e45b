"""Fits and cross-validates a cascade. Term weights, band and both stages come from each fold's training pairs alone.

The band needs no costly feature, so `costly_pairs` can say beforehand which pairs a trial will want them for.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from corpora.values import Pair
from paraphrase.cascade import Cascade, cheap_matrix
from paraphrase.cross_validation import Fold, Folds, judge_folds, make_folds
from paraphrase.densities import score_density
from paraphrase.extractor import Extractor
from paraphrase.features import FeatureSource
from paraphrase.fitting import fit_scaled_logistic
from paraphrase.lexical import Lexical
from paraphrase.settings import EvaluationSettings
from paraphrase.systems import CHEAP, COSTLY
from paraphrase.trial import Evaluation

_FEWEST = 10  # of each class in a band, to fit a second stage to
_SLACK = 1e-3  # in log-odds: the machine that runs the trial may round otherwise than the one that planned it


@dataclass(frozen=True)
class CascadeTrial:
    extractor: Extractor
    evaluation: EvaluationSettings
    mistakes: float | None  # the share of the first stage's that the band holds; None: it holds every pair
    seed: int

    def costly_pairs(self, train: Sequence[Pair], others: Sequence[Pair], source: FeatureSource) -> list[Pair]:
        """Those in the band of any fold, and the `others` in that of the final model."""
        stages = _FirstStages(self, train, source)
        wanted = [train[row] for row in stages.in_any_band(_SLACK)]
        if others:
            final = stages.cascades[-1]
            cosines = source(others, self.extractor.only(CHEAP)).matrix(CHEAP)
            uncertain = final.uncertain(cheap_matrix(Lexical(others), final.frequencies, cosines), _SLACK)
            wanted += [others[row] for row in np.flatnonzero(uncertain).tolist()]
        return wanted

    def run(
        self, pairs: Sequence[Pair], source: FeatureSource, on_progress: Callable[[int, int], None] | None = None
    ) -> tuple[Evaluation, Cascade]:
        """There is no learning curve: the bands of its smallest fits would take in most pairs."""
        stages = _FirstStages(self, pairs, source)
        labels, scored = stages.labels, stages.in_any_band()
        features = source([pairs[row] for row in scored], self.extractor.only(COSTLY))
        costly = np.full((len(pairs), len(COSTLY)), np.nan)
        costly[scored] = features.matrix(COSTLY)

        answers, shares = [], []
        for (train, held_out), cascade, cheap in zip(stages.fits, stages.cascades, stages.matrices, strict=True):
            if len(rows := train[cascade.uncertain(cheap[train])]):
                second = fit_scaled_logistic(np.hstack([cheap[rows], costly[rows]]), labels[rows])
                cascade = replace(cascade, second=second)
            answers.append(cascade.probabilities(cheap[held_out], costly[held_out].__getitem__))
            shares.append(int(cascade.uncertain(cheap[held_out]).sum()) / len(pairs))
            if on_progress:
                on_progress(len(answers), len(stages.fits))

        folds, count = stages.folds, len(stages.folds.stratified)
        notes = [*stages.features.notes, *features.notes, *folds.notes]
        if empty := sum(not fitted.band for fitted in stages.cascades):
            notes.append(
                f"In {empty} of {len(stages.fits)} fits the first stage decides all, as its band had too few pairs to "
                f"learn from ({_FEWEST} of each class)."
            )
        edge = 1 / (1 + math.exp(-cascade.band))
        evaluation = Evaluation(
            cv=judge_folds(pairs, labels, folds.stratified, answers[:count]),
            grouped=judge_folds(pairs, labels, folds.grouped, answers[count:-1]) if folds.grouped else None,
            weights=None,
            curve=None,
            densities={name: score_density(stages.features.values[name][:, 0], labels) for name in CHEAP},
            notes=tuple(notes),
            band={"low": 1 - edge, "high": edge, "held_out": sum(shares[:count]), "scored": len(scored) / len(pairs)},
        )
        return evaluation, cascade


class _FirstStages:
    """One for each fold, and a last one for all pairs."""

    def __init__(self, trial: CascadeTrial, pairs: Sequence[Pair], source: FeatureSource) -> None:
        self.labels = np.array([pair.label for pair in pairs])
        self.folds: Folds = make_folds(pairs, self.labels, trial.evaluation, trial.seed)
        self.features = source(pairs, trial.extractor.only(CHEAP))
        self.fits: list[Fold] = [*self.folds.stratified, *self.folds.grouped, (np.arange(len(pairs)), np.arange(0))]
        self.cascades: list[Cascade] = []
        self.matrices: list[np.ndarray] = []  # of all pairs, under each one's term weights
        lexical = Lexical(pairs)
        for train, _ in self.fits:
            frequencies = lexical.frequencies(train)
            cheap = cheap_matrix(lexical, frequencies, self.features.matrix(CHEAP))
            first = fit_scaled_logistic(cheap[train], self.labels[train])
            band = choose_band(first.logits(cheap[train]), self.labels[train], trial.mistakes)
            self.cascades.append(Cascade(frequencies, first, band))
            self.matrices.append(cheap)

    def in_any_band(self, slack: float = 0.0) -> np.ndarray:
        bands = [cascade.uncertain(cheap, slack) for cascade, cheap in zip(self.cascades, self.matrices, strict=True)]
        return np.flatnonzero(np.any(bands, axis=0))


def choose_band(logits: np.ndarray, labels: np.ndarray, mistakes: float | None) -> float:
    """The narrowest band that holds this share of the mistakes, or 0 if it has too few pairs to learn from."""
    if mistakes is None:
        return math.inf
    wrong = np.sort(np.abs(logits[(logits > 0) != labels]))
    if not (count := math.ceil(mistakes * len(wrong))):
        return 0.0
    band = float(wrong[count - 1]) + _SLACK
    return band if np.bincount(labels[np.abs(logits) < band], minlength=2).min() >= _FEWEST else 0.0

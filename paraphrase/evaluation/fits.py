"""What each fit of a trial trains on: one for each fold, and a last one for the model to keep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from corpora.values import Pair
from paraphrase.augmentation.augmenter import Augmenter
from paraphrase.evaluation.cross_validation import Fold, make_folds, stratified_folds
from paraphrase.evaluation.learning_curve import CurveSplit, curve_split
from paraphrase.settings import EvaluationSettings
from paraphrase.systems.fitting import Weights

_INNER_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Part:
    """The rows of one fit."""

    given: np.ndarray  # its training pairs
    rows: np.ndarray  # those, and the pairs added to them
    inner: list[Fold]  # folds of `given`, to calibrate and to choose a threshold; none if a class has under two pairs


def plain_part(given: np.ndarray, labels: np.ndarray, seed: int) -> Part:
    count = min(_INNER_FOLDS, np.bincount(labels[given]).min())
    folds = stratified_folds(labels[given], count, seed) if count >= 2 else []
    return Part(given, given, [(given[train], given[held_out]) for train, held_out in folds])


class Fits:
    """`pairs`, `labels` and `weights` have the given pairs first, and then every pair that any fit adds."""

    def __init__(
        self,
        given: Sequence[Pair],
        settings: EvaluationSettings,
        seed: int,
        weights: Weights = None,
        augmenter: Augmenter | None = None,
        *,
        inner_folds: bool = False,
    ) -> None:
        self.given, self.seed = given, seed
        labels = np.array([pair.label for pair in given])
        self.folds = make_folds(given, labels, settings, seed)
        self.notes = list(self.folds.notes)
        everything = np.arange(len(given))
        folds = [*self.folds.stratified, *self.folds.grouped, (everything, np.arange(0))]
        self.held_out = [held_out for _, held_out in folds]
        self.parts = [plain_part(train, labels, seed) if inner_folds else Part(train, train, []) for train, _ in folds]

        # Each point of a curve would add other pairs, and all of those would need features.
        self.curve: CurveSplit | None = None
        if settings.curve_step and not augmenter:
            grouped = self.folds.grouped if settings.grouped_curve else []
            self.curve = curve_split(labels, settings.curve_step, seed, grouped)

        self._given_weights = weights
        self._row_of: dict[tuple[Pair, float], int] = {}  # by an added pair and its weight
        self.added_counts = augmenter.counts(everything) if augmenter else None
        if augmenter:
            self.parts = [self._augmented(part, augmenter) for part in self.parts]
            self.notes += augmenter.notes(everything)
        self.pairs = [*given, *(pair for pair, _ in self._row_of)]
        self.labels = np.array([pair.label for pair in self.pairs])
        self.weights = None if weights is None else np.array([*weights, *(weight for _, weight in self._row_of)])

    def _augmented(self, part: Part, augmenter: Augmenter) -> Part:
        def with_added(rows: np.ndarray) -> np.ndarray:
            keys = [(one.pair, one.weight(self._given_weights)) for one in augmenter.added(rows)]
            added = [self._row_of.setdefault(key, len(self.given) + len(self._row_of)) for key in keys]
            return np.concatenate([rows, np.array(added, int)])

        inner = [(with_added(train), held_out) for train, held_out in part.inner]
        return replace(part, rows=with_added(part.given), inner=inner)

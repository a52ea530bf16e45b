"""Cross-validation on stratified folds (the paper's section 2.3.1) and on folds that share no sentence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import reduce

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, train_test_split

from corpora.groups import group_numbers, in_proportion
from corpora.values import Pair
from paraphrase.augment import Augmenter
from paraphrase.classifiers import Classifier
from paraphrase.estimator import Estimator
from paraphrase.metrics import Metrics, measure
from paraphrase.settings import EvaluationSettings

_INNER_FOLDS = 5


Fold = tuple[np.ndarray, np.ndarray]  # the rows to train on, and the rows held out


class NoGroupedFolds(Exception):
    """These pairs can't be divided so that no sentence is in two parts. The message says why."""


@dataclass(frozen=True)
class Overlap:
    """Shares of the held-out pairs, over all folds, whose sentences their classifier met in training."""

    first: float  # its first sentence is the first sentence of a training pair
    either: float  # one of its sentences or both, on either side of a training pair
    both: float


@dataclass(frozen=True)
class CrossValidation:
    medians: Metrics  # each metric's own, so the four need not come from one fold
    folds: tuple[Metrics, ...]
    overlap: Overlap
    fold_of: tuple[int, ...]  # for each pair, the fold that held it out, or -1 if none did
    probabilities: tuple[float, ...]  # for each pair, from that fold's classifier
    thresholds: tuple[float, ...]  # each fold's

    @property
    def rows(self) -> np.ndarray:
        """The pairs that a fold held out."""
        return np.flatnonzero(np.array(self.fold_of) >= 0)

    @property
    def answers(self) -> np.ndarray:
        """Whether each of `rows` is taken for a paraphrase."""
        return (np.array(self.probabilities) > np.take(self.thresholds, self.fold_of))[self.rows]


@dataclass(frozen=True)
class Folds:
    stratified: list[Fold]
    grouped: list[Fold]  # empty if turned off, or impossible: then a note says why
    notes: tuple[str, ...] = ()


def make_folds(pairs: Sequence[Pair], labels: np.ndarray, settings: EvaluationSettings, seed: int) -> Folds:
    """These depend on the pairs and the seed alone, so systems are compared on the same ones."""
    stratified = stratified_folds(labels, settings.folds, seed)
    if not settings.grouped:
        return Folds(stratified, [])
    try:
        grouped = grouped_folds(pairs, labels, settings.folds, seed)
    except NoGroupedFolds as reason:
        return Folds(stratified, [], (f"No grouped cross-validation: {reason}.",))
    left_out = len(pairs) - sum(len(held_out) for _, held_out in grouped)
    return Folds(stratified, grouped, left_out_notes("The grouped folds", left_out, len(pairs)))


def left_out_notes(parts: str, left_out: int, pairs: int) -> tuple[str, ...]:
    note = (
        f"{parts} leave out {left_out} of {pairs} pairs. Shared sentences connect too many, so the sentences were "
        "divided. Pairs that cross are not judged, nor are those that would change the share of paraphrases."
    )
    return (note,) if left_out else ()


def stratified_folds(labels: np.ndarray, count: int, seed: int) -> list[Fold]:
    return list(StratifiedKFold(count, shuffle=True, random_state=seed).split(labels, labels))


def grouped_folds(pairs: Sequence[Pair], labels: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Folds that train on no pair of a held-out pair's group, as evenly stratified as that allows.

    A group that is larger than a fold is judged in several, and none of those trains on it.
    """
    groups = groups_to_hold_out(pairs, labels)
    judged = rows_to_judge(np.flatnonzero(groups[:, 0] == groups[:, 1]), groups, labels, seed)
    slices, sizes = groups[judged, 0], np.bincount(groups[judged, 0])
    for group in np.flatnonzero(sizes * count > len(judged)):
        places = np.flatnonzero(slices == group)
        parts = math.ceil(len(places) * count / len(judged))
        by_label = places[np.argsort(labels[judged[places]], kind="stable")]
        slices[by_label] = slices.max() + 1 + np.arange(len(places)) % parts
    for label, kind in ((1, "positive"), (0, "negative")):
        if (found := len(set(slices[labels[judged] == label]))) < count:
            raise NoGroupedFolds(f"the {kind} pairs make fewer groups ({found}) than folds ({count})")
    folds = []
    for places in dealt(slices, labels[judged], count, seed):
        held_out = judged[places]
        folds.append((np.flatnonzero(~np.isin(groups, groups[held_out]).any(axis=1)), held_out))
    # F1 means nothing on a fold without positives.
    if not all(labels[held_out].any() and has_both_classes(labels[train]) for train, held_out in folds):
        raise NoGroupedFolds(f"the groups of connected pairs don't make {count} folds that each have both classes")
    return folds


def groups_to_hold_out(pairs: Sequence[Pair], labels: np.ndarray) -> np.ndarray:
    """Returns `group_numbers`. A component of most pairs is cut as finely as leaves a tenth of all to judge."""
    for piece in (1 / 8, 1 / 4, 1 / 2):
        groups = group_numbers(pairs, piece=piece)
        if 10 * len(in_proportion(np.flatnonzero(groups[:, 0] == groups[:, 1]), labels)) >= len(pairs):
            break
    return groups


def rows_to_judge(rows: np.ndarray, groups: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Returns `rows`, or where pairs cross between groups, as many as have the data's share of paraphrases."""
    if (groups[:, 0] == groups[:, 1]).all():
        return rows
    return in_proportion(np.random.RandomState(seed).permutation(rows), labels)


def dealt(groups: np.ndarray, labels: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    """Returns the places of `count` sets of whole groups, as alike in size and labels as they can be."""
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    return [places for _, places in splitter.split(labels, labels, groups)]


def has_both_classes(labels: np.ndarray) -> bool:
    return bool(labels.any() and not labels.all())


def judge_folds(
    pairs: Sequence[Pair], folds: Sequence[Fold], answers: Sequence[np.ndarray], thresholds: Sequence[float]
) -> CrossValidation:
    """`answers` has the probabilities of each fold's held-out pairs."""
    labels = np.array([pair.label for pair in pairs])
    probabilities, fold_of = np.zeros(len(labels)), np.full(len(labels), -1)
    metrics = []
    for number, ((_, held_out), answer) in enumerate(zip(folds, answers, strict=True)):
        probabilities[held_out], fold_of[held_out] = answer, number
        metrics.append(measure(labels[held_out], answer, thresholds[number]))
    return CrossValidation(
        medians=Metrics(*np.median([astuple(fold) for fold in metrics], axis=0).tolist()),
        folds=tuple(metrics),
        overlap=sentence_overlap(pairs, folds),
        fold_of=tuple(fold_of.tolist()),
        probabilities=tuple(probabilities.tolist()),
        thresholds=tuple(thresholds),
    )


def sentence_overlap(pairs: Sequence[Pair], folds: Sequence[Fold]) -> Overlap:
    met = []  # a row for each held-out pair, in the order of Overlap's fields
    for train, held_out in folds:
        firsts = {pairs[row].text1 for row in train}
        seen = firsts | {pairs[row].text2 for row in train}
        for pair in (pairs[row] for row in held_out):
            sides = (pair.text1 in seen, pair.text2 in seen)
            met.append((pair.text1 in firsts, any(sides), all(sides)))
    return Overlap(*np.mean(met, axis=0).tolist())


Weights = np.ndarray | None  # of the training pairs, (pairs,); None if all count alike


Fit = Callable[[np.ndarray, np.ndarray, Weights], Classifier | Estimator]  # features (pairs, width), labels (pairs,)


def weights_at(weights: Weights, rows: np.ndarray) -> Weights:
    return None if weights is None else weights[rows]


@dataclass(frozen=True)
class LearningCurve:
    sizes: tuple[int, ...]
    f1: tuple[float, ...]
    held_out: int  # pairs
    grouped: bool  # whether they share no sentence with the training pairs


@dataclass(frozen=True, eq=False)
class CurveSplit:
    train: np.ndarray  # rows, shuffled: each point trains on the first `size` of them
    held_out: np.ndarray
    sizes: tuple[int, ...]
    grouped: bool


def curve_split(labels: np.ndarray, step: int, seed: int, grouped: Sequence[Fold] = ()) -> CurveSplit:
    """Holds out a fifth of the `grouped` folds, or without any a stratified fifth of the pairs.

    The last size is all that is left to train on, and sizes that hold one class only are left out.
    """
    if folds := grouped[: math.ceil(len(grouped) / 5)]:
        train = np.random.RandomState(seed).permutation(reduce(np.intersect1d, (train for train, _ in folds)))
        held_out = np.concatenate([held_out for _, held_out in folds])
    else:
        train, held_out = train_test_split(
            np.arange(len(labels)), test_size=max(2, math.ceil(len(labels) / 5)), stratify=labels, random_state=seed
        )
    positives = np.cumsum(labels[train])
    sizes = (*range(step, len(train), step), len(train))
    return CurveSplit(
        train, held_out, tuple(size for size in sizes if size and 0 < positives[size - 1] < size), bool(folds)
    )


def learning_curve(
    fit: Fit, matrix: np.ndarray, labels: np.ndarray, split: CurveSplit, weights: Weights = None
) -> LearningCurve:
    f1 = []
    for size in split.sizes:
        rows = split.train[:size]
        classifier = fit(matrix[rows], labels[rows], weights_at(weights, rows))
        probabilities = classifier.probabilities(matrix[split.held_out])
        f1.append(measure(labels[split.held_out], probabilities, classifier.threshold).f1)
    return LearningCurve(split.sizes, tuple(f1), len(split.held_out), split.grouped)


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

"""Divides the training pairs into the rows that a model is fitted to and the rows that judge it.

Stratified folds are the paper's (its section 2.3.1). Grouped folds, and the hold-outs of fine-tuned networks, share no
sentence between their parts. All depend on the pairs and the seed alone, so systems are compared on the same ones.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, train_test_split

from corpora.errors import InputError
from corpora.groups import group_numbers, in_proportion
from corpora.values import Pair
from paraphrase.augment import Augmenter
from paraphrase.settings import EvaluationSettings

_INNER_FOLDS = 5
_ONE_CLASS = "the groups of connected pairs don't make parts that each have both classes"

Weights = np.ndarray | None  # (pairs,), or None if all pairs count alike


class NoGroupedFolds(Exception):
    """These pairs can't be divided so that no sentence is in two parts. The message says why."""


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows of one fit."""

    train: np.ndarray
    held_out: np.ndarray = field(default_factory=lambda: np.arange(0))
    added: np.ndarray = field(default_factory=lambda: np.arange(0))  # the pairs that augmentation makes from `train`
    inner: tuple["Fold", ...] = ()  # of `train`, to calibrate and to choose a threshold

    @property
    def rows(self) -> np.ndarray:
        """Returns all the rows to fit to."""
        return np.concatenate([self.train, self.added])

    def with_inner_folds(self, labels: np.ndarray, seed: int) -> "Fold":
        """Returns the fold with stratified inner folds, or with none if a class has under two pairs."""
        count = min(_INNER_FOLDS, np.bincount(labels[self.train]).min())
        inner = stratified_folds(labels[self.train], count, seed) if count >= 2 else []
        return replace(self, inner=tuple(Fold(self.train[fold.train], self.train[fold.held_out]) for fold in inner))


@dataclass(frozen=True, eq=False)
class Folds:
    """All the fits of a trial, whose rows are indices into `pairs`."""

    given: Sequence[Pair]
    pairs: Sequence[Pair]  # the given ones, and then every pair that any fit adds
    weights: Weights  # of `pairs`
    stratified: list[Fold]
    grouped: list[Fold]  # empty if turned off, or impossible: then a note says why
    whole: Fold  # the saved model's, which holds nothing out
    notes: tuple[str, ...]

    @property
    def all(self) -> list[Fold]:
        return [*self.stratified, *self.grouped, self.whole]


def labels_of(pairs: Sequence[Pair]) -> np.ndarray:
    return np.array([pair.label for pair in pairs])


def make_folds(
    given: Sequence[Pair],
    settings: EvaluationSettings,
    seed: int,
    weights: Weights = None,
    augmenter: Augmenter | None = None,
    *,
    inner: bool = False,
) -> Folds:
    """Returns the folds, each with the pairs that `augmenter` adds to it and, with `inner`, with inner folds."""
    labels, everything = labels_of(given), np.arange(len(given))
    grouped, notes = [], []
    if settings.grouped:
        try:
            grouped = grouped_folds(given, settings.folds, seed)
            notes += left_out_notes("The grouped folds", sum(len(fold.held_out) for fold in grouped), len(given))
        except NoGroupedFolds as reason:
            notes.append(f"No grouped cross-validation: {reason}.")
    folds = [*stratified_folds(labels, settings.folds, seed), *grouped, Fold(everything)]
    if inner:
        folds = [fold.with_inner_folds(labels, seed) for fold in folds]
    row_of: dict[tuple[Pair, float], int] = {}  # by an added pair and its weight
    if augmenter:

        def augmented(fold: Fold) -> Fold:
            inner_folds = tuple(map(augmented, fold.inner))
            keys = [(one.pair, one.weight(weights)) for one in augmenter.added(fold.train)]
            added = [row_of.setdefault(key, len(given) + len(row_of)) for key in keys]
            return replace(fold, added=np.array(added, int), inner=inner_folds)

        folds = list(map(augmented, folds))
        notes += augmenter.notes(everything)
    return Folds(
        given=given,
        pairs=[*given, *(pair for pair, _ in row_of)],
        weights=None if weights is None else np.array([*weights, *(weight for _, weight in row_of)]),
        stratified=folds[: settings.folds],
        grouped=folds[settings.folds : -1],
        whole=folds[-1],
        notes=tuple(notes),
    )


def left_out_notes(parts: str, used: int, pairs: int) -> list[str]:
    note = (
        f"{parts} leave out {pairs - used} of {pairs} pairs. Shared sentences connect too many, so the sentences were "
        "divided. Pairs that cross are not judged, nor are those that would change the share of paraphrases."
    )
    return [note] if used < pairs else []


def stratified_folds(labels: np.ndarray, count: int, seed: int) -> list[Fold]:
    return [Fold(*rows) for rows in StratifiedKFold(count, shuffle=True, random_state=seed).split(labels, labels)]


def grouped_folds(pairs: Sequence[Pair], count: int, seed: int) -> list[Fold]:
    """Returns folds that train on no pair of a held-out pair's group, as evenly stratified as that allows.

    A group that is larger than a fold is judged in several, and none of those trains on it.
    """
    labels = labels_of(pairs)
    groups = _groups_to_hold_out(pairs, labels)
    judged = _rows_to_judge(np.flatnonzero(groups[:, 0] == groups[:, 1]), groups, labels, seed)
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
    for places in _dealt(slices, labels[judged], count, seed):
        held_out = judged[places]
        folds.append(Fold(np.flatnonzero(~np.isin(groups, groups[held_out]).any(axis=1)), held_out))
    # F1 means nothing on a fold without positives.
    if not all(labels[fold.held_out].any() and _has_both_classes(labels[fold.train]) for fold in folds):
        raise NoGroupedFolds(f"the groups of connected pairs don't make {count} folds that each have both classes")
    return folds


def curve_folds(labels: np.ndarray, step: int, seed: int, grouped: Sequence[Fold] = ()) -> list[Fold]:
    """Returns a fold for each point of a learning curve. Each trains on `step` more rows, and the last on all.

    All hold out a fifth of the `grouped` folds, or without any a stratified fifth of the pairs. Points that would
    train on one class are left out.
    """
    if fifth := grouped[: math.ceil(len(grouped) / 5)]:
        train = np.random.RandomState(seed).permutation(reduce(np.intersect1d, (fold.train for fold in fifth)))
        held_out = np.concatenate([fold.held_out for fold in fifth])
    else:
        train, held_out = train_test_split(
            np.arange(len(labels)), test_size=max(2, math.ceil(len(labels) / 5)), stratify=labels, random_state=seed
        )
    sizes = (*range(step, len(train), step), len(train))
    return [Fold(train[:size], held_out) for size in sizes if _has_both_classes(labels[train[:size]])]


class Holdout(NamedTuple):
    """The rows of one fine-tuned network, for which folds would cost too much."""

    train: np.ndarray
    validation: np.ndarray  # chooses the epoch, and calibrates
    held_out: np.ndarray


def make_holdouts(pairs: Sequence[Pair], seed: int) -> tuple[Holdout, Holdout]:
    """Returns the rows of the system `fine-tuned`: of the network that is judged, and of the one that is saved.

    The first has about seven, one and two tenths of the pairs. The second trains on the held-out ones too.
    """
    try:
        bundles = _Bundles(pairs, 10, seed)
        validation, rest = bundles.split(bundles.all, 0.1)
        held_out, train = bundles.split(rest, 0.2)
        return bundles.holdout(train, validation, held_out), bundles.holdout(rest, validation, [])
    except NoGroupedFolds as reason:
        raise InputError(f"fine-tuned is judged on a grouped hold-out, but {reason}. Give it more pairs.") from None


def make_halves(pairs: Sequence[Pair], seed: int) -> tuple[Holdout, Holdout, Holdout]:
    """Returns the rows of a stack's networks: two that score each other's half, and one on all pairs to save.

    A pair that grouped folds judge lies within one half. Raises NoGroupedFolds if the pairs are too few.
    """
    bundles = _Bundles(pairs, 20, seed)

    def learning_from(chosen: list[int]) -> Holdout:
        validation, train = bundles.split(chosen, 0.05)
        return bundles.holdout(train, validation, [])

    halves = bundles.all[::2], bundles.all[1::2]
    first, second, whole = map(learning_from, (*halves, bundles.all))
    of_first = bundles.rows(halves[0])
    others = np.setdiff1d(np.arange(len(pairs)), of_first)
    return first._replace(held_out=others), second._replace(held_out=of_first), whole


class _Bundles:
    """At most `count` sets of whole groups, about alike in size and labels. `all` has the smallest first."""

    def __init__(self, pairs: Sequence[Pair], count: int, seed: int) -> None:
        self._labels, self._seed = labels_of(pairs), seed
        self._groups = groups = _groups_to_hold_out(pairs, self._labels)
        inside = np.flatnonzero(groups[:, 0] == groups[:, 1])
        for label, kind in ((1, "positive"), (0, "negative")):
            if (found := (self._labels[inside] == label).sum()) < count:
                raise NoGroupedFolds(f"{found} {kind} pairs are too few to make {count} parts")
        if (count := min(count, len(set(groups[inside, 0])))) < 3:
            raise NoGroupedFolds("shared sentences connect the pairs into fewer than three groups")
        bundle_of = np.zeros(groups.max() + 1, int)
        for bundle, places in enumerate(_dealt(groups[inside, 0], self._labels[inside], count, seed)):
            bundle_of[groups[inside[places], 0]] = bundle
        self._ends = bundle_of[groups]  # [pairs, 2]
        self._sizes = np.bincount(self._ends.ravel(), minlength=count)
        self.all: list[int] = np.argsort(self._sizes, kind="stable").tolist()

    def rows(self, bundles: list[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self._ends, bundles).all(axis=1))

    def split(self, bundles: list[int], share: float) -> tuple[list[int], list[int]]:
        """Returns as many of the first bundles as have both classes and two thirds of the share, and the others."""
        for count in range(1, len(bundles)):
            is_enough = self._sizes[bundles[:count]].sum() >= 2 / 3 * share * self._sizes.sum()
            labels = self._labels[self.rows(bundles[:count])]
            if (is_enough or count == len(bundles) - 1) and _has_both_classes(labels):
                return bundles[:count], bundles[count:]
        raise NoGroupedFolds(_ONE_CLASS)

    def holdout(self, train: list[int], validation: list[int], held_out: list[int]) -> Holdout:
        if not _has_both_classes(self._labels[self.rows(train)]):
            raise NoGroupedFolds(_ONE_CLASS)
        unseen = self.rows(validation), self.rows(held_out)
        judged = (_rows_to_judge(rows, self._groups, self._labels, self._seed) for rows in unseen)
        return Holdout(self.rows(train), *judged)


def _groups_to_hold_out(pairs: Sequence[Pair], labels: np.ndarray) -> np.ndarray:
    """Returns `group_numbers`. A component of most pairs is cut as finely as leaves a tenth of all to judge."""
    for piece in (1 / 8, 1 / 4, 1 / 2):
        groups = group_numbers(pairs, piece=piece)
        if 10 * len(in_proportion(np.flatnonzero(groups[:, 0] == groups[:, 1]), labels)) >= len(pairs):
            break
    return groups


def _rows_to_judge(rows: np.ndarray, groups: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Returns `rows`, or where pairs cross between groups, as many as have the data's share of paraphrases."""
    if (groups[:, 0] == groups[:, 1]).all():
        return rows
    return in_proportion(np.random.RandomState(seed).permutation(rows), labels)


def _dealt(groups: np.ndarray, labels: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    """Returns the indices of `count` sets of whole groups, as alike in size and labels as they can be."""
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    return [places for _, places in splitter.split(labels, labels, groups)]


def _has_both_classes(labels: np.ndarray) -> bool:
    return bool(labels.any() and not labels.all())

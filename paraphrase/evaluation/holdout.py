"""The grouped parts that a fine-tuned network learns from, stops on and is judged on. Folds would cost too much."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corpora.errors import InputError
from corpora.values import Pair
from paraphrase.evaluation.cross_validation import (
    NoGroupedFolds,
    dealt,
    groups_to_hold_out,
    has_both_classes,
    rows_to_judge,
)

_ONE_CLASS = "the groups of connected pairs don't make parts that each have both classes"


class Holdout(NamedTuple):
    """The rows of one network."""

    train: np.ndarray
    calibration: np.ndarray  # which also chooses the epoch
    judged: np.ndarray


class Alone(NamedTuple):
    """The networks of the system `fine-tuned`."""

    judged: Holdout  # about seven, one and two tenths
    refitted: Holdout  # the one to keep, which learns from the judged pairs too


class Halves(NamedTuple):
    """The networks of a stack. Each of the first two scores the pairs that are not of its own half."""

    first: Holdout
    second: Holdout
    whole: Holdout  # the one to keep, if the score helps


def make_holdout(pairs: Sequence[Pair], seed: int) -> Alone:
    labels = np.array([pair.label for pair in pairs])
    try:
        bundles = _Bundles(labels, groups_to_hold_out(pairs, labels), 10, seed)
        calibration = bundles.taken(0.1, bundles.all)
        rest = [bundle for bundle in bundles.all if bundle not in calibration]
        judged = bundles.taken(0.2, rest)
        train = [bundle for bundle in rest if bundle not in judged]
        return Alone(bundles.holdout(train, calibration, judged), bundles.holdout(rest, calibration, []))
    except NoGroupedFolds as reason:
        raise InputError(f"fine-tuned is judged on a grouped hold-out, but {reason}. Give it more pairs.") from None


def make_halves(pairs: Sequence[Pair], seed: int) -> Halves:
    """A pair that grouped folds judge lies within one half. Raises NoGroupedFolds if the pairs are too few."""
    labels = np.array([pair.label for pair in pairs])
    bundles = _Bundles(labels, groups_to_hold_out(pairs, labels), 20, seed)

    def learning_from(own: list[int]) -> Holdout:
        calibration = bundles.taken(0.05, own)
        return bundles.holdout([bundle for bundle in own if bundle not in calibration], calibration, [])

    halves = bundles.all[::2], bundles.all[1::2]
    first, second, whole = map(learning_from, (*halves, bundles.all))
    of_first = bundles.rows(halves[0])
    others = np.setdiff1d(np.arange(len(pairs)), of_first)
    return Halves(first._replace(judged=others), second._replace(judged=of_first), whole)


class _Bundles:
    """At most `count` sets of whole groups, about alike in size and labels. `all` has the smallest first."""

    def __init__(self, labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> None:
        self._labels, self._groups, self._seed = labels, groups, seed
        inside = np.flatnonzero(groups[:, 0] == groups[:, 1])
        for label, kind in ((1, "positive"), (0, "negative")):
            if (found := (self._labels[inside] == label).sum()) < count:
                raise NoGroupedFolds(f"{found} {kind} pairs are too few to make {count} parts")
        if (count := min(count, len(set(groups[inside, 0])))) < 3:
            raise NoGroupedFolds("shared sentences connect the pairs into fewer than three groups")
        bundle_of = np.zeros(groups.max() + 1, int)
        for bundle, places in enumerate(dealt(groups[inside, 0], self._labels[inside], count, seed)):
            bundle_of[groups[inside[places], 0]] = bundle
        self._ends = bundle_of[groups]  # [pairs, 2]
        self._sizes = np.bincount(self._ends.ravel(), minlength=count)
        self.all: list[int] = np.argsort(self._sizes, kind="stable").tolist()

    def rows(self, bundles: list[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self._ends, bundles).all(axis=1))

    def taken(self, share: float, bundles: list[int]) -> list[int]:
        """Returns the first of these bundles, as many as have both classes and two thirds of the share of the pairs."""
        for count in range(1, len(bundles)):
            is_enough = self._sizes[bundles[:count]].sum() >= 2 / 3 * share * self._sizes.sum()
            if (is_enough or count == len(bundles) - 1) and has_both_classes(self._labels[self.rows(bundles[:count])]):
                return bundles[:count]
        raise NoGroupedFolds(_ONE_CLASS)

    def holdout(self, train: list[int], calibration: list[int], judged: list[int]) -> Holdout:
        if not has_both_classes(self._labels[self.rows(train)]):
            raise NoGroupedFolds(_ONE_CLASS)
        held_out = (
            rows_to_judge(self.rows(own), self._groups, self._labels, self._seed) for own in (calibration, judged)
        )
        return Holdout(self.rows(train), *held_out)

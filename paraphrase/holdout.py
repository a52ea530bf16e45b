"""The grouped parts that a fine-tuned network learns from, stops on and is judged on. Folds would cost too much."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from corpora.errors import InputError
from corpora.values import Pair
from paraphrase.classifiers import CheapFeatures, Classifier, both_scores, certain_of_copies
from paraphrase.cross_validation import (
    CrossValidation,
    Fold,
    Folds,
    NoGroupedFolds,
    Weights,
    dealt,
    grouped_folds,
    groups_to_hold_out,
    has_both_classes,
    judge_folds,
    rows_to_judge,
    weights_at,
)
from paraphrase.features.entailment import veto_level, vetoed
from paraphrase.features.extraction import Features
from paraphrase.fitting import fit_calibrated, fit_scaled_logistic
from paraphrase.metrics import measure
from paraphrase.settings import DEFAULT_FITTING, Fitting
from paraphrase.trial import Evaluation

_ONE_CLASS = "the groups of connected pairs don't make parts that each have both classes"

_STANDARD_ERRORS = 2.0  # by which the Brier score has to fall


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


def rough_f1(pairs: Sequence[Pair], features: Features, weights: Weights = None) -> float:
    """A stack's on two grouped halves, without calibration: enough to see if there is room for a fine-tuned score."""
    labels, cheap = np.array([pair.label for pair in pairs]), CheapFeatures("stack", pairs, features)
    matrix, probabilities = cheap.matrix(cheap.lexical.frequencies(np.arange(len(pairs)))), np.zeros(len(pairs))
    folds = grouped_folds(pairs, labels, 2, seed=0)
    for train, held_out in folds:
        fitted = fit_scaled_logistic(matrix[train], labels[train], weights_at(weights, train))
        probabilities[held_out] = fitted.probabilities(matrix[held_out])
    rows = np.concatenate([held_out for _, held_out in folds])
    return measure(labels[rows], certain_of_copies(probabilities, pairs)[rows]).f1


@dataclass(frozen=True, eq=False)
class Verdict:
    helps: bool
    evaluation: Evaluation  # of the joined scores
    regression: Classifier
    metrics: dict[str, float]  # over all out-of-fold answers, on grouped folds where there are any

    @property
    def note(self) -> str:
        metrics = self.metrics
        change = f"accuracy from {metrics['accuracy_without']:.3f} to {metrics['accuracy_with']:.3f}"
        outcome = "so the model has it" if self.helps else "which is no clear gain, so the model is the stack alone"
        return f"In cross-validation a fine-tuned score took {change}, {outcome}."


def join(
    pairs: Sequence[Pair],
    stack: Evaluation,
    folds: Folds,
    logits: np.ndarray,
    seed: int,
    weights: Weights = None,
    fitting: Fitting = DEFAULT_FITTING,
) -> Verdict:
    """`logits` has each pair's calibrated log-odds from the network of the other half. `folds` are the stack's."""
    labels = np.array([pair.label for pair in pairs])
    doubts = np.array(stack.doubts)
    aim_only = replace(DEFAULT_FITTING, threshold=fitting.threshold)  # the penalty is meant for the stack's features

    def fit(alone: CrossValidation, rows: np.ndarray) -> Classifier:
        scores = both_scores(np.array(alone.probabilities), logits)
        return fit_calibrated(scores[rows], labels[rows], seed, weights_at(weights, rows), aim_only)

    def cross_validate(alone: CrossValidation, folds: Sequence[Fold]) -> CrossValidation:
        scores = both_scores(np.array(alone.probabilities), logits)
        fitted = [fit(alone, np.intersect1d(train, alone.rows)) for train, _ in folds]
        answers = []
        for regression, (train, held_out) in zip(fitted, folds, strict=True):
            level = veto_level(doubts[train], labels[train])
            probabilities = vetoed(regression.probabilities(scores[held_out]), doubts[held_out], level)
            answers.append(certain_of_copies(probabilities, (pairs[row] for row in held_out.tolist())))
        return judge_folds(pairs, folds, answers, [regression.threshold for regression in fitted])

    grouped = stack.grouped and cross_validate(stack.grouped, folds.grouped)
    # The learning curve is the stack's alone.
    joined = replace(stack, cv=cross_validate(stack.cv, folds.stratified), grouped=grouped, curve=None)
    before, after = stack.grouped or stack.cv, joined.grouped or joined.cv
    rows = before.rows
    metrics = {"network_auc": float(roc_auc_score(labels[rows], logits[rows]))}
    for name, own in (("without", before), ("with", after)):
        found = measure(labels[rows], own.answers)
        metrics |= {f"f1_{name}": found.f1, f"accuracy_{name}": found.accuracy}
    gains = (np.array(before.probabilities) - labels) ** 2 - (np.array(after.probabilities) - labels) ** 2
    gains = (gains if weights is None else gains * weights)[rows]
    is_clear = gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    regression = fit(before, rows)
    if regression.missed_aim:
        joined = replace(joined, notes=(*joined.notes, f"With the fine-tuned score, {regression.missed_aim}."))
    return Verdict(bool(is_clear), joined, regression, metrics)

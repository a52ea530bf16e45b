"""Cross-validation on stratified folds (the paper's section 2.3.1) and on folds grouped by first sentence."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from corpora.values import Pair
from paraphrase.evaluation.metrics import Metrics, measure
from paraphrase.settings import EvaluationSettings

Fold = tuple[np.ndarray, np.ndarray]  # the rows to train on, and the rows held out


class NoGroupedFolds(Exception):
    """These pairs can't be divided by first sentence. The message says why."""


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
    fold_of: tuple[int, ...]  # for each pair, the fold that held it out
    probabilities: tuple[float, ...]  # for each pair, from that fold's classifier
    thresholds: tuple[float, ...]  # each fold's


@dataclass(frozen=True)
class Folds:
    stratified: list[Fold]
    grouped: list[Fold]  # empty if turned off, or impossible: then a note says why
    notes: tuple[str, ...] = ()


def make_folds(pairs: Sequence[Pair], labels: np.ndarray, settings: EvaluationSettings, seed: int) -> Folds:
    """These depend on the pairs and the seed alone, so systems are compared on the same ones."""
    stratified = stratified_folds(labels, settings.folds, seed)
    try:
        return Folds(stratified, grouped_folds(pairs, labels, settings.folds, seed) if settings.grouped else [])
    except NoGroupedFolds as reason:
        return Folds(stratified, [], (f"No grouped cross-validation: {reason}.",))


def stratified_folds(labels: np.ndarray, count: int, seed: int) -> list[Fold]:
    return list(StratifiedKFold(count, shuffle=True, random_state=seed).split(labels, labels))


def grouped_folds(pairs: Sequence[Pair], labels: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Folds that keep the pairs of one first sentence together, as evenly stratified as that allows."""
    numbers: dict[str, int] = {}
    groups = np.array([numbers.setdefault(pair.text1, len(numbers)) for pair in pairs])
    for label, kind in ((1, "positive"), (0, "negative")):
        if (found := len(set(groups[labels == label]))) < count:
            raise NoGroupedFolds(f"the {kind} pairs have fewer distinct first sentences ({found}) than folds ({count})")
    folds = list(StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(labels, labels, groups))
    # F1 means nothing on a fold without positives. If every fold has some, so does every fold's training part.
    if not all(labels[held_out].any() and not labels[train].all() for train, held_out in folds):
        raise NoGroupedFolds(f"the first sentences don't divide into {count} folds that each have both classes")
    return folds


def judge_folds(
    pairs: Sequence[Pair], folds: Sequence[Fold], answers: Sequence[np.ndarray], thresholds: Sequence[float]
) -> CrossValidation:
    """`answers` has the probabilities of each fold's held-out pairs."""
    labels = np.array([pair.label for pair in pairs])
    probabilities, fold_of = np.zeros(len(labels)), np.zeros(len(labels), int)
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

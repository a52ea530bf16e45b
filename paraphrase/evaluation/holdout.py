"""The one grouped split on which a fine-tuned model is judged, as each fold would cost a training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corpora.errors import InputError
from corpora.values import Pair
from paraphrase.evaluation.cross_validation import NoGroupedFolds, grouped_folds


class Holdout(NamedTuple):
    """Rows. Pairs with one first sentence are in one part, and so are a pair and its mirror."""

    train: np.ndarray  # seven of the ten grouped folds
    calibration: np.ndarray  # one, which also chooses the epoch
    judged: np.ndarray  # two

    def refitted(self) -> "Holdout":
        """For the model to keep, which learns from the judged pairs too."""
        return Holdout(np.union1d(self.train, self.judged), self.calibration, self.judged[:0])


def folds_for_a_network(pairs: Sequence[Pair], labels: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    """The rows of each grouped fold. A network learns a pair both ways round, so a mirror goes where its pair goes."""
    first_met: dict[frozenset[str], Pair] = {}
    one_way = [first_met.setdefault(frozenset((pair.text1, pair.text2)), pair) for pair in pairs]
    return [held_out for _, held_out in grouped_folds(one_way, labels, count, seed)]


def make_holdout(pairs: Sequence[Pair], seed: int) -> Holdout:
    labels = np.array([pair.label for pair in pairs])
    try:
        folds = folds_for_a_network(pairs, labels, 10, seed)
        if labels[folds[2]].all():
            raise NoGroupedFolds("the part to calibrate on has paraphrases only")
    except NoGroupedFolds as reason:
        raise InputError(f"fine-tuned is judged on a grouped hold-out, but {reason}. Give it more pairs.") from None
    return Holdout(np.sort(np.concatenate(folds[3:])), folds[2], np.sort(np.concatenate(folds[:2])))

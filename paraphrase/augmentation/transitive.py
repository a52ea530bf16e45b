"""Pairs that two others imply. If A is a paraphrase of B, then A is to C as B is to C."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from corpora.errors import InputError
from corpora.values import Pair
from paraphrase.augmentation.added import Added, either_way
from paraphrase.augmentation.draws import draw

MOST_CHAINS = 2_000_000  # each takes about 400 bytes


class Chains:
    """Every two pairs that share a text, of which one at least is a paraphrase."""

    def __init__(self, pairs: Sequence[Pair], seed: int) -> None:
        check_chains(pairs)
        self._labels = [int(pair.label == 1) for pair in pairs]
        chains = defaultdict(list)
        for partners in _partners(pairs).values():
            for row, text in partners:
                if not self._labels[row]:
                    continue
                for other_row, other in partners:
                    is_listed = self._labels[other_row] and other_row < row
                    if text != other and not is_listed:
                        chains[either_way(text, other)].append((row, other_row))
        self._by_ends = sorted(chains.items(), key=lambda chain: draw(seed, "transitive", *chain[0]))

    def implied(self, in_training: np.ndarray) -> Iterator[Added]:
        """By the training pairs alone, in a random order. Where they imply both labels, they imply neither."""
        is_trained_on = in_training.tolist()
        for (first, second), chains in self._by_ends:
            usable = [(row, other) for row, other in chains if is_trained_on[row] and is_trained_on[other]]
            if len(labels := {self._labels[other] for _, other in usable}) == 1:
                yield Added(first, second, labels.pop(), "transitive", usable[0])


def check_chains(pairs: Sequence[Pair]) -> None:
    """Their number grows with the square of a text's pairs."""
    count = 0
    for partners in _partners(pairs).values():
        paraphrases = sum(pairs[row].label == 1 for row, _ in partners)
        count += paraphrases * (paraphrases - 1) // 2 + paraphrases * (len(partners) - paraphrases)
    if count > MOST_CHAINS:
        raise InputError(
            f"augment.transitive would choose among {count:,} implied pairs, over its limit of {MOST_CHAINS:,}. "
            "Set it to 0, or set limit.train."
        )


def _partners(pairs: Sequence[Pair]) -> dict[str, list[tuple[int, str]]]:
    """By text: the row and the other text of each pair that has it."""
    partners = defaultdict(list)
    for row, pair in enumerate(pairs):
        if pair.text1 != pair.text2:
            partners[pair.text1].append((row, pair.text2))
            partners[pair.text2].append((row, pair.text1))
    return partners

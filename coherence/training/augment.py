"""Data augmentation (section 3.3), and the random removal that fits a training document to the encoder (3.1).

An example is a function of the seed, the epoch and its place in the epoch, so resuming needs no random state.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from coherence.encoding.tokens import TokenizedDocuments, Tokens, joint_length, trim
from coherence.settings import AugmentSettings
from coherence.training.schedule import share


class Kind(IntEnum):
    DEFAULT = 0  # the document's one fixed shuffle
    RESHUFFLED = 1
    REMOVED = 2


@dataclass(frozen=True)
class Example:
    document: int
    kind: Kind
    shown: Sequence[int]  # the gold index of each sentence, in the order shown; removed ones are absent
    sentences: Sequence[Tokens]  # in the order shown


class EpochExamples:
    """One epoch's examples in training order, each made when it is asked for. Documents have two sentences or more."""

    def __init__(
        self, corpus: TokenizedDocuments, settings: AugmentSettings, capacity: int, *, seed: int, epoch: int
    ) -> None:
        self._corpus, self._capacity, self._seed, self._epoch = corpus, capacity, seed, epoch
        rng = random.Random(f"epoch {seed} {epoch}")
        documents = range(len(corpus))
        plan: list[int] = []
        for kind, percentage in zip(Kind, (100, settings.reshuffle, settings.remove), strict=True):
            # 250% is every document twice and half of them once more.
            rounds, rest = divmod(share(len(documents), percentage), len(documents))
            chosen = [*documents] * rounds + rng.sample(documents, rest)
            plan.extend(document * len(Kind) + kind for document in chosen)
        rng.shuffle(plan)
        self._plan = np.array(plan)

    def __len__(self) -> int:
        return len(self._plan)

    def batch(self, step: int, size: int) -> list[Example]:
        """That of this step of the epoch, counted from 0. The last may be short."""
        return [self[index] for index in range(step * size, min((step + 1) * size, len(self)))]

    def __getitem__(self, index: int) -> Example:
        document, kind = divmod(int(self._plan[index]), len(Kind))
        sentences = self._corpus.sentences(document)
        count = len(sentences)
        assert count >= 2
        rng = random.Random(f"example {self._seed} {self._epoch} {index}")

        default = random.Random(f"default {self._seed} {document}").sample(range(count), count)
        shown = default if kind == Kind.DEFAULT else rng.sample(range(count), count)
        while kind == Kind.RESHUFFLED and shown == default:
            rng.shuffle(shown)
        if kind == Kind.REMOVED and count > 2:
            shown.pop(rng.randrange(count))

        length = joint_length(sentences[gold] for gold in shown)
        while length > self._capacity and len(shown) > 2:
            length -= len(sentences[shown.pop(rng.randrange(len(shown)))]) + 1
        return Example(document, Kind(kind), shown, trim([sentences[gold] for gold in shown], self._capacity))

"""Data augmentation (section 3.3), and the random removal that fits a training document to the encoder (3.1).

An example is a function of the seed, the epoch and its place in the epoch, so resuming needs no random state.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from coherence.settings import AugmentSettings
from coherence.training.own_augment import RewrittenDocuments
from coherence.training.schedule import Weights, share, weighted
from encoder_kit.encoding.tokens import TokenizedDocuments, Tokens, joint_length, trim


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
        self,
        corpus: TokenizedDocuments,
        settings: AugmentSettings,
        capacity: int,
        *,
        seed: int,
        epoch: int,
        weights: Weights = (),
        rewritten: RewrittenDocuments | None = None,
    ) -> None:
        self._corpus, self._capacity, self._seed, self._epoch = corpus, capacity, seed, epoch
        self._rewritten = rewritten
        rng = random.Random(f"epoch {seed} {epoch}")
        documents = _by_weight(weights, rng) if weights else range(len(corpus))
        plan: list[int] = []
        for kind, percentage in zip(Kind, (100, settings.reshuffle, settings.remove), strict=True):
            chosen = _drawn(documents, share(len(documents), percentage), rng)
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
        if self._rewritten is None:
            sentences = self._corpus.sentences(document)
        else:
            generator = random.Random(f"custom {self._seed} {self._epoch} {index}")
            sentences = self._rewritten.sentences(document, generator)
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


def _drawn(documents: Sequence[int], count: int, rng: random.Random) -> list[int]:
    """250 of 100 is every document twice and half of them once more."""
    rounds, rest = divmod(count, len(documents))
    return [*documents] * rounds + rng.sample(documents, rest)


def _by_weight(weights: Weights, rng: random.Random) -> list[int]:
    documents: list[int] = []
    start = 0
    for count, weight in weights:
        documents += _drawn(range(start, start + count), weighted(count, weight), rng)
        start += count
    return documents

"""Data augmentation (section 3.3), and the random removal that fits a training document to the encoder (3.1).

An example is a function of the seed, the epoch and its place in the epoch, so resuming needs no random state.
This imports no torch, so that a plan can count a trial's steps.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from coherence.settings import AugmentSettings, Settings
from corpora.errors import InputError
from corpora.user_code import Code
from encoder_kit.tokens import TokenizedDocuments, Tokens, joint_length, tokenize, trim

# Runs of consecutive training documents: how many, and how often an epoch holds each. Empty: all once.
Weights = tuple[tuple[int, float], ...]


def _share(documents: int, percentage: float) -> int:
    return int(documents * percentage / 100 + 0.5)


def weighted(documents: int, weight: float) -> int:
    """Returns how many of a source's documents an epoch holds. No source is rounded away."""
    return max(1, int(documents * weight + 0.5))


def documents_per_epoch(documents: int, weights: Weights) -> int:
    return sum(weighted(count, weight) for count, weight in weights) if weights else documents


def examples_per_epoch(documents: int, settings: AugmentSettings) -> int:
    return documents + _share(documents, settings.reshuffle) + _share(documents, settings.remove)


def steps_per_epoch(documents: int, settings: Settings) -> int:
    return math.ceil(examples_per_epoch(documents, settings.augment) / settings.train.batch_size)


def planned_steps(documents: int, settings: Settings) -> int:
    """Returns the length of the schedule. Early stopping may end training before."""
    if settings.train.max_epochs == 0:
        return 0
    return settings.train.max_steps or steps_per_epoch(documents, settings) * settings.train.max_epochs


def planned_epochs(documents: int, settings: Settings) -> int:
    return math.ceil(planned_steps(documents, settings) / steps_per_epoch(documents, settings))


class CustomAugment:
    """A user's `augment.custom`: a function from a document's sentences and a `random.Random` to other sentences."""

    def __init__(self, code: Code) -> None:
        self._code, self._function = code, code.load()

    def __call__(self, sentences: Sequence[str], generator: random.Random) -> list[str]:
        """Returns the new sentences. They are in gold order, as are those given."""
        with self._code.calling():
            found = self._function(list(sentences), generator)
        if not isinstance(found, list | tuple) or not all(isinstance(sentence, str) for sentence in found):
            raise InputError(f"{self._code.defined_at} must return a list of strings, and gave {found!r:.80}.")
        if len(found) < 2:
            raise InputError(
                f"{self._code.defined_at} must return two sentences or more, "
                f"and gave {len(found)} for {len(sentences)}."
            )
        return list(found)


class RewrittenDocuments:
    """The training documents as a user's function rewrites them."""

    def __init__(self, code: Code, texts: Sequence[Sequence[str]], tokenizer: Any) -> None:
        self._augment, self._texts, self._tokenizer = CustomAugment(code), texts, tokenizer

    def sentences(self, document: int, generator: random.Random) -> list[Tokens]:
        return tokenize(self._tokenizer, [self._augment(self._texts[document], generator)]).sentences(0)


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
            chosen = _drawn(documents, _share(len(documents), percentage), rng)
            plan.extend(document * len(Kind) + kind for document in chosen)
        rng.shuffle(plan)
        self._plan = np.array(plan)

    def __len__(self) -> int:
        return len(self._plan)

    def batch(self, step: int, size: int) -> list[Example]:
        """Returns the examples of this step of the epoch, counted from 0. The last batch may be short."""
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
    """Returns `count` documents, spread evenly: 250 of 100 is every document twice and half of them once more."""
    rounds, rest = divmod(count, len(documents))
    return [*documents] * rounds + rng.sample(documents, rest)


def _by_weight(weights: Weights, rng: random.Random) -> list[int]:
    documents: list[int] = []
    start = 0
    for count, weight in weights:
        documents += _drawn(range(start, start + count), weighted(count, weight), rng)
        start += count
    return documents

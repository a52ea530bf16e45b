"""Makes the added pairs of each fit from that fit's training pairs alone."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from corpora.values import Pair
from paraphrase.augmentation.added import Added, either_way
from paraphrase.augmentation.draws import draw
from paraphrase.augmentation.hard_negatives import Neighbours
from paraphrase.augmentation.round_trip import reworded
from paraphrase.augmentation.transitive import Chains
from paraphrase.features.extraction import Source
from paraphrase.features.steps import Step, Texts
from paraphrase.settings import AugmentSettings

_VERSION = 1  # raise this when other pairs are added: augmented trials then run again


@dataclass(frozen=True)
class Augmentation:
    """The percentages, and the pretrained models that they need."""

    settings: AugmentSettings
    trip: tuple[Step, ...] = ()  # there and back
    miner: Step | None = None  # embeds the texts, to find hard negatives

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the added pairs, besides data and seed."""
        steps = [step.identity for step in (*self.trip, self.miner) if step]
        return {"version": _VERSION, **self.settings.in_use, "steps": steps}


class Augmenter:
    """Building one asks `source` for the translations and embeddings that any fit may need."""

    def __init__(
        self, augmentation: Augmentation, pairs: Sequence[Pair], seed: int, source: Source, unseen: Iterable[Pair] = ()
    ) -> None:
        """`unseen` has the pairs of dev and test, which no added pair may equal. Their labels are not read."""
        self._settings, self._pairs = augmentation.settings, pairs
        self._keys = [either_way(pair.text1, pair.text2) for pair in pairs]
        self._unseen = {either_way(pair.text1, pair.text2) for pair in unseen}
        self._swapped = list(_swapped(pairs, self._settings.swap, seed))
        self._reworded = list(_reworded(pairs, augmentation, seed, source))
        self._chains = Chains(pairs, seed) if self._settings.transitive else None
        self._neighbours = None
        if augmentation.miner:
            texts: list[Texts] = [(text,) for text in dict.fromkeys(text for key in self._keys for text in key)]
            embeddings = {text: output.value for (text,), output in source(augmentation.miner, texts).items()}
            self._neighbours = Neighbours(pairs, embeddings, seed)

    def added(self, rows: np.ndarray) -> list[Added]:
        """For a fit to these rows of the given pairs. All other rows count as held out, and can only bar a pair."""
        in_training = np.zeros(len(self._pairs), bool)
        in_training[rows] = True
        held_out = np.flatnonzero(~in_training).tolist()
        barred_pairs = self._unseen | {self._keys[row] for row in held_out}
        # A translation may happen to equal a sentence that a grouped fold holds out.
        barred_texts = {text for row in held_out for text in self._keys[row]}
        barred_texts -= {text for row in rows.tolist() for text in self._keys[row]}
        known = {(self._pairs[row].text1, self._pairs[row].text2) for row in rows.tolist()}

        def admitted(candidates: Iterable[Added]) -> Iterator[Added]:
            for candidate in candidates:
                first, second = candidate.text1, candidate.text2
                if first in barred_texts or second in barred_texts or either_way(first, second) in barred_pairs:
                    continue
                is_mirror = (second, first) in known and candidate.kind != "swap"
                if first != second and (first, second) not in known and not is_mirror:
                    known.add((first, second))
                    yield candidate

        def count(percentage: float) -> int:
            return round(percentage * len(rows) / 100)

        added = list(admitted(one for one in (*self._swapped, *self._reworded) if in_training[one.sources[0]]))
        if self._chains:
            added += islice(admitted(self._chains.implied(in_training)), count(self._settings.transitive))
        if self._neighbours:
            added += islice(admitted(self._neighbours.negatives(in_training)), count(self._settings.hard_negatives))
        return added

    def training_pairs(self, rows: np.ndarray, weights: np.ndarray | None) -> tuple[list[Pair], np.ndarray | None]:
        """The pairs at `rows` and then the added ones, with their weights. `weights` are those of all given pairs."""
        added = self.added(rows)
        pairs = [*(self._pairs[row] for row in rows), *(one.pair for one in added)]
        return pairs, None if weights is None else np.array([*weights[rows], *(one.weight(weights) for one in added)])

    def counts(self, rows: np.ndarray) -> dict[str, int]:
        """How many pairs each kind that is in use adds to a fit."""
        found = Counter(one.kind for one in self.added(rows))
        return {kind: found[kind] for kind in self._settings.in_use}

    def notes(self, rows: np.ndarray) -> list[str]:
        """On each kind that gives the saved model, which is fitted to `rows`, under half of what was asked."""
        return [
            f"augment.{kind} adds {count} pairs, where it asks for {asked}. The training pairs give no more new ones."
            for kind, count in self.counts(rows).items()
            if count < (asked := round(self._settings.in_use[kind] * len(rows) / 100)) / 2
        ]


def _swapped(pairs: Sequence[Pair], percentage: float, seed: int) -> Iterator[Added]:
    for row, pair in enumerate(pairs):
        if draw(seed, "swap", pair.text1, pair.text2) < percentage / 100:
            yield Added(pair.text2, pair.text1, int(pair.label == 1), "swap", (row,))


def _reworded(pairs: Sequence[Pair], augmentation: Augmentation, seed: int, source: Source) -> Iterator[Added]:
    """Each has one text reworded. A pair has two, so that 200% takes all."""
    chosen = [
        (row, text)
        for row, pair in enumerate(pairs)
        for text in (pair.text1, pair.text2)
        if draw(seed, "round_trip", pair.text1, pair.text2, text) < augmentation.settings.round_trip / 200
    ]
    new = reworded([text for _, text in chosen], augmentation.trip, source)
    for row, text in chosen:
        if text in new:
            pair = pairs[row]
            first, second = (new[text], pair.text2) if text == pair.text1 else (pair.text1, new[text])
            yield Added(first, second, int(pair.label == 1), "round_trip", (row,))

"""What a rival has to define, and how any documents then go through it in batches.

A rival computes everything with the sentences in the order shown. The gold order reaches only its `losses`.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from coherence.decoding import RankedOrder, Scored, by_scalars
from coherence.orderer import Decoded, Orderer, evaluating, in_parts, length_sorted_batches
from coherence.settings import METHODS, NetworkSettings, RivalSettings
from encoder_kit.batches import Batch, Layout
from encoder_kit.devices import take
from encoder_kit.optimizer import WordLookup
from encoder_kit.tokens import TokenizedDocuments, Tokens, trim


class Part(NamedTuple):
    """A run of tokens. A batch holds it as it holds a sentence, with its first token as the marker."""

    tokens: Tokens
    segment: int = 0


class Shown(NamedTuple):
    """A batch of documents, each of two sentences or more."""

    batch: Batch  # the `sequences` of all documents, end to end
    real_BN: torch.Tensor  # False at padding
    words: WordLookup | None = None  # stands in for the encoder's embedding table

    @classmethod
    def of(cls, layout: Layout, tensors: Mapping[str, torch.Tensor], words: WordLookup | None = None) -> "Shown":
        return cls(layout.batch(tensors), tensors["real_BN"].bool(), words)

    @property
    def counts(self) -> list[int]:
        """The number of each document's sentences. Reading them makes the host wait for a GPU."""
        return self.real_BN.sum(1).tolist()


class Rival(Orderer):
    """A rival's model. A document of over `most_sentences` is ordered in parts, each a random sample of it."""

    most_sentences = 40  # of a document that is read at once
    most_kept_on_a_cpu = 4096

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, rival: RivalSettings) -> None:
        super().__init__(encoder, tokenizer, network, rival)
        self.capacity = 512  # `max_tokens` bounds a sequence, which may hold less than a document
        self.add_segments()

    @abstractmethod
    def fitted(self, sentences: Sequence[Tokens]) -> list[Tokens]:
        """Returns the sentences, cut so that none of their `sequences` is over `max_tokens`."""

    @abstractmethod
    def sequences(self, sentences: Sequence[Tokens]) -> list[list[Part]]:
        """Returns what the encoder reads of a document."""

    @abstractmethod
    def losses(self, shown: Shown, gold_BN: torch.Tensor) -> torch.Tensor:
        """Returns each document's loss, (B,). A row of `gold_BN` has the places shown in gold order, then padding."""

    @abstractmethod
    def chance_loss(self, sentences: int) -> float:
        """Returns the loss of a document under a model that can't tell its sentences apart."""

    @abstractmethod
    def predict(self, shown: Shown, count: int) -> list[Decoded]:
        """Returns each document's `count` best orders."""

    def lay_out(self, documents: Sequence[Sequence[Tokens]]) -> Layout:
        layout = _lay_out_sequences([one for sentences in documents for one in self.sequences(self.fitted(sentences))])
        count_B = np.array(list(map(len, documents)))
        real_BN = np.arange(count_B.max()) < count_B[:, None]
        return replace(layout, arrays={**layout.arrays, "real_BN": real_BN.astype(np.int64)})

    def _tokens_read(self, sentences: Sequence[Tokens]) -> int:
        return sum(map(_sequence_length, self.sequences(self.fitted(sentences[: self.most_sentences]))))

    def trimmed(self, shown: TokenizedDocuments) -> NDArray[np.bool_]:
        def is_trimmed(sentences: list[Tokens]) -> bool:
            if len(sentences) > self.most_sentences:
                return True
            return sum(map(len, self.fitted(sentences))) < sum(map(len, sentences))

        return np.array([is_trimmed(shown.sentences(document)) for document in range(len(shown))], bool)

    def scored(self, shown: TokenizedDocuments) -> list[Scored]:
        return [decoded.scored for decoded in self.decode(shown)]

    def decode(self, shown: TokenizedDocuments, count: int = 1) -> list[Decoded]:
        documents = [in_parts(shown.sentences(document), self.most_sentences) for document in range(len(shown))]
        parts = list(chain.from_iterable(documents))
        decoded = iter(evaluating(self, lambda budget: self._decode_parts(parts, count, budget)))
        return [_joined(list(islice(decoded, len(document))), count, self.temperature) for document in documents]

    def _decode_parts(self, parts: list[list[Tokens]], count: int, budget: int) -> list[Decoded]:
        orderable = [index for index, sentences in enumerate(parts) if len(sentences) >= 2]
        found: dict[int, Decoded] = {}
        for members in length_sorted_batches([self._tokens_read(parts[index]) for index in orderable], budget):
            indices = [orderable[member] for member in members]
            layout = self.lay_out([parts[index] for index in indices])
            shown = Shown.of(layout, layout.on(self.device))
            found.update(zip(indices, self.predict(shown, count), strict=True))
        return [found.get(index) or self._too_short(len(sentences)) for index, sentences in enumerate(parts)]

    def _too_short(self, sentences: int) -> Decoded:
        scores = (0.0,) * sentences if METHODS[self.method].gives_scores else None
        return Decoded([self.only_order(sentences)], scores)


def _joined(parts: list[Decoded], count: int, temperature: float) -> Decoded:
    """Returns a document's order from its parts: by score, or else by each sentence's relative place in its part."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].scores is not None:
        scores = tuple(score for part in parts for score in part.scores or ())
        return Decoded(by_scalars(scores, count, temperature), scores)
    orders = [part.orders[0].order for part in parts]
    place_N = np.concatenate([(np.argsort(order) + 0.5) / len(order) for order in orders])
    return Decoded([RankedOrder(np.argsort(place_N, kind="stable").tolist(), None)], None)


def _sequence_length(sequence: Sequence[Part]) -> int:
    return sum(len(part.tokens) for part in sequence)


def _lay_out_sequences(sequences: Sequence[Sequence[Part]]) -> Layout:
    parts = list(chain.from_iterable(sequences))
    length_S = np.array([len(part.tokens) for part in parts], np.int64)
    token_counts, part_counts = list(map(_sequence_length, sequences)), list(map(len, sequences))
    token_starts = np.cumsum([0, *token_counts], dtype=np.int64)
    arrays = {
        "token_T": np.concatenate([part.tokens for part in parts]).astype(np.int64),
        "position_T": np.arange(token_starts[-1]) - np.repeat(token_starts[:-1], token_counts),
        "segment_T": np.repeat(np.array([part.segment for part in parts], np.int64), length_S),
        "sentence_T": np.repeat(np.arange(len(parts), dtype=np.int64), length_S),
        "marker_S": np.cumsum(length_S) - length_S,
        "length_S": length_S,
        "token_starts": token_starts,
        "sentence_starts": np.cumsum([0, *part_counts], dtype=np.int64),
    }
    return Layout(arrays, token_counts, part_counts, max(token_counts))


def trim_to(sentences: Sequence[Tokens], tokens: int) -> list[Tokens]:
    """Returns the sentences with the longest cut to a common length, so that they have at most `tokens` together."""
    return trim(sentences, tokens + len(sentences) + 1)


def spread(values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    """Returns the vectors of `values` at the True places of `real`, row by row, and zeros at the others."""
    index = (real.flatten().cumsum(0) - 1).clamp(min=0).view(real.shape)
    return take(values, 0, index) * real[..., None]


def choices(unplaced_BKN: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
    """Returns what may come next: any unplaced sentence, or after the last the next padding, which costs log 1."""
    sentence_BKN = unplaced_BKN & real_BN[:, None]
    first_BKN = unplaced_BKN & (unplaced_BKN.cumsum(2) == 1)
    return torch.where(sentence_BKN.any(2, keepdim=True), sentence_BKN, first_BKN)


def unplaced_by_step(gold_BN: torch.Tensor) -> torch.Tensor:
    """Returns [document, step, place shown]: whether that sentence is unplaced, if all steps so far were right."""
    step_N = torch.arange(gold_BN.shape[1], device=gold_BN.device)
    return gold_BN.argsort(1)[:, None, :] >= step_N[:, None]

"""Lays documents end to end as one batch, which reaches the device in a single copy.

On a GPU a training batch is padded to one of a few shapes, so that each can be recorded once and replayed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from encoder_kit.devices import send
from encoder_kit.tokens import TokenizedDocuments, Tokens, joint_length

_TOKEN_STEP = 128
_LARGE_BATCH = 2048  # tokens; from here on the step is twice as large
_STEPS_IN_A_DOCUMENT = 8  # at most, or batches of long documents would seldom share a shape
_SHORTEST = 256  # tokens of a document
_FEWEST = 16  # sentences of a document


class Spans(NamedTuple):
    """The rows that each document has among the tokens or the sentences of a batch."""

    starts: torch.Tensor  # int32: each document's first row, with the end as a last entry
    longest: int  # no document has more rows
    counts: list[int]  # on the host. A recorded step must not read them: it would keep those of its first batch

    def padded(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns each document's rows, and a mask of those that are its own: both (B, longest)."""
        starts = self.starts.long()
        rows = starts[:-1, None] + torch.arange(self.longest, device=starts.device)
        # Padding reads whatever rows follow. Were it all one row, that row's gradient would be summed one by one.
        return rows % starts[-1], rows < starts[1:, None]


@dataclass(frozen=True)
class Batch:
    token_T: torch.Tensor
    position_T: torch.Tensor  # from 0 in each document
    segment_T: torch.Tensor  # 0 and 1 by turns, a sentence each
    sentence_T: torch.Tensor  # index into S; a closing separator belongs to no sentence and has S itself
    marker_S: torch.Tensor  # index into T
    length_S: torch.Tensor  # with the marker
    tokens: Spans
    sentences: Spans


@dataclass(frozen=True)
class Arrays:
    """A batch on the host. `arrays` holds int64 values, and may be given more that are to travel along."""

    arrays: dict[str, np.ndarray]

    def flat(self) -> np.ndarray:
        return np.concatenate([array.ravel() for array in self.arrays.values()])

    def split(self, flat: torch.Tensor) -> dict[str, torch.Tensor]:
        """Returns the arrays as views of `flat`."""
        parts = flat.split([array.size for array in self.arrays.values()])
        return {name: part.view(array.shape) for (name, array), part in zip(self.arrays.items(), parts, strict=True)}

    def on(self, device: torch.device) -> dict[str, torch.Tensor]:
        """Returns the arrays as tensors on `device`."""
        return self.split(send(self.flat(), device))


@dataclass(frozen=True)
class Layout(Arrays):
    """The arrays of a `Batch`."""

    token_counts: list[int]
    sentence_counts: list[int]
    longest: int

    def batch(self, tensors: Mapping[str, torch.Tensor]) -> Batch:
        return Batch(
            token_T=tensors["token_T"],
            position_T=tensors["position_T"],
            segment_T=tensors["segment_T"],
            sentence_T=tensors["sentence_T"],
            marker_S=tensors["marker_S"],
            length_S=tensors["length_S"],
            tokens=Spans(tensors["token_starts"].int(), self.longest, self.token_counts),
            sentences=Spans(tensors["sentence_starts"].int(), max(self.sentence_counts), self.sentence_counts),
        )


class Shape(NamedTuple):
    """A shape fixes the size of every tensor in a step."""

    documents: int  # besides the made-up one that takes the spare tokens
    tokens: int  # of the whole batch
    sentences: int  # places for each document
    longest: int  # no document has more tokens


class Shapes:
    """The few shapes that the batches of a corpus are padded to."""

    def __init__(self, corpus: TokenizedDocuments, capacity: int, *, rewritten: bool = False) -> None:
        """Documents that are `rewritten` may outgrow all of the corpus."""
        self._most_sentences = capacity if rewritten else int(np.diff(corpus.document_starts).max())
        self._most_tokens = capacity if rewritten else min(int(corpus.joint_lengths().max()), capacity)

    def fitting(self, documents: Sequence[Sequence[Tokens]], batch_size: int) -> Shape:
        """Returns the smallest shape with room for `documents`, and for a token of each made-up one."""
        lengths = [joint_length(sentences) for sentences in documents]
        needed = sum(lengths) + batch_size - len(documents) + 1
        room = _doubled_to_fit(_SHORTEST, max(lengths))
        step = max(_TOKEN_STEP if needed <= _LARGE_BATCH else 2 * _TOKEN_STEP, room // _STEPS_IN_A_DOCUMENT)
        sentences = min(_doubled_to_fit(_FEWEST, max(map(len, documents))), self._most_sentences)
        longest = min(room, _rounded_up(self._most_tokens, _TOKEN_STEP))
        return Shape(batch_size, _rounded_up(needed, step), sentences, max(longest, step))


def _doubled_to_fit(size: int, needed: int) -> int:
    while size < needed:
        size *= 2
    return size


def _rounded_up(count: int, step: int) -> int:
    return (count + step - 1) // step * step


def lay_out(documents: Sequence[Sequence[Tokens]], marker: int, separator: int, shape: Shape | None = None) -> Layout:
    """Returns a batch in which each document is marker, sentence, marker, sentence, …, separator.

    To reach `shape`, made-up documents of separators follow, and a place in S that has no sentence reads its
    document's first token. Nothing real attends to the former, and the loss reads neither.
    """
    token_counts = [joint_length(sentences) for sentences in documents]
    sentence_counts = [len(sentences) for sentences in documents]
    if shape is not None:
        token_counts += [1] * (shape.documents - len(documents))
        token_counts.append(shape.tokens - sum(token_counts))
        sentence_counts = [shape.sentences] * len(token_counts)
    token_starts = np.cumsum([0, *token_counts], dtype=np.int64)
    sentence_starts = np.cumsum([0, *sentence_counts], dtype=np.int64)

    token_T = np.full(token_starts[-1], separator, np.int64)
    position_T, segment_T = np.zeros_like(token_T), np.zeros_like(token_T)
    sentence_T = np.full_like(token_T, sentence_starts[-1])
    marker_S = np.repeat(token_starts[:-1], sentence_counts)
    length_S = np.ones_like(marker_S)
    for document, sentences in enumerate(documents):
        start, first, count = int(token_starts[document]), int(sentence_starts[document]), token_counts[document]
        position_T[start : start + count] = np.arange(count)
        for place, sentence in enumerate(sentences):
            end = start + 1 + len(sentence)
            token_T[start] = marker
            token_T[start + 1 : end] = sentence
            segment_T[start : end + 1] = place % 2  # one further, for the separator after the last sentence
            sentence_T[start:end] = first + place
            marker_S[first + place], length_S[first + place] = start, end - start
            start = end

    arrays = {
        "token_T": token_T,
        "position_T": position_T,
        "segment_T": segment_T,
        "sentence_T": sentence_T,
        "marker_S": marker_S,
        "length_S": length_S,
        "token_starts": token_starts,
        "sentence_starts": sentence_starts,
    }
    return Layout(arrays, token_counts, sentence_counts, max(token_counts) if shape is None else shape.longest)

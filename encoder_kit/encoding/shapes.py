"""The few shapes that training batches are padded to on a card, so that each can be recorded once and replayed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from encoder_kit.encoding.tokens import TokenizedDocuments, Tokens, joint_length

_TOKEN_STEP = 128
_LARGE_BATCH = 2048  # tokens; from here on the step is twice as large
_STEPS_IN_A_DOCUMENT = 8  # at most, or batches of long documents would seldom share a shape
_SHORTEST = 256  # tokens of a document
_FEWEST = 16  # sentences of a document


class Shape(NamedTuple):
    """It fixes the size of every tensor in a step."""

    documents: int  # besides the made-up one that takes the spare tokens
    tokens: int  # of the whole batch
    sentences: int  # places for each document
    longest: int  # no document has more tokens


class Shapes:
    def __init__(self, corpus: TokenizedDocuments, capacity: int, *, rewritten: bool = False) -> None:
        """Documents that are `rewritten` may outgrow all of the corpus."""
        self._most_sentences = capacity if rewritten else int(np.diff(corpus.document_starts).max())
        self._most_tokens = capacity if rewritten else min(int(corpus.joint_lengths().max()), capacity)

    def fitting(self, documents: Sequence[Sequence[Tokens]], batch_size: int) -> Shape:
        """The smallest with room for `documents`, and a token for each made-up one."""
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

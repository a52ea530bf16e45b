"""Sentences alone, in pairs or in a row, as the sequences of a packed batch."""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np

from corpora.errors import InputError
from encoder_kit.encoding.batches import Layout
from encoder_kit.encoding.tokens import Tokens, trim


class Part(NamedTuple):
    """A run of tokens. A batch holds it as it holds a sentence, with its first token as the marker."""

    tokens: Tokens
    segment: int = 0


def framed(tokenizer: Any, sentence: Tokens, segment: int = 0) -> Part:
    return Part(np.concatenate([[tokenizer.cls_token_id], sentence, [tokenizer.sep_token_id]]), segment)


class PairFrame:
    """The tokens that a tokenizer puts around two texts: [CLS] a [SEP] b [SEP], or <s> a </s></s> b </s>."""

    def __init__(self, tokenizer: Any, *, added_segments: bool) -> None:
        """The tokenizer of an encoder that lacks segments knows nothing of `added_segments`, and gives both texts 0."""
        pair = tokenizer("a", "b", return_special_tokens_mask=True, return_token_type_ids=True)
        marked = zip(pair["input_ids"], pair["special_tokens_mask"], strict=True)
        runs = [[token for token, _ in run] for is_frame, run in groupby(marked, lambda token: token[1]) if is_frame]
        if len(runs) != 3:
            raise InputError(
                f"The tokenizer of {tokenizer.name_or_path} doesn't mark the start, middle and end of a pair of texts."
            )
        self._start, self._middle, self._end = (np.array(run, np.int32) for run in runs)
        self._second_segment = 1 if added_segments else pair["token_type_ids"][-1]
        self.length = sum(map(len, runs))

    def around(self, first: Tokens, second: Tokens) -> list[Part]:
        """Three parts: the start, and each sentence with the separator after it."""
        return [
            Part(self._start),
            Part(np.concatenate([first, self._middle])),
            Part(np.concatenate([second, self._end]), self._second_segment),
        ]


def trim_to(sentences: Sequence[Tokens], tokens: int) -> list[Tokens]:
    """Cuts the longest to a common length, until they have at most so many `tokens` together."""
    return trim(sentences, tokens + len(sentences) + 1)


def length(sequence: Sequence[Part]) -> int:
    return sum(len(part.tokens) for part in sequence)


def lay_out(sequences: Sequence[Sequence[Part]]) -> Layout:
    parts = list(chain.from_iterable(sequences))
    length_S = np.array([len(part.tokens) for part in parts], np.int64)
    token_counts, part_counts = list(map(length, sequences)), list(map(len, sequences))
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

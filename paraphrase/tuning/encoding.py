"""A pair of texts as one sequence of tokens, with a mark on each token that says where the other text has it."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from encoder_kit.encoding.batches import Arrays, Layout, lay_out
from encoder_kit.encoding.shapes import Shape
from paraphrase.features.steps import Texts, in_batches

_PAIRS_PER_CALL = 2048  # bounds the tokenizer's Python lists


class Mark(IntEnum):
    """Saved models have a vector for each, so neither these nor `mark_tokens` ever change."""

    SPECIAL = 0  # a token of neither text, or padding
    IN_PLACE = 1  # in a run of tokens that both texts have, in the same order of runs
    MOVED = 2  # the other text has it outside those runs too
    NEW = 3


class Encoded(NamedTuple):
    """Each has shape (L,), with the tokenizer's special tokens."""

    token: np.ndarray
    segment: np.ndarray
    mark: np.ndarray


def encode(tokenizer: Any, pairs: Sequence[Texts], *, marks: bool) -> list[Encoded]:
    """Trims a pair that is longer than the tokenizer's limit."""
    encoded = []
    for some in in_batches(list(pairs), _PAIRS_PER_CALL):
        found = tokenizer(*map(list, zip(*some, strict=True)), truncation=True)
        for row, tokens in enumerate(found["input_ids"]):
            token = np.array(tokens, np.int32)
            segment, mark = np.zeros(len(token), np.int8), np.zeros(len(token), np.int8)
            if "token_type_ids" in found:
                segment[:] = found["token_type_ids"][row]
            if marks:
                first, second = (np.array(found.sequence_ids(row)) == side for side in (0, 1))
                mark[first], mark[second] = mark_tokens(token[first].tolist(), token[second].tolist())
            encoded.append(Encoded(token, segment, mark))
    return encoded


def mark_tokens(first: list[int], second: list[int]) -> tuple[list[Mark], list[Mark]]:
    """By itself, an encoder is slow to learn this comparison."""
    left1, left2 = dict(enumerate(first)), dict(enumerate(second))  # by place, the tokens outside the shared runs
    for start1, start2, size in SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks():
        for step in range(size):
            del left1[start1 + step], left2[start2 + step]
    return _marks(len(first), left1, set(left2.values())), _marks(len(second), left2, set(left1.values()))


def _marks(count: int, left: dict[int, int], left_in_other: set[int]) -> list[Mark]:
    marks = [Mark.IN_PLACE] * count
    for place, token in left.items():
        marks[place] = Mark.MOVED if token in left_in_other else Mark.NEW
    return marks


def as_documents(pairs: Sequence[Encoded]) -> list[list[np.ndarray]]:
    """To `encoder_kit` a pair is a document of one sentence, around which it puts the outer special tokens again."""
    return [[pair.token[1:-1]] for pair in pairs]


def packed(pairs: Sequence[Encoded], shape: Shape | None) -> Layout:
    """End to end, for pairs that all begin with one token and end with one."""
    layout = lay_out(as_documents(pairs), pairs[0].token[0], pairs[0].token[-1], shape)
    spare = np.zeros(len(layout.arrays["token_T"]) - sum(len(pair.token) for pair in pairs), np.int64)
    layout.arrays["segment_T"] = np.concatenate([*(pair.segment for pair in pairs), spare])
    layout.arrays["mark_T"] = np.concatenate([*(pair.mark for pair in pairs), spare])
    return layout


def padded(pairs: Sequence[Encoded], tokenizer: Any) -> Arrays:
    """A row for each pair."""
    size = len(pairs), max(len(pair.token) for pair in pairs)
    token_BL = np.full(size, tokenizer.pad_token_id, np.int64)
    segment_BL, mark_BL, real_BL = (np.zeros(size, np.int64) for _ in range(3))
    for row, pair in enumerate(pairs):
        own = slice(len(pair.token)) if tokenizer.padding_side == "right" else slice(-len(pair.token), None)
        token_BL[row, own], segment_BL[row, own], mark_BL[row, own], real_BL[row, own] = *pair, 1
    return Arrays({"token_BL": token_BL, "segment_BL": segment_BL, "mark_BL": mark_BL, "real_BL": real_BL})

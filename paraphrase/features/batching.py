"""Divides a batch of inputs into the groups that an encoder runs at once, and tokenises them."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from paraphrase.features.steps import Texts

_CPU_TOKENS = 512  # enough for matrix products at full speed
_CARD_TOKENS = 16384  # with padding; the aligner keeps every layer's states
_COUNTED_AT_ONCE = 1024  # inputs: a card waits while the first of them have their tokens counted


class Group(NamedTuple):
    rows: np.ndarray  # places in the batch
    lengths: np.ndarray  # in tokens, before any trimming
    tokens: dict[str, Any]  # the model's input, on the CPU


def tokenised_groups(model: Any, batch: Sequence[Texts], prompt: str | None) -> Generator[Group, None, None]:
    """`model` is a SentenceTransformer or a CrossEncoder. Leave its tokenizer alone until the groups are closed."""
    if model.device.type == "cpu":
        return groups_for_a_cpu(model, batch, prompt)
    return groups_for_a_card(model, batch, prompt)


def groups_for_a_cpu(model: Any, batch: Sequence[Texts], prompt: str | None) -> Generator[Group, None, None]:
    """A batch is even in characters, but not in tokens. Small groups of like length waste less on padding."""
    lengths = _count_tokens(model, batch)
    count = np.clip(lengths.sum() // _CPU_TOKENS, 1, len(batch))
    for rows in np.array_split(np.argsort(lengths, kind="stable"), count):
        yield Group(rows, lengths[rows], _tokenise(model, batch, rows, prompt))


def groups_for_a_card(model: Any, batch: Sequence[Texts], prompt: str | None) -> Generator[Group, None, None]:
    """Groups that fill a budget of tokens. A thread makes the next one while the caller runs this one."""
    groups = _groups_within_budget(model, batch, prompt)
    with ThreadPoolExecutor(1, "tokeniser") as thread:
        coming = thread.submit(next, groups, None)
        while (group := coming.result()) is not None:
            coming = thread.submit(next, groups, None)
            yield group


def within_budget(lengths: np.ndarray, budget: int) -> list[np.ndarray]:
    """Places in `lengths`, longest first, in groups of at most `budget` tokens once padded. A longer one goes alone."""
    order = np.argsort(-lengths, kind="stable")
    groups, start = [], 0
    while start < len(order):
        size = max(1, budget // max(1, lengths[order[start]]))
        groups.append(order[start : start + size])
        start += size
    return groups


def _groups_within_budget(model: Any, batch: Sequence[Texts], prompt: str | None) -> Iterator[Group]:
    by_characters = np.argsort([-sum(map(len, texts)) for texts in batch], kind="stable")
    for start in range(0, len(batch), _COUNTED_AT_ONCE):
        counted = by_characters[start : start + _COUNTED_AT_ONCE]
        lengths = _count_tokens(model, [batch[row] for row in counted])
        for places in within_budget(np.minimum(lengths, model.max_seq_length), _CARD_TOKENS):
            rows = counted[places]
            yield Group(rows, lengths[places], _tokenise(model, batch, rows, prompt))


def _count_tokens(model: Any, batch: Sequence[Texts]) -> np.ndarray:
    columns = [list(column) for column in zip(*batch, strict=True)]
    return np.array(list(map(len, model.tokenizer(*columns, truncation=False, verbose=False)["input_ids"])))


def _tokenise(model: Any, batch: Sequence[Texts], rows: np.ndarray, prompt: str | None) -> dict[str, Any]:
    chosen = [batch[row] for row in rows]
    return model.preprocess([texts[0] if len(texts) == 1 else texts for texts in chosen], prompt=prompt)

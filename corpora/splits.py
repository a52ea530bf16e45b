"""Splits, samples and overlap that depend on content alone: not on ids, row order, seeds or the process.

Stored experiments rely on these hashes, so their recipe never changes.
"""

import hashlib
import json
import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from corpora.corpus import Item
from corpora.errors import InputError
from corpora.values import Document, Pair


def split(items: Iterable[Item], shares: Sequence[float]) -> list[tuple[Item, ...]]:
    """One part a share, each in the given order. Sizes are approximate, since each item is placed on its own."""
    if any(share < 0 for share in shares) or not math.isclose(sum(shares), 1):
        raise InputError(f"The shares of a split must not be negative and must add up to 1, unlike {list(shares)}.")
    bounds = list(accumulate(shares))[:-1]
    parts: list[list[Item]] = [[] for _ in shares]
    for item in items:
        parts[bisect_right(bounds, _draw("split", item))].append(item)
    return [tuple(part) for part in parts]


def sample(items: Sequence[Item], at_most: int) -> tuple[Item, ...]:
    """At most this many items, in the given order. A smaller sample lies inside a larger one."""
    if at_most < 0:
        raise InputError(f"The size of a sample must not be negative, unlike {at_most}.")
    ranked = sorted(range(len(items)), key=lambda index: _draw("sample", items[index]))
    return tuple(items[index] for index in sorted(ranked[:at_most]))


def fingerprint(items: Iterable[Item]) -> str:
    """A SHA-256 of everything in the items, in order: ids, texts and labels."""
    digest = hashlib.sha256()
    for item in items:
        label: list[int | None] = [item.label] if isinstance(item, Pair) else []
        digest.update(json.dumps([item.id, _texts(item), *label]).encode())
    return digest.hexdigest()


def shared(a: Iterable[Item], b: Iterable[Item]) -> int:
    """How many items of `b` also occur in `a`. The order of an item's texts plays no part."""
    known = {_content(item) for item in a}
    return sum(_content(item) in known for item in b)


def _texts(item: Document | Pair) -> tuple[str, ...]:
    return item.sentences if isinstance(item, Document) else (item.text1, item.text2)


def _content(item: Document | Pair) -> tuple[str, ...]:
    """The same for a pair and its mirror, which must not fall on two sides of a split."""
    return tuple(sorted(_texts(item)))


def _draw(purpose: str, item: Document | Pair) -> float:
    """Uniform in [0, 1). The purpose keeps a sample from favouring one part of a split."""
    digest = hashlib.sha256(json.dumps([purpose, _content(item)]).encode()).digest()
    return int.from_bytes(digest[:6], "big") / 2**48

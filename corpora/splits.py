"""Splits, samples and overlap that depend on content alone: not on ids, row order, seeds or the process.

Stored experiments rely on these hashes, so their recipe never changes.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence

from corpora.errors import InputError
from corpora.values import Document, Item, content_of, draw, texts_of


def split(items: Iterable[Item], shares: Sequence[float]) -> list[tuple[Item, ...]]:
    """Returns one part for each share, of about that size and in the given order. No group lies in two parts.

    Where connected pairs are too many for that, their sentences are divided, and the pairs that cross are in no part.
    """
    if any(share < 0 for share in shares) or not math.isclose(sum(shares), 1):
        raise InputError(f"The shares of a split must not be negative and must add up to 1, unlike {list(shares)}.")
    from corpora.groups import divide  # numpy and scipy would slow the start of every command

    given = list(items)
    parts = divide(given, shares) if given else [()] * len(shares)
    return [tuple(given[row] for row in rows) for rows in parts]


def sample(items: Sequence[Item], at_most: int) -> tuple[Item, ...]:
    """Returns at most this many items, in the given order. A smaller sample lies inside a larger one."""
    if at_most < 0:
        raise InputError(f"The size of a sample must not be negative, unlike {at_most}.")
    ranked = sorted(range(len(items)), key=lambda index: draw("sample", content_of(items[index])))
    return tuple(items[index] for index in sorted(ranked[:at_most]))


def fingerprint(items: Iterable[Item]) -> str:
    """Returns a SHA-256 of everything in the items, in order: ids, texts and labels."""
    digest = hashlib.sha256()
    for item in items:
        label: list[object] = [] if isinstance(item, Document) else [item.label]
        digest.update(json.dumps([item.id, texts_of(item), *label]).encode())
    return digest.hexdigest()


def shared(a: Iterable[Item], b: Iterable[Item]) -> int:
    """Returns how many items of `b` also occur in `a`. The order of an item's texts plays no part."""
    known = {content_of(item) for item in a}
    return sum(content_of(item) in known for item in b)

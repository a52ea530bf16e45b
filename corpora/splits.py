"""Splits, samples and overlap that depend on content alone: not on ids, row order, seeds or the process.

Stored experiments rely on these hashes, so their recipe never changes.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence

import numpy as np

from corpora.corpus import Item
from corpora.errors import InputError
from corpora.groups import LARGE, MOST, group_numbers, in_proportion
from corpora.values import Document, Pair, texts_of

# Tried in turn until every part has half of its share: the largest group that stays whole, and the power of the
# shares that the groups are dealt by. Where nearly all pairs cross, a part keeps the square of its share of sentences.
_ATTEMPTS = ((MOST, 1.0), (LARGE, 1.0), (LARGE, 0.5))
_SMALL, _FEW = 0.01, 4  # a group up to this share of the items, or of this many, is placed by its hash alone


def split(items: Iterable[Item], shares: Sequence[float]) -> list[tuple[Item, ...]]:
    """Returns one part for each share, of about that size and in the given order. No group lies in two parts.

    Where connected pairs are too many for that, their sentences are divided, and the pairs that cross are in no part.
    """
    if any(share < 0 for share in shares) or not math.isclose(sum(shares), 1):
        raise InputError(f"The shares of a split must not be negative and must add up to 1, unlike {list(shares)}.")
    given = list(items)
    if not given:
        return [() for _ in shares]
    tried = []
    for largest, power in _ATTEMPTS:
        parts = _rows_of_parts(given, group_numbers(given, largest), shares, power)
        kept = max(1, sum(map(len, parts)))
        fullness = min(len(rows) / kept / share for rows, share in zip(parts, shares, strict=True) if share)
        tried.append((fullness, parts))
        if fullness >= 0.5:
            break
    _, parts = max(tried, key=lambda attempt: attempt[0])
    return [tuple(given[row] for row in rows) for rows in parts]


def _rows_of_parts(items: list[Item], groups: np.ndarray, shares: Sequence[float], power: float) -> list[np.ndarray]:
    least: dict[int, tuple[str, ...]] = {}
    for item, ends in zip(items, groups.tolist(), strict=True):
        content = _content(item)
        for group in ends:
            least[group] = min(content, least.get(group, content))
    draws = np.array([_draw("split", least[group]) for group in range(len(least))])
    part_of = np.searchsorted(np.cumsum(shares)[:-1], draws, side="right")
    sizes = np.bincount(groups.ravel()) / 2
    large = np.flatnonzero(sizes > max(_FEW, _SMALL * len(items)))
    large = large[np.lexsort((sizes[large], draws[large]))]
    part_of[large] = _first_fit(sizes[large].tolist(), [share**power for share in shares])

    first, second = part_of[groups].T
    parts = [np.flatnonzero((first == part) & (second == part)) for part in range(len(shares))]
    labels = [getattr(item, "label", None) for item in items]
    if (first == second).all() or None in labels:
        return parts

    def thinned(rows: np.ndarray) -> np.ndarray:
        shuffled = rows[np.argsort([_draw("thin", _content(items[row])) for row in rows], kind="stable")]
        return in_proportion(shuffled, np.array(labels))

    return list(map(thinned, parts))


def _first_fit(sizes: Sequence[float], shares: Sequence[float]) -> np.ndarray:
    """Returns a part for each of the sizes: the smallest that has room for half of it, or else the emptiest."""
    room, parts = np.array(shares) / sum(shares) * sum(sizes), []
    smallest_first = np.argsort(shares, kind="stable")
    for size in sizes:
        part = next((part for part in smallest_first if room[part] >= size / 2), np.argmax(room))
        room[part] -= size
        parts.append(part)
    return np.array(parts, np.int64)


def sample(items: Sequence[Item], at_most: int) -> tuple[Item, ...]:
    """At most this many items, in the given order. A smaller sample lies inside a larger one."""
    if at_most < 0:
        raise InputError(f"The size of a sample must not be negative, unlike {at_most}.")
    ranked = sorted(range(len(items)), key=lambda index: _draw("sample", _content(items[index])))
    return tuple(items[index] for index in sorted(ranked[:at_most]))


def fingerprint(items: Iterable[Item]) -> str:
    """A SHA-256 of everything in the items, in order: ids, texts and labels."""
    digest = hashlib.sha256()
    for item in items:
        label: list[int | None] = [item.label] if isinstance(item, Pair) else []
        digest.update(json.dumps([item.id, texts_of(item), *label]).encode())
    return digest.hexdigest()


def shared(a: Iterable[Item], b: Iterable[Item]) -> int:
    """How many items of `b` also occur in `a`. The order of an item's texts plays no part."""
    known = {_content(item) for item in a}
    return sum(_content(item) in known for item in b)


def _content(item: Document | Pair) -> tuple[str, ...]:
    """The same for a pair and its mirror, which must not fall on two sides of a split."""
    return tuple(sorted(texts_of(item)))


def _draw(purpose: str, content: tuple[str, ...]) -> float:
    """Uniform in [0, 1). The purpose keeps a sample from favouring one part of a split."""
    digest = hashlib.sha256(json.dumps([purpose, content]).encode()).digest()
    return int.from_bytes(digest[:6], "big") / 2**48

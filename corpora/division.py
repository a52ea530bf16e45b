"""Deals groups of related items to the parts of a split."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corpora.groups import LARGE, MOST, group_numbers, in_proportion
from corpora.values import content_of, draw

# Tried in turn until every part has half of its share: the largest group that stays whole, and the power of the
# shares that the groups are dealt by. Where nearly all pairs cross, a part keeps the square of its share of sentences.
_ATTEMPTS = ((MOST, 1.0), (LARGE, 1.0), (LARGE, 0.5))
_SMALL, _FEW = 0.01, 4  # a group up to this share of the items, or of this many, is placed by its hash alone


def divide(items: Sequence[Any], shares: Sequence[float]) -> list[np.ndarray]:
    """Returns the rows of each part."""
    tried = []
    for largest, power in _ATTEMPTS:
        parts = _parts(items, group_numbers(items, largest), shares, power)
        kept = max(1, sum(map(len, parts)))
        fullness = min(len(rows) / kept / share for rows, share in zip(parts, shares, strict=True) if share)
        tried.append((fullness, parts))
        if fullness >= 0.5:
            break
    return max(tried, key=lambda attempt: attempt[0])[1]


def _parts(items: Sequence[Any], groups: np.ndarray, shares: Sequence[float], power: float) -> list[np.ndarray]:
    least: dict[int, tuple[str, ...]] = {}
    for item, ends in zip(items, groups.tolist(), strict=True):
        content = content_of(item)
        for group in ends:
            least[group] = min(content, least.get(group, content))
    draws = np.array([draw("split", least[group]) for group in range(len(least))])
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
        shuffled = rows[np.argsort([draw("thin", content_of(items[row])) for row in rows], kind="stable")]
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

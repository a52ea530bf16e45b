"""How the bootstrap draws a split's items: by the groups that shared sentences and near copies make.

An item counts as often as its group is drawn. A pair that crosses between two groups depends on both, and counts as
the product of their draws, as in Owen's pigeonhole bootstrap. That gives such a pair's own noise three times its
variance. So a second set of replicates draws the crossing pairs alone, which shows how much is to be taken off.
"""

import hashlib
from collections.abc import Iterator
from typing import Self

import numpy as np
import pyarrow as pa

from corpora import Document, Pair
from jobs.store.tables import items_of

_WEIGHTS_AT_ONCE = 2_000_000


class Groups:
    """A cell holds the items that have the same two groups, and so always the same weight."""

    def __init__(self, numbers: np.ndarray) -> None:
        """`numbers` is [items, 2], dense from 0."""
        self._count = int(numbers.max()) + 1
        cells, self.cell_of = np.unique(numbers.min(1) * self._count + numbers.max(1), return_inverse=True)
        self._first, self._second = np.divmod(cells, self._count)
        self._crosses = self._first != self._second
        in_cell = np.bincount(self.cell_of).astype(float)
        crossing = in_cell * self._crosses
        in_group = np.bincount(self._first, in_cell, self._count) + np.bincount(self._second, crossing, self._count)
        # Among this many equal and separate groups, two items would share one as often as they do here.
        self.effective = round(len(numbers) ** 2 / float((in_group**2).sum() - (crossing**2).sum()))

    @classmethod
    def of_split(cls, texts: pa.Table) -> Self:
        from corpora.groups import group_numbers  # scipy would slow the start of every command

        if "sentences" in texts.column_names:
            return cls(group_numbers(items_of(texts, Document)))
        return cls(group_numbers(items_of(texts, Pair)))

    def __len__(self) -> int:
        return self._count

    def draws(self, rng: np.random.Generator, replicates: int) -> Iterator[np.ndarray]:
        """Each cell's weight, as [some replicates, cells]."""
        for count in self._batches(replicates):
            times = _times_drawn(rng, count, self._count)
            weights = times.take(self._first, axis=1)
            weights[:, self._crosses] *= times[:, self._second[self._crosses]]
            yield weights

    def crossing_draws(self, rng: np.random.Generator, replicates: int) -> Iterator[np.ndarray]:
        """As `draws`, but the cells that cross are drawn and the others stay. There are none if no cell crosses."""
        for count in self._batches(replicates) if self._crosses.any() else ():
            weights = np.ones((count, len(self._crosses)))
            weights[:, self._crosses] = _times_drawn(rng, count, int(self._crosses.sum()))
            yield weights

    def digest(self, fingerprint: str) -> str:
        """Names the draws. Stored replicates are paired only if they had the same groups and random numbers."""
        first = next(self.draws(seeded_by(fingerprint), 1))
        parts = np.concatenate([self.cell_of, self._first, self._second, first[0]]).astype("<i8")
        return hashlib.sha256(fingerprint.encode() + parts.tobytes()).hexdigest()[:16]

    def _batches(self, replicates: int) -> Iterator[int]:
        step = max(1, _WEIGHTS_AT_ONCE // max(self._count, len(self._crosses)))
        return (min(step, replicates - start) for start in range(0, replicates, step))


def seeded_by(fingerprint: str) -> np.random.Generator:
    """So that a report comes out the same each time, and data sets are drawn independently."""
    return np.random.default_rng(list(fingerprint.encode()))


def _times_drawn(rng: np.random.Generator, replicates: int, units: int) -> np.ndarray:
    drawn = rng.integers(units, size=(replicates, units)) + units * np.arange(replicates)[:, None]
    return np.bincount(drawn.ravel(), minlength=replicates * units).reshape(replicates, units).astype(float)

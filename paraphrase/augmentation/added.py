"""A pair that augmentation adds."""

from statistics import fmean
from typing import NamedTuple

import numpy as np

from corpora.values import Pair


class Added(NamedTuple):
    text1: str
    text2: str
    label: int
    kind: str  # the name of its setting
    sources: tuple[int, ...]  # the rows of the given pairs that it was made from

    @property
    def pair(self) -> Pair:
        return Pair(self.kind, self.text1, self.text2, self.label)

    def weight(self, weights: np.ndarray | None) -> float:
        """The mean of its sources', out of those of all given pairs."""
        return 1.0 if weights is None else fmean(weights[row] for row in self.sources)


def either_way(first: str, second: str) -> tuple[str, str]:
    """The same for a pair and its mirror."""
    return (first, second) if first <= second else (second, first)

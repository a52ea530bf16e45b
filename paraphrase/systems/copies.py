"""A text means what it means. Training data seldom holds copies, so a classifier can't be relied on to learn that."""

from collections.abc import Iterable

import numpy as np

from corpora.table import normalise
from corpora.values import Pair


def certain_of_copies(probabilities: np.ndarray, pairs: Iterable[Pair]) -> np.ndarray:
    """1 for the pairs whose texts differ only in white space or in how accents are encoded."""
    return np.where([normalise(pair.text1) == normalise(pair.text2) for pair in pairs], 1.0, probabilities)

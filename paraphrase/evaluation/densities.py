"""How a score is distributed over paraphrases and over the other pairs (the paper's section 3.1.1)."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

_BINS = 200


@dataclass(frozen=True)
class Density:
    scores: tuple[float, ...]
    paraphrases: tuple[float, ...]  # the density at each score; it integrates to 1
    others: tuple[float, ...]


def score_density(scores: np.ndarray, labels: np.ndarray) -> Density:
    """A Gaussian kernel estimate, reflected at the ends: scores pile up against 1, and none lies beyond it."""
    edges = np.linspace(min(0.0, float(scores.min())), 1.0, _BINS + 1)

    def estimate(values: np.ndarray) -> tuple[float, ...]:
        histogram, _ = np.histogram(np.minimum(values, 1.0), edges, density=True)
        bandwidth = values.std() * len(values) ** -0.2 / (edges[1] - edges[0])  # Scott's rule, in bins
        return tuple(gaussian_filter1d(histogram, max(float(bandwidth), 1.0), mode="reflect").round(4).tolist())

    centres = ((edges[:-1] + edges[1:]) / 2).round(4)
    return Density(tuple(centres.tolist()), estimate(scores[labels == 1]), estimate(scores[labels == 0]))

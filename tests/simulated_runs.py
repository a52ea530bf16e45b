"""Two models' accuracies, document by document, with a known true difference."""

import numpy as np

from jobs.report.bootstrap import Scores, difference, resample
from jobs.report.resampling import Groups


def compare(first, second, rng):
    """Each is [seeds, documents]."""
    return difference([paired(first, second, rng)])


def paired(first, second, rng):
    systems = [Scores(name, runs, np.ones_like(runs)) for name, runs in (("a", first), ("b", second))]
    return resample(systems, rng, Groups(np.repeat(np.arange(first.shape[1])[:, None], 2, axis=1)))


def simulate(rng, seeds, seed_sd, gain=0.0, documents=60):
    """Documents differ in how hard they are and in which model they suit; runs differ as wholes and by document."""
    hard = rng.normal(55, 20, documents)
    runs = [
        hard + rng.normal(0, 8, documents) + rng.normal(0, seed_sd, (seeds, 1)) + rng.normal(0, 8, (seeds, documents))
        for _ in range(2)
    ]
    return compare(runs[0] + gain, runs[1], rng)

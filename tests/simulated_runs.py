"""Two models' accuracies, document by document, with a known true difference."""

import numpy as np

from jobs.results.bootstrap import Groups, Scores, difference, resample
from jobs.results.custom_metrics import resampled, stored_draws


def compare(first, second, rng):
    """Each is [seeds, documents]."""
    return difference([paired(first, second, rng)])


def paired(first, second, rng):
    systems = {name: Scores(name, runs, np.ones_like(runs)) for name, runs in (("a", first), ("b", second))}
    return tuple(resample(systems, rng, Groups(np.repeat(np.arange(first.shape[1])[:, None], 2, axis=1))).values())


def simulate(rng, seeds, seed_sd, gain=0.0, documents=60):
    """Documents differ in how hard they are and in which model they suit; runs differ as wholes and by document."""
    hard = rng.normal(55, 20, documents)
    runs = [
        hard + rng.normal(0, 8, documents) + rng.normal(0, seed_sd, (seeds, 1)) + rng.normal(0, 8, (seeds, documents))
        for _ in range(2)
    ]
    return compare(runs[0] + gain, runs[1], rng)


def related_items(rng, groups, items, crossing, sharing, gain=0.0):
    """Returns the items' groups and two systems' margins, of which a positive one is a right answer.

    `crossing` is the share of items between two groups, and `sharing` the sd of a system's luck with a group.
    """
    first = np.arange(items) % groups
    numbers = np.stack([first, np.where(rng.random(items) < crossing, rng.integers(groups, size=items), first)], 1)
    luck = rng.normal(0, sharing, (2, groups))[:, numbers].mean(2)
    return numbers, 0.5 + np.array([[gain], [0]]) + luck + rng.normal(size=(2, items))


def compare_accuracy(numbers, margins, rng):
    systems = {
        name: Scores(name, own[None] > 0, np.ones((1, len(own)))) for name, own in zip("ab", margins, strict=True)
    }
    return difference([resample(systems, rng, Groups(numbers)).values()])


def compare_own_metric(code, numbers, margins, rng):
    groups, rows, data = Groups(numbers), np.arange(len(numbers)), str(rng.integers(10**9))
    stored = [resampled(code, own.tolist(), [1] * len(rows), rows, groups, data) for own in margins]
    return difference([[stored_draws(name, [own], groups, data) for name, own in zip("ab", stored, strict=True)]])

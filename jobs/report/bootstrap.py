"""Differences between systems, from a paired bootstrap over both seeds and items.

Each replicate draws the items once for all systems, and each system's seeds on their own. The replicates give the
standard error. Their percentiles would not give a sound interval: two or three seeds show too little of the spread
between seeds, and a percentile test then rejects equal systems far too often. So one seed fewer than there are is
drawn, which makes that variance unbiased, and its share of the error is widened by Student's t at the seeds' degrees
of freedom (Welch's), and the rest at the items'.

A seed's runs on several data sets may be lucky together, or be one model, so they are drawn together and count once.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

ALPHA = 0.05
REPLICATES = 2000
_CELLS_AT_ONCE = 2_000_000
_SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Scores:
    """A system's metric on one data set: for each seed, a sum over items divided by another."""

    runs: str  # names the system and its seeds, alike on every data set
    numerators: np.ndarray  # [seeds, items]
    denominators: np.ndarray  # [seeds, items]


@dataclass(frozen=True)
class Resampled:
    runs: str
    by_seed: np.ndarray  # [seeds], on the items as they are
    replicates: np.ndarray  # [REPLICATES], of the mean over seeds
    items: int
    with_all_seeds: np.ndarray  # [REPLICATES], in which only the items are drawn
    noise: float  # the variance that drawing items gives one seed, beyond what it gives all seeds alike


@dataclass(frozen=True)
class Spread:
    """The parts of a difference's variance, for telling what more seeds would do."""

    between_seeds: tuple[float, ...]  # for each system that has several, the variance of one seed
    noise: float  # summed over the systems, for one seed of each
    lasting: float  # from the choice of items, however many seeds there are
    items: int
    seeds: int  # of the system that has fewest


@dataclass(frozen=True)
class Difference:
    value: float
    low: float
    high: float
    p: float
    single_seed: bool  # a system has one seed, whose luck the interval then leaves out
    spread: Spread


def resample(systems: Sequence[Scores], rng: np.random.Generator) -> list[Resampled]:
    """All of `systems` were scored on the same items, in the same order."""
    numerators = np.concatenate([system.numerators for system in systems]).astype(float)  # [runs, items]
    denominators = np.concatenate([system.denominators for system in systems]).astype(float)
    items = numerators.shape[1]
    parts, step = [], max(1, _CELLS_AT_ONCE // items)
    for start in range(0, REPLICATES, step):
        count = min(step, REPLICATES - start)
        drawn = rng.integers(items, size=(count, items)) + items * np.arange(count)[:, None]
        times = np.bincount(drawn.ravel(), minlength=count * items).reshape(count, items).astype(float)
        parts.append(_ratio(times @ numerators.T, times @ denominators.T))
    by_run = np.concatenate(parts)  # [REPLICATES, runs]
    observed = _ratio(numerators.sum(1), denominators.sum(1))

    resampled, first = [], 0
    for system in systems:
        seeds = len(system.numerators)
        own = np.random.default_rng(list(system.runs.encode()))
        drawn = first + own.integers(seeds, size=(REPLICATES, max(1, seeds - 1)))
        replicates = np.take_along_axis(by_run, drawn, axis=1).mean(1)
        own_runs = by_run[:, first : first + seeds]
        mean = own_runs.mean(1)
        noise = float((own_runs - mean[:, None]).var(0, ddof=1).sum()) / max(1, seeds - 1)
        resampled.append(Resampled(system.runs, observed[first : first + seeds], replicates, items, mean, noise))
        first += seeds
    return resampled


def _ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return np.divide(numerators, denominators, out=np.zeros_like(numerators), where=denominators > 0)


def difference(pairs: Sequence[tuple[Resampled, Resampled]]) -> Difference:
    """The mean over `pairs` of the first less the second. The two of a pair come from one call of `resample`."""
    terms = [(sign / len(pairs), side) for pair in pairs for sign, side in zip((1, -1), pair, strict=True)]
    value = float(sum(weight * side.by_seed.mean() for weight, side in terms))
    variance = float(np.var(sum(weight * side.replicates for weight, side in terms), ddof=1))
    by_system = defaultdict(list)
    for weight, side in terms:
        by_system[side.runs].append(weight * side.by_seed)
    by_seed = [np.sum(parts, axis=0) for parts in by_system.values()]
    seed_parts = [(values.var(ddof=1) / len(values), len(values) - 1) for values in by_seed if len(values) > 1]
    of_seeds = sum(part for part, _ in seed_parts)
    seed_freedom = of_seeds**2 / sum(part**2 / freedom for part, freedom in seed_parts) if of_seeds else 1.0
    items = min(side.items for _, side in terms)
    of_items = max(variance - of_seeds, 0.0)

    def margin(alpha: float) -> float:
        by_seeds, by_items = stdtrit((seed_freedom, max(1, items - 1)), alpha / 2)
        return math.sqrt(by_seeds**2 * of_seeds + by_items**2 * of_items)

    # The p-value is the level at which the interval just reaches zero, found by bisection of its logarithm.
    low, high = math.log(_SMALLEST_P), 0.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if margin(math.exp(middle)) >= abs(value) - 1e-9 else (low, middle)
    # A few items that all agree have no variance, yet prove no more than a sign test does.
    p = max(math.exp(high), 2.0 ** (1 - items))
    single_seed = any(len(side.by_seed) == 1 for _, side in terms)
    return Difference(value, value - margin(ALPHA), value + margin(ALPHA), p, single_seed, _spread(terms, by_seed))


def _spread(terms: Sequence[tuple[float, Resampled]], by_seed: Sequence[np.ndarray]) -> Spread:
    of_items = float(np.var(sum(weight * side.with_all_seeds for weight, side in terms), ddof=1))
    passing = sum(weight**2 * side.noise / len(side.by_seed) for weight, side in terms)
    return Spread(
        between_seeds=tuple(float(values.var(ddof=1)) for values in by_seed if len(values) > 1),
        noise=sum(weight**2 * side.noise for weight, side in terms),
        lasting=max(of_items - passing, 0.0),
        items=min(side.items for _, side in terms),
        seeds=min(map(len, by_seed)),
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected for testing them all, in the order given."""
    corrected, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        corrected[index] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
    return corrected

"""Tests differences between systems with a paired bootstrap over both seeds and items.

Each replicate draws groups of items once for all systems, and each system's seeds on their own. The replicates give
the standard error. Their percentiles would not give a sound interval: two or three seeds show too little of the spread
between seeds, and a percentile test then rejects equal systems far too often. So one seed fewer than there are is
drawn, which makes that variance unbiased, and its share of the error is widened by Student's t at the seeds' degrees
of freedom (Welch's), and the rest at the groups'.

A seed's runs on several data sets may be lucky together, or be one model, so they are drawn together and count once.
So are the runs of two systems on the folds that one seed made.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from corpora.values import Document, Example, Pair
from jobs.store.tables import items_of

Key = TypeVar("Key", bound=Hashable)

ALPHA = 0.05
REPLICATES = 2000
POWER = 0.8
MOST_SEEDS = 100
_WEIGHTS_AT_ONCE = 2_000_000
_SMALLEST_P = 1e-12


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
        """Items are grouped by the sentences that they share, and with their near copies."""
        from corpora.groups import group_numbers  # scipy would slow the start of every command

        kinds: dict[tuple[str, ...], Any] = {
            tuple(field.name for field in fields(kind)): kind for kind in (Document, Pair, Example)
        }
        return cls(group_numbers(items_of(texts, kinds[tuple(texts.column_names)])))

    def __len__(self) -> int:
        return self._count

    def draws(self, rng: np.random.Generator, replicates: int) -> Iterator[np.ndarray]:
        """Yields each cell's weight, as [some replicates, cells]."""
        for count in self._batches(replicates):
            times = _times_drawn(rng, count, self._count)
            weights = times.take(self._first, axis=1)
            weights[:, self._crosses] *= times[:, self._second[self._crosses]]
            yield weights

    def crossing_draws(self, rng: np.random.Generator, replicates: int) -> Iterator[np.ndarray]:
        """Yields weights for which the cells that cross are drawn and the others stay, if any cell crosses."""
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
    """Returns a generator with which a report comes out the same each time, and data sets are drawn independently."""
    return np.random.default_rng(list(fingerprint.encode()))


def _times_drawn(rng: np.random.Generator, replicates: int, units: int) -> np.ndarray:
    drawn = rng.integers(units, size=(replicates, units)) + units * np.arange(replicates)[:, None]
    return np.bincount(drawn.ravel(), minlength=replicates * units).reshape(replicates, units).astype(float)


@dataclass(frozen=True)
class Scores:
    """A system's metric on one data set: for each seed, a sum over items divided by another."""

    runs: str  # the seeds of all scores with this name are drawn together
    numerators: np.ndarray  # [seeds, items]
    denominators: np.ndarray  # [seeds, items]


@dataclass(frozen=True)
class Resampled:
    runs: str
    by_seed: np.ndarray  # [seeds], on the items as they are
    by_draw: np.ndarray  # [replicates, seeds]; NaN where a user's metric has no value
    by_crossing_draw: np.ndarray  # likewise, of `Groups.crossing_draws`
    groups: Groups

    @property
    def replicates(self) -> np.ndarray:
        """Returns the mean over drawn seeds, [REPLICATES].

        Where there are fewer draws of items, each serves several.
        """
        seeds = len(self.by_seed)
        drawn = np.random.default_rng(list(self.runs.encode())).integers(seeds, size=(REPLICATES, max(1, seeds - 1)))
        return self.by_draw[np.arange(REPLICATES)[:, None] % len(self.by_draw), drawn].mean(1)


@dataclass(frozen=True)
class Spread:
    """The parts of a difference's variance, for telling what more seeds would do."""

    between_seeds: tuple[float, ...]  # for each system that has several, the variance of one seed
    noise: float  # what drawing items gives one seed of each system, beyond what it gives all seeds alike
    lasting: float  # from the choice of items, however many seeds there are
    items: int  # the effective number of groups
    least_p: float  # a few groups that all agree have no variance, yet prove no more than a sign test does
    seeds: int  # of the system that has fewest


@dataclass(frozen=True)
class Difference:
    value: float
    low: float
    high: float
    p: float
    single_seed: bool  # a system has one seed, whose luck the interval then leaves out
    spread: Spread

    def seeds_needed(self, alpha: float) -> int | None:
        """Returns how many seeds would support a difference of this size on the same items, or None if none can.

        `alpha` is the level that the uncorrected p-value has to reach. A number over MOST_SEEDS means just that.
        With n seeds of each system, the seeds' share of the variance is that of one seed over n. The items' share has
        a part that lasts, and each seed's own noise over n. The bootstrap meets that noise twice: in the mean over
        seeds when it draws items, and between the seeds on the items drawn.
        """
        from scipy.special import stdtrit

        spread = self.spread
        of_items = stdtrit(max(1, spread.items - 1), 1 - alpha / 2) ** 2
        if self.value**2 <= of_items * spread.lasting + 1e-18 or spread.least_p >= alpha:
            return None
        seeds = np.arange(spread.seeds + 1, MOST_SEEDS + 1)
        one_seed = sum(spread.between_seeds)
        systems = one_seed**2 / sum(part**2 for part in spread.between_seeds) if one_seed else 1.0
        freedom = systems * (seeds - 1)  # Welch's
        of_seeds = stdtrit(freedom, 1 - alpha / 2) ** 2
        margin = np.sqrt(of_seeds * one_seed / seeds + of_items * (spread.lasting + 2 * spread.noise / seeds))
        bad_luck = stdtrit(freedom, POWER) * np.sqrt(one_seed / seeds)
        return int(min(seeds[margin + bad_luck < abs(self.value)], default=MOST_SEEDS + 1))


def resample(systems: Mapping[Key, Scores], rng: np.random.Generator, groups: Groups) -> dict[Key, Resampled]:
    """Returns all systems on the same draws of the items of `groups`. A run has 0 over 0 for an item that it lacks."""
    if not systems:
        return {}
    numerators = np.array([np.bincount(groups.cell_of, run) for one in systems.values() for run in one.numerators])
    denominators = np.array([np.bincount(groups.cell_of, run) for one in systems.values() for run in one.denominators])

    def measured(draws: Iterable[np.ndarray]) -> np.ndarray:
        parts = [_ratio(weights @ numerators.T, weights @ denominators.T) for weights in draws]
        return np.concatenate([np.empty((0, len(numerators))), *parts])  # [replicates, runs]

    observed = _ratio(numerators.sum(1), denominators.sum(1))
    drawn, crossing = measured(groups.draws(rng, REPLICATES)), measured(groups.crossing_draws(rng, REPLICATES))
    resampled, first = {}, 0
    for key, system in systems.items():
        runs = slice(first, first + len(system.numerators))
        resampled[key] = Resampled(system.runs, observed[runs], drawn[:, runs], crossing[:, runs], groups)
        first = runs.stop
    return resampled


def _ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return np.divide(numerators, denominators, out=np.zeros_like(numerators), where=denominators > 0)


def difference(pairs: Sequence[tuple[Resampled, Resampled]]) -> Difference:
    """Returns the mean over `pairs` of the first less the second. The two of a pair had the same draws."""
    from scipy.special import stdtrit  # scipy would slow the start of every command

    terms = [(sign / len(pairs), side) for pair in pairs for sign, side in zip((1, -1), pair, strict=True)]
    value = float(sum(weight * side.by_seed.mean() for weight, side in terms))
    variance = _variance(sum(weight * side.replicates for weight, side in terms))
    by_system = defaultdict(list)
    for weight, side in terms:
        by_system[side.runs].append(weight * side.by_seed)
    by_seed = [np.sum(parts, axis=0) for parts in by_system.values()]
    seed_parts = [(values.var(ddof=1) / len(values), len(values) - 1) for values in by_seed if len(values) > 1]
    of_seeds = sum(part for part, _ in seed_parts)
    seed_freedom = of_seeds**2 / sum(part**2 / freedom for part, freedom in seed_parts) if of_seeds else 1.0
    items = min(side.groups.effective for _, side in terms)
    share = _true_share(terms) * items / max(1, items - 1)  # a bootstrap of few groups understates their variance
    of_items = share * max(variance - of_seeds, 0.0)

    def margin(alpha: float) -> float:
        by_seeds, by_items = stdtrit((seed_freedom, max(1, items - 1)), alpha / 2)
        return math.sqrt(by_seeds**2 * of_seeds + by_items**2 * of_items)

    # The p-value is the level at which the interval just reaches zero, found by bisection of its logarithm.
    low, high = math.log(_SMALLEST_P), 0.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if margin(math.exp(middle)) >= abs(value) - 1e-9 else (low, middle)
    spread = _spread(terms, by_seed, share)
    p = max(math.exp(high), spread.least_p)
    single_seed = any(len(side.by_seed) == 1 for _, side in terms)
    return Difference(value, value - margin(ALPHA), value + margin(ALPHA), p, single_seed, spread)


def estimate(system: Resampled) -> Difference:
    """Returns one system's metric with its interval, as the difference from a system that always has 0."""
    zeros = {name: np.zeros_like(getattr(system, name)) for name in ("by_seed", "by_draw", "by_crossing_draw")}
    return difference([(system, replace(system, **zeros))])


def _variance(replicates: ArrayLike) -> float:
    values = np.asarray(replicates)
    return float(values[~np.isnan(values)].var(ddof=1))


def _with_all_seeds(terms: Sequence[tuple[float, Resampled]]) -> float:
    """Returns the variance when only the items are drawn."""
    return _variance(sum(weight * side.by_draw.mean(1) for weight, side in terms))


def _true_share(terms: Sequence[tuple[float, Resampled]]) -> float:
    """Returns how much of the items' variance is left when crossing pairs' noise counts once, not three times."""
    crossing = [weight * side.by_crossing_draw.mean(1) for weight, side in terms if len(side.by_crossing_draw)]
    if not crossing or not (whole := _with_all_seeds(terms)):
        return 1.0
    return max(1 - 2 * _variance(sum(crossing)) / whole, 1 / 3)


def _spread(terms: Sequence[tuple[float, Resampled]], by_seed: Sequence[np.ndarray], share: float) -> Spread:
    apart = defaultdict(list)
    for weight, side in terms:
        apart[side.runs].append(weight * (side.by_draw - side.by_draw.mean(1, keepdims=True)))
    systems = [np.sum(parts, axis=0).T for parts in apart.values()]  # each [seeds, replicates]
    noises = [sum(map(_variance, seeds)) / max(1, len(seeds) - 1) for seeds in systems]
    passing = sum(noise / len(seeds) for noise, seeds in zip(noises, systems, strict=True))
    return Spread(
        between_seeds=tuple(float(values.var(ddof=1)) for values in by_seed if len(values) > 1),
        noise=share * sum(noises),
        lasting=share * max(_with_all_seeds(terms) - passing, 0.0),
        items=min(side.groups.effective for _, side in terms),
        least_p=2.0 ** (1 - min(len(side.groups) for _, side in terms)),
        seeds=min(map(len, by_seed)),
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Returns the p-values corrected for testing them all, in the order given."""
    corrected, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        corrected[index] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
    return corrected

"""Has Optuna propose points, from the scores of all points so far.

Tune's own wrapper of Optuna scores single trials, and forgets on a restore what was pruned. So the study is built
anew for each batch, from what the storage holds.
"""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jobs.spec.points import Point
from jobs.spec.search import Range

_RANDOM_POINTS = 4  # before the sampler has scores to learn from
_DIGITS = 3  # significant ones: a point should be easy to read and to type
_TRIES = 200  # to find a point that is new


@dataclass(frozen=True)
class Tried:
    point: Point
    score: float | None  # None: a trial failed
    pruned_at: int | None = None  # which comparison it lost, from 0; the score is then that one's


def propose(space: Mapping[str, list[Any] | Range], tried: Sequence[Tried], count: int, seed: int) -> list[Point]:
    """Up to `count` new points: fewer if the space has run out of them."""
    import optuna
    from optuna.trial import TrialState, create_trial

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {name: _distribution(values) for name, values in space.items()}
    rng = random.Random(f"search {seed} {len(tried)}")
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_POINTS, seed=rng.getrandbits(32))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for past in tried:
        if past.score is None:  # as the worst of all, or the sampler would return to where training diverges
            outcome: dict[str, Any] = {"state": TrialState.PRUNED}
        elif past.pruned_at is None:
            outcome = {"value": past.score}
        else:
            outcome = {"state": TrialState.PRUNED, "intermediate_values": {past.pruned_at: past.score}}
        study.add_trial(create_trial(params=past.point, distributions=distributions, **outcome))

    known = [past.point for past in tried]
    for _ in range(count):
        for attempt in range(_TRIES):
            if attempt == _TRIES // 10:  # in a small space, the sampler keeps asking for its favourites
                study.sampler = optuna.samplers.RandomSampler(rng.getrandbits(32))
            asked = study.ask(distributions)
            point = {name: _rounded(asked.params[name], values) for name, values in space.items()}
            if point not in known:
                known.append(point)
                break
            study.tell(asked, state=TrialState.FAIL)
        else:
            break
    return known[len(tried) :]


def _distribution(values: list[Any] | Range) -> Any:
    from optuna import distributions

    if not isinstance(values, Range):
        return distributions.CategoricalDistribution(values)
    if values.whole:
        return distributions.IntDistribution(int(values.low), int(values.high), log=values.log)
    return distributions.FloatDistribution(values.low, values.high, log=values.log)


def _rounded(value: Any, values: list[Any] | Range) -> Any:
    if not isinstance(values, Range) or values.whole:
        return value
    scale = min(value, values.high - values.low) if values.log else values.high - values.low
    return min(max(round(value, _DIGITS - 1 - math.floor(math.log10(scale))), values.low), values.high)

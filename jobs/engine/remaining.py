"""All that a run has yet to do, with the points that a search has yet to propose."""

from dataclasses import dataclass, replace
from itertools import zip_longest

from jobs.cluster.capacity import Allocation
from jobs.cluster.probing import Forecast
from jobs.engine.grid import Grid
from jobs.results.best import untested
from jobs.spec.search import SearchSpec
from jobs.store.experiment import Experiment
from jobs.store.trials import Trial

_RUNGS = 2  # where the spec names no steps to prune at


@dataclass(frozen=True)
class Remaining:
    waves: list[list[Trial]]  # each begins when the one before has ended
    rounds: int  # that a wave takes, as pruning pauses it
    forecasts: list[tuple[Allocation, Forecast]]  # of each plan that has work
    bounds: list[str]  # why there may be less to do

    @property
    def trials(self) -> list[Trial]:
        """Without their stages."""
        trials = [trial for wave in self.waves for trial in wave]
        stages = {trial.stage.id for trial in trials if trial.stage}
        return [trial for trial in trials if trial.id not in stages]


def remaining(grid: Grid, experiment: Experiment) -> Remaining:
    records = experiment.records()
    open_trials = [record.trial for record in records if record.status not in ("finished", "pruned")]
    batches = [sorted(replace(experiment, trials=open_trials).distinct_trials, key=lambda trial: -trial.cost)]
    later = [
        _later_batches(grid, experiment, variant, model, search)
        for variant, search in grid.searches.items()
        for model in experiment.parts()[variant].spec["models"]
        # A search always has a batch under way, unless it has ended.
        if any((trial.variant, trial.model) == (variant, model) for trial in open_trials)
    ]
    batches += [[trial for batch in together for trial in batch] for together in zip_longest(*later, fillvalue=[])]
    trials = [trial for batch in batches for trial in batch]
    waves = [wave for batch in batches for wave in experiment.waves(batch)]

    prunings = [search.prune for search in grid.searches.values() if search.prune and trials]
    rounds = 1 + max((len(own.steps) if own.steps else _RUNGS for own in prunings), default=0)
    bounds = ["pruning ends some trials early"] if prunings else []
    if len(batches) > 1:
        bounds.append("points that are yet to be proposed count as the search's longest")

    points = {trial.row: trial.point for trial in reversed(trials)}  # only one point of a search's row is scored
    scored = [trial for trial in [*experiment.trials, *trials] if trial.point and points.get(trial.row) == trial.point]
    scored = list({(trial.row, trial.dataset, trial.seed): trial for trial in scored}.values())
    scored += [trial for trial in trials if not trial.point]
    scorings = [(trial, name) for trial in scored for name in experiment.test_sets(trial.dataset)]
    scorings += [
        (own.trial, name) for own, name in untested(records) if not own.trial.point or own.trial.row not in points
    ]
    return Remaining(waves, rounds, grid.forecasts([trial for wave in waves for trial in wave], scorings), bounds)


def _later_batches(
    grid: Grid, experiment: Experiment, variant: str | None, model: str, search: SearchSpec
) -> list[list[Trial]]:
    """Stand-ins, with ids that no trial has."""
    own = [trial for trial in experiment.trials if (trial.variant, trial.model) == (variant, model)]
    count = (search.points or 0) - len({tuple(trial.point.items()) for trial in own})
    if count <= 0:
        return []
    corners = [grid.trials_at(variant, model, corner) for corner in search.corners()]
    longest = max(corners, key=lambda trials: sum(map(_cost_with_stage, trials)))
    if len({frozenset(trial.stage.id for trial in trials if trial.stage) for trials in corners}) == 1:
        longest = [replace(trial, stage=None) for trial in longest]  # the batch under way brings their pretraining
    return [
        [_to_come(trial, number) for number in range(first, min(first + search.batch, count)) for trial in longest]
        for first in range(0, count, search.batch)
    ]


def _cost_with_stage(trial: Trial) -> float:
    return trial.cost + (trial.stage.cost if trial.stage else 0.0)


def _to_come(trial: Trial, number: int) -> Trial:
    return replace(trial, id=f"{trial.id}-to-come-{number}", stage=trial.stage and _to_come(trial.stage, number))

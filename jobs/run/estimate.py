"""`sentlab run --estimate`: what is missing, how long samples of it take, and what that comes to."""

import heapq
import json
import math
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from jobs.cluster.nodes import check_nodes_see_storage, check_storage_is_writable
from jobs.cluster.probing import BYTES, ONCE, START, Forecast, Job, Probe, Rates, side_by_side, time_jobs
from jobs.cluster.resources import Allocation
from jobs.cluster.runtime import Runtime
from jobs.cluster.sharing import GpuSharing
from jobs.plan.plan import Grid
from jobs.results.best import untested
from jobs.spec.schema import Resources, Spec
from jobs.spec.search import SearchSpec
from jobs.store.experiment import Experiment
from jobs.store.job_files import HOUR, Cost
from jobs.store.location import Location
from jobs.store.tables import split_file
from jobs.store.trials import Trial
from jobs.terminal import Display

_RUNGS = 2  # where the spec names no steps to prune at

# These can't be timed without results. Seconds, on a machine of two cores; `benchmarks.engine` shows them.
_REPORT = 14.0  # opening MLflow, drawing the report, logging the best model, and ending Ray
_TUNER = 3.0  # starting and ending Tune, or a pool of Ray Data
_EACH_JOB = 0.4  # Tune, the result's files and MLflow
_COMPRESSED = 0.5  # Parquet's bytes for a character of text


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


@dataclass
class _Total:
    price: float | None
    seconds: float = 0.0
    disk: float = 0.0
    cost: Cost = field(default_factory=Cost)

    def reserve(self, allocation: Allocation, seconds: float) -> None:
        self.cost += allocation.cost(seconds, self.price)


def estimate(spec: Spec, spec_folder: Path) -> None:
    """Prints one JSON object."""
    began, total = time.monotonic(), _Total(spec.resources.price)
    # Planning runs the user's code, which may print.
    with Display() as display, redirect_stdout(sys.stderr), Runtime(spec.resources) as runtime:
        grid = Grid(spec, spec_folder, runtime.capacity)
        experiment = grid.experiment()
        planning = time.monotonic() - began
        if runtime.is_cluster:  # a model's folder reaches the workers through the storage
            check_storage_is_writable(experiment.storage)
        left = remaining(grid, experiment)
        if left.forecasts:
            began = time.monotonic()
            if runtime.is_cluster:
                check_nodes_see_storage(experiment.storage)
            memory = runtime.check_gpus()
            runtime.start()
            total.seconds = planning + time.monotonic() - began + _REPORT
            total.disk = _input_bytes(grid, experiment.storage)
            sharing = GpuSharing(runtime.capacity, spec.resources, memory, experiment.storage, display.note)
            _add_stages(total, left, runtime, experiment.storage, display)
            _add_trials(total, left, runtime, sharing, experiment, display)
        runtime.close()
        answer = _answer(total, left)
        for text in _remarks(answer, spec.resources):
            display.note(text)
    print(json.dumps(answer))


def _add_stages(total: _Total, left: Remaining, runtime: Runtime, storage: Location, display: Display) -> None:
    total.seconds += sum(forecast.driver_seconds for _, forecast in left.forecasts)
    stages = {key: stage for _, forecast in left.forecasts for key, stage in forecast.stages.items()}
    for stage in stages.values():
        copies = side_by_side(runtime.capacity, stage.allocation, stage.workers)
        (rates,) = time_jobs([stage.job], stage.allocation, copies, storage, display.note).values()
        seconds = rates[START] + stage.job.seconds(rates)
        total.seconds += _TUNER + seconds
        total.reserve(stage.allocation, stage.workers * seconds)
        total.disk += rates[BYTES]


def _add_trials(
    total: _Total, left: Remaining, runtime: Runtime, sharing: GpuSharing, experiment: Experiment, display: Display
) -> None:
    trials: dict[Allocation, dict[str, Job]] = defaultdict(dict)
    scorings: dict[Allocation, list[Job]] = defaultdict(list)
    for whole, forecast in left.forecasts:
        trials[whole] |= forecast.trials
        scorings[whole] += forecast.scorings
    sizes: dict[str, float] = {}
    for whole, own in trials.items():
        waves = [jobs for wave in left.waves if (jobs := [own[trial.id] for trial in wave if trial.id in own])]
        if not waves and not scorings[whole]:
            continue
        began = time.monotonic()
        allocation = sharing.allocate(whole, [job.probe for job in waves[0]]) if waves else whole
        total.seconds += time.monotonic() - began  # the run measures the same
        gpus = runtime.capacity.gpus(allocation) if allocation.on_a_gpu > 1 else 0
        most = max(map(len, waves or [scorings[whole]]))
        copies = side_by_side(runtime.capacity, allocation, math.ceil(most / (gpus or 1)))
        rates = time_jobs([*own.values(), *scorings[whole]], allocation, copies, experiment.storage, display.note)
        sizes |= {key: job.models * rates[job.probe][BYTES] for key, job in own.items()}
        paid: set[Probe] = set()
        for jobs in waves:
            slots = runtime.capacity.slots(allocation)
            _add_wave(total, jobs, rates, allocation, slots, paid, left.rounds, copies if gpus > 1 else 1, gpus)
        if scorings[whole]:
            _add_wave(total, scorings[whole], rates, whole, runtime.capacity.slots(whole), paid, rounds=1)
    total.disk += _model_bytes(left, sizes, experiment.keeps_all_models)


def _add_wave(
    total: _Total,
    jobs: Sequence[Job],
    rates: Mapping[Probe, Rates],
    allocation: Allocation,
    slots: int,
    paid: set[Probe],
    rounds: int,
    turns: int = 1,
    gpus: int = 0,
) -> None:
    """Each of a wave's `rounds` starts its workers anew. `turns` were timed together on one of `gpus` shared GPUs."""
    workers = min(slots, len(jobs))
    durations = [job.seconds(rates[job.probe]) + _EACH_JOB for job in jobs]
    for probe in {job.probe for job in jobs} - paid:  # those that start beside the first wait for it
        for place in [place for place, job in enumerate(jobs) if job.probe == probe][:workers]:
            durations[place] += rates[probe][ONCE]
        paid.add(probe)
    start = rounds * rates[jobs[0].probe][START]
    # Shared GPUs get equal amounts of work, and a long trial has its GPU to itself.
    wall = wall_seconds(durations, gpus) / turns if turns > 1 else wall_seconds(durations, workers)
    total.seconds += rounds * _TUNER + start + wall
    total.reserve(replace(allocation, gpu=1 / turns) if gpus > 1 else allocation, workers * start + sum(durations))


def wall_seconds(durations: Sequence[float], workers: int) -> float:
    """Each job, in order, goes to the first worker that is free."""
    free_at = [0.0] * workers
    for duration in durations:
        heapq.heapreplace(free_at, free_at[0] + duration)
    return max(free_at)


def _model_bytes(left: Remaining, sizes: Mapping[str, float], keeps_all: bool) -> float:
    """With MLflow's copy of the best model on each data set."""
    kept: dict[object, float] = {}
    logged: dict[str, float] = defaultdict(float)
    for trial in left.trials:
        kept[trial.id if keeps_all else (trial.row, trial.dataset)] = sizes[trial.id]
        logged[trial.dataset] = max(logged[trial.dataset], sizes[trial.id])
    stages = {trial.stage.id for trial in left.trials if trial.stage} & sizes.keys()
    return sum(kept.values()) + sum(logged.values()) + sum(sizes[stage] for stage in stages)


def _input_bytes(grid: Grid, storage: Location) -> float:
    splits = {own.fingerprints[name]: items for own in grid.splits for name, items in own.items.items()}
    missing = [items for fingerprint, items in splits.items() if not split_file(storage, fingerprint).exists()]
    samples = [(len(items), items[:: 1 + len(items) // 1000]) for items in missing]
    return _COMPRESSED * sum(count * len(repr(sample)) / len(sample) for count, sample in samples if sample)


def _answer(total: _Total, left: Remaining) -> dict[str, Any]:
    jobs = {key: job for _, forecast in left.forecasts for key, job in forecast.trials.items()}
    reasons = list(dict.fromkeys([*left.bounds, *(why for _, own in left.forecasts for why in own.bounds)]))
    return {
        "trials": len({trial.id for trial in left.trials}),
        "steps": sum(job.steps for job in jobs.values()),
        "seconds": round(total.seconds, 1),
        "cost": None if total.price is None else _rounded(total.cost.money or 0.0),
        "disk_bytes": round(total.disk),
        "gpu_hours": _rounded(total.cost.gpu_hours),
        "cpu_hours": _rounded(total.cost.cpu_hours),
        "upper_bound": bool(reasons),
        "upper_bound_reasons": reasons,
    }


def _rounded(number: float) -> float:
    return float(f"{number:.4g}")


def _remarks(answer: Mapping[str, Any], resources: Resources) -> list[str]:
    remarks = [] if answer["seconds"] else ["Nothing is missing. A run would only write the report again."]
    if answer["upper_bound"]:
        remarks.append(f"These are upper bounds: {'; '.join(answer['upper_bound_reasons'])}.")
    if resources.max_cost and answer["cost"] > resources.max_cost:
        remarks.append(f"This is more than resources.max_cost={resources.max_cost:g} allows one command.")
    if resources.max_hours and answer["seconds"] > resources.max_hours * HOUR:
        remarks.append(f"This is more than resources.max_hours={resources.max_hours:g} allows one command.")
    return remarks

"""`sentlab run --estimate`: finds the jobs that are left, times them in a scratch storage, and adds them up."""

import heapq
import json
import pickletools
import sys
import tempfile
import time
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any

from jobs.cluster.job import Job
from jobs.cluster.nodes import check_nodes_see_storage, check_storage_is_writable
from jobs.cluster.resources import Allocation, Capacity
from jobs.cluster.session import Runtime
from jobs.cluster.sharing import GpuSharing
from jobs.plan.plan import Plan
from jobs.plan.preparation import Extrapolation, Preparation
from jobs.results.best import untested
from jobs.run.timing import Timed, time_jobs
from jobs.spec.schema import Resources, Spec
from jobs.spec.search import SearchSpec
from jobs.store.experiment import Experiment
from jobs.store.job_files import HOUR, Cost, JobFiles
from jobs.store.location import Location
from jobs.store.tables import split_file
from jobs.store.trials import Trial
from jobs.terminal import Display

# These can't be timed without results. They are seconds on a machine of two cores.
_REPORT = 5.0  # opening MLflow, drawing the report, logging the best model, and ending Ray
_EACH_JOB = 0.4  # Tune, the result's files and MLflow


@dataclass(frozen=True)
class Remaining:
    """The work that a run would do. A trial that a search has yet to propose has the id of one that stands in."""

    batches: list[list[Trial]]  # with their pretraining. Each begins when the one before has ended
    scorings: list[tuple[Trial, str]]  # with the name of an extra test set
    bounds: list[str]  # why there may be less to do


def remaining(plan: Plan, experiment: Experiment) -> Remaining:
    records = experiment.records(trial for trial in experiment.trials if not trial.is_answers)
    open_trials = [record.trial for record in records if record.status not in ("finished", "pruned")]
    first = sorted(replace(experiment, trials=open_trials).distinct_trials, key=lambda trial: -trial.cost)
    later = [
        _later_batches(plan, experiment, variant, model, search)
        for variant, search in plan.searches.items()
        for model in experiment.parts()[variant].spec["models"]
        # A search always has a batch under way, unless it has ended.
        if any((trial.variant, trial.model) == (variant, model) for trial in open_trials)
    ]
    batches = [[*experiment.pretrainings(first), *first]] if first else []
    batches += [[trial for batch in together for trial in batch] for together in zip_longest(*later, fillvalue=[])]

    bounds = ["pruning ends some trials early"] if first and any(own.prune for own in plan.searches.values()) else []
    if len(batches) > 1:
        bounds.append("points that are yet to be proposed count as the search's longest")

    points = {trial.row: trial.point for trial in reversed(first)}  # only one point of a search's row is scored
    scored = [trial for trial in experiment.trials if trial.point and points.get(trial.row) == trial.point]
    scored += [trial for trial in first if not trial.point]
    scorings = [(trial, name) for trial in scored for name in experiment.test_sets(trial.dataset)]
    scorings += [
        (own.trial, name) for own, name in untested(records) if not own.trial.point or own.trial.row not in points
    ]
    return Remaining(batches, scorings, bounds)


def _later_batches(
    plan: Plan, experiment: Experiment, variant: str | None, model: str, search: SearchSpec
) -> list[list[Trial]]:
    own = [trial for trial in experiment.trials if (trial.variant, trial.model) == (variant, model)]
    count = (search.points or 0) - len({tuple(trial.point.items()) for trial in own})
    if count <= 0:
        return []
    corners = [plan.trials_at(variant, model, corner) for corner in search.corners()]
    longest = max(corners, key=lambda trials: sum(one.cost for trial in trials for one in (trial, *trial.needs)))
    # If all points share their pretraining, the batch under way brings it.
    if len({frozenset(trial.parent.id for trial in trials if trial.parent) for trials in corners}) > 1:
        longest = [*(replace(trial.parent, variant=variant) for trial in longest if trial.parent), *longest]
    return [longest * min(search.batch, count - first) for first in range(0, count, search.batch)]


@dataclass
class _Total:
    price: float | None
    trials: int = 0
    steps: int = 0
    seconds: float = 0.0
    disk: float = 0.0
    cost: Cost = field(default_factory=Cost)
    bounds: list[str] = field(default_factory=list)

    def reserve(self, allocation: Allocation, seconds: float) -> None:
        self.cost += allocation.cost(seconds, self.price)


def estimate(spec: Spec, spec_folder: Path) -> None:
    """Prints one JSON object."""
    began, total = time.monotonic(), _Total(spec.resources.price)
    # Planning runs the user's code, which may print.
    with Display() as display, redirect_stdout(sys.stderr), Runtime(spec.resources) as runtime:
        plan = Plan(spec, spec_folder, runtime.capacity)
        experiment = plan.experiment()
        left = remaining(plan, experiment)
        if left.batches or left.scorings:
            with _scratch_storage(experiment.storage, runtime.is_cluster) as scratch:
                gpu_memory = runtime.check_gpus()
                runtime.start()
                undone = Extrapolation(experiment.storage)
                preparation = Preparation(scratch, runtime.capacity, spec.resources, display, estimate=undone)
                jobs = _prepare(plan, left, preparation)
                sharing = GpuSharing(runtime.capacity, spec.resources, gpu_memory, scratch, display.note)
                batches = [sharing.share([jobs[trial.id] for trial in batch]) for batch in left.batches]
                total.seconds = time.monotonic() - began + undone.seconds + _REPORT
                for allocation, seconds in undone.reserved:
                    total.reserve(allocation, seconds)
                total.disk = undone.disk + _input_bytes(plan, scratch, experiment.storage)
                total.bounds = list(dict.fromkeys([*left.bounds, *undone.bounds]))
                jobs |= {job.id: job for batch in batches for job in batch}
                timings = time_jobs(list(jobs.values()), preparation)
                runtime.close()
            _add_jobs(total, batches, left.scorings, timings, experiment, runtime.capacity)
        runtime.close()
        answer = _answer(total)
        for text in _remarks(answer, spec.resources):
            display.note(text)
    print(json.dumps(answer))


@contextmanager
def _scratch_storage(storage: Location, is_cluster: bool) -> Iterator[Location]:
    """On a cluster it lies within the run's storage, which every node sees."""
    if is_cluster:
        check_storage_is_writable(storage)
        check_nodes_see_storage(storage)
    with tempfile.TemporaryDirectory(prefix="sentlab-estimate-") as folder:
        scratch = storage / f".estimate-{uuid.uuid4().hex[:8]}" if is_cluster else Location(folder) / "storage"
        try:
            (scratch / "experiments" / ".estimate").write_bytes(b"")  # by which a job knows a storage
            yield scratch
        finally:
            scratch.remove()


def _prepare(plan: Plan, left: Remaining, preparation: Preparation) -> dict[str, Job]:
    """Returns the jobs by id, with those of finished trials whose scoring must be timed. None waits or pauses."""
    wanted = [*(trial for batch in left.batches for trial in batch), *(trial for trial, _ in left.scorings)]
    trials = {trial.id: trial for trial in wanted}
    trials |= {own.id: replace(own, variant=trial.variant) for trial in wanted for own in trial.members}
    parents = {trial.parent.id for trial in trials.values() if trial.parent}
    jobs = plan.trial_jobs([replace(trial, parent=None, stop=None) for trial in trials.values()], preparation)
    plan.prepare_scoring(left.scorings, preparation)
    return {job.id: replace(job, kind="pretraining") if job.id in parents else job for job in jobs}


def _add_jobs(
    total: _Total,
    batches: Sequence[Sequence[Job]],
    scorings: Sequence[tuple[Trial, str]],
    timings: Mapping[str, Timed],
    experiment: Experiment,
    capacity: Capacity,
) -> None:
    """Counts each batch's pretraining, trials and ensembles, and then the scorings, as running one after the other."""

    def scoring_seconds(timed: Timed, items: int) -> float:
        models = len(timed.job.needs) if timed.job.kind == "ensemble" else 1
        return models * (timed.timing.loading + items * timed.timing.scoring)

    phases: dict[Hashable, list[tuple[Timed, float]]] = defaultdict(list)  # each job with its seconds
    kept: dict[Hashable, float] = {}  # bytes
    logged: dict[str, float] = defaultdict(float)  # MLflow's copy of the best model on each data set
    for number, batch in enumerate(batches):
        for place, job in enumerate(batch):
            timed, trial = replace(timings[job.id], job=job), job.trial
            assert trial
            if job.kind == "ensemble":
                sizes = experiment.datasets[trial.dataset].sizes
                seconds = scoring_seconds(timed, sum(sizes.values()) - sizes["train"])
            else:
                steps = trial.steps or round(timed.timing.steps * timed.scale)
                done = 0 if number else min(steps, _steps_done(JobFiles(experiment.storage, job.id).checkpoint))
                seconds = timed.timing.loading + timed.timing.working * timed.scale * (1 - done / (steps or 1))
                total.steps += steps - done
            phases[number, job.kind, job.allocation].append((timed, seconds))
            disk = (len(trial.members) or 1) * timed.timing.disk or trial.disk
            is_kept = experiment.keeps_all_models or job.kind == "pretraining"
            kept[(number, place) if is_kept else (trial.row, trial.dataset)] = disk
            if job.kind != "pretraining":
                total.trials += 1
                logged[trial.dataset] = max(logged[trial.dataset], disk)
    for trial, name in scorings:
        timed, items = timings[trial.id], experiment.tests[trial.dataset].sizes[name]
        phases["scoring", timed.job.allocation].append((timed, scoring_seconds(timed, items)))
    total.disk += sum(kept.values()) + sum(logged.values())

    last: Allocation | None = None
    for phase in phases.values():
        first, durations = phase[0][0], [seconds + _EACH_JOB for _, seconds in phase]
        allocation, turns = first.job.allocation, first.side_by_side
        start, last = first.start if allocation != last else 0.0, allocation
        workers, gpus = min(capacity.slots(allocation), len(phase)), capacity.gpus(allocation)
        if gpus > 1:
            # Shared GPUs get equal amounts of work, and a long trial has its GPU to itself.
            wall, allocation = wall_seconds(durations, gpus) / turns, replace(allocation, gpu=1 / turns)
        else:
            wall = wall_seconds(durations, workers)
        total.seconds += start + wall
        total.reserve(allocation, workers * start + sum(durations))


def wall_seconds(durations: Sequence[float], workers: int) -> float:
    """Each job, in order, goes to the first worker that is free."""
    free_at = [0.0] * workers
    for duration in durations:
        heapq.heapreplace(free_at, free_at[0] + duration)
    return max(free_at)


def _steps_done(checkpoint: Location) -> int:
    return checkpoint.read_with(checkpoint_step) if checkpoint.exists() else 0


def checkpoint_step(file: IO[bytes]) -> int:
    """Reads a TrainingState's step, without torch or the weights, and runs nothing. Any other file gives 0."""
    try:
        with zipfile.ZipFile(file) as archive:
            record = archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
        # The progress comes before the weights and the optimiser, so the first "step" is its own.
        values = (value for code, value, _ in pickletools.genops(record) if "PUT" not in code.name)
        next(value for value in values if value == "step")
        step = next(values)
    except (zipfile.BadZipFile, StopIteration, ValueError):
        return 0
    return step if isinstance(step, int) else 0


def _input_bytes(plan: Plan, scratch: Location, storage: Location) -> int:
    """Returns the size of the splits that the jobs read, and that the storage lacks."""
    fingerprints = {fingerprint for splits in plan.splits for fingerprint in splits.fingerprints.values()}
    missing = {split_file(storage, own).name for own in fingerprints if not split_file(storage, own).exists()}
    return sum(size for file, size in (scratch / "inputs" / "data").files().items() if Path(file).name in missing)


def _answer(total: _Total) -> dict[str, Any]:
    return {
        "trials": total.trials,
        "steps": total.steps,
        "seconds": round(total.seconds, 1),
        "cost": None if total.price is None else _rounded(total.cost.money or 0.0),
        "disk_bytes": round(total.disk),
        "gpu_hours": _rounded(total.cost.gpu_hours),
        "cpu_hours": _rounded(total.cost.cpu_hours),
        "upper_bound": bool(total.bounds),
        "upper_bound_reasons": total.bounds,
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

"""Lets jobs share GPUs: measures how many fit on one, and decides which job runs on which."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple, Protocol, runtime_checkable

from corpora.errors import InputError, first_line
from jobs.cluster.gpus import are_exclusive
from jobs.cluster.job import Job, Runner
from jobs.cluster.resources import Allocation, Capacity
from jobs.spec.schema import Resources
from jobs.startup import prepare_process
from jobs.store.location import Location

# Processes take turns on a GPU. A few fill the time in which one loads, scores or saves; more would only queue.
_MOST_ON_A_GPU = 4
_MARGIN = 1.25  # a run records more shapes than a measurement does
_CUDA_CONTEXT = 10**9  # bytes of a GPU that each process takes, which torch doesn't count

# For so long after the last new GPU or job, jobs are kept back for GPUs that an autoscaler or a job's end may bring.
_PATIENCE_SECONDS = 600
# A move costs a checkpoint and a start. It pays if the trials would share their GPU for so much longer.
_WORTH_A_MOVE_SECONDS = 600
_BRIEF = 0.1  # a trial with at most this share of another's work hardly delays it


class Footprint(NamedTuple):
    """In bytes."""

    gpu: int
    host: int
    free: int  # of the GPU that it was measured on


_Found = dict[Hashable, Footprint | str]  # by size; or why such trials don't share


@runtime_checkable
class Measurable(Protocol):
    """A runner that can be tried out before it runs."""

    @property
    def size(self) -> Hashable:
        """Returns a value that is equal for trials that need the same memory."""

    def measure(self, storage: Location) -> Footprint: ...


class GpuSharing:
    """Keeps its measurements, for the rounds of a search."""

    def __init__(
        self,
        capacity: Capacity,
        request: Resources,
        gpu_memory: float,
        storage: Location,
        note: Callable[[str], None],
        release_workers: Callable[[], None] = lambda: None,
    ) -> None:
        """`gpu_memory` is that of the smallest GPU known. `release_workers` makes room for a measurement."""
        self._capacity, self._request, self._gpu_memory = capacity, request, gpu_memory
        self._storage, self._note, self._release_workers = storage, note, release_workers
        self._footprints: _Found = {}

    def share(self, jobs: Sequence[Job]) -> list[Job]:
        """Returns the jobs with the part of a GPU that each is to take. Those of one kind get the same."""
        groups: dict[tuple[str, Allocation], list[Runner]] = defaultdict(list)
        for job in jobs:
            groups[job.kind, job.allocation].append(job.runner)
        shared = {(kind, whole): self.allocate(whole, runners) for (kind, whole), runners in groups.items()}
        return [replace(job, allocation=shared[job.kind, job.allocation]) for job in jobs]

    def allocate(self, whole: Allocation, runners: Collection[object]) -> Allocation:
        """`whole` is what the plan gave a trial. It stands if the user asked for it, unless that would idle a GPU."""
        if whole.on_a_gpu > 1:
            return self._reaching_every_gpu(whole)
        measurable = [runner for runner in runners if isinstance(runner, Measurable)]
        if whole.device != "cuda" or self._request.gpu is not None or len(measurable) < len(runners):
            return whole
        nodes = [nodes for nodes in self._capacity.nodes if nodes.gpu >= 1 and nodes.cpu > 0]
        by_cpus = min(own.cpu / own.gpu for own in nodes) / (self._request.cpu or 1)
        wanted = int(min(_MOST_ON_A_GPU, by_cpus, math.ceil(len(runners) / self._capacity.slots(whole))))
        if wanted < 2 or not (footprints := self._measured(whole, measurable)):
            return whole

        need = _MARGIN * max(own.gpu for own in footprints) + _CUDA_CONTEXT
        room = min(self._gpu_memory, *(own.free + _CUDA_CONTEXT for own in footprints))
        by_host = min(own.memory / own.gpu for own in nodes) / max(own.host for own in footprints)
        count = max(1, int(min(wanted, room / need, by_host)))
        self._note(f"A trial needs up to {need / 1e9:.1f} GB of a GPU's {room / 1e9:.1f}: {count} on each GPU")
        shared = self._request.model_copy(update={"gpu": math.floor(100 / count) / 100})
        return self._capacity.allocate(shared, workers=len(runners), memory=1)

    def _reaching_every_gpu(self, asked: Allocation) -> Allocation:
        """Ray would spend all of a node's CPUs on the shares of its first GPUs, and leave the others idle."""
        several = [nodes for nodes in self._capacity.nodes if nodes.gpu > 1 and nodes.slots(asked)]
        fitting = min((nodes.slots(asked) // nodes.count // int(nodes.gpu) for nodes in several), default=math.inf)
        if fitting >= asked.on_a_gpu:
            return asked
        share = math.floor(100 / max(1, fitting)) / 100
        self._note(
            f"A node has too few CPUs for {asked.on_a_gpu} trials on each GPU. So that no GPU is left idle, a trial "
            f"takes {share:g} of one, and not {asked.gpu:g}. Lower resources.cpu to run more at a time."
        )
        return replace(asked, gpu=share)

    def _measured(self, whole: Allocation, runners: Sequence[Measurable]) -> list[Footprint]:
        """Returns their footprints, or none unless every one could be measured."""
        if new := {runner.size: runner for runner in runners if runner.size not in self._footprints}:
            self._note(f"Measuring what a trial needs of a GPU ({len(new)} to try). Set resources.gpu to skip this.")
            self._release_workers()
            self._footprints |= measure_on_gpus(whole, list(new.values()), self._storage, self._capacity.slots(whole))
        found = [self._footprints[runner.size] for runner in runners]
        if cause := next((own for own in found if isinstance(own, str)), None):
            self._note(f"Each trial takes a whole GPU: {cause}")
            return []
        return [own for own in found if isinstance(own, Footprint)]


def measure_on_gpus(whole: Allocation, runners: list[Measurable], storage: Location, gpus: int) -> _Found:
    """Measures in one process on each GPU, inside a Ray session.

    A failure is only noted: the trial itself will report it.
    """
    import ray

    task = ray.remote(num_cpus=whole.cpu, num_gpus=whole.gpu, max_calls=1, max_retries=1)(_measure)
    shares = [runners[start::gpus] for start in range(min(gpus, len(runners)))]
    try:
        answers = ray.get([task.remote(whole, share, storage) for share in shares])
    except ray.exceptions.RayError as error:
        return {runner.size: f"measuring failed ({first_line(error)})" for runner in runners}
    found: _Found = {}
    for answer in answers:
        if isinstance(answer, InputError):
            raise answer
        found |= answer
    return found


def _measure(whole: Allocation, runners: list[Measurable], storage: Location) -> _Found | InputError:
    prepare_process()
    try:
        whole.claim()
    except InputError as error:  # as data, since Ray would wrap it in tracebacks
        return error
    if are_exclusive():
        return {runner.size: "the GPUs are set to take one process at a time" for runner in runners}
    found: _Found = {}
    for runner in runners:
        try:
            found[runner.size] = runner.measure(storage)
        except Exception as error:
            found[runner.size] = f"measuring failed ({first_line(error)})"
    return found


class Placement:
    """Decides which job runs on which GPU. Times are the seconds of any one steady clock.

    Ray fills one GPU before it uses the next, and can't be asked for a certain one. So workers start without a job, and
    each is given one here, once its GPU is known. Near the end, a job leaves a shared GPU for one that has come free.
    """

    def __init__(self, costs: Mapping[str, float], gpus: int, may_move: Callable[[], bool] = lambda: True) -> None:
        """`gpus` is the most that jobs can be spread over. With fewer than two, any worker takes the longest job."""
        self.gpus, self._may_move = gpus, may_move
        self.waiting: list[str] = []
        self.running: dict[Hashable, str] = {}  # by worker
        self.moving: set[Hashable] = set()  # workers
        self._costs: dict[str, float] = {}
        self._work_left: dict[str, float] = {}
        self._gpu_of: dict[Hashable, Hashable] = {}  # of each worker, with a job or without
        self._seen: set[Hashable] = set()
        self._patient_until = 0.0
        self._has_new_jobs = False  # since a worker last asked
        self._freed: set[Hashable] = set()  # GPUs whose last job has ended, or that came too late for one
        self._first: dict[str, tuple[float, float]] = {}  # each attempt's first progress, and its time
        self._seconds_left: dict[str, float] = {}
        self._past_shares: dict[Hashable, list[tuple[float, float]]] = defaultdict(list)  # by worker: from when, what
        self.add(costs)

    def add(self, costs: Mapping[str, float]) -> None:
        """Lets these jobs wait. `costs` has each one's work in any one unit, by id."""
        self._has_new_jobs |= bool(costs)
        if not self.running:
            self._freed.clear()  # their nodes may be gone by the time that a job would move
        self._costs.update(costs)
        self._work_left.update(costs)
        self.waiting = sorted([*self.waiting, *costs], key=lambda job: -self._work_left[job])

    def assign(self, worker: Hashable, gpu: Hashable, now: float) -> str | None:
        """Returns the job that this worker is to run, or None if those that wait would end sooner on other GPUs."""
        self._gpu_of[worker] = gpu
        if not (job := self._choose(gpu, now) if self.gpus > 1 else self.waiting[0]):
            return None
        self._freed.discard(gpu)
        self.waiting.remove(job)
        self.running[worker] = job
        self._record_shares(now)
        return job

    def _choose(self, gpu: Hashable, now: float) -> str | None:
        # The workers that stay from earlier jobs ask first, and they may all be on one GPU.
        if gpu not in self._seen or self._has_new_jobs:
            self._seen.add(gpu)
            self._has_new_jobs = False
            self._patient_until = now + _PATIENCE_SECONDS
        planned, end = self._plan(gpu, now)
        if not planned:
            return None
        job = planned[0]
        if beside := [self._work_left[own] for other, own in self.running.items() if self._gpu_of[other] == gpu]:
            # Early stopping frees GPUs before their time. So long jobs are left for those, and none is slowed so
            # much that at its new pace it would outlast the run.
            job, longest = planned[-1], max(beside)
            is_brief = self._work_left[job] <= _BRIEF * longest
            if not is_brief and longest * (len(beside) + 1) > end * (1 + 1e-9):
                return None
        return job

    def offer(self, gpu: Hashable) -> None:
        """Takes note of a GPU whose worker came when no job waited. A job may yet move there."""
        if gpu not in self._seen:
            self._seen.add(gpu)
            self._freed.add(gpu)

    def shares(self) -> dict[Hashable, float]:
        """Returns by worker the part of its GPU that each running job has. It is empty unless jobs are spread."""
        counts = Counter(self._gpu_of[worker] for worker in self.running)
        return {worker: 1 / counts[self._gpu_of[worker]] for worker in self.running} if self.gpus > 1 else {}

    def mean_share(self, worker: Hashable, now: float) -> float | None:
        """Returns the mean of the worker's shares since its job began, or None unless jobs are spread."""
        if not self._past_shares.get(worker):
            return None
        times, shares = zip(*self._past_shares[worker], strict=True)
        return fmean(shares, [later - earlier for earlier, later in pairwise([*times, now])])

    def _record_shares(self, now: float) -> None:
        for worker, share in self.shares().items():
            self._past_shares[worker].append((now, share))

    def advance(self, job: str, fraction: float, now: float) -> None:
        self._work_left[job] = self._costs[job] * max(1 - fraction, 0.0)
        if fraction:  # loading says nothing about the pace
            first, since = self._first.setdefault(job, (fraction, now))
            if fraction > first:
                self._seconds_left[job] = (now - since) * (1 - fraction) / (fraction - first)

    def next_to_move(self) -> Hashable | None:
        """Returns a worker whose job should save and wait again, as it shares a GPU while another is idle."""
        if self.waiting or not self._freed or self.gpus < 2:
            return None
        on_gpu: dict[Hashable, list[Hashable]] = defaultdict(list)
        for worker in sorted(self.running, key=lambda own: -self._work_left[self.running[own]]):
            if worker not in self.moving and self._seconds_left.get(self.running[worker], 0) > _WORTH_A_MOVE_SECONDS:
                on_gpu[self._gpu_of[worker]].append(worker)
        shared = [workers for workers in on_gpu.values() if len(workers) > 1]
        if not shared or not self._may_move():
            return None
        worker = max(shared, key=lambda workers: sum(self._work_left[self.running[own]] for own in workers))[0]
        self._freed.pop()
        self.moving.add(worker)
        return worker

    def release(self, worker: Hashable, now: float) -> str | None:
        """Forgets a worker that has ended, and returns the job that it had."""
        self.moving.discard(worker)
        gpu, job = self._gpu_of.pop(worker, None), self.running.pop(worker, None)
        if job and all(self._gpu_of[other] != gpu for other in self.running):
            self._freed.add(gpu)
        self._first.pop(job or "", None)
        self._seconds_left.pop(job or "", None)
        self._past_shares.pop(worker, None)
        self._record_shares(now)
        return job

    def put_back(self, worker: Hashable, now: float) -> str | None:
        """Releases a worker whose job has to go on elsewhere."""
        gpu = self._gpu_of.get(worker)
        if not (job := self.release(worker, now)):
            return None
        self._freed.discard(gpu)  # its node may be gone
        self.waiting = sorted([job, *self.waiting], key=lambda own: -self._work_left[own])
        self._patient_until = now + _PATIENCE_SECONDS
        return job

    def _plan(self, gpu: Hashable, now: float) -> tuple[list[str], float]:
        """Gives each waiting job, the longest first, to the GPU with the least work.

        Returns the jobs of `gpu`, and the most work that any GPU then has.
        """
        on_gpu: dict[Hashable, list[float]] = {own: [] for own in self._gpu_of.values()}
        for worker, job in self.running.items():
            on_gpu[self._gpu_of[worker]].append(self._work_left[job])
        loads = [(sum(works), len(works), own != gpu) for own, works in on_gpu.items()]
        if now < self._patient_until:
            loads += [(0.0, 0, True)] * (self.gpus - len(loads))
        heapq.heapify(loads)
        planned = []
        for job in self.waiting:
            work, count, is_other = loads[0]
            heapq.heapreplace(loads, (work + self._work_left[job], count + 1, is_other))
            if not is_other:
                planned.append(job)
        return planned, max(loads)[0]

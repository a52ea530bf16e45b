"""Which trial runs on which GPU, where trials may share one.

Ray fills one GPU before it uses the next, and can't be asked for a certain one. So workers start without a trial, and
each is given one here, once its GPU is known. Towards the end, a trial leaves a shared GPU for one that has come free.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

from jobs.cluster.capacity import Allocation, Capacity

# For so long after the last new GPU, trials are kept back for those that an autoscaler or another job may yet bring.
_PATIENCE_SECONDS = 600
# A move costs a checkpoint and a start. It pays if the trials would share their GPU for so much longer.
_WORTH_A_MOVE_SECONDS = 600
_BRIEF = 0.1  # a trial with at most this share of another's work hardly delays it


class Placement:
    """Times are the seconds of any one steady clock."""

    def __init__(self, costs: Mapping[str, float], gpus: int, may_move: bool = True) -> None:
        """`costs` has each trial's work in any one unit, by id. `gpus` is the most that there can be."""
        self._costs, self._gpus, self._may_move = costs, gpus, may_move
        self.waiting = sorted(costs, key=lambda trial: -costs[trial])
        self.running: dict[Hashable, str] = {}  # by worker
        self._gpu_of: dict[Hashable, Hashable] = {}  # of each worker, with a trial or without
        self._work_left = dict(costs)
        self._seen: set[Hashable] = set()
        self._patient_until = 0.0
        self._freed: set[Hashable] = set()  # GPUs whose last trial has ended, or that came too late for one
        self._moving: set[Hashable] = set()  # workers
        self._first: dict[str, tuple[float, float]] = {}  # each attempt's first progress, and its time
        self._seconds_left: dict[str, float] = {}

    def assign(self, worker: Hashable, gpu: Hashable, now: float) -> str | None:
        """The trial that this worker is to run. None if those that wait would end sooner on other GPUs."""
        self._gpu_of[worker] = gpu
        if gpu not in self._seen:
            self._seen.add(gpu)
            self._patient_until = now + _PATIENCE_SECONDS
        planned, end = self._plan(gpu, now)
        if not planned:
            return None
        trial = planned[0]
        if beside := [self._work_left[own] for other, own in self.running.items() if self._gpu_of[other] == gpu]:
            # Early stopping frees GPUs before their time. So long trials are left for those, and none is slowed so
            # much that at its new pace it would outlast the run.
            trial, longest = planned[-1], max(beside)
            is_brief = self._work_left[trial] <= _BRIEF * longest
            if not is_brief and longest * (len(beside) + 1) > end * (1 + 1e-9):
                return None
        self._freed.discard(gpu)
        self.waiting.remove(trial)
        self.running[worker] = trial
        return trial

    def offer(self, gpu: Hashable) -> None:
        """Takes note of a GPU whose worker came when no trial waited. A trial may yet move there."""
        if gpu not in self._seen:
            self._seen.add(gpu)
            self._freed.add(gpu)

    def shares(self) -> dict[Hashable, float]:
        """By worker, the part of its GPU that each running trial has."""
        counts = Counter(self._gpu_of[worker] for worker in self.running)
        return {worker: 1 / counts[self._gpu_of[worker]] for worker in self.running}

    def advance(self, trial: str, fraction: float, now: float) -> None:
        self._work_left[trial] = self._costs[trial] * max(1 - fraction, 0.0)
        if fraction:  # loading says nothing about the pace
            first, since = self._first.setdefault(trial, (fraction, now))
            if fraction > first:
                self._seconds_left[trial] = (now - since) * (1 - fraction) / (fraction - first)

    def next_to_move(self) -> Hashable | None:
        """A worker whose trial should save a checkpoint and wait again, as it shares a GPU while another is idle."""
        if self.waiting or not self._freed or not self._may_move:
            return None
        on_gpu: dict[Hashable, list[Hashable]] = defaultdict(list)
        for worker in sorted(self.running, key=lambda own: -self._work_left[self.running[own]]):
            if worker not in self._moving and self._seconds_left.get(self.running[worker], 0) > _WORTH_A_MOVE_SECONDS:
                on_gpu[self._gpu_of[worker]].append(worker)
        shared = [workers for workers in on_gpu.values() if len(workers) > 1]
        if not shared:
            return None
        worker = max(shared, key=lambda workers: sum(self._work_left[self.running[own]] for own in workers))[0]
        self._freed.pop()
        self._moving.add(worker)
        return worker

    def release(self, worker: Hashable) -> str | None:
        """Forgets a worker that has ended, and returns the trial that it had."""
        self._moving.discard(worker)
        gpu, trial = self._gpu_of.pop(worker, None), self.running.pop(worker, None)
        if trial and all(self._gpu_of[other] != gpu for other in self.running):
            self._freed.add(gpu)
        return trial

    def put_back(self, worker: Hashable, now: float) -> str | None:
        """Likewise, for a worker whose trial has to go on elsewhere."""
        gpu = self._gpu_of.get(worker)
        if not (trial := self.release(worker)):
            return None
        self._freed.discard(gpu)  # its node may be gone
        self._first.pop(trial, None)
        self._seconds_left.pop(trial, None)
        self.waiting = sorted([trial, *self.waiting], key=lambda own: -self._work_left[own])
        self._patient_until = now + _PATIENCE_SECONDS
        return trial

    def _plan(self, gpu: Hashable, now: float) -> tuple[list[str], float]:
        """Gives each waiting trial, the longest first, to the GPU with the least work.

        Returns the trials of `gpu`, and the most work that any GPU then has.
        """
        on_gpu: dict[Hashable, list[float]] = {own: [] for own in self._gpu_of.values()}
        for worker, trial in self.running.items():
            on_gpu[self._gpu_of[worker]].append(self._work_left[trial])
        loads = [(sum(works), len(works), own != gpu) for own, works in on_gpu.items()]
        if now < self._patient_until:
            loads += [(0.0, 0, True)] * (self._gpus - len(loads))
        heapq.heapify(loads)
        planned = []
        for trial in self.waiting:
            work, count, is_other = loads[0]
            heapq.heapreplace(loads, (work + self._work_left[trial], count + 1, is_other))
            if not is_other:
                planned.append(trial)
        return planned, max(loads)[0]


def placement_for(costs: Mapping[str, float], allocation: Allocation, capacity: Capacity) -> Placement | None:
    """None where it does not matter which worker runs which trial."""
    gpus = capacity.gpus(allocation)
    if allocation.on_a_gpu < 2 or gpus < 2 or len(costs) < 2:
        return None
    # On another kind of GPU, a trial's precision may differ, and it would start over.
    return Placement(costs, gpus, may_move=len({card.name for card in capacity.cards if not card.fault}) < 2)

"""Times real jobs for an estimate: each runs for some seconds, and its progress is scaled up."""

import math
import random
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from corpora.errors import SentlabError
from jobs.cluster.job import Context, Evaluating, Event, Job, Runner, Timing
from jobs.cluster.resources import Allocation, Budget, Capacity, Nodes
from jobs.cluster.sharing import Measurable
from jobs.plan.preparation import Preparation
from jobs.spec.schema import Resources
from jobs.spec.search import point_label
from jobs.store.job_files import CurvePoint, Failure
from jobs.store.location import Location

_SECONDS_A_MODEL = 20.0  # of timed steps, for all its kinds of job together
_FEWEST_SECONDS = 3.0  # for one kind
_SCORING_SHARE = 0.25  # of that time, spent besides on scoring


class _Enough(BaseException):
    """Ends the job that is being timed. It is no Exception, so that no handler on the way takes it for a failure."""


class _TimingContext(Context):
    """Takes the times of a job's progress, and ends the job after `seconds` of that."""

    def __init__(self, real: Context, seconds: float) -> None:
        super().__init__(real.files, real.allocation, self._hear)
        self._seconds, self._began = seconds, time.perf_counter()
        self._times: list[float] = []
        self._intervals: list[tuple[float, int]] = []  # between two calls of `progress`: seconds, and work done
        self._done = self._total = self._steps = 0
        self._has_validated = False
        self._evaluating: Evaluating | None = None

    def _hear(self, event: Event) -> None:
        self._has_validated |= isinstance(event, CurvePoint)

    def will_evaluate(self, work: Evaluating) -> None:
        self._evaluating = work

    def progress(self, done: int, total: int, *, in_steps: bool = False) -> None:
        self._times.append(time.perf_counter())
        if len(self._times) > 1 and done > self._done and not self._has_validated:
            self._intervals.append((self._times[-1] - self._times[-2], done - self._done))
        self._done, self._total, self._steps, self._has_validated = done, total, total if in_steps else 0, False
        if not self._seconds or (self._intervals and done < total and self._times[-1] - self._times[0] > self._seconds):
            raise _Enough

    def timing(self, has_ended: bool) -> Timing:
        now = time.perf_counter()
        loaded = self._times[0] if self._times else self._began
        if not self._seconds:
            return Timing(loaded - self._began, 0.0, self._steps, 0.0, 0)
        scoring, working = self._seconds_an_item(), now - loaded
        if not has_ended:
            later = self._intervals[len(self._intervals) // 3 :]  # on a GPU, the earlier steps record its graphs
            working = (self._total - 1) * sum(seconds for seconds, _ in later) / sum(done for _, done in later)
            if self._evaluating:
                saving_began = time.perf_counter()
                with self.writing_outputs() as outputs:
                    self._evaluating.save(outputs / "model")
                working += time.perf_counter() - saving_began + scoring * self._evaluating.items
        disk = sum(self.outputs.files().values()) if self.outputs.exists() else 0
        return Timing(loaded - self._began, working, self._steps, scoring, disk)

    def _seconds_an_item(self) -> float:
        """Scores ever larger samples, as the largest is batched most like the whole split."""
        if not (work := self._evaluating):
            return 0.0
        count, chance = 16, random.Random(0)
        while True:
            places, began = chance.sample(range(work.available), min(count, work.available)), time.perf_counter()
            work.score(places)
            seconds = time.perf_counter() - began
            if count >= work.available or seconds > _SCORING_SHARE * self._seconds / 2:
                return seconds / len(places)
            count *= 2


@dataclass(frozen=True)
class TimedRunner:
    """Runs another for `seconds` of its progress, or with 0 until its first, and sends the Timing."""

    runner: Runner
    seconds: float

    def run(self, context: Context) -> dict[str, Any]:
        timed, has_ended = _TimingContext(context, self.seconds), False
        with suppress(_Enough):
            self.runner.run(timed)
            has_ended = True
        context.send(timed.timing(has_ended))
        return {}


@dataclass(frozen=True)
class Timed:
    """A job, and what was timed for the longest job that is like it."""

    job: Job
    timing: Timing
    scale: float  # of its work, against that one's
    start: float  # seconds that a new worker takes, with its imports
    side_by_side: int  # jobs that ran together


def _likeness(job: Job) -> Hashable:
    """Is equal for jobs whose times differ only as their costs do."""
    assert job.trial
    speed = job.runner.size if isinstance(job.runner, Measurable) else point_label(job.trial.point)
    return job.allocation, job.trial.row, job.trial.dataset, speed


def time_jobs(jobs: Sequence[Job], preparation: Preparation) -> dict[str, Timed]:
    """Times the longest of each likeness, as many side by side as would share a GPU or a node. Returns all by id."""
    alike: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        if job.kind != "ensemble":  # it can't run before its members, and is reckoned from them
            alike[_likeness(job)].append(job)
    longest = {likeness: max(group, key=lambda job: job.cost) for likeness, group in alike.items()}
    kinds = Counter(job.trial.model for job in longest.values() if job.trial)
    found: dict[str, Timed] = {}
    for allocation in dict.fromkeys(job.allocation for job in longest.values()):
        count, capacity = sum(job.allocation == allocation for job in jobs), preparation.capacity
        copies = min(math.ceil(count / capacity.gpus(allocation)), capacity.side_by_side(allocation))
        start: float | None = None
        with _timer(preparation.storage, allocation, copies) as time_job:
            for likeness, job in longest.items():
                if job.allocation != allocation or not job.trial:
                    continue
                preparation.display.note(
                    f"Timing {job.trial.label_of_seeds} on {allocation.device}, {copies} at a time"
                )
                began = time.monotonic()
                if start is None:
                    time_job(job, 0.0)  # a worker's first job pays for its start and its imports
                warming = time.monotonic() - began
                timing = time_job(job, max(_FEWEST_SECONDS, _SECONDS_A_MODEL / kinds[job.trial.model]))
                start = max(0.0, warming - timing.loading) if start is None else start
                found |= {own.id: Timed(own, timing, own.cost / job.cost, start, copies) for own in alike[likeness]}
    for job in jobs:
        if job.kind == "ensemble":
            found[job.id] = replace(found[job.needs[0]], job=job)
    return found


@contextmanager
def _timer(scratch: Location, allocation: Allocation, copies: int) -> Iterator[Callable[[Job, float], Timing]]:
    """Yields a function that runs copies of a job side by side, on workers that stay, and returns their Timing."""
    from jobs.cluster.scheduler import Scheduler

    events: list[Event] = []

    def time_job(job: Job, seconds: float) -> Timing:
        events.clear()
        timed = replace(job, runner=TimedRunner(job.runner, seconds), needs=())
        scheduler.run([replace(timed, id=uuid.uuid4().hex) for _ in range(copies)])
        if failure := next((event for event in events if isinstance(event, Failure)), None):
            raise SentlabError(f"Timing {job.label} failed: {failure.error}")
        timings = [event for event in events if isinstance(event, Timing)]
        working, scoring = fmean(own.working for own in timings), fmean(own.scoring for own in timings)
        return replace(min(timings, key=lambda own: own.loading), working=working, scoring=scoring)

    together = Capacity((Nodes(copies * allocation.cpu, math.ceil(allocation.gpu)),), "the estimate")
    with Scheduler(scratch, together, Budget(Resources()), lambda _, event: events.append(event)) as scheduler:
        yield time_job
        scheduler.release_workers()

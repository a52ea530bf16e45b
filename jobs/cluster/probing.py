"""Times samples of a run's work on the workers that would do it, as many side by side as would run."""

import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from corpora.errors import InputError, SentlabError
from corpora.user_code import blame
from jobs.cluster.nodes import cause_of_death
from jobs.cluster.resources import Allocation, Capacity
from jobs.startup import prepare_process
from jobs.store.location import Location

Rates = dict[str, float]  # the seconds that one of each named part takes, and the three below

START = "start"  # seconds that a new worker takes, with its imports
ONCE = "once"  # seconds that only the first job of a probe takes
BYTES = "bytes"  # what a job stores

_SECONDS_A_MODEL = 20.0  # of timed work, for all its probes together


class Probe(Protocol):
    """A sample of some work. It pickles, holds its own data, and stores nothing. Jobs that are alike share one."""

    @property
    def model(self) -> str: ...

    def time(self, parts: Collection[str], allocation: Allocation, storage: Location, seconds: float) -> Rates:
        """Times at least `parts`, for about `seconds` besides loading."""


@dataclass(frozen=True)
class Job:
    """A trial, a scoring, or one pool's work."""

    probe: Probe
    parts: Mapping[str, float]  # how many of each it has yet to do
    steps: int = 0  # of an optimiser
    models: int = 1  # that it stores, each of its probe's size

    def seconds(self, rates: Rates) -> float:
        return sum(count * rates[part] for part, count in self.parts.items() if count)


@dataclass(frozen=True)
class Stage:
    """Work that comes before the trials, and that `workers` divide among them. The parts are those of one worker."""

    job: Job
    allocation: Allocation
    workers: int


@dataclass
class Forecast:
    """What some trials of one plan have yet to do."""

    trials: dict[str, Job] = field(default_factory=dict)  # by id
    scorings: list[Job] = field(default_factory=list)  # on further test sets
    stages: dict[str, Stage] = field(default_factory=dict)  # by a key that plans share if they share the work
    driver_seconds: float = 0.0
    bounds: list[str] = field(default_factory=list)  # why there may be less to do


def side_by_side(capacity: Capacity, allocation: Allocation, jobs: int) -> int:
    """How many would slow each other: those on one card, or without a card on one node."""
    up = [nodes for nodes in capacity.running or () if nodes.slots(allocation)]
    on_a_node = max(nodes.slots(allocation) // nodes.count for nodes in up or capacity.nodes)
    return max(1, min(jobs, on_a_node, allocation.on_a_gpu or on_a_node))


def time_jobs(
    jobs: Sequence[Job], allocation: Allocation, copies: int, storage: Location, note: Callable[[str], None]
) -> dict[Probe, Rates]:
    """Inside a Ray session. Each rate is the mean over `copies` workers, which take each probe at the same time."""
    import ray
    from ray.util.placement_group import placement_group, remove_placement_group
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    parts: dict[Probe, set[str]] = {}
    for job in jobs:
        parts.setdefault(job.probe, set()).update(part for part, count in job.parts.items() if count)
    models = [probe.model for probe in parts]
    group = placement_group([{"CPU": allocation.cpu, "GPU": allocation.gpu}] * copies, strategy="STRICT_PACK")
    found: dict[Probe, Rates] = {}
    try:
        ray.get(group.ready())  # waiting for a node, or for another run, is no part of the estimate
        began = time.perf_counter()
        worker: Any = ray.remote(
            num_cpus=allocation.cpu,
            num_gpus=allocation.gpu,
            scheduling_strategy=PlacementGroupSchedulingStrategy(group),
        )(_Worker)
        workers = [worker.remote() for _ in range(copies)]
        ray.get([own.start.remote() for own in workers])
        start = time.perf_counter() - began
        for probe, wanted in parts.items():
            note(f"Timing {probe.model} on {allocation.device}, {copies} at a time")
            seconds = _SECONDS_A_MODEL / models.count(probe.model)
            answers = ray.get([own.time.remote(probe, wanted, allocation, storage, seconds) for own in workers])
            if error := next((answer for answer in answers if isinstance(answer, SentlabError)), None):
                raise error
            found[probe] = {name: sum(answer[name] for answer in answers) / copies for name in answers[0]}
            start += found[probe].get(START, 0.0)  # the first probe pays for imports that later ones use
    except ray.exceptions.RayError as error:
        raise SentlabError(f"The timing failed: {cause_of_death(str(error))}.") from error
    finally:
        remove_placement_group(group)
    return {probe: {ONCE: 0.0, BYTES: 0.0, **rates, START: start} for probe, rates in found.items()}


class _Worker:
    def start(self) -> None:
        prepare_process()

    def time(
        self, probe: Probe, parts: Collection[str], allocation: Allocation, storage: Location, seconds: float
    ) -> Rates | SentlabError:
        """A failure travels as data, since Ray would wrap it in tracebacks."""
        try:
            return probe.time(parts, allocation, storage, seconds)
        except InputError as error:
            return InputError(str(error))
        except Exception as error:
            cause = str(error) if isinstance(error, SentlabError) else blame(error) or repr(error)
            return SentlabError(f"Timing {probe.model} failed: {cause}")


class Stopwatch:
    def __init__(self) -> None:
        self._began = self._last = time.perf_counter()

    @property
    def total(self) -> float:
        return time.perf_counter() - self._began

    def lap(self) -> float:
        last, self._last = self._last, time.perf_counter()
        return self._last - last


def time_saving(save: Callable[[Path], None]) -> Rates:
    """Of the part "save", to this node's disk."""
    with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
        watch = Stopwatch()
        save(Path(scratch, "model"))
        return {"save": watch.total, BYTES: sum(Location(scratch).files().values())}


def spread(count: int) -> Iterator[int]:
    """Each place below `count` once, in an order whose every beginning is spread evenly over them."""
    seen: set[int] = set()
    pieces = 1
    while len(seen) < count:
        for piece in range(pieces):
            if (place := int(count * (piece + 0.5) / pieces)) not in seen:
                seen.add(place)
                yield place
        pieces *= 2

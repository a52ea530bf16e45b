"""Puts several trials on a card, as many as the memory that they are measured to need allows."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable

from corpora.errors import InputError, first_line
from jobs.cluster.capacity import Allocation, Capacity
from jobs.cluster.cards import are_exclusive
from jobs.spec.schema import Resources
from jobs.startup import prepare_process
from jobs.store.location import Location

# Processes take turns on a card. A few fill the time in which one loads, scores or saves; more would only queue.
_MOST_ON_A_CARD = 4
_MARGIN = 1.25  # a run records more shapes than a measurement does
_CUDA_CONTEXT = 10**9  # bytes of a card that each process takes, which torch doesn't count


class Footprint(NamedTuple):
    """In bytes."""

    card: int
    host: int
    free: int  # of the card that it was measured on


_Found = dict[Hashable, Footprint | str]  # by size; or why such trials don't share


@runtime_checkable
class Measurable(Protocol):
    """A runner that can be tried out before it runs."""

    @property
    def size(self) -> Hashable:
        """Equal for trials that need the same memory."""

    def measure(self, storage: Location) -> Footprint: ...


class CardSharing:
    """Keeps its measurements, for the rounds of a search."""

    def __init__(
        self, capacity: Capacity, request: Resources, card_memory: float, storage: Location, note: Callable[[str], None]
    ) -> None:
        """`card_memory` is that of the smallest card known."""
        self._capacity, self._request, self._card_memory = capacity, request, card_memory
        self._storage, self._note = storage, note
        self._footprints: _Found = {}

    def allocate(self, whole: Allocation, runners: Collection[object]) -> Allocation:
        """`whole` is what the plan gave a trial. It stands if the user asked for it, unless that would idle a GPU."""
        if whole.on_a_gpu > 1:
            return self._reaching_every_gpu(whole)
        measurable = [runner for runner in runners if isinstance(runner, Measurable)]
        if whole.device != "cuda" or self._request.gpu is not None or len(measurable) < len(runners):
            return whole
        nodes = [nodes for nodes in self._capacity.nodes if nodes.gpu >= 1 and nodes.cpu > 0]
        by_cpus = min(own.cpu / own.gpu for own in nodes) / (self._request.cpu or 1)
        wanted = int(min(_MOST_ON_A_CARD, by_cpus, math.ceil(len(runners) / self._capacity.slots(whole))))
        if wanted < 2 or not (footprints := self._measured(whole, measurable)):
            return whole

        need = _MARGIN * max(own.card for own in footprints) + _CUDA_CONTEXT
        room = min(self._card_memory, *(own.free + _CUDA_CONTEXT for own in footprints))
        by_host = min(own.memory / own.gpu for own in nodes) / max(own.host for own in footprints)
        count = max(1, int(min(wanted, room / need, by_host)))
        self._note(f"A trial needs up to {need / 1e9:.1f} GB of a card's {room / 1e9:.1f}: {count} on each card")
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
        """Empty unless every one could be measured."""
        if new := {runner.size: runner for runner in runners if runner.size not in self._footprints}:
            self._note(f"Measuring what a trial needs of a card ({len(new)} to try). Set resources.gpu to skip this.")
            self._footprints |= measure_on_cards(whole, list(new.values()), self._storage, self._capacity.slots(whole))
        found = [self._footprints[runner.size] for runner in runners]
        if cause := next((own for own in found if isinstance(own, str)), None):
            self._note(f"Each trial takes a whole card: {cause}")
            return []
        return [own for own in found if isinstance(own, Footprint)]


def measure_on_cards(whole: Allocation, runners: list[Measurable], storage: Location, cards: int) -> _Found:
    """In one process on each card, inside a Ray session. A failure is only noted: the trial itself will report it."""
    import ray

    task = ray.remote(num_cpus=whole.cpu, num_gpus=whole.gpu, max_calls=1, max_retries=1)(_measure)
    shares = [runners[start::cards] for start in range(min(cards, len(runners)))]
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
        return {runner.size: "the cards are set to take one process at a time" for runner in runners}
    found: _Found = {}
    for runner in runners:
        try:
            found[runner.size] = runner.measure(storage)
        except Exception as error:
            found[runner.size] = f"measuring failed ({first_line(error)})"
    return found

"""What each trial or feature actor gets of a machine or a cluster."""

import math
import sys
from dataclasses import dataclass

from corpora.errors import InputError
from jobs.cluster.cards import WITHOUT_GPU, Card, hide_gpus, keep_to_assigned_gpu, require_card
from jobs.spec.schema import Resources
from jobs.startup import keep_freed_memory
from jobs.store.cost import HOUR, Cost

_MOST_CPUS_BESIDE_A_GPU = 4


@dataclass(frozen=True)
class Allocation:
    cpu: float
    gpu: float
    device: str

    @property
    def threads(self) -> int:
        return max(1, math.floor(self.cpu))

    @property
    def on_a_gpu(self) -> int:
        """How many fit on one GPU; 0 of those that take none."""
        return math.floor(1 / self.gpu + 1e-9) if self.gpu else 0

    def cost(self, seconds: float, price: float | None) -> Cost:
        """Of holding this for so long. The price is a GPU hour's, or without a GPU a CPU hour's."""
        hours = seconds / HOUR
        money = None if price is None else price * hours * (self.gpu or self.cpu)
        return Cost(seconds, hours * self.gpu, hours * self.cpu, money)

    def claim(self) -> str:
        """Holds torch in this worker to the threads and the device that Ray assigned, and returns the device."""
        if self.device == "cpu":
            # Ray shows such a worker every card, and some of torch, Adam included, starts CUDA wherever it can.
            hide_gpus()
            keep_freed_memory()
        else:
            keep_to_assigned_gpu()
            require_card(WITHOUT_GPU, int(self.device.partition(":")[2] or 0))
        import torch

        torch.set_num_threads(self.threads)
        return self.device


@dataclass(frozen=True)
class Nodes:
    """`count` equal machines, running or ready for the autoscaler to start."""

    cpu: float
    gpu: float
    memory: float = math.inf  # bytes
    count: int = 1

    def slots(self, allocation: Allocation) -> int:
        by_cpu = math.floor(self.cpu / allocation.cpu + 1e-9)
        by_gpu = math.floor(self.gpu) * allocation.on_a_gpu if allocation.gpu else by_cpu
        return self.count * min(by_cpu, by_gpu)


@dataclass(frozen=True)
class Capacity:
    nodes: tuple[Nodes, ...]
    owner: str  # for messages
    running: tuple[Nodes, ...] | None = None  # those that are up now, where an autoscaler may add more
    cards: tuple[Card, ...] = ()  # of a single machine, with those that don't count
    plans: int = 1  # how many share it, each with about as many workers: one for each variant

    @property
    def card_fault(self) -> str | None:
        return next((card.fault for card in self.cards if card.fault), None)

    def slots(self, allocation: Allocation) -> int:
        """How many can run at once."""
        return sum(nodes.slots(allocation) for nodes in self.nodes)

    def gpus(self, allocation: Allocation) -> int:
        """How many GPUs those can be spread over."""
        return sum(min(nodes.count * math.floor(nodes.gpu), nodes.slots(allocation)) for nodes in self.nodes)

    def slots_now(self, allocation: Allocation) -> int:
        return sum(nodes.slots(allocation) for nodes in (self.nodes if self.running is None else self.running))

    def filled(self, request: Resources) -> Allocation:
        """All that a pool of workers takes together, if it fills the nodes that are up."""
        one = self.allocate(request, workers=sys.maxsize, memory=1)
        count = max(1, self.slots_now(one))
        return Allocation(count * one.cpu, count * one.gpu, one.device)

    def allocate(self, request: Resources, *, workers: int, memory: float) -> Allocation:
        """Fills in what `request` leaves open, for `workers` jobs that each take about `memory` bytes on a CPU."""
        usable = [nodes for nodes in self.nodes if nodes.cpu > 0]
        if not usable:
            raise InputError(f"There is no CPU to run on: {self.owner} offers none. Add a worker node.")
        with_gpus = [nodes for nodes in usable if nodes.gpu >= 1]
        gpu = request.gpu
        if gpu is None:
            gpu = 1 if with_gpus and request.device == "auto" else 0
        # On CPUs, a run that was meant for the card would take days, and would not find the trials that it has stored.
        is_meant = request.may_use_cuda and any(card.is_found for card in self.cards)
        if (gpu or is_meant) and not with_gpus and self.card_fault:
            raise InputError(f"{self.card_fault} {WITHOUT_GPU}")
        if gpu and not with_gpus:
            raise InputError(f"resources.gpu={gpu:g} can't be met: {self.owner} has no GPU. Set resources.gpu=0.")
        if gpu > 1:
            raise InputError(f"resources.gpu={gpu:g} is too many: a trial uses one GPU, or a fraction of one.")

        if request.cpu is not None:
            cpu = request.cpu
        elif gpu:
            share = min(nodes.cpu / nodes.gpu for nodes in with_gpus) / math.floor(1 / gpu + 1e-9)
            cpu = min(math.floor(share), _MOST_CPUS_BESIDE_A_GPU) if share >= 1 else math.floor(share * 100) / 100
        else:
            # Many narrow jobs use a CPU better than a few wide ones, as long as they all fit in memory.
            each = math.ceil(workers * self.plans / sum(nodes.count for nodes in usable))
            cpu = min(_cpus_each(nodes, each, memory) for nodes in usable)

        allocation = Allocation(max(cpu, 0.01), gpu, "cuda" if gpu and request.device == "auto" else "cpu")
        if allocation.cpu > 1 and allocation.cpu % 1:
            raise InputError(f"resources.cpu={cpu:g} can't be met: above 1, Ray reserves whole CPUs only.")
        if not self.slots(allocation):
            most = max(nodes.cpu for nodes in (with_gpus if gpu else usable))
            raise InputError(
                f"resources.cpu={cpu:g} can't be met: {self.owner} has at most {most:g} CPUs "
                f"on one {'GPU ' if gpu else ''}node. Set resources.cpu={most:g} or less."
            )
        return allocation


def _cpus_each(nodes: Nodes, workers: int, memory: float) -> int:
    fitting = max(1, int(min(nodes.memory / memory, nodes.cpu)))
    narrowest = math.floor(nodes.cpu / (fitting + 1)) + 1  # any narrower, and Ray would place more than fit
    return max(narrowest, math.floor(nodes.cpu / min(workers, fitting)))

"""What a machine or a cluster offers, what each job gets of it, and what a command may spend on it."""

import math
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from corpora.errors import InputError
from jobs.cluster.gpus import (
    WITHOUT_GPU,
    Gpu,
    hide_gpus,
    inspect_gpus_in_subprocess,
    keep_to_assigned_gpu,
    may_have_gpus,
    require_gpu,
    show_only,
)
from jobs.cluster.nodes import running_nodes
from jobs.spec.schema import Resources
from jobs.startup import keep_freed_memory
from jobs.store.job_files import HOUR, Cost

_MOST_CPUS_BESIDE_A_GPU = 4

_USABLE_MEMORY = 0.7  # as Ray counts it; the rest is for its object store, the driver and the user
_CONTAINER_MEMORY = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_MANY = 200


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
        """Returns how many fit on one GPU; 0 of those that take none."""
        return math.floor(1 / self.gpu + 1e-9) if self.gpu else 0

    def cost(self, seconds: float, price: float | None) -> Cost:
        """Returns the cost of holding this for so long. The price is a GPU hour's, or without a GPU a CPU hour's."""
        hours = seconds / HOUR
        money = None if price is None else price * hours * (self.gpu or self.cpu)
        return Cost(seconds, hours * self.gpu, hours * self.cpu, money)

    def claim(self) -> str:
        """Holds torch in this worker to the threads and the device that Ray assigned, and returns the device."""
        if self.device == "cpu":
            # Ray shows such a worker every GPU, and some of torch, Adam included, starts CUDA wherever it can.
            hide_gpus()
            keep_freed_memory()
        else:
            keep_to_assigned_gpu()
            require_gpu(WITHOUT_GPU, int(self.device.partition(":")[2] or 0))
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
    machine_gpus: tuple[Gpu, ...] = ()  # of a single machine, with those that don't count
    plans: int = 1  # how many share it, each with about as many workers: one for each variant

    @property
    def gpu_fault(self) -> str | None:
        return next((gpu.fault for gpu in self.machine_gpus if gpu.fault), None)

    def slots(self, allocation: Allocation) -> int:
        """Returns how many can run at once."""
        return sum(nodes.slots(allocation) for nodes in self.nodes)

    def gpus(self, allocation: Allocation) -> int:
        """Returns how many GPUs we spread such jobs over. It is 1 for those that share none, which Ray places."""
        if allocation.on_a_gpu < 2:
            return 1
        return sum(min(nodes.count * math.floor(nodes.gpu), nodes.slots(allocation)) for nodes in self.nodes)

    def slots_now(self, allocation: Allocation) -> int:
        return sum(nodes.slots(allocation) for nodes in (self.nodes if self.running is None else self.running))

    def side_by_side(self, allocation: Allocation) -> int:
        """Returns how many would slow each other: those on one GPU, or without a GPU those on one node."""
        up = [nodes for nodes in self.running or () if nodes.slots(allocation)]
        on_a_node = max(nodes.slots(allocation) // nodes.count for nodes in up or self.nodes)
        return max(1, min(on_a_node, allocation.on_a_gpu or on_a_node))

    def filled(self, request: Resources) -> Allocation:
        """Returns all that a pool of workers takes together, if it fills the nodes that are up."""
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
        # On CPUs, a run that was meant for the GPU would take days, and would not find the trials that it has stored.
        is_meant = request.may_use_cuda and any(own.is_found for own in self.machine_gpus)
        if (gpu or is_meant) and not with_gpus and self.gpu_fault:
            raise InputError(f"{self.gpu_fault} {WITHOUT_GPU}")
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


def machine_capacity(request: Resources) -> Capacity:
    """Returns this machine's capacity, without starting Ray. A GPU counts only if torch can compute on it."""
    import joblib
    import psutil

    gpus = _find_gpus(request)
    sound = [index for index, gpu in enumerate(gpus) if not gpu.fault]
    if 0 < len(sound) < len(gpus):  # Ray would hand out the others too
        show_only(sound, len(gpus))
    cpus = joblib.cpu_count()  # it heeds a container's quota
    limits = (file.read_text().strip() for file in _CONTAINER_MEMORY if file.is_file())
    memory = min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])
    return Capacity((Nodes(cpus, len(sound), _USABLE_MEMORY * memory),), "this machine", machine_gpus=tuple(gpus))


def _find_gpus(request: Resources) -> list[Gpu]:
    """A torch for CPUs, and runs that want no GPU, are spared the seconds that starting torch and CUDA takes."""
    if not may_have_gpus():
        return []
    if request.may_use_cuda:
        return inspect_gpus_in_subprocess()
    if not request.gpu:
        return []
    import torch

    return [Gpu("GPU")] * torch.cuda.device_count()  # to be reserved and not used. This count starts no CUDA


def cluster_capacity(request: Resources) -> Capacity:
    """Returns the joined cluster's capacity, at its largest: an autoscaler's nodes count whether or not they are up."""
    alive = running_nodes()
    running = tuple(nodes_offering(node["Resources"], 1) for node in alive)
    if launchable := launcher_nodes():
        return Capacity(launchable, "the cluster", running)
    if not any("ray.io/node-group" in node["Labels"] for node in alive):
        return Capacity(running, "the cluster")
    # An autoscaler whose node types Ray doesn't publish, such as KubeRay's. The request is taken on trust.
    if request.cpu is None or request.gpu is None:
        raise InputError(
            "This cluster has an autoscaler whose node types can't be read from here. "
            "Say what a trial takes, as in resources.cpu=4 resources.gpu=1."
        )
    return Capacity((Nodes(request.cpu, math.ceil(request.gpu), count=_MANY),), "the cluster", running)


def launcher_nodes() -> tuple[Nodes, ...]:
    """Returns the node types in the file that `ray up` leaves on the head, with each type's resources filled in."""
    file = Path.home() / "ray_bootstrap_config.yaml"
    config = (yaml.safe_load(file.read_bytes()) if file.is_file() else None) or {}
    types = config.get("available_node_types", {})
    if not any(kind.get("resources") for kind in types.values()):
        return ()  # the launcher's `local` provider lists no resources, and its nodes are all up
    most = config.get("max_workers", _MANY)
    counts = {name: min(kind.get("max_workers", most), most) for name, kind in types.items()}
    counts[config["head_node_type"]] = 1 + types[config["head_node_type"]].get("max_workers", 0)
    return tuple(nodes_offering(types[name].get("resources", {}), count) for name, count in counts.items() if count)


def nodes_offering(offer: Mapping[str, Any], count: int) -> Nodes:
    gpus = 0 if sys.platform == "darwin" else offer.get("GPU", 0)  # Ray counts Apple's chip as a GPU
    return Nodes(offer.get("CPU", 0), gpus, offer.get("memory", math.inf), count)


class BudgetSpent(Exception):
    """Ends work outside the trials, at a point where all that it has done is stored."""


class Budget:
    """Hours are the wall clock's, from now. Money is for what is reserved, at `resources.price`."""

    def __init__(self, resources: Resources) -> None:
        self.price = resources.price
        self._max_cost, self._max_hours = resources.max_cost, resources.max_hours
        self._started = time.monotonic()
        self._held: dict[str, tuple[Allocation, float]] = {}  # and since when
        self._settled = 0.0

    def hold(self, name: str, allocation: Allocation) -> None:
        self._held.setdefault(name, (allocation, time.monotonic()))

    def release(self, name: str) -> None:
        if name in self._held:
            self._settled += self._money_for(*self._held.pop(name))

    @property
    def hours(self) -> float:
        return (time.monotonic() - self._started) / HOUR

    @property
    def money(self) -> float:
        return self._settled + sum(self._money_for(*held) for held in self._held.values())

    @property
    def reached(self) -> str | None:
        """Returns the limit that has been reached, as the spec says it."""
        if self._max_cost is not None and self.money >= self._max_cost:
            return f"resources.max_cost={self._max_cost:g}"
        if self._max_hours is not None and self.hours >= self._max_hours:
            return f"resources.max_hours={self._max_hours:g}"
        return None

    def check(self) -> None:
        if self.reached:
            raise BudgetSpent

    def _money_for(self, allocation: Allocation, since: float) -> float:
        return allocation.cost(time.monotonic() - since, self.price).money or 0.0

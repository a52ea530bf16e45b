"""Sizes the feature actors to the machine or the cluster."""

import sys
from dataclasses import dataclass

from jobs.cluster.capacity import Capacity
from jobs.spec.schema import Resources

_ACTOR_MEMORY = 3e9  # bytes; the paper's cross-encoder takes about this on a CPU


@dataclass(frozen=True)
class Pool:
    """`size` actors, if there are batches enough, and what each of them reserves and runs on."""

    size: int
    cpus: float = 1
    gpus: float = 0
    device: str = "cpu"
    spare: int = 0  # further actors, for nodes that an autoscaler may add


def feature_pool(capacity: Capacity, request: Resources) -> Pool:
    """As many actors as fit now. With none, one is asked for, which makes an autoscaler start a node."""
    actor = capacity.allocate(request, workers=sys.maxsize, memory=_ACTOR_MEMORY)
    size = max(1, capacity.slots_now(actor))
    return Pool(size, actor.cpu, actor.gpu, actor.device, spare=max(0, capacity.slots(actor) - size))

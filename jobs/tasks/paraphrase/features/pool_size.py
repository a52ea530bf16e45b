"""Sizes the feature actors and the trials to the machine or the cluster."""

import sys
from dataclasses import dataclass

from jobs.cluster.resources import Allocation, Capacity
from jobs.spec.schema import Resources

_ACTOR_MEMORY = 3e9  # bytes; the paper's cross-encoder takes about this on a CPU
_FINE_TUNING_MEMORY = 3e9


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


def trial_allocation(capacity: Capacity, request: Resources, fine_tuned: int) -> Allocation:
    """What each trial takes, where `fine_tuned` of them run a network of their own."""
    if fine_tuned:
        return capacity.allocate(request, workers=fine_tuned, memory=_FINE_TUNING_MEMORY)
    # The GPUs are for the features; the classifiers are small, and gain nothing from a second core.
    return capacity.allocate(request.model_copy(update={"cpu": request.cpu or 1, "gpu": 0}), workers=1, memory=1)

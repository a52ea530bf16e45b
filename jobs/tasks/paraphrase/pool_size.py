"""Sizes the feature actors to the machine or the cluster."""

import sys

from jobs.cluster.capacity import Capacity
from jobs.spec.schema import Resources
from jobs.tasks.paraphrase.features.stage import Pool

_ACTOR_MEMORY = 3e9  # bytes; the paper's cross-encoder takes about this on a CPU


def feature_pool(capacity: Capacity, request: Resources) -> Pool:
    """As many actors as fit now. With none, one is asked for, which makes an autoscaler start a node."""
    actor = capacity.allocate(request, workers=sys.maxsize, memory=_ACTOR_MEMORY)
    size = max(1, capacity.slots_now(actor))
    return Pool(size, actor.cpu, actor.gpu, actor.device, spare=max(0, capacity.slots(actor) - size))

"""The Ray that a command works with: the user's cluster, or a private one that starts only if it is needed."""

import math
from contextlib import ExitStack
from typing import Self

from jobs.cluster.nodes import check_nodes_gpus
from jobs.cluster.resources import Capacity, cluster_capacity, machine_capacity
from jobs.cluster.session import cluster_address, ray_session
from jobs.spec.schema import Resources


class Runtime(ExitStack):
    """Entering it finds the capacity, for which a cluster is joined at once. Closing it lets go of Ray."""

    capacity: Capacity

    def __init__(self, request: Resources) -> None:
        super().__init__()
        self.is_cluster = cluster_address() is not None
        self._request = request

    def __enter__(self) -> Self:
        with ExitStack() as joined:
            if self.is_cluster:
                joined.enter_context(ray_session())
            self.capacity = cluster_capacity(self._request) if self.is_cluster else machine_capacity(self._request)
            self.push(joined.pop_all())
        return self

    def check_gpus(self) -> float:
        """Of a cluster that is to use them; a machine's were checked on entering. Returns the smallest one's memory."""
        cards = self.capacity.cards
        if self.is_cluster and self._request.may_use_cuda and any(nodes.gpu for nodes in self.capacity.nodes):
            cards = tuple(check_nodes_gpus())
        return min((card.memory for card in cards if card.memory and not card.fault), default=math.inf)

    def start(self) -> None:
        """Call once, before anything imports Ray."""
        if not self.is_cluster:
            (machine,) = self.capacity.nodes
            self.enter_context(ray_session(int(machine.cpu), int(machine.gpu)))

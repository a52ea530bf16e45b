"""Finds out what this machine or the cluster can run."""

import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from corpora.errors import InputError
from jobs.cluster.capacity import Capacity, Nodes
from jobs.cluster.cards import Card, inspect_cards_apart, may_have_gpus, show_only
from jobs.cluster.nodes import running_nodes
from jobs.spec.schema import Resources

_USABLE_MEMORY = 0.7  # as Ray counts it; the rest is for its object store, the driver and the user
_CONTAINER_MEMORY = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_MANY = 200


def machine_capacity(request: Resources) -> Capacity:
    """This machine's, without starting Ray. A card counts only if torch can compute on it."""
    import joblib
    import psutil

    cards = _cards(request)
    sound = [index for index, card in enumerate(cards) if not card.fault]
    if 0 < len(sound) < len(cards):  # Ray would hand out the others too
        show_only(sound, len(cards))
    cpus = joblib.cpu_count()  # it heeds a container's quota
    limits = (file.read_text().strip() for file in _CONTAINER_MEMORY if file.is_file())
    memory = min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])
    return Capacity((Nodes(cpus, len(sound), _USABLE_MEMORY * memory),), "this machine", cards=tuple(cards))


def _cards(request: Resources) -> list[Card]:
    """A torch for CPUs, and runs that want no GPU, are spared the seconds that starting torch and CUDA takes."""
    if not may_have_gpus():
        return []
    if request.may_use_cuda:
        return inspect_cards_apart()
    if not request.gpu:
        return []
    import torch

    return [Card("GPU")] * torch.cuda.device_count()  # to be reserved and not used. This count starts no CUDA


def cluster_capacity(request: Resources) -> Capacity:
    """The joined cluster's, at its largest: an autoscaler's nodes count whether or not they are up."""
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
    """From the file that `ray up` leaves on the head, with each type's resources filled in."""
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

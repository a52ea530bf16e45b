"""Checks the nodes' storage and GPUs before anything slow begins, and says why a worker died."""

import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from corpora.errors import InputError, is_disk_full
from jobs.cluster.gpus import WITHOUT_GPU, Gpu, inspect_gpus
from jobs.store.location import Location

_ANSWER_SECONDS = 120  # a node may first have to fetch the job's files

STORAGE_ADVICE = "Use a bucket that every node has credentials for, or a folder that every node mounts."

_KILLED_FOR_MEMORY = "running low on memory"  # Ray's report of any other death lists memory among its guesses
_LOST_NODE = re.compile(r"node (has died|was terminated|died)")
_RAISED = re.compile(r"^(?:\w+\.)*(\w*(?:Error|Exception)(?:: .+)?)$", re.MULTILINE)


def running_nodes(offering: str | None = None) -> list[dict[str, Any]]:
    """Returns all of them, or those that have some of a resource."""
    import ray

    return [node for node in ray.nodes() if node["Alive"] and (offering is None or node["Resources"].get(offering))]


def node_name(node: dict[str, Any]) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, id {node['NodeID'][:8]})"


def ask_nodes(
    nodes: list[dict[str, Any]], question: Callable[[], Any], seconds: float = _ANSWER_SECONDS
) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yields each node with its answer, or with an InputError if it can't give one.

    The call reserves nothing, so it sees all of a node's GPUs and waits for no trial. Its process ends with it.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(_call)
    answers = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(question)
        for node in nodes
    ]
    for node, answer in zip(nodes, answers, strict=True):
        try:
            yield node, ray.get(answer, timeout=seconds)
        except ray.exceptions.RayError as error:
            if any(other["NodeID"] == node["NodeID"] for other in running_nodes()):  # a spot node may go at any time
                cause = str(error).strip().splitlines()[-1]
                advice = "Submit with --working-dir, and install the dependencies on every node."
                yield node, InputError(f"The node {node_name(node)} can't run sentlab: {cause} {advice}")


def _call(question: Callable[[], Any]) -> Any:
    return question()


def check_storage_is_writable(storage: Location) -> None:
    with storage_marker(storage):
        pass


def check_nodes_see_storage(storage: Location) -> None:
    """Has every running node that can take work read and write the storage. Later nodes check as their trials start."""
    with storage_marker(storage) as marker:
        for node, problem in ask_nodes(running_nodes("CPU"), partial(problem_with_storage, marker)):
            if isinstance(problem, InputError):
                raise problem
            if problem:
                raise InputError(f"The node {node_name(node)} {problem} the storage {storage}. {STORAGE_ADVICE}")


def check_nodes_gpus() -> list[Gpu]:
    """Has torch compute on every running node's GPUs. Ray can't be kept from one that fails, so that ends the run."""
    found = []
    for node, gpus in ask_nodes(running_nodes("GPU"), inspect_gpus):
        if isinstance(gpus, InputError):
            raise gpus
        faults = [gpu.fault for gpu in gpus if gpu.fault] if gpus else ["torch finds no GPU there."]
        if faults:
            raise InputError(f"The node {node_name(node)} offers a GPU that can't be used. {faults[0]} {WITHOUT_GPU}")
        found += gpus
    return found


def problem_with_storage(marker: Location) -> str | None:
    try:
        if not marker.exists():
            return "does not see"
        reply = Location(f"{marker}-{uuid.uuid4().hex[:8]}")
        reply.write_bytes(b"")
        reply.remove()
    except OSError as error:
        return f"can't use ({error})"
    return None


@contextmanager
def storage_marker(storage: Location) -> Iterator[Location]:
    marker = storage / "experiments" / f".check-{uuid.uuid4().hex}"
    try:
        if not storage.is_remote and not (storage.exists() and storage.children()):
            # It keeps a storage inside a project out of git, and so out of what `ray job submit` uploads.
            (storage / ".gitignore").write_bytes(b"*\n")
        marker.write_bytes(b"")
    except OSError as error:
        if is_disk_full(error):  # no fault of the input
            raise
        raise InputError(f"Can't write to the storage {storage}: {error}") from error
    try:
        yield marker
    finally:
        marker.remove()


def cause_of_death(report: str) -> str:
    """Returns a clause without a full stop. `report` is the text of Ray's error."""
    if _KILLED_FOR_MEMORY in report:
        return "Ray killed its worker, as the node ran out of memory. Give each worker more CPUs, so that fewer run"
    if _LOST_NODE.search(report):
        return "its node was lost"
    if raised := _RAISED.findall(report):
        return str(raised[-1])
    return "its worker or node died, and Ray knows no cause. The node's system log (dmesg) may show a crash or a kill"

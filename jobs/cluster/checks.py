"""Checks that the storage serves, before anything slow begins."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from corpora.errors import InputError
from jobs.storage import Location

_ANSWER_SECONDS = 120  # a node may first have to fetch the job's files


def check_storage_is_writable(storage: Location) -> None:
    with _marker(storage):
        pass


def check_nodes_see_storage(storage: Location) -> None:
    """Has every running node that can take work read and write the storage. Later nodes check as their trials start."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    probe = ray.remote(num_cpus=0, max_retries=0)(_problem_with)
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    with _marker(storage) as marker:
        answers = [
            probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(marker)
            for node in nodes
        ]
        for node, answer in zip(nodes, answers, strict=True):
            name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, id {node['NodeID'][:8]})"
            try:
                problem = ray.get(answer, timeout=_ANSWER_SECONDS)
            except ray.exceptions.RayError as error:
                if not any(other["Alive"] and other["NodeID"] == node["NodeID"] for other in ray.nodes()):
                    continue  # a spot node may go at any time
                raise InputError(
                    f"The node {name} can't run sentlab: {str(error).strip().splitlines()[-1]} "
                    "Submit with --working-dir, and install the dependencies on every node."
                ) from error
            if problem:
                raise InputError(
                    f"The node {name} {problem} the storage {storage}. Set storage= to a bucket that every node has "
                    "credentials for, or to a folder that every node mounts."
                )


def _problem_with(marker: Location) -> str | None:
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
def _marker(storage: Location) -> Iterator[Location]:
    marker = storage / "experiments" / f".check-{uuid.uuid4().hex}"
    try:
        if not storage.is_remote and not storage.exists():
            # It keeps a storage inside a project out of git, and so out of what `ray job submit` uploads.
            (storage / ".gitignore").write_bytes(b"*\n")
        marker.write_bytes(b"")
    except OSError as error:
        raise InputError(f"Can't write to the storage {storage}: {error}") from error
    try:
        yield marker
    finally:
        marker.remove()

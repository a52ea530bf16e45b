"""Calls a function once on each of several running nodes. Use it inside a Ray session."""

from collections.abc import Callable, Iterator
from typing import Any

from corpora.errors import InputError

_ANSWER_SECONDS = 120  # a node may first have to fetch the job's files


def running_nodes(offering: str | None = None) -> list[dict[str, Any]]:
    """All of them, or those that have some of a resource."""
    import ray

    return [node for node in ray.nodes() if node["Alive"] and (offering is None or node["Resources"].get(offering))]


def node_name(node: dict[str, Any]) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, id {node['NodeID'][:8]})"


def ask_nodes(
    nodes: list[dict[str, Any]], question: Callable[[], Any], seconds: float = _ANSWER_SECONDS
) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yields each node with its answer, or with an InputError if it can't give one.

    The call reserves nothing, so it sees all of a node's cards and waits for no trial. Its process ends with it.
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

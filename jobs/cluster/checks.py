"""Checks that the storage and the cards serve, before anything slow begins."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from corpora.errors import InputError
from jobs.cluster.cards import WITHOUT_GPU, Card, inspect_cards
from jobs.cluster.nodes import ask_nodes, node_name, running_nodes
from jobs.store.location import Location, is_disk_full

STORAGE_ADVICE = "Use a bucket that every node has credentials for, or a folder that every node mounts."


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


def check_nodes_cards() -> list[Card]:
    """Has torch compute on every running node's cards. Ray can't be kept from one that fails, so that ends the run."""
    found = []
    for node, cards in ask_nodes(running_nodes("GPU"), inspect_cards):
        if isinstance(cards, InputError):
            raise cards
        faults = [card.fault for card in cards if card.fault] if cards else ["torch finds no GPU there."]
        if faults:
            raise InputError(f"The node {node_name(node)} offers a GPU that can't be used. {faults[0]} {WITHOUT_GPU}")
        found += cards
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

"""Shortens the start of the driver and of each worker."""

import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def collect_garbage_less_often() -> None:
    """At Python's default pace, a quarter of the time that importing torch and transformers takes is collection."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)

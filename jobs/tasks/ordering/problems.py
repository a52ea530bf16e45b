"""Finds every bad value among settings, so that a spec's validator can report them together."""

from collections.abc import Iterable, Iterator
from typing import Any

from jobs.spec.points import checked


def bad_values(values: Iterable[tuple[str, Any]]) -> Iterator[str]:
    """What is wrong with each of these settings, which are named without their section."""
    for name, value in values:
        try:
            checked(name, value)
        except ValueError as error:
            yield str(error)

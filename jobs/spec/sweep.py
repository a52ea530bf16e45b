"""Expands the key `sweep` into variants, alike for a spec that is being read and for a stored one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jobs.spec.search import point_label


class Swept(NamedTuple):
    key: str
    value: Any
    given: str | None  # the spec's own variant that the value goes over, if it has any


def swept_variants(spec: Mapping[str, Any]) -> dict[str, Swept]:
    """Returns each value crossed with each given variant, by the name of its row. Without a sweep there are none."""
    return {
        ", ".join(filter(None, [given, point_label({key: value})])): Swept(key, value, given)
        for key, values in (spec.get("sweep") or {}).items()
        for given in spec.get("variants") or [None]
        for value in values
    }

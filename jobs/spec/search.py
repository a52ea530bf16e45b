"""The spec's `search` section."""

import math
from itertools import product
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from jobs.spec.points import SECTION_OF, Point, check_name, checked
from jobs.spec.schema import Count, Section

_MOST_POINTS = 10_000


class Range(Section):
    low: float
    high: float
    log: bool = False
    whole: bool = False  # follows from the setting


def _rising(steps: list[int]) -> list[int]:
    if steps != sorted(set(steps)):
        raise ValueError("the steps must rise")
    return steps


class Pruning(Section):
    # None: a quarter and a half of the shortest schedule on each data set
    steps: Annotated[list[Count], Field(min_length=1), AfterValidator(_rising)] | None = None
    keep: Annotated[float, Field(gt=0, lt=1)] = 0.5


def _as_a_switch(value: Any) -> Any:
    return ({} if value else None) if isinstance(value, bool) else value


class SearchSpec(Section):
    """Every other key names a setting, and gives a list of values or a range."""

    model_config = ConfigDict(extra="allow")

    points: Annotated[int, Field(ge=1, le=_MOST_POINTS)] | None = None  # for each model; makes the search adaptive
    batch: Count = 4  # points proposed at once
    sampler_seed: Annotated[int, Field(ge=0)] = 0
    prune: Annotated[Pruning | None, BeforeValidator(_as_a_switch)] = None

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        for name in self.model_extra or ():
            check_name(name, also=tuple(type(self).model_fields))
        space = self.space
        if not space:
            raise ValueError("name a setting to vary, as in reshuffle: [0, 50, 100]")
        if self.points is None:
            if ranges := [name for name, values in space.items() if isinstance(values, Range)]:
                raise ValueError(f"{ranges[0]} is a range, so set search.points to how many points to try")
            sizes = [len(values) for values in space.values() if isinstance(values, list)]
            if (size := math.prod(sizes)) > _MOST_POINTS:
                raise ValueError(f"the grid has {size} points, over {_MOST_POINTS}. Set search.points to try some")
        return self

    @property
    def space(self) -> dict[str, list[Any] | Range]:
        """In the order of the settings, whatever the spec's. A null, as in `search.remove=null`, drops a setting."""
        given = {
            name: _dimension(name, values) for name, values in (self.model_extra or {}).items() if values is not None
        }
        return {name: given[name] for name in SECTION_OF if name in given}

    def corners(self) -> list[Point]:
        """The grid, with each range as its two ends."""
        space = self.space
        axes = [
            [checked(name, int(end) if values.whole else end) for end in (values.low, values.high)]
            if isinstance(values, Range)
            else values
            for name, values in space.items()
        ]
        return [dict(zip(space, values, strict=True)) for values in product(*axes)]


def _dimension(name: str, given: Any) -> list[Any] | Range:
    if isinstance(given, list) and given:
        values = [checked(name, value) for value in given]
        if len(set(values)) < len(values):
            raise ValueError(f"{name} lists a value twice")
        return values
    if not isinstance(given, dict) or not {"low", "high"} <= set(given) <= {"low", "high", "log"}:
        raise ValueError(f"{name} needs a list of values, or a range such as {{low: 1, high: 100, log: false}}")
    low, high, log = checked(name, given["low"]), checked(name, given["high"]), given.get("log", False)
    if not all(type(end) in (int, float) for end in (low, high)) or low >= high:
        raise ValueError(f"the range of {name} needs numbers, with low below high")
    if not isinstance(log, bool) or (log and low <= 0):
        raise ValueError(f"in the range of {name}, log must be true or false, and true needs a low above 0")
    return Range(low=low, high=high, log=log, whole=isinstance(low, int))

"""The keys `search` and `per_model`, and their points: values for some of a task's settings, by name."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from itertools import product
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from jobs.spec.schema import Count, Section, Spec, raise_all, suggestion

_MOST_POINTS = 10_000


Point = dict[str, Any]
Settings = TypeVar("Settings", bound=Any)


class Tunable:
    """The settings that a search or `per_model` may set: the fields of some of a spec's sections."""

    def __init__(self, **sections: Any) -> None:
        """Each section is a dataclass or a pydantic model whose fields all have defaults."""
        self._sections = {section: TypeAdapter(kind) for section, kind in sections.items()}
        self.section_of = {name: section for section, kind in sections.items() for name in _names(kind)}
        assert len(self.section_of) == sum(len(_names(kind)) for kind in sections.values()), "a name is in two sections"

    def at(self, settings: Settings, point: Point) -> Settings:
        """`settings` is a dataclass or a pydantic model that has the sections."""
        for name, value in point.items():
            section = self.section_of[name]
            settings = _changed(settings, section, _changed(getattr(settings, section), name, value))
        return settings

    def check_name(self, name: str, also: tuple[str, ...] = ()) -> None:
        """Requires the name of a setting. `also` has the other keys that the user may have meant."""
        if name not in self.section_of:
            near = "" if name in self._sections else suggestion(name.rpartition(".")[2], [*self.section_of, *also])
            rule = f" A setting goes without its section. The keys here are {', '.join([*also, *self.section_of])}."
            raise ValueError(f"unknown key {name}.{near or rule}")

    def checked(self, name: str, value: Any) -> Any:
        """`value` as the setting `name` holds it, so that 100 and 100.0 are one point."""
        self.check_name(name)
        try:
            section = self._sections[self.section_of[name]].validate_json(json.dumps({name: value}), strict=True)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise ValueError(f"{name} can't be {value_text(value)}: {cause[0].lower()}{cause[1:]}") from error
        return getattr(section, name)

    def faults(self, values: Iterable[tuple[str, Any]]) -> Iterator[str]:
        """Yields what is wrong with each of these settings, so that a spec's mistakes can be listed together."""
        for name, value in values:
            try:
                self.checked(name, value)
            except ValueError as error:
                yield str(error)


def _names(kind: Any) -> list[str]:
    return list(kind.model_fields) if issubclass(kind, BaseModel) else [field.name for field in fields(kind)]


def _changed(settings: Any, name: str, value: Any) -> Any:
    if isinstance(settings, BaseModel):
        return settings.model_copy(update={name: value})
    return replace(settings, **{name: value})


def point_label(point: Point) -> str:
    return ", ".join(f"{name} {value_text(value)}" for name, value in point.items())


def is_number(value: Any) -> bool:
    """To Python, true and false are also numbers, but not to a spec."""
    return type(value) in (int, float)


def value_text(value: Any) -> str:
    """Returns a setting's value as a spec would give it."""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value)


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
    """Every other key names a setting, and gives a list of values or a range. A task's subclass sets `tunable`."""

    model_config = ConfigDict(extra="allow")
    tunable: ClassVar[Tunable]

    points: Annotated[int, Field(ge=1, le=_MOST_POINTS)] | None = None  # for each model; makes the search adaptive
    batch: Count = 4  # points proposed at once
    sampler_seed: Annotated[int, Field(ge=0)] = 0
    prune: Annotated[Pruning | None, BeforeValidator(_as_a_switch)] = None

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        for name in self.model_extra or ():
            self.tunable.check_name(name, also=tuple(type(self).model_fields))
        space = self.space
        if not space:
            raise ValueError(f"name a setting to vary, as in {next(iter(self.tunable.section_of))}: [0, 50, 100]")
        if self.points is None:
            if ranges := [name for name, values in space.items() if isinstance(values, Range)]:
                raise ValueError(f"{ranges[0]} is a range, so set search.points to how many points to try")
            sizes = [len(values) for values in space.values() if isinstance(values, list)]
            if (size := math.prod(sizes)) > _MOST_POINTS:
                raise ValueError(f"the grid has {size} points, over {_MOST_POINTS}. Set search.points to try some")
        return self

    @property
    def space(self) -> dict[str, list[Any] | Range]:
        """Returns what varies, in the order of the settings, whatever the spec's.

        A null, as in `search.remove=null`, drops a setting.
        """
        given = {
            name: _dimension(self.tunable, name, values)
            for name, values in (self.model_extra or {}).items()
            if values is not None
        }
        return {name: given[name] for name in self.tunable.section_of if name in given}

    def corners(self) -> list[Point]:
        """Returns the grid, with each range as its two ends."""
        space = self.space
        axes = [
            [self.tunable.checked(name, int(end) if values.whole else end) for end in (values.low, values.high)]
            if isinstance(values, Range)
            else values
            for name, values in space.items()
        ]
        return [dict(zip(space, values, strict=True)) for values in product(*axes)]


def _dimension(tunable: Tunable, name: str, given: Any) -> list[Any] | Range:
    if isinstance(given, list) and given:
        values = [tunable.checked(name, value) for value in given]
        if len(set(values)) < len(values):
            raise ValueError(f"{name} lists a value twice")
        return values
    if not isinstance(given, dict) or not {"low", "high"} <= set(given) <= {"low", "high", "log"}:
        raise ValueError(f"{name} needs a list of values, or a range such as {{low: 1, high: 100, log: false}}")
    low, high = tunable.checked(name, given["low"]), tunable.checked(name, given["high"])
    log = given.get("log", False)
    if not (is_number(low) and is_number(high)) or low >= high:
        raise ValueError(f"the range of {name} needs numbers, with low below high")
    if not isinstance(log, bool) or (log and low <= 0):
        raise ValueError(f"in the range of {name}, log must be true or false, and true needs a low above 0")
    return Range(low=low, high=high, log=log, whole=isinstance(low, int))


class SearchableSpec(Spec):
    """A task's subclass sets `tunable`, and gives `search` its own subclass of SearchSpec."""

    tunable: ClassVar[Tunable]

    search: SearchSpec | None = None
    per_model: dict[str, Point] = Field(default_factory=dict)  # settings that differ from model to model

    @field_validator("per_model")
    @classmethod
    def _known_settings(cls, models: dict[str, Point]) -> dict[str, Point]:
        raise_all([f"for {model}, {text}" for model in models for text in cls.tunable.faults(models[model].items())])
        return {
            model: {name: cls.tunable.checked(name, value) for name, value in point.items()}
            for model, point in models.items()
        }

    @field_validator("search", mode="wrap")
    @classmethod
    def _all_bad_values(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """The section's own check stops at its first."""
        try:
            return validate(given)
        except ValidationError as error:
            raise_all(list(cls.tunable.faults(_searched(cls.tunable, given))), beside=error)
            raise

    @classmethod
    def inherited(cls, values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """`per_model` and `search` go over a section's settings, but never over one that the variant sets."""
        sections = {section: own for section, own in changes.items() if isinstance(own, dict)}
        fixed = {name for name, section in cls.tunable.section_of.items() if name in sections.get(section, ())}

        def others(settings: dict[str, Any] | None) -> dict[str, Any]:
            return {name: value for name, value in (settings or {}).items() if name not in fixed}

        search = others(values.get("search"))
        still_varies = "search" in sections or any(search.get(name) for name in cls.tunable.section_of)
        per_model = {model: others(point) for model, point in values.get("per_model", {}).items()}
        if "models" in changes:
            models = changes["models"] if isinstance(changes["models"], list) else [changes["models"]]
            per_model = {model: point for model, point in per_model.items() if model in models}
        return {**values, "search": search if still_varies else None, "per_model": per_model}

    def add_model_defaults(self, model: str, defaults: Point) -> None:
        """Puts into `per_model` those of a model's defaults for which the user gave no value."""
        for name, value in defaults.items():
            if name not in (self.given.get(self.tunable.section_of[name]) or ()):
                self.per_model[model] = {name: value, **self.per_model.get(model, {})}

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        for model in self.per_model:
            if model not in self.models:
                yield f"per_model names {model}, which is not in models.{suggestion(model, self.models)}"


def _searched(tunable: Tunable, search: Any) -> Iterator[tuple[str, Any]]:
    """Yields each listed value and each end of a range, with its setting's name."""
    for name, values in search.items() if isinstance(search, dict) else ():
        if name not in tunable.section_of:
            continue
        if isinstance(values, dict):
            yield from ((name, values[end]) for end in ("low", "high") if end in values)
        elif isinstance(values, list):
            yield from ((name, value) for value in values)

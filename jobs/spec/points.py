"""A point: values for some of a task's settings, by their names without the section."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from jobs.spec.messages import suggestion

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
        """What is wrong with each of these settings, so that a spec's mistakes can be listed together."""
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


def value_text(value: Any) -> str:
    """A setting's value as a spec would give it."""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value)

"""A point: values for some of the ordering settings, by their names without the section."""

import json
from dataclasses import asdict, fields, replace
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from coherence.settings import AugmentSettings, NetworkSettings, Settings, TrainSettings
from jobs.spec.messages import suggestion

Point = dict[str, Any]

_SECTIONS: dict[str, Any] = {"augment": AugmentSettings, "train": TrainSettings, "network": NetworkSettings}
SECTION_OF = {field.name: section for section, kind in _SECTIONS.items() for field in fields(kind)}


def at_point(settings: Settings, point: Point) -> Settings:
    for name, value in point.items():
        section = SECTION_OF[name]
        settings = replace(settings, **{section: replace(getattr(settings, section), **{name: value})})
    return settings


def check_name(name: str, also: tuple[str, ...] = ()) -> None:
    """Requires the name of a setting. `also` has the other keys that the user may have meant."""
    if name not in SECTION_OF:
        near = "" if name in _SECTIONS else suggestion(name.rpartition(".")[2], [*SECTION_OF, *also])
        rule = f" A setting goes without its section. The keys here are {', '.join([*also, *SECTION_OF])}."
        raise ValueError(f"unknown key {name}.{near or rule}")


def checked(name: str, value: Any) -> Any:
    """`value` as the setting `name` holds it, so that 100 and 100.0 are one point."""
    check_name(name)
    kind = _SECTIONS[SECTION_OF[name]]
    try:
        value = TypeAdapter(get_type_hints(kind)[name]).validate_json(json.dumps(value), strict=True)
    except ValidationError as error:
        raise ValueError(f"{name} can't be {value_text(value)}: {error.errors()[0]['msg'].lower()}") from error
    return asdict(kind(**{name: value}))[name]


def point_label(point: Point) -> str:
    return ", ".join(f"{name} {value_text(value)}" for name, value in point.items())


def value_text(value: Any) -> str:
    """A setting's value as a spec would give it."""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value)

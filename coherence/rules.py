"""What values a setting may take. A rule goes in the setting's `Annotated` type. Imports no pydantic."""

import math
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin


@dataclass(frozen=True)
class Number:
    """A finite number from `low` to `high`. With `above`, `low` itself is out of range."""

    low: float
    high: float = math.inf
    above: bool = False
    whole: bool = False

    def fault(self, value: Any) -> str | None:
        is_number = isinstance(value, int if self.whole else int | float) and not isinstance(value, bool)
        if (
            is_number
            and self.low <= value <= self.high
            and value != math.inf
            and not (self.above and value == self.low)
        ):
            return None
        lower = f"above {self.low:g}" if self.above else f"at least {self.low:g}"
        upper = f" and at most {self.high:,}" if self.high < math.inf else ""
        return f"must be a {'whole' if self.whole else 'finite'} number, {lower}{upper}, not {value!r}"

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        """Has pydantic judge each setting on its own, so that a wrong type in one hides no fault in another."""
        from pydantic_core import core_schema

        def checked(value: Any, place: Any) -> Any:
            if value is not None and (fault := self.fault(value)):
                raise ValueError(f"{place.field_name} {fault}")
            return value

        return core_schema.with_info_after_validator_function(checked, handler(source))


def check_settings(section: Any) -> None:
    """Raises one ValueError that names every bad setting of this dataclass."""
    faults = [
        f"{field.name} {fault}"
        for field in fields(section)
        if (fault := _fault(field.type, getattr(section, field.name)))
    ]
    if faults:
        raise ValueError("; ".join(faults))


def _fault(annotation: Any, value: Any) -> str | None:
    if get_origin(annotation) is Literal:
        choices = get_args(annotation)
        return None if value in choices else f"must be one of {', '.join(choices)}, not {value!r}"
    if annotation is bool:
        return None
    kind, rule = get_args(annotation)
    return None if value is None and type(None) in get_args(kind) else rule.fault(value)

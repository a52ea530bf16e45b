"""Lets a validator of the spec report several problems at once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from jobs.search.point import checked


def raise_all(problems: Sequence[str], beside: ValidationError | None = None) -> None:
    """Pydantic lists each with the spec's other errors, under the key that is being validated."""
    details: list[Any] = list(beside.errors()) if beside else []
    details += [{"type": "value_error", "input": None, "ctx": {"error": ValueError(text)}} for text in problems]
    if details:
        raise ValidationError.from_exception_data("spec", details)


def bad_values(values: Iterable[tuple[str, Any]]) -> Iterator[str]:
    """What is wrong with each of these settings, which are named without their section."""
    for name, value in values:
        try:
            checked(name, value)
        except ValueError as error:
            yield str(error)

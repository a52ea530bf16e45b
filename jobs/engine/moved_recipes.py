"""An experiment keeps the recipe that it ran with, though a later release has moved that recipe."""

import shlex
from collections.abc import Iterator
from typing import Any

from jobs.results.plans import last_plan
from jobs.spec.loading import with_values
from jobs.spec.points import value_text
from jobs.spec.schema import Spec
from jobs.store.location import Location
from jobs.store.trials import dotted


class KeptRecipes:
    def __init__(self, spec: Spec) -> None:
        last = last_plan(Location.parse(spec.storage), spec.name)
        self._earlier: dict[str, dict[str, Any]] = {}
        if last and last.task == spec.task and last.kept_recipes is not None:
            self._earlier = last.kept_recipes
        elif last and last.task == spec.task:  # a plan of release 0.3 or before
            ran = {part.spec.get("recipe") for part in last.parts().values()}
            self._earlier = {name: values for name, values in spec.earlier_recipes().items() if name in ran}
        self._kept: dict[str, dict[str, tuple[Any, Any]]] = {}  # by recipe and key: what it was, and is now
        self.spec = self._applied(spec)
        self.spec.variant_specs.update({name: self._applied(own) for name, own in spec.variant_specs.items()})

    def _applied(self, spec: Spec) -> Spec:
        """A key that the user gives is theirs, whatever its value."""
        given, now = dotted(spec.given), dotted(spec.defaults(spec.given))
        earlier = self._earlier.get(spec.recipe, {})
        moved = {key: value for key, value in earlier.items() if key not in given and now.get(key, value) != value}
        if not moved:
            return spec
        self._kept.setdefault(spec.recipe, {}).update({key: (value, now[key]) for key, value in moved.items()})
        return with_values(spec, moved)

    @property
    def values(self) -> dict[str, dict[str, Any]]:
        """For the plan: by recipe, the dotted keys that keep an earlier value."""
        return self._earlier

    @property
    def notes(self) -> Iterator[str]:
        for recipe, kept in self._kept.items():
            old, new = (" ".join(_override(key, values[side]) for key, values in kept.items()) for side in (0, 1))
            yield (
                f"Recipe {recipe} has moved since this experiment began, which keeps its trials and {old}. "
                f"To train anew with today's recipe, add {new}. To share these trials, another experiment needs {old}."
            )


def _override(key: str, value: Any) -> str:
    text = f"[{','.join(map(value_text, value))}]" if isinstance(value, list) else value_text(value)
    return shlex.quote(f"{key}={text}")

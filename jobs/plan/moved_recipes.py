"""An experiment keeps the recipe that it ran with, though a later release has moved that recipe."""

import shlex
from collections.abc import Iterator
from typing import Any

from jobs.results.files import final_name
from jobs.results.plans import EARLIER_PLAN, last_plan
from jobs.spec.loading import with_values
from jobs.spec.schema import Spec
from jobs.spec.search import value_text
from jobs.store.experiment import Experiment, experiment_names
from jobs.store.location import Location
from jobs.store.references import HISTORY
from jobs.store.trials import dotted


class KeptRecipes:
    def __init__(self, spec: Spec) -> None:
        self._earlier = _earlier_values(spec)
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


def _earlier_values(spec: Spec) -> dict[str, dict[str, Any]]:
    storage = Location.parse(spec.storage)
    last = last_plan(storage, spec.name) or _search_behind(storage, spec.name)
    if not last or last.task != spec.task:
        return {}
    if last.kept_recipes is not None:
        return last.kept_recipes
    # A plan of release 0.3 or before. Under an earlier spec, it may have run any recipe.
    if (last.folder / EARLIER_PLAN).exists() or (last.folder / HISTORY).children():
        return spec.earlier_recipes()
    ran = {part.spec.get("recipe") for part in last.parts().values()}
    return {name: values for name, values in spec.earlier_recipes().items() if name in ran}


def _search_behind(storage: Location, name: str) -> Experiment | None:
    """The search whose final.yaml makes an experiment of this name. That file can't list a setting that came later."""
    for other in experiment_names(storage) if name.endswith(final_name("")) else ():
        if final_name(other) == name and (plan := last_plan(storage, other)) and plan.has_search:
            return plan
    return None


def _override(key: str, value: Any) -> str:
    text = f"[{','.join(map(value_text, value))}]" if isinstance(value, list) else value_text(value)
    return shlex.quote(f"{key}={text}")

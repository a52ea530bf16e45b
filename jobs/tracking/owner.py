"""Tells a storage's own experiments and runs from those of other storages that log to the same MLflow."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from jobs.store.identity import Identity
from jobs.tracking.store import Store

OWNER = "sentlab.storage"  # a storage's id, on a run and on an experiment
PLACE = "storage"  # the path of the storage that made a run
RECORDED = "sentlab.recorded"  # which outcome a run shows, so that a rerun skips it
_OURS = "sentlab."  # starts a tag of each run that we make
_OUTPUTS = re.compile(r"(?:finished (?:[0-9a-f]{16} )?)?(.*)/(trials/[^/]+)/(outputs[^/]*)")


class _Outputs(NamedTuple):
    """The folder that a finished trial's run names. Its name is random, so only one storage and its copies have it."""

    storage: str
    trial: str
    name: str

    @property
    def folder(self) -> str:
        return f"{self.trial}/{self.name}"


class Owner:
    def __init__(self, store: Store) -> None:
        self._store, self._identity = store, Identity(store.storage)

    @property
    def tags(self) -> dict[str, str]:
        """They mark what is this storage's. Its own database goes wherever it goes, and needs none."""
        return {} if self._store.is_in_storage else {OWNER: self._identity.current}

    def second_names(self, name: str) -> list[str]:
        """What its experiment may be called, if another storage was first to take `name`."""
        return [f"{name}-{key}" for key in self._identity.ids]

    def new_second_name(self, name: str) -> str:
        return f"{name}-{self._identity.current}"

    def has_marked(self, experiment: Any) -> bool:
        if OWNER in experiment.tags:
            return self._identity.has(experiment.tags[OWNER])
        return self._store.is_in_storage

    def may_use(self, experiment: Any, runs: Sequence[Any]) -> bool:
        """Whether the MLflow experiment that has these runs is this storage's, in whole or in part, or is nobody's."""
        if self.has_marked(experiment) or self.own_runs(runs):
            return True
        return OWNER not in experiment.tags and not any(map(is_from_sentlab, runs))

    def own_runs(self, runs: Sequence[Any]) -> list[Any]:
        """Of all the runs of one experiment."""
        made = list(filter(is_from_sentlab, runs))
        unmarked = {run.info.run_id for run in made if OWNER not in run.data.tags}
        if unmarked and not self._store.is_in_storage:
            unmarked &= self._recognised(made)
        marks = {key for key in {run.data.tags.get(OWNER) for run in made} if key and self._identity.has(key)}
        return [run for run in made if run.info.run_id in unmarked or run.data.tags.get(OWNER) in marks]

    def _recognised(self, runs: Sequence[Any]) -> set[str]:
        """A run has no mark if an earlier release made it, or if its database has been taken out of the storage."""
        first = min((run for run in runs if PLACE in run.data.tags), key=lambda run: run.info.start_time, default=None)
        by_place = defaultdict(list)
        for run in runs:
            outputs = _outputs(run)
            place = run.data.tags.get(PLACE) or (outputs and outputs.storage) or (first and first.data.tags[PLACE])
            by_place[place or ""].append(run)
        return {run.info.run_id for place, made in by_place.items() for run in self._made_here(place, made)}

    def _made_here(self, place: str, runs: Sequence[Any]) -> list[Any]:
        """Those of the runs made at `place` that this storage made. Two machines may each have a storage there."""
        if not self._identity.has_been_at(place):  # the trials' files prove nothing, as a copy has them too
            return []
        native = {own for own in map(_outputs, runs) if own and own.storage == place}
        strange = {own for own in native if not (self._store.storage / own.folder).exists()}
        return [] if native and strange == native else [run for run in runs if _outputs(run) not in strange]


def is_from_sentlab(run: Any) -> bool:
    return any(tag.startswith(_OURS) for tag in run.data.tags)


def _outputs(run: Any) -> _Outputs | None:
    found = _OUTPUTS.match(run.data.tags.get("model_path") or run.data.tags.get(RECORDED, ""))
    return _Outputs(*found.groups()) if found else None

"""Keeps trials that are stored in a fixed precision from being trained again where it is left to the hardware.

Earlier releases had one precision for all GPUs and one for all CPUs. Such a trial has the id of one that asks for it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from jobs.store.job_files import JobFiles, stored_job_ids
from jobs.store.location import Location
from jobs.store.trials import Trial

_NOTHING, _BEGUN, _FINISHED = range(3)


class StoredPrecision:
    """It looks at each trial once, so that its choices hold for a whole run."""

    def __init__(self, storage: Location) -> None:
        self._storage = storage
        self._stages: dict[str, int] = {}
        self.kept: set[str] = set()

    def choose(self, seeds: Sequence[Trial], twins: Sequence[Trial]) -> list[Trial]:
        """For each seed of one model and data set, whichever is further. A new seed goes with any kept twins."""
        stages = [(self._stage(own.id), self._stage(twin.id)) for own, twin in zip(seeds, twins, strict=True)]
        any_kept = any(twin > own for own, twin in stages)
        chosen = []
        for own, twin, (own_stage, twin_stage) in zip(seeds, twins, stages, strict=True):
            if twin_stage > own_stage or (own_stage == _NOTHING and any_kept):
                self.kept.add(twin.id)
                chosen.append(twin)
            else:  # a stored search finds its proposals by `problem`
                chosen.append(replace(own, problem=twin.problem))
        return chosen

    @cached_property
    def _ids(self) -> set[str]:
        return stored_job_ids(self._storage)

    def _stage(self, trial_id: str) -> int:
        if trial_id in self._ids and trial_id not in self._stages:
            names = {file.name for file in JobFiles(self._storage, trial_id).folder.children()} - {"failure.json"}
            self._stages[trial_id] = _FINISHED if "result.json" in names else _BEGUN if names else _NOTHING
        return self._stages.get(trial_id, _NOTHING)

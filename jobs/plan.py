"""What the engine needs from a task."""

from collections.abc import Sequence
from typing import Any, Protocol

from jobs.cluster.attempt import Work
from jobs.cluster.capacity import Allocation
from jobs.store.location import Location
from jobs.store.trials import Trial
from jobs.terminal.display import Display


class Plan(Protocol):
    """Building one reads the data, pins the models and fits the resources, and writes nothing."""

    trials: list[Trial]  # model × dataset × seed; two that differ in name alone share an id
    datasets: dict[str, dict[str, Any]]  # each one's sizes, fingerprints and notes
    allocation: Allocation  # a trial's

    @property
    def notes(self) -> Sequence[str]:
        """What the user should know about the trials so far."""

    def store_splits(self, storage: Location) -> None:
        """Puts the data in the storage, where the report reads its texts."""

    def prepare(self, trials: Sequence[Trial], storage: Location, display: Display) -> dict[str, Work]:
        """Puts what `trials` need in the storage, inside a Ray session, and returns their work by id."""

"""What one command has spent, and whether it may go on."""

import time

from jobs.cluster.capacity import Allocation
from jobs.spec.schema import Resources
from jobs.store.cost import HOUR


class BudgetSpent(Exception):
    """Ends work outside the trials, at a point where all that it has done is stored."""


class Budget:
    """Hours are the wall clock's, from now. Money is for what is reserved, at `resources.price`."""

    def __init__(self, resources: Resources) -> None:
        self.price = resources.price
        self._max_cost, self._max_hours = resources.max_cost, resources.max_hours
        self._started = time.monotonic()
        self._held: dict[str, tuple[Allocation, float]] = {}  # and since when
        self._settled = 0.0

    @property
    def has_limit(self) -> bool:
        return self._max_cost is not None or self._max_hours is not None

    def hold(self, name: str, allocation: Allocation) -> None:
        self._held.setdefault(name, (allocation, time.monotonic()))

    def release(self, name: str) -> None:
        if name in self._held:
            self._settled += self._money_for(*self._held.pop(name))

    @property
    def hours(self) -> float:
        return (time.monotonic() - self._started) / HOUR

    @property
    def money(self) -> float:
        return self._settled + sum(self._money_for(*held) for held in self._held.values())

    @property
    def reached(self) -> str | None:
        """The limit that has been reached, as the spec says it."""
        if self._max_cost is not None and self.money >= self._max_cost:
            return f"resources.max_cost={self._max_cost:g}"
        if self._max_hours is not None and self.hours >= self._max_hours:
            return f"resources.max_hours={self._max_hours:g}"
        return None

    def check(self) -> None:
        if self.reached:
            raise BudgetSpent

    def _money_for(self, allocation: Allocation, since: float) -> float:
        return allocation.cost(time.monotonic() - since, self.price).money or 0.0

"""Holds a task's preparations, such as its features, to the budget."""

from collections.abc import Iterator
from contextlib import contextmanager

from jobs.cluster.budget import Budget
from jobs.cluster.capacity import Allocation
from jobs.terminal.display import Display

_NAME = "preparations"


class MeteredDisplay(Display):
    """A task counts each batch here once it has stored it, so this is where its work can stop with nothing lost."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.budget = budget
        self._reserved: Allocation | None = None

    @contextmanager
    def metering(self, reserved: Allocation) -> Iterator[None]:
        """In this block, what is counted costs `reserved`, and `count` may raise BudgetSpent."""
        self._reserved = reserved
        try:
            yield
        finally:
            self._reserved = None
            self.budget.release(_NAME)

    def count(self, name: str, done: int, total: int) -> None:
        super().count(name, done, total)
        if self._reserved and done < total:
            self.budget.check()
            self.budget.hold(_NAME, self._reserved)
        else:
            self.budget.release(_NAME)

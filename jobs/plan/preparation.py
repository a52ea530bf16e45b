"""All that a task sees of the engine while it prepares jobs, on the driver."""

from collections.abc import Callable
from dataclasses import dataclass, field

from jobs.cluster.resources import Allocation, Budget, Capacity
from jobs.spec.schema import Resources
from jobs.store.location import Location
from jobs.terminal import Display

_IN_THE_BUDGET = "preparation"


@dataclass
class Extrapolation:
    """What a preparation for an estimate leaves undone, and what else it finds out about the run."""

    storage: Location  # the run's, which an estimate only reads
    seconds: float = 0.0  # that the run takes longer to prepare
    reserved: list[tuple[Allocation, float]] = field(default_factory=list)  # and for how many seconds, in all
    disk: float = 0.0
    has_stand_ins: bool = False  # whether some of the inputs in the scratch storage are made up
    bounds: list[str] = field(default_factory=list)  # why the run may have less to do


@dataclass
class Preparation:
    storage: Location  # where jobs find their inputs. For an estimate, it is a scratch one
    capacity: Capacity
    resources: Resources
    display: Display
    budget: Budget = field(default_factory=lambda: Budget(Resources()))
    release_workers: Callable[[], None] = lambda: None  # call it before reserving anything, as they may hold all
    estimate: Extrapolation | None = None

    def count(self, name: str, done: int, total: int) -> None:
        """Shows the progress of work that fills the cluster, and charges that to the budget.

        It may raise BudgetSpent, so call it once all that is done has been stored.
        """
        self.display.count(name, done, total)
        self.budget.release(_IN_THE_BUDGET)
        if done < total:
            self.budget.check()
            self.budget.hold(_IN_THE_BUDGET, self.capacity.filled(self.resources))

    def may_do_less(self, reason: str) -> None:
        """Makes an estimate an upper bound. In a run it does nothing."""
        if self.estimate:
            self.estimate.bounds.append(reason)

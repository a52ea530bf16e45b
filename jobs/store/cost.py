"""What a trial reserved, over all its attempts."""

from dataclasses import dataclass

HOUR = 3600


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    gpu_hours: float = 0.0
    cpu_hours: float = 0.0
    money: float | None = 0.0  # None if any part of the time had no price

    def __add__(self, other: "Cost") -> "Cost":
        money = None if self.money is None or other.money is None else self.money + other.money
        return Cost(
            self.seconds + other.seconds, self.gpu_hours + other.gpu_hours, self.cpu_hours + other.cpu_hours, money
        )

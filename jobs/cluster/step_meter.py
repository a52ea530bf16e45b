"""The figures of a trial's latest training steps, for its next message."""

import math
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


class StepMeter:
    """Losses stay on their device until they are read, so a step never waits for a card."""

    def __init__(self) -> None:
        self._losses: list[torch.Tensor] = []
        self._items = self._timed_items = 0
        self._rate = 0.0
        self._since: float | None = None

    def add(self, summed_loss: "torch.Tensor", items: int, learning_rate: float) -> None:
        self._losses.append(summed_loss)
        self._items += items
        self._rate = learning_rate
        if self._since is None:
            self._since = time.perf_counter()
        else:
            self._timed_items += items

    def stop_clock(self) -> None:
        """The next step starts it again, so that loading and validation don't count as slow steps."""
        self._since, self._timed_items = None, 0

    def read(self) -> dict[str, float]:
        """Of the steps since the last reading."""
        import torch

        if not self._losses:
            return {}
        losses = torch.stack(self._losses)
        figures = {"loss": sum(losses.tolist()) / self._items, "learning_rate": self._rate}
        now = time.perf_counter()  # only now has a card taken all these steps
        if self._since is not None and self._timed_items:
            figures["items_a_second"] = self._timed_items / (now - self._since)
        if losses.is_cuda:
            figures["gpu_memory"] = torch.cuda.memory_reserved(losses.device)
        self._losses, self._items, self._timed_items, self._since = [], 0, 0, now
        # Training itself reports a loss that is not finite, and JSON can't hold it.
        return {name: value for name, value in figures.items() if math.isfinite(value)}

"""Progress and notes on stderr: live bars in a terminal, and plain lines in a pipe or a job's log."""

import sys
import time
from dataclasses import dataclass
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from jobs.terminal.duration import duration
from jobs.terminal.printable import printable

_LINE_SECONDS = 30.0


@dataclass
class _Bar:
    task: TaskID
    started: float
    first_fraction: float  # a resumed trial starts part of the way
    last_line: float


class Display:
    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            disable=not self._live,
        )
        self._bars: dict[str, _Bar] = {}

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._clear()

    def result(self, text: str) -> None:
        """Ends the bars, and prints to stdout."""
        self._clear()
        self.note("")
        print(printable(text), flush=True)

    def _clear(self) -> None:
        if self._live:
            self._progress.stop()

    def note(self, text: str) -> None:
        self._progress.console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def advance(self, name: str, fraction: float, label: str | None = None) -> None:
        """Shows the bar `name` at `fraction`, with the time left at its pace so far."""
        now, label = time.monotonic(), printable(label or name)
        if name not in self._bars:
            self._bars[name] = _Bar(self._progress.add_task(label, total=1, left=""), now, fraction, now)
        bar = self._bars[name]
        if not bar.first_fraction:  # loading a model says nothing about the pace
            bar.started, bar.first_fraction = now, fraction
        gained = fraction - bar.first_fraction
        left = f"{duration((now - bar.started) * (1 - fraction) / gained)} left" if gained > 0 else ""
        self._progress.update(bar.task, description=label, completed=fraction, left=left)
        if not self._live and left and now - bar.last_line >= _LINE_SECONDS:
            bar.last_line = now
            self.note(f"{label}: {fraction:.0%}, {left}")

    def bar_texts(self) -> list[str]:
        """Of the bars that are not full. Any thread may ask."""
        bars = [task for task in self._progress.tasks if task.completed < 1]
        return [f"{bar.description}: {bar.completed:.0%}, {bar.fields['left']}".removesuffix(", ") for bar in bars]

    def drop(self, name: str) -> None:
        if bar := self._bars.pop(name, None):
            self._progress.remove_task(bar.task)
            self._progress.refresh()  # or a line on stdout would be printed after what is left of the bar

    def count(self, name: str, done: int, total: int) -> None:
        """A bar over `total` items, announced when it appears and gone once it is full."""
        if name not in self._bars and done < total:
            self.note(f"{name}: {total - done} to do")
        self.advance(name, done / total)
        if done == total:
            self.drop(name)

"""What commands print: results on stdout, and notes and progress bars on stderr."""

import json
import re
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from corpora.values import Corpus, Item

if TYPE_CHECKING:
    from rich.progress import TaskID

# All control characters but tab and newline; those that reverse the direction of text; and halves of UTF-16 pairs.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LINE_SECONDS = 30.0  # between two lines on progress, where there is no terminal for a bar


def print_lines(records: Iterable[Mapping[str, Any]]) -> None:
    """Prints each as a line of JSON at once, so that the other end of a pipe has it while later ones are computed."""
    out = sys.stdout  # computing the records may start a Ray session, which sends all other printing to stderr
    for record in records:
        print(printable(json.dumps(record, ensure_ascii=False)), file=out, flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def note_skipped(skipped: Mapping[str, int]) -> None:
    for reason, count in skipped.items():
        note(f"left out {count} ({reason})")


def noted_items(corpus: Corpus[Item]) -> tuple[Item, ...]:
    """Returns its items, once the user has been told what was left out and what to check."""
    note_skipped(corpus.skipped)
    for text in corpus.notes:
        note(text)
    return corpus.items


def printable(text: str) -> str:
    """Returns the text with unsafe characters spelt as in JSON, so that a line of JSON keeps its value."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Returns a plain table, less its empty columns. Nothing is wrapped or cut."""
    from tabulate import tabulate

    used = [place for place in range(len(header)) if any(row[place] for row in rows)]
    cells = [[row[place] for place in used] for row in rows]
    return tabulate(cells, [header[place] for place in used], tablefmt="plain", disable_numparse=True)


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


@dataclass
class _Bar:
    task: "TaskID"
    started: float
    first_fraction: float  # a resumed trial starts part of the way
    last_line: float


class Display:
    """Progress bars and notes on stderr. Without a terminal, a line now and then takes the place of each bar."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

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
        """Returns a line on each bar that is not full. Any thread may ask."""
        bars = [task for task in self._progress.tasks if task.completed < 1]
        return [f"{bar.description}: {bar.completed:.0%}, {bar.fields['left']}".removesuffix(", ") for bar in bars]

    def drop(self, name: str) -> None:
        if bar := self._bars.pop(name, None):
            self._progress.remove_task(bar.task)
            self._progress.refresh()  # or a line on stdout would be printed after what is left of the bar

    def count(self, name: str, done: int, total: int) -> None:
        """Shows a bar over `total` items, which is announced when it appears and gone once it is full."""
        if name not in self._bars and done < total:
            self.note(f"{name}: {total - done} to do")
        self.advance(name, done / total)
        if done == total:
            self.drop(name)

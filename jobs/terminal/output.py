"""Results go to stdout, and notes to stderr."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from jobs.terminal.printable import printable


def print_lines(records: Iterable[Mapping[str, Any]]) -> None:
    for record in records:
        print(printable(json.dumps(record, ensure_ascii=False)))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def note_skipped(skipped: Mapping[str, int]) -> None:
    for reason, count in skipped.items():
        note(f"left out {count} ({reason})")

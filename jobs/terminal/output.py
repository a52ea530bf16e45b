"""Results go to stdout, and notes to stderr."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from corpora.corpus import Corpus, Item
from jobs.terminal.printable import printable


def print_lines(records: Iterable[Mapping[str, Any]]) -> None:
    """Each line leaves at once, so that the other end of a pipe has it while later ones are computed."""
    out = sys.stdout  # computing the records may start a Ray session, which sends all other printing to stderr
    for record in records:
        print(printable(json.dumps(record, ensure_ascii=False)), file=out, flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def note_skipped(skipped: Mapping[str, int]) -> None:
    for reason, count in skipped.items():
        note(f"left out {count} ({reason})")


def noted_items(corpus: Corpus[Item]) -> tuple[Item, ...]:
    """Its items, once the user has been told what was left out and what to check."""
    note_skipped(corpus.skipped)
    for text in corpus.notes:
        note(text)
    return corpus.items

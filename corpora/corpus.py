"""What reading gives."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from corpora.values import Document, Pair

Item = TypeVar("Item", Document, Pair)


@dataclass(frozen=True)
class Corpus(Generic[Item]):
    """Items in their files' order, duplicates included.

    `form` is such as "csv" or "text", joined by "+" where files differ. `skipped` counts what was left out, by reason.
    `notes` say what the user should check, such as an encoding that is not Unicode.
    """

    items: tuple[Item, ...]
    form: str
    skipped: dict[str, int]
    notes: tuple[str, ...] = ()

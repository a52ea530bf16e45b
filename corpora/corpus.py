"""What reading one file gives."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from corpora.values import Document, Pair

Item = TypeVar("Item", Document, Pair)


@dataclass(frozen=True)
class Corpus(Generic[Item]):
    """A file's items in its own order, duplicates included.

    `form` is "eos", "tsv", "csv", "jsonl" or "parquet". `skipped` counts what was left out, by reason.
    """

    items: tuple[Item, ...]
    form: str
    skipped: dict[str, int]

"""What every reader returns and every task consumes."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Generic, TypeVar


@dataclass(frozen=True, slots=True)
class Document:
    """Sentences in the order in which the file gives them."""

    id: str
    sentences: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """Two texts. `label` is 1 for a paraphrase, 0 for none, and None where the file gives no label."""

    id: str
    text1: str
    text2: str
    label: int | None = None


@dataclass(frozen=True, slots=True)
class Example:
    """An item of a plug-in task: a text or a tuple of texts, and what is to be predicted, or None if that is unknown.

    Splits are made, and kept free of copies, by the texts alone.
    """

    text: str | tuple[str, ...]
    label: Any = None
    id: str = ""


Item = TypeVar("Item", Document, Pair, Example)


@dataclass(frozen=True)
class Corpus(Generic[Item]):
    """Items in their files' order, duplicates included.

    `form` is the format, such as "csv", joined by "+" where files differ. `skipped` counts what was left out, by
    reason. `notes` say what the user should check, such as an encoding that is not Unicode.
    """

    items: tuple[Item, ...]
    form: str
    skipped: dict[str, int]
    notes: tuple[str, ...] = ()


def texts_of(item: Document | Pair | Example) -> tuple[str, ...]:
    if isinstance(item, Example):
        return (item.text,) if isinstance(item.text, str) else item.text
    return item.sentences if isinstance(item, Document) else (item.text1, item.text2)


def content_of(item: Document | Pair | Example) -> tuple[str, ...]:
    """Returns the sorted texts, which are the same for a pair and its mirror, and for a document in any order."""
    return tuple(sorted(texts_of(item)))


def draw(purpose: str, content: tuple[str, ...]) -> float:
    """Returns a uniform number in [0, 1), on which stored splits rely.

    The purpose keeps a sample from favouring one part of a split.
    """
    digest = hashlib.sha256(json.dumps([purpose, content]).encode()).digest()
    return int.from_bytes(digest[:6], "big") / 2**48

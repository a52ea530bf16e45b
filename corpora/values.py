"""What every reader returns and every task consumes."""

from dataclasses import dataclass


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


def texts_of(item: Document | Pair) -> tuple[str, ...]:
    return item.sentences if isinstance(item, Document) else (item.text1, item.text2)

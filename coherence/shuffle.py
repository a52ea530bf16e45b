"""The order in which a document's sentences are shown to a model that is being evaluated or used."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence


def evaluation_shuffle(sentences: Sequence[str]) -> tuple[int, ...]:
    """Indices into `sentences`, in the order to show them: uniform, and fixed by the content.

    The text that results depends on which sentences there are and not on their order, so it can't reveal that order.
    """
    # Identical sentences are numbered in a hashed order. Numbering them as they come would reveal which is first.
    as_given = _digest(list(sentences))
    copies: Counter[str] = Counter()
    unordered = _digest(sorted(sentences))
    keys = {}
    for index in sorted(range(len(sentences)), key=lambda index: _digest([as_given, index])):
        sentence = sentences[index]
        keys[index] = _digest([unordered, sentence, copies[sentence]])
        copies[sentence] += 1
    return tuple(sorted(keys, key=keys.__getitem__))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()

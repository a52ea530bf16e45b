"""Whether two texts agree in their numbers, names, negation and word order. Swapping the two changes nothing."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from corpora.values import Pair

# Saved models rely on these features, so the recipe never changes.
_COLUMNS = {"numbers": 2, "names": 3, "negation": 1, "word order": 3, "length": 2}
_WORD = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d]+(?:['’]t\b)?")
_SENTENCE_START = re.compile(r"(?:^|[.!?:]\s)\W*$")
_NEGATION = re.compile(
    r"no|ni|nunca|jamás|tampoco|nadie|nada|ning[uú]n[oa]?s?|sin"
    r"|not|never|nor|neither|none|nobody|nothing|without|cannot|\w+n['’]t"
)


class _Text(NamedTuple):
    words: tuple[str, ...]  # in lower case
    numbers: frozenset[str]
    names: frozenset[str]
    negations: int


def agreement_matrix(pairs: Sequence[Pair]) -> np.ndarray:
    """(pairs, 11), in the order of _COLUMNS."""
    analysed = lru_cache(maxsize=4096)(_analyse)
    rows = (_compare(analysed(pair.text1), analysed(pair.text2)) for pair in pairs)
    return np.fromiter(rows, (float, sum(_COLUMNS.values())), len(pairs))


def _analyse(text: str) -> _Text:
    found = list(_WORD.finditer(text))
    # 1,000.5 and 1.000,5 are one number.
    words = tuple(re.sub("[.,]", "", word[0].lower()) for word in found)
    names = (
        word
        for word, match in zip(words, found, strict=True)
        if match[0][0].isupper() and not _SENTENCE_START.search(text, max(0, match.start() - 6), match.start())
    )
    negations = sum(bool(_NEGATION.fullmatch(word)) for word in words)
    return _Text(words, frozenset(filter(str.isdigit, words)), frozenset(names), negations)


def _compare(a: _Text, b: _Text) -> list[float]:
    shared = set(a.words) & set(b.words)
    names = a.names | b.names
    return [
        math.log1p(len(a.numbers & b.numbers)),
        math.log1p(len(a.numbers ^ b.numbers)),
        math.log1p(len(names & shared)),
        math.log1p(len(names - shared)),
        _crossed((names | a.numbers) & shared, a.words, b.words),
        min(abs(a.negations - b.negations), 2),
        _overlap(set(a.words), set(b.words)),
        _overlap(set(pairwise(a.words)), set(pairwise(b.words))),
        _crossed(shared, a.words, b.words),
        *sorted(math.log1p(len(text.words)) for text in (a, b)),
    ]


def _overlap(first: set[Any], second: set[Any]) -> float:
    return len(first & second) / max(len(first | second), 1)


def _crossed(words: set[str] | frozenset[str], first: Sequence[str], second: Sequence[str]) -> float:
    """The share of the pairs of these words that stand the other way round in the second text."""
    chosen = sorted(words)[:100]  # the work grows with the square
    places = [place for _, place in sorted((first.index(word), second.index(word)) for word in chosen)]
    return sum(left > right for left, right in combinations(places, 2)) / max(math.comb(len(places), 2), 1)

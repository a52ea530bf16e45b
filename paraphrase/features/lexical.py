"""Features of a pair that need no pretrained model: shared n-grams, words, numbers and names, word order, and length.

Each is the same with the two texts swapped. Terms are hashed, so a saved model needs only their frequencies.
"""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from corpora.values import Pair

# Saved models hold these hashes, so they never change.
_BUCKETS = 2**20
_KINDS: dict[str, dict[str, object]] = {
    "character": {"analyzer": "char_wb", "ngram_range": (3, 5)},
    "word": {"token_pattern": r"\w+"},
}
_ROWS = 8192  # at a time, which bounds the temporary copies

# Saved models rely on these features too.
_COLUMNS = {"numbers": 2, "names": 3, "negation": 1, "word order": 3, "length": 2}
_WORD = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d]+(?:['’]t\b)?")
_SENTENCE_START = re.compile(r"(?:^|[.!?:]\s)\W*$")
_NEGATION = re.compile(
    r"no|ni|nunca|jamás|tampoco|nadie|nada|ning[uú]n[oa]?s?|sin"
    r"|not|never|nor|neither|none|nobody|nothing|without|cannot|\w+n['’]t"
)


Frequencies = Mapping[str, np.ndarray]  # `texts`, a count; and for each kind of term `KIND.terms` and `KIND.texts`


class Lexical:
    """Counts the terms of `pairs` once, so that weighing them afresh for each fold costs little."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        numbers: dict[str, int] = {}
        self._sides = np.array(  # (pairs, 2), into the distinct texts
            [[numbers.setdefault(text, len(numbers)) for text in (pair.text1, pair.text2)] for pair in pairs]
        )
        self._lengths = np.array([len(text) for text in numbers])
        self._terms = {kind: _Terms(list(numbers), self._sides, kind) for kind in _KINDS}

    def frequencies(self, rows: np.ndarray) -> Frequencies:
        """Returns how many of the distinct texts in these pairs hold each term."""
        chosen = np.zeros(len(self._lengths))
        chosen[self._sides[rows]] = 1
        found = {"texts": np.array([chosen.sum()], np.int64)}
        for kind, terms in self._terms.items():
            holding = terms.held.T @ chosen
            (seen,) = np.nonzero(holding)
            found[f"{kind}.terms"] = terms.buckets[seen].astype(np.int32)
            found[f"{kind}.texts"] = holding[seen].astype(np.int32)
        return found

    def matrix(self, frequencies: Frequencies) -> np.ndarray:
        """Returns (pairs, 7): for each kind of term the TF-IDF cosine and two coverages, then the length ratio."""
        columns = []
        for kind, terms in self._terms.items():
            holding = np.zeros(_BUCKETS)
            holding[frequencies[f"{kind}.terms"]] = frequencies[f"{kind}.texts"]
            columns += terms.similarities(1 + np.log((1 + frequencies["texts"]) / (1 + holding[terms.buckets])))
        lengths = self._lengths[self._sides]
        return np.column_stack([*columns, lengths.min(axis=1) / np.maximum(lengths.max(axis=1), 1)])


class _Terms:
    def __init__(self, texts: list[str], sides: np.ndarray, kind: str) -> None:
        from sklearn.feature_extraction.text import HashingVectorizer  # slow, and other systems load without it

        hashing = HashingVectorizer(
            n_features=_BUCKETS, alternate_sign=False, norm=None, dtype=np.float32, **_KINDS[kind]
        )
        self._sides = sides
        counts = sparse.vstack([hashing.transform(texts[at : at + _ROWS]) for at in range(0, len(texts), _ROWS)])
        # Only the buckets in use get a column, or each fold would weigh a million of them.
        self.buckets = np.flatnonzero(np.bincount(counts.indices))
        counts = counts[:, self.buckets]
        counts.data = 1 + np.log(counts.data)
        self._products = sparse.vstack(  # (pairs, buckets): only the terms that a pair shares
            [
                counts[part[:, 0]].multiply(counts[part[:, 1]])
                for part in np.split(sides, range(_ROWS, len(sides), _ROWS))
            ]
        )
        counts.data **= 2
        self._squares = counts  # (texts, buckets)
        self.held, self._shared = _present(counts), _present(self._products)

    def similarities(self, idf: np.ndarray) -> list[np.ndarray]:
        """Returns the cosine, and the lesser and the greater weighted share of a text's terms that the other has."""
        norms = np.sqrt(self._squares @ idf**2)[self._sides]
        cosine = self._products @ idf**2 / np.maximum(norms.prod(axis=1), 1e-12)
        totals = (self.held @ idf)[self._sides]
        covered = (self._shared @ idf)[:, None] / np.maximum(totals, 1e-12)
        return [cosine, covered.min(axis=1), covered.max(axis=1)]


def _present(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(counts.nnz), counts.indices, counts.indptr), counts.shape)


class _Text(NamedTuple):
    words: tuple[str, ...]  # in lower case
    numbers: frozenset[str]
    names: frozenset[str]
    negations: int


def agreement_matrix(pairs: Sequence[Pair]) -> np.ndarray:
    """Returns how far the texts of each pair agree, (pairs, 11), in the order of `_COLUMNS`."""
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
    """Returns the share of the pairs of these words that stand the other way round in the second text."""
    chosen = sorted(words)[:100]  # the work grows with the square
    places = [place for _, place in sorted((first.index(word), second.index(word)) for word in chosen)]
    return sum(left > right for left, right in combinations(places, 2)) / max(math.comb(len(places), 2), 1)

"""Finds the paraphrases among a list of sentences, or between two lists, and the clusters that they form."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from numbers import Integral, Real

import numpy as np

from corpora.errors import InputError
from corpora.pretrained import Pretrained
from corpora.values import Pair
from paraphrase.copies import first_copies, in_ordinary_case
from paraphrase.features.extraction import InProcess, Progress, Source, extract, remembering
from paraphrase.features.extractor import encoder_prefix
from paraphrase.features.steps import Step, Texts
from paraphrase.saved import Answer, SavedModel
from paraphrase.settings import SMALL_ENCODER

NEIGHBOURS = 5
MOST_NEIGHBOURS = 1000
_AT_ONCE = 100_000  # pairs
_BELOW_ONE = math.nextafter(1, 0)  # a forest or a saturated sigmoid gives 1 to other pairs than copies
_WIDENING = 3  # each round takes in this many times as many of a text's neighbours
_ROUNDS = 10  # that compare more than candidates; stopping early can only keep a text too many

MISSING = -1  # in the place of a neighbour that the index did not reach
# benchmarks/mining.py makes the measurements behind these.
_EXACT_UP_TO = 20_000  # sentences of one list
_GRAPH = "HNSW16,SQ8"  # a byte for each dimension, as the walk through the graph mostly waits for memory
_BUILD_BREADTH = 64
_SEARCH_BREADTH = 64
_ADDED_AT_ONCE = 16_384
_ASKED_AT_ONCE = 1024


@dataclass(frozen=True, slots=True)
class Match:
    index1: int
    index2: int  # later in the same list, or in the other list
    text1: str
    text2: str
    probability: float


@dataclass(frozen=True, slots=True)
class Member:
    index: int
    text: str
    probability: float  # that it is a paraphrase of its cluster's text


@dataclass(frozen=True, slots=True)
class Cluster:
    index: int  # in the other list, if there is one
    text: str
    paraphrases: list[Member]


@dataclass(frozen=True)
class MiningSettings:
    neighbours: int = NEIGHBOURS
    min_probability: float | None = None  # takes the place of the model's threshold

    def __post_init__(self) -> None:
        if not isinstance(self.neighbours, Integral) or not 1 <= self.neighbours <= MOST_NEIGHBOURS:
            raise InputError(f"neighbours must be a whole number from 1 to {MOST_NEIGHBOURS}, not {self.neighbours!r}.")
        least = self.min_probability
        if least is not None and not (isinstance(least, Real) and 0 <= least <= 1):
            raise InputError(f"min_probability must be from 0 to 1, not {least!r}.")


@dataclass(frozen=True)
class Judge:
    """All that mining needs of a model."""

    embed: Callable[[list[str]], np.ndarray]
    classify: Callable[[list[Pair]], Sequence[Answer]]
    at_once: int = _AT_ONCE  # pairs


def embedding_step(model: SavedModel, encoder: Pretrained | None, prefix: str | None, option: str = "encoder=") -> Step:
    """Returns the step that finds the candidates. `option` is how the user names an encoder."""
    if encoder:
        return Step("source_encoder", encoder, prefix=encoder_prefix(encoder, prefix))
    for step in model.extractor.steps:
        if step.role == "source_encoder":
            return replace(step, aligns=False)
    raise InputError(
        f"The system {model.system} has no source encoder to find candidates with. "
        f"Give one, such as {option}{SMALL_ENCODER}"
    )


def judge_of(model: SavedModel, embedding: Step, source: Source, on_note: Callable[[str], object]) -> Judge:
    """Returns a model's judge. What is computed of a single text, such as its embedding, is computed once."""
    remembered = remembering(source, pairs=False)

    def embed(texts: list[str]) -> np.ndarray:
        inputs: list[Texts] = [(text,) for text in texts]
        outputs = remembered(embedding, list(dict.fromkeys(inputs)))
        return np.stack([outputs[one].value for one in inputs])

    def classify(pairs: list[Pair]) -> Sequence[Answer]:
        answers, notes = model.answer(pairs, partial(extract, source=remembered))
        for note in notes:
            on_note(note)
        return answers

    if model.network is None:
        return Judge(embed, classify)
    # A network reports no progress, so it gets fewer pairs at a time. On Ray each call starts its actors anew.
    return Judge(embed, classify, 1000 if isinstance(source, InProcess) else 20_000)


class Miner:
    """Compares `texts` with each other, or with those of `against`. Empty texts are left out.

    A row is a place in `against` followed by `texts`, so that a text is always dropped for one in an earlier row.
    Only the first of some copies is embedded and classified, and it stands for the others.
    """

    def __init__(
        self,
        texts: Sequence[str],
        against: Sequence[str] | None,
        judge: Judge,
        settings: MiningSettings,
        on_progress: Progress,
    ) -> None:
        self._judge, self._settings, self._on_progress = judge, settings, on_progress
        self._has_other = against is not None
        self._texts, self._start = [*(against or ()), *texts], len(against or ())
        self._first = first_copies(self._texts)
        self._rows = [row for row in range(self._start, len(self._texts)) if self._texts[row]]
        self._asked = np.empty(0, np.int64)  # each pair of rows as one number
        self._found: dict[tuple[int, int], float] = {}

    @property
    def classified(self) -> int:
        """Returns how many pairs the model was asked about."""
        return len(self._asked)

    @property
    def reworded(self) -> int:
        """Returns how many distinct texts were dropped on the model's word, and not as copies."""
        return len(self._dropped())

    def pairs(self) -> list[Match]:
        """Returns every candidate that is a paraphrase. Copies have the probability 1, and nothing else has."""
        row_Q, near_QK = self._neighbours({self._first[row] for row in self._rows})
        ends = _as_pairs(row_Q, near_QK)
        self._ask(ends if self._has_other else np.sort(ends, axis=1))
        if not self._has_other:
            found = self._found | {(self._first[row], row): 1.0 for row in self._rows if self._first[row] != row}
            return [Match(a, b, self._texts[a], self._texts[b], found[a, b]) for a, b in sorted(found)]
        matches = {row: {row: 1.0} if row < self._start else {} for row in row_Q.tolist()}
        for (other, row), probability in self._found.items():
            matches[row][other] = probability
        return [
            Match(row - self._start, other, self._texts[row], self._texts[other], probability)
            for row in self._rows
            for other, probability in sorted(matches[self._first[row]].items())
        ]

    def kept(self) -> list[int]:
        """Returns the indices of the texts that match no kept text before them, or nothing in the other list."""
        self._settle()
        members = self._members()
        return [row - self._start for row in self._rows if row not in members]

    def clusters(self) -> list[Cluster]:
        """Returns each text that `kept` leaves out, under the likeliest of the texts that it could be dropped for."""
        ends = self._settle()
        keeper = self._keepers()
        ends = np.vstack([ends, ends[:, ::-1]])
        choices = np.column_stack([keeper[ends[:, 0]], ends[:, 1]])
        self._ask(choices[(keeper[ends[:, 1]] != ends[:, 1]) & (choices[:, 0] < choices[:, 1])])
        members = defaultdict(list)
        for row, (kept, probability) in self._members().items():
            members[kept].append(Member(row - self._start, self._texts[row], probability))
        return [Cluster(kept, self._texts[kept], members[kept]) for kept in sorted(members)]

    def _settle(self) -> np.ndarray:
        """Asks until it is known which texts are kept, and returns the candidates.

        Paraphrase is not transitive, so a text is dropped only for one that it was itself compared with. Only pairs
        of kept texts can change who is kept, and the nearest come first, as each match spares further questions.

        A group larger than the neighbours would fall into pieces. So a dropped text's candidates pass to its kept text,
        and the texts that a chain of matches links are compared with the earliest of them.
        """
        row_Q, near_QK = self._neighbours({self._first[row] for row in self._rows if self._first[row] >= self._start})
        for done in count():
            depth = min(_WIDENING**done, near_QK.shape[1])
            candidates, keeper = _as_pairs(row_Q, near_QK[:, :depth]), self._keepers()
            ends = keeper[candidates]
            if done >= _ROUNDS:
                ends = ends[(ends == candidates).all(axis=1)]
            elif depth == near_QK.shape[1] and not self._has_other:
                earliest = self._earliest_linked()
                ends = np.vstack([ends, np.column_stack([earliest, np.arange(len(keeper))])[keeper != earliest]])
            ends.sort(axis=1)
            if not self._ask(ends[ends[:, 1] >= self._start]) and depth == near_QK.shape[1]:
                break
        return candidates

    def _neighbours(self, rows: set[int]) -> tuple[np.ndarray, np.ndarray]:
        """Returns these rows in order (Q,), and the rows of their candidates (Q, K), the nearest first."""
        from sklearn.preprocessing import normalize

        row_Q = np.array(sorted(rows), np.int64)
        others = [row for row in range(self._start) if self._first[row] == row and self._texts[row]]
        has_pairs = bool(rows and others) if self._has_other else len(rows) > 1
        if not has_pairs or self._settings.min_probability == 1:
            return row_Q, np.empty((len(row_Q), 0), np.int64)
        embedded = np.union1d(row_Q, np.array(others, np.int64))
        texts = [in_ordinary_case(self._texts[row]) for row in embedded.tolist()]
        vectors = normalize(self._judge.embed(texts), copy=False)
        if self._has_other:
            queries = vectors[np.searchsorted(embedded, row_Q)]
            place_QK = nearest(queries, vectors[: len(others)], self._settings.neighbours, self._on_progress)
        else:
            place_QK = nearest_others(vectors, self._settings.neighbours, self._on_progress)
        return row_Q, np.where(place_QK == MISSING, row_Q[:, None], embedded[place_QK])  # none is asked about itself

    def _ask(self, ends: np.ndarray) -> int:
        """Classifies those of these (pairs, 2) rows that are new, and returns how many they were."""
        size, least = len(self._texts), self._settings.min_probability
        new = np.setdiff1d(ends[ends[:, 0] != ends[:, 1]] @ np.array([size, 1]), self._asked)
        self._asked = np.concatenate([self._asked, new])
        for start in range(0, len(new), self._judge.at_once):
            self._on_progress("pairs", start, len(new))
            some = [divmod(number, size) for number in new[start : start + self._judge.at_once].tolist()]
            shown = [(b, a) for a, b in some] if self._has_other else some  # as a match gives them
            answers = self._judge.classify([Pair("", self._texts[a], self._texts[b]) for a, b in shown])
            for rows, answer in zip(some, answers, strict=True):
                if answer.probability is None:
                    continue
                probability = min(answer.probability, _BELOW_ONE)
                if answer.label if least is None else probability >= least:
                    self._found[rows] = probability
        if len(new):
            self._on_progress("pairs", len(new), len(new))
        return len(new)

    def _dropped(self) -> dict[int, tuple[int, float]]:
        """Returns for each dropped row its kept row and their probability.

        Going down the rows, a text joins its likeliest known paraphrase among those kept so far, or else is kept.
        """
        dropped: dict[int, tuple[int, float]] = {}
        for (early, late), probability in sorted(self._found.items()):
            if early not in dropped and (late not in dropped or probability > dropped[late][1]):
                dropped[late] = early, probability
        return dropped

    def _keepers(self) -> np.ndarray:
        """Returns for each row the one that it was dropped for, or else itself."""
        keeper = np.arange(len(self._texts))
        for row, (kept, _) in self._dropped().items():
            keeper[row] = kept
        return keeper

    def _earliest_linked(self) -> np.ndarray:
        """Returns for each row the earliest that a chain of matches leads to. That one is always kept."""
        from scipy.sparse import coo_array, csgraph

        size = len(self._texts)
        early, late = np.array([*self._found], np.int64).reshape(-1, 2).T
        _, group = csgraph.connected_components(coo_array((np.ones(len(early)), (early, late)), (size, size)), False)
        return np.unique(group, return_index=True)[1][group]

    def _members(self) -> dict[int, tuple[int, float]]:
        """Returns `_dropped` in order and with the copies, each of which goes where its first copy went."""
        dropped, members = self._dropped(), {}
        for row in self._rows:
            first = self._first[row]
            if first in dropped:
                members[row] = dropped[first]
            elif first < (self._start if self._has_other else row):
                members[row] = first, 1.0
        return members


def _as_pairs(row_Q: np.ndarray, near_QK: np.ndarray) -> np.ndarray:
    """Returns (pairs, 2): a neighbour, and the row that it is near to."""
    return np.column_stack([near_QK.ravel(), row_Q.repeat(near_QK.shape[1])])


def nearest(query_QH: np.ndarray, vector_NH: np.ndarray, count: int, on_progress: Progress) -> np.ndarray:
    """Returns the rows of each query's nearest vectors (Q, K), the nearest first. All have length 1."""
    queries, vectors = len(query_QH), len(vector_NH)
    # An index costs time for each vector and each query, and exact search for each pair of them.
    pays = 2 * queries * vectors > _EXACT_UP_TO * (queries + vectors)
    return (approximately if pays else exactly)(query_QH, vector_NH, min(count, vectors), on_progress)


def nearest_others(vector_NH: np.ndarray, count: int, on_progress: Progress) -> np.ndarray:
    """Returns `nearest` among the vectors themselves (N, K), where none is its own neighbour."""
    row_NK = nearest(vector_NH, vector_NH, count + 1, on_progress)
    is_own_NK = row_NK == np.arange(len(row_NK))[:, None]
    is_own_NK[~is_own_NK.any(axis=1), -1] = True  # equal vectors can crowd a row out of its own list
    return row_NK[~is_own_NK].reshape(len(row_NK), -1)


def exactly(query_QH: np.ndarray, vector_NH: np.ndarray, count: int, on_progress: Progress) -> np.ndarray:
    from sklearn.neighbors import NearestNeighbors

    # Between unit vectors distance ranks as the cosine does, and scikit-learn's search by distance works in blocks.
    search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(vector_NH)
    blocks = _blocks(query_QH, _ASKED_AT_ONCE, "exact search", on_progress)
    return np.vstack([search.kneighbors(block, return_distance=False) for block in blocks])


def approximately(query_QH: np.ndarray, vector_NH: np.ndarray, count: int, on_progress: Progress) -> np.ndarray:
    """Returns `nearest` from an index. Faiss builds the same one on any number of threads, so answers repeat."""
    import faiss

    index = faiss.index_factory(vector_NH.shape[1], _GRAPH)
    assert isinstance(index, faiss.IndexHNSW)
    index.hnsw.efConstruction, index.hnsw.efSearch = _BUILD_BREADTH, max(_SEARCH_BREADTH, 2 * count)
    index.train(vector_NH)
    for block in _blocks(vector_NH, _ADDED_AT_ONCE, "approximate index", on_progress):
        index.add(block)
    blocks = _blocks(query_QH, _ASKED_AT_ONCE, "approximate search", on_progress)
    return np.vstack([index.search(block, count)[1] for block in blocks])


def _blocks(rows: np.ndarray, size: int, title: str, on_progress: Progress) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), size):
        on_progress(title, start, len(rows))
        yield rows[start : start + size]
    on_progress(title, len(rows), len(rows))

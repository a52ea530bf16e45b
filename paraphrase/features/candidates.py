"""Each sentence's nearest by cosine, which are the pairs worth classifying. Memory grows with the list, not its square.

Q counts the queries, N the vectors that are searched, and K the neighbours of a query.
"""

from collections.abc import Iterator

import numpy as np

from paraphrase.features.extraction import Progress

MISSING = -1  # in the place of a neighbour that the index did not reach

# docs/speed.md has the measurements behind these.
_EXACT_UP_TO = 20_000  # sentences of one list
_GRAPH = "HNSW16,SQ8"  # a byte for each dimension, as the walk through the graph mostly waits for memory
_BUILD_BREADTH = 64
_SEARCH_BREADTH = 64
_ADDED_AT_ONCE = 16_384
_ASKED_AT_ONCE = 1024


def nearest(query_QH: np.ndarray, vector_NH: np.ndarray, count: int, on_progress: Progress) -> np.ndarray:
    """(Q, K) rows of the vectors, the nearest first. Queries and vectors have length 1."""
    queries, vectors = len(query_QH), len(vector_NH)
    # An index costs time for each vector and each query, and exact search for each pair of them.
    pays = 2 * queries * vectors > _EXACT_UP_TO * (queries + vectors)
    return (approximately if pays else exactly)(query_QH, vector_NH, min(count, vectors), on_progress)


def nearest_others(vector_NH: np.ndarray, count: int, on_progress: Progress) -> np.ndarray:
    """(N, K): as `nearest` among the vectors themselves, where none is its own neighbour."""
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
    """Faiss builds the same graph on any number of threads, so the answer is the same each time."""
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

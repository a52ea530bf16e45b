import faiss
import numpy as np
import pytest
from sklearn.preprocessing import normalize

from paraphrase import mining
from paraphrase.mining import approximately, nearest, nearest_others

VECTORS = normalize(np.random.default_rng(0).normal(size=(1100, 12))).astype(np.float32)
RANKED = np.argsort(-VECTORS @ VECTORS.T)


def quietly(*_):
    pass


def test_a_short_list_gets_its_exact_neighbours_with_the_nearest_first():
    assert nearest_others(VECTORS, 3, quietly).tolist() == RANKED[:, 1:4].tolist()
    assert nearest_others(VECTORS[:2], 3, quietly).tolist() == [[1], [0]]


def test_none_of_many_equal_vectors_is_its_own_neighbour():
    found = nearest_others(VECTORS[[0] * 9], 2, quietly)
    assert found.shape == (9, 2) and (found != np.arange(9)[:, None]).all()


@pytest.mark.parametrize(
    ("queries", "phases"), [(1100, ["approximate index", "approximate search"]), (100, ["exact search"])]
)
def test_an_index_serves_a_long_list_unless_the_queries_are_few(monkeypatch, queries, phases):
    monkeypatch.setattr(mining, "_EXACT_UP_TO", 1000)
    monkeypatch.setattr(mining, "_ADDED_AT_ONCE", 400)
    shown = []
    found = nearest(VECTORS[:queries], VECTORS, 6, lambda *progress: shown.append(progress))
    assert [title for title, done, total in shown if done == total] == phases
    assert (found[:, :, None] == RANKED[:queries, None, 1:6]).any(axis=1).mean() > 0.95


def test_the_index_answers_alike_on_any_number_of_threads():
    before, found = faiss.omp_get_max_threads(), []
    for threads in (1, 3):
        faiss.omp_set_num_threads(threads)
        found.append(approximately(VECTORS[:100], VECTORS[:400], 6, quietly).tolist())
    faiss.omp_set_num_threads(before)
    assert found[0] == found[1]

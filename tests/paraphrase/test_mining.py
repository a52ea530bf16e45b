import random
from itertools import combinations

import faiss
import numpy as np
import pytest
from sklearn.preprocessing import normalize

from paraphrase import mining
from paraphrase.classifiers import Classifier
from paraphrase.features.steps import Output
from paraphrase.mining import (
    Judge,
    Miner,
    MiningSettings,
    approximately,
    embedding_step,
    judge_of,
    nearest,
    nearest_others,
)
from paraphrase.saved import NoAnswer, Prediction, SavedModel

VECTORS = normalize(np.random.default_rng(0).normal(size=(1100, 12))).astype(np.float32)
RANKED = np.argsort(-VECTORS @ VECTORS.T)


def miner(texts, probability_of, against=None, vectors=None, rounds=None, **settings):
    """With `vectors`, a text is the number of its row there. `rounds` takes the pairs of each call of the model."""

    def embed(some):
        return np.eye(len(some)) if vectors is None else vectors[list(map(int, some))]

    def classify(pairs):
        if rounds is not None:
            rounds.append([(pair.text1, pair.text2) for pair in pairs])
        found = (probability_of(pair.text1, pair.text2) for pair in pairs)
        return [NoAnswer() if one is None else Prediction(int(one > 0.5), one) for one in found]

    return Miner(list(texts), against, Judge(embed, classify), MiningSettings(**settings), lambda *_: None)


def among(known):
    """`known` has the probabilities of some pairs of letters."""
    return lambda first, second: known.get(first + second, 0)


def pairs_of(mined):
    return [(match.index1, match.index2, match.probability) for match in mined.pairs()]


def clusters_of(mined):
    return {one.index: [(member.index, member.probability) for member in one.paraphrases] for one in mined.clusters()}


def test_a_copy_outranks_a_pair_that_the_model_is_sure_of_and_is_never_classified():
    rounds = []
    other, copy = pairs_of(miner("abA", lambda *_: 1.0, rounds=rounds))
    assert 0.999999 < other[2] < 1 and copy == (0, 2, 1)
    assert pairs_of(miner("abA", lambda *_: 1.0, rounds=rounds, min_probability=1)) == [copy]
    assert rounds == [[("a", "b")]]


@pytest.mark.parametrize(("least", "rows"), [(None, [2, 3]), (0.25, [1, 2, 3]), (0.75, [2, 3]), (0.8, [3])])
def test_a_least_probability_replaces_the_threshold(least, rows):
    mined = miner("abcd", among({"ab": 0.25, "ac": 0.75, "ad": 0.9}), min_probability=least)
    assert [row for _, row, _ in pairs_of(mined)] == rows


def test_mining_embeds_in_ordinary_case_and_pairs_a_copy_with_its_first_alone():
    vectors = {"The cat": [1.0, 0.0], "A dog": [0.0, 1.0]}
    judge = Judge(lambda texts: np.array([vectors[text] for text in texts]), lambda _: [Prediction(1, 0.9)])
    mined = Miner(["THE CAT", "A dog", "the cat."], None, judge, MiningSettings(), lambda *_: None)
    assert pairs_of(mined) == [(0, 1, 0.9), (0, 2, 1)]


def test_a_pair_without_an_answer_is_no_match():
    assert miner("aba", lambda *_: None, min_probability=0).kept() == [0, 1]


def test_the_far_end_of_a_chain_is_kept_and_a_copy_follows_its_first():
    assert clusters_of(miner("abcbc", among({"ab": 0.8, "bc": 0.9}))) == {0: [(1, 0.8), (3, 0.8)], 2: [(4, 1)]}


def test_a_text_joins_the_likeliest_of_the_kept_though_another_is_nearer():
    vectors = np.array([[1, 0.0], [0, 1], [1, 0.1], [0.1, 1]])
    assert clusters_of(miner("0123", among({"02": 0.7, "12": 0.9}), vectors=vectors)) == {1: [(2, 0.9)]}


def test_a_group_far_larger_than_the_neighbours_is_one_cluster():
    vectors = np.random.default_rng(0).normal(size=(500, 8))
    assert miner(map(str, range(500)), lambda *_: 0.9, vectors=vectors).kept() == [0]


@pytest.mark.parametrize("seed", range(10))
def test_every_dropped_text_is_a_paraphrase_of_its_kept_one_and_no_kept_neighbours_are_alike(seed):
    vectors = np.random.default_rng(seed).normal(size=(60, 3))
    texts = random.Random(seed).choices(list(map(str, range(60))), k=100)

    def alike(first, second):
        return float(np.exp(-np.linalg.norm(vectors[int(first)] - vectors[int(second)]) / 2))

    def mined(**settings):
        return miner(texts, alike, vectors=vectors, **{"neighbours": 3} | settings)

    kept, clusters = mined().kept(), mined().clusters()
    assert 1 < len(kept) == len({texts[row] for row in kept}) < len(set(texts))
    assert sorted(kept + [member.index for one in clusters for member in one.paraphrases]) == list(range(100))
    for one in clusters:
        assert one.index in kept
        assert all(member.probability == alike(one.text, member.text) > 0.5 for member in one.paraphrases)
    assert not [match for match in mined().pairs() if {match.index1, match.index2} <= set(kept)]

    down_the_list = []
    for row, text in enumerate(texts):
        if all(alike(texts[earlier], text) <= 0.5 for earlier in down_the_list):
            down_the_list.append(row)
    assert mined(neighbours=60).kept() == down_the_list


def test_deduplicating_asks_about_fewer_pairs_than_the_candidates_in_a_few_rounds_and_none_twice():
    chance, rounds = np.random.default_rng(0), []
    vectors = np.tile(chance.normal(size=(50, 8)), (4, 1)) + 0.01 * chance.normal(size=(200, 8))
    texts, same = list(map(str, range(200))), lambda first, second: 0.9 * (int(first) % 50 == int(second) % 50)
    assert miner(texts, same, vectors=vectors, rounds=rounds).kept() == list(range(50))
    every = miner(texts, same, vectors=vectors)
    assert {(a, b) for a, b, _ in pairs_of(every)} == {
        (a, b) for a, b in combinations(range(200), 2) if (b - a) % 50 == 0
    }
    asked = [pair for pairs in rounds for pair in pairs]
    assert len(set(asked)) == len(asked) < 0.5 * every.classified and len(rounds) <= 5


def test_against_another_list_only_pairs_across_the_two_count():
    def mined():
        known = {"ax": 0.6, "ay": 0.9, "ab": 0.9, "xy": 0.9, "yx": 0.8}
        return miner(["a", "b", "Y", "", "a", "b"], among(known), against=["x", "", "y", "y"])

    assert pairs_of(mined()) == [(0, 0, 0.6), (0, 2, 0.9), (2, 0, 0.8), (2, 2, 1), (4, 0, 0.6), (4, 2, 0.9)]
    assert clusters_of(mined()) == {2: [(0, 0.9), (2, 1), (4, 0.9)]}
    assert mined().kept() == [1, 5]


def test_against_another_list_the_nearest_match_settles_a_text():
    rounds, vectors = [], np.array([[1, 0.0], [1, 1], [0, 1], [0.1, 1]])
    assert miner("30", lambda *_: 0.9, against=list("012"), vectors=vectors, rounds=rounds).kept() == []
    assert rounds == [[("3", "2")]]


@pytest.mark.parametrize(("texts", "against", "kept"), [("", None, []), ("", ["a"], []), ("aa", [], [0, 1])])
def test_an_empty_list_matches_nothing(texts, against, kept):
    assert miner(texts, None, against).kept() == kept
    assert miner(texts, None, against).pairs() == miner(texts, None, against).clusters() == []


def test_the_embeddings_that_found_the_candidates_serve_the_model_too(extractor):
    computed = []

    def source(step, inputs):
        computed.extend(inputs)
        return {texts: Output(np.array([1, ord(texts[0]) % 3], np.float32)) for texts in inputs}

    arrays = {"weights.0": np.array([[100.0]]), "bias.0": np.array([-99.0])}
    model = SavedModel("es-cosine", extractor.only(["source_cosine"]), Classifier("logistic", arrays))
    judge = judge_of(model, embedding_step(model, None, None), source, print)
    assert Miner(list("abcd"), None, judge, MiningSettings(), lambda *_: None).kept() == [0, 1, 2]
    assert computed == [("a",), ("b",), ("c",), ("d",)]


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

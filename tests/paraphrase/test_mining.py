import random
from functools import partial
from itertools import combinations

import numpy as np
import pytest

from paraphrase.features.candidates import candidate_pairs
from paraphrase.mining import cluster, find_paraphrases
from paraphrase.saved import Prediction


def finder(texts, probability_of, min_probability=None):
    def classify(pairs):
        return [Prediction(int(one > 0.5), one) for one in (probability_of(pair.text1, pair.text2) for pair in pairs)]

    return partial(find_paraphrases, texts, classify, min_probability)


def clustered(texts, known):
    """`known` has the probabilities of some pairs of letters, and every pair is a candidate."""
    find = finder(texts, lambda first, second: known.get(first + second, 0))
    return cluster(texts, list(combinations(range(len(texts)), 2)), find)


def neighbours_of(texts, vectors, count):
    return list(map(tuple, candidate_pairs(texts, lambda some: vectors[list(map(int, some))], count).tolist()))


def test_a_copy_outranks_a_pair_that_the_model_is_sure_of_even_if_the_model_denies_copies():
    def find(least):
        return finder("aba", lambda first, second: float(first != second), least)([(0, 1), (0, 2)])

    assert 0.999999 < find(None)[0, 1] < find(None)[0, 2] == 1
    assert find(1) == {(0, 2): 1}


@pytest.mark.parametrize(("least", "rows"), [(None, [2, 3]), (0.25, [1, 2, 3]), (0.75, [2, 3]), (0.8, [3])])
def test_a_least_probability_replaces_the_threshold(least, rows):
    find = finder(["0", "0.25", "0.75", "0.9"], lambda _, second: float(second), least)
    assert [row for _, row in find([(0, 1), (0, 2), (0, 3)])] == rows


def test_the_far_end_of_a_chain_is_kept_and_a_copy_follows_its_first():
    assert clustered("abcbc", {"ab": 0.8, "bc": 0.9}) == [(0, 1), (0, 0.8), (2, 1), (0, 0.8), (2, 1)]


def test_a_text_joins_the_likeliest_of_the_kept():
    assert clustered("abc", {"ac": 0.7, "bc": 0.9})[2] == (1, 0.9)


def test_a_group_far_larger_than_the_neighbours_is_one_cluster():
    texts, vectors = list(map(str, range(500))), np.random.default_rng(0).normal(size=(500, 8))
    members = cluster(texts, neighbours_of(texts, vectors, 5), finder(texts, lambda *_: 0.9))
    assert {member.kept for member in members} == {0}


@pytest.mark.parametrize("seed", range(10))
def test_every_dropped_text_is_a_paraphrase_of_its_kept_one_and_no_two_kept_were_found_alike(seed):
    vectors = np.random.default_rng(seed).normal(size=(60, 3))
    texts = random.Random(seed).choices(list(map(str, range(60))), k=100)

    def alike(first, second):
        return float(np.exp(-np.linalg.norm(vectors[int(first)] - vectors[int(second)]) / 2))

    candidates = neighbours_of(texts, vectors, 3)
    members = cluster(texts, candidates, finder(texts, alike))
    kept = {row for row, member in enumerate(members) if member.kept == row}
    assert 1 < len(kept) == len({texts[row] for row in kept}) < len(set(texts))
    for row, member in enumerate(members):
        assert member.kept in kept and member.probability == alike(texts[member.kept], texts[row]) > 0.5
    assert all(alike(texts[a], texts[b]) <= 0.5 for a, b in candidates if {a, b} <= kept)

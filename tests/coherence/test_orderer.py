"""What a model answers about a text: its order, its rating, and whether it can be read."""

import math
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from coherence.decoding import Scored
from coherence.orderer import evaluation_shuffle, rate
from coherence.pair_head import PairScores
from corpora.errors import InputError


@pytest.mark.parametrize("pattern", ["abcd", "abab", "aaaa"])
def test_every_order_is_as_likely_even_among_identical_sentences(pattern):
    counts = Counter(evaluation_shuffle([f"{letter} {n}" for letter in pattern]) for n in range(2400))
    assert len(counts) == 24
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_the_text_shown_is_the_same_whatever_the_gold_order():
    assert len({tuple(gold[i] for i in evaluation_shuffle(gold)) for gold in permutations("abcaa")}) == 1


def test_the_shuffle_is_the_same_in_every_process_and_release():
    assert evaluation_shuffle(list("mississippi")) == (0, 8, 2, 1, 9, 6, 4, 5, 7, 10, 3)


def random_scores(length, seed):
    torch.manual_seed(seed)
    lead = torch.randn(1, length, length)
    return PairScores(lead - lead.mT, torch.randn(1, length, length), *torch.randn(2, 1, length))


@pytest.mark.parametrize("seed", range(8))
def test_ratings_equal_a_search_over_all_orders_and_all_moves(seed):
    length = 3 + seed % 3
    pairs, written = random_scores(length, seed), np.random.default_rng(seed).permutation(length).tolist()
    orders = list(permutations(range(length)))
    log_probability = dict(zip(orders, pairs.of(torch.tensor([orders]))[0].log_softmax(0).tolist(), strict=True))

    def best_move(sentence):
        rest = written[:sentence] + written[sentence + 1 :]
        return max(log_probability[(*rest[:at], written[sentence], *rest[at:])] for at in range(length))

    rating = rate(Scored([0.0] * length, pairs), written)
    assert rating.coherence == pytest.approx(2 ** (log_probability[tuple(written)] / math.log(len(orders))), abs=1e-5)
    assert best_move(rating.out_of_place) == pytest.approx(max(map(best_move, range(length))), abs=1e-5)


@pytest.mark.parametrize("length", [2, 5, 14, 40])
def test_a_model_that_cannot_tell_gives_a_half_at_any_length(length):
    flat = PairScores(*(torch.zeros_like(part) for part in random_scores(length, 0)))
    for pairs in (flat, None):
        assert rate(Scored([0.0] * length, pairs), range(length)) == (pytest.approx(0.5, abs=1e-5), None, None)


def test_scalar_scores_point_to_the_sentence_that_was_moved():
    scores = [40.0, 30.0, 20.0, 10.0, 0.0]
    assert rate(Scored(scores, None), [0, 1, 2, 3, 4]) == (pytest.approx(1, abs=1e-3), None, None)
    moved = rate(Scored(scores, None), [0, 4, 1, 2, 3])
    assert moved.coherence < 0.02 and moved.out_of_place == 1
    assert rate(Scored([1.0], None), [0]) == (None, None, None)


def test_order_takes_none_one_and_empty_sentences(new_model):
    model = new_model()
    assert model.order([]) == []
    assert model.order(["the cat"]) == [0]
    assert sorted(model.order(["", " ", "the cat"])) == [0, 1, 2]
    with pytest.raises(InputError, match="list of strings"):
        model.order("the cat")


def test_order_gives_one_text_however_the_sentences_come(new_model):
    model = new_model()
    givens = permutations(["the cat", "a dog", "at noon", "the cat"])
    assert len({tuple(given[index] for index in model.order(given)) for given in givens}) == 1

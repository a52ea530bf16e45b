import math
from itertools import permutations

import numpy as np
import pytest
import torch

from coherence.orderer import rate
from coherence.pair_head import PairScores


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

    rating = rate([0.0] * length, pairs, written)
    assert rating.coherence == pytest.approx(2 ** (log_probability[tuple(written)] / math.log(len(orders))), abs=1e-5)
    assert best_move(rating.out_of_place) == pytest.approx(max(map(best_move, range(length))), abs=1e-5)


@pytest.mark.parametrize("length", [2, 5, 14, 40])
def test_a_model_that_cannot_tell_gives_a_half_at_any_length(length):
    flat = PairScores(*(torch.zeros_like(part) for part in random_scores(length, 0)))
    for pairs in (flat, None):
        assert rate([0.0] * length, pairs, range(length)) == (pytest.approx(0.5, abs=1e-5), None)


def test_scalar_scores_point_to_the_sentence_that_was_moved():
    scores = [40.0, 30.0, 20.0, 10.0, 0.0]
    assert rate(scores, None, [0, 1, 2, 3, 4]) == (pytest.approx(1, abs=1e-3), None)
    moved = rate(scores, None, [0, 4, 1, 2, 3])
    assert moved.coherence < 0.02 and moved.out_of_place == 1
    assert rate([1.0], None, [0]) == (None, None)

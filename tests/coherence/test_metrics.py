import random
from itertools import combinations, permutations

import pytest
from scipy.stats import kendalltau

from coherence.metrics import kendall_tau, longest_common_subsequence, summarize


def test_tau_equals_scipy():
    rng = random.Random(0)
    for size in [*range(2, 41)] * 3:
        order = rng.sample(range(size), size)
        assert kendall_tau(order) == pytest.approx(kendalltau(order, range(size)).statistic)


def test_lcs_equals_a_search_of_all_subsequences():
    for order in permutations(range(6)):
        longest = max(n for n in range(1, 7) if set(combinations(order, n)) & set(combinations(range(6), n)))
        assert longest_common_subsequence(order) == longest


def test_a_worked_example():
    # Displacements: 0 0 | 0 1 1 | 4 0 0 0 4. Inversions: 0 of 1 | 1 of 3 | 7 of 10.
    assert summarize([(0, 1), (0, 2, 1), (4, 1, 2, 3, 0)]) == pytest.approx(
        {
            "acc": 60,
            "acc_per_document": (100 + 100 / 3 + 60) / 3,
            "pmr": 100 / 3,
            "tau": (1 + 1 / 3 - 0.4) / 3,
            "first": 200 / 3,
            "last": 100 / 3,
            "first_last": 50,
            "win1": 80,
            "win2": 80,
            "win3": 80,
            "lcs": 70,
        }
    )


def test_each_window_admits_one_more_place():
    metrics = summarize([(4, 3, 0, 2, 1)])  # displacements 4 2 2 1 3
    assert [metrics[name] for name in ("acc", "win1", "win2", "win3")] == [0, 20, 60, 80]

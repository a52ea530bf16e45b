from collections import Counter
from itertools import permutations

import pytest
from scipy.stats import chisquare

from coherence.orderer import evaluation_shuffle


@pytest.mark.parametrize("pattern", ["abcd", "abab", "aaaa"])
def test_every_order_is_as_likely_even_among_identical_sentences(pattern):
    counts = Counter(evaluation_shuffle([f"{letter} {n}" for letter in pattern]) for n in range(2400))
    assert len(counts) == 24
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_the_text_shown_is_the_same_whatever_the_gold_order():
    assert len({tuple(gold[i] for i in evaluation_shuffle(gold)) for gold in permutations("abcaa")}) == 1


def test_the_shuffle_is_the_same_in_every_process_and_release():
    assert evaluation_shuffle(list("mississippi")) == (0, 8, 2, 1, 9, 6, 4, 5, 7, 10, 3)

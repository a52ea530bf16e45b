import os
import subprocess
import sys
from collections import Counter
from itertools import permutations
from pathlib import Path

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


def test_another_process_gives_the_same_shuffle():
    code = "from coherence.orderer import evaluation_shuffle; print(evaluation_shuffle(list('mississippi')))"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2], env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert printed.strip() == str(evaluation_shuffle(list("mississippi")))

import math
import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from corpora.values import Pair
from paraphrase.features.lexical import Lexical, agreement_matrix
from tests.tiny_paraphrase import WORDS


def random_pairs(count, seed):
    chance = random.Random(seed)
    texts = [" ".join(chance.choices(WORDS, k=chance.randint(3, 8))) for _ in range(2 * count)]
    return [Pair(f"{seed}-{row}", texts[row // 3], texts[count + row], row % 2) for row in range(count)]


RANDOM, NEW = random_pairs(400, 0), random_pairs(100, 1)


def test_cosines_equal_scikit_learns_tf_idf():
    lexical = Lexical(RANDOM[:60])
    matrix = lexical.matrix(lexical.frequencies(np.arange(40)))
    known = sorted({text for pair in RANDOM[:40] for text in (pair.text1, pair.text2)})
    for column, terms in ((0, {"analyzer": "char_wb", "ngram_range": (3, 5)}), (3, {"token_pattern": r"\w+"})):
        weights = TfidfVectorizer(sublinear_tf=True, **terms).fit(known)
        first, second = (
            weights.transform([getattr(pair, side) for pair in RANDOM[:60]]) for side in ("text1", "text2")
        )
        np.testing.assert_allclose(matrix[:, column], first.multiply(second).sum(axis=1).A1, atol=1e-5)


def test_coverage_and_length_on_worked_examples_either_way_round():
    pairs = [Pair("", *texts) for texts in (("a b", "a b c d"), ("a b c d", "a b"), ("", "¿?"), ("", ""))]
    lexical = Lexical(pairs)
    matrix = lexical.matrix(lexical.frequencies(np.arange(0)))  # no training text, so all terms weigh the same
    assert matrix[0, 3:] == pytest.approx([2 / 8**0.5, 0.5, 1, 3 / 7])
    assert np.array_equal(matrix[0], matrix[1]) and not matrix[2:].any()


def test_agreement_on_a_worked_example_either_way_round():
    a, b = "Ayer Ana pagó 1.000 a Luis en 2020.", "Hoy Luis no pagó 1,000 a Ana en Lima."
    row, mirror = agreement_matrix([Pair("", a, b), Pair("", b, a)])
    assert row[:6] == pytest.approx([math.log(2), math.log(2), math.log(3), math.log(2), 1, 1])
    assert row[6:] == pytest.approx([6 / 11, 2 / 13, 7 / 15, math.log(9), math.log(10)])
    assert np.array_equal(row, mirror)

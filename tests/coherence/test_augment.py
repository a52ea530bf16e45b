from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from coherence.augment import EpochExamples, Kind, examples_per_epoch
from coherence.settings import AugmentSettings
from encoder_kit.tokens import TokenizedDocuments


def epoch_of(documents=40, sentences=5, *, reshuffle=100, remove=25, capacity=512, seed=0, epoch=1):
    """Each sentence is its gold index, three times."""
    tokens = np.tile(np.repeat(np.arange(sentences, dtype=np.int32), 3), documents)
    corpus = TokenizedDocuments(tokens, np.arange(documents * sentences + 1) * 3, np.arange(documents + 1) * sentences)
    examples = EpochExamples(corpus, AugmentSettings(reshuffle, remove), capacity, seed=seed, epoch=epoch)
    return [examples[index] for index in range(len(examples))]


def shuffles(examples, kind):
    return {example.document: example.shown for example in examples if example.kind == kind}


@pytest.mark.parametrize(
    ("reshuffle", "remove", "counts"), [(0, 0, [40, 0, 0]), (100, 25, [40, 40, 10]), (250, 110, [40, 100, 44])]
)
def test_an_epoch_adds_the_percentages_and_spreads_them_evenly(reshuffle, remove, counts):
    examples = epoch_of(reshuffle=reshuffle, remove=remove)
    assert examples_per_epoch(40, AugmentSettings(reshuffle, remove)) == sum(counts)
    for kind, count in zip(Kind, counts, strict=True):
        uses = np.bincount([example.document for example in examples if example.kind == kind], minlength=40)
        assert uses.sum() == count
        assert np.ptp(uses) <= 1


def test_the_default_shuffle_stays_and_the_additions_change_with_each_epoch():
    first, second = epoch_of(epoch=1), epoch_of(epoch=2)
    assert shuffles(first, Kind.DEFAULT) == shuffles(second, Kind.DEFAULT)
    assert shuffles(first, Kind.DEFAULT) != shuffles(epoch_of(seed=1), Kind.DEFAULT)
    assert shuffles(first, Kind.RESHUFFLED) != shuffles(second, Kind.RESHUFFLED)
    assert shuffles(first, Kind.REMOVED).keys() != shuffles(second, Kind.REMOVED).keys()
    assert [example.document for example in first] != [example.document for example in second]


def test_a_reshuffle_differs_from_the_default():
    examples = epoch_of(sentences=2)
    assert shuffles(examples, Kind.RESHUFFLED) == {d: s[::-1] for d, s in shuffles(examples, Kind.DEFAULT).items()}


@pytest.mark.parametrize("kind", Kind)
def test_each_kind_shows_all_orders_equally_often(kind):
    counts = Counter(map(tuple, shuffles(epoch_of(900, 3, remove=100), kind).values()))
    assert len(counts) == 6
    assert chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize(("sentences", "left"), [(5, 4), (3, 2), (2, 2)])
def test_removal_takes_one_sentence_and_leaves_at_least_two(sentences, left):
    assert {len(set(shown)) for shown in shuffles(epoch_of(sentences=sentences), Kind.REMOVED).values()} == {left}


def test_a_document_over_capacity_loses_random_whole_sentences():
    examples = epoch_of(capacity=14)  # three sentences take 13 tokens
    for example in examples:
        assert len(example.shown) == 3
        assert [tokens.tolist() for tokens in example.sentences] == [[gold] * 3 for gold in example.shown]
    assert len({frozenset(example.shown) for example in examples}) == 10


def test_two_sentences_that_are_still_too_long_are_trimmed():
    assert {tuple(map(len, example.sentences)) for example in epoch_of(capacity=7)} == {(2, 2)}


def test_an_epoch_holds_each_source_by_its_weight_and_draws_fractions_anew():
    corpus = TokenizedDocuments(np.zeros(60, np.int32), np.arange(61), np.arange(0, 61, 2))

    def counts(epoch, reshuffle=0):
        weights = ((10, 2.5), (16, 0.25), (4, 0.01))
        examples = EpochExamples(corpus, AugmentSettings(reshuffle, 0), 512, seed=0, epoch=epoch, weights=weights)
        return np.bincount([example.document for example in examples.batch(0, 999)], minlength=30).tolist()

    first = counts(1)
    assert sorted(first[:10]) == [2] * 5 + [3] * 5 and sorted(first[10:26]) == [0] * 12 + [1] * 4
    assert sum(first[26:]) == 1
    assert counts(1) == first != counts(2)
    assert counts(1, reshuffle=100) == [2 * count for count in first]

import numpy as np
import pytest

from corpora.errors import InputError
from corpora.values import Pair
from paraphrase.cross_validation import sentence_overlap
from paraphrase.folds import curve_folds, grouped_folds, make_folds, make_halves, make_holdouts
from paraphrase.settings import EvaluationSettings
from tests.connected import one_component, topics

SETTINGS = EvaluationSettings(curve_step=50)


@pytest.mark.parametrize("sizes", [[3] * 40, [20, 15, 12, 9, 8, 7, 6]])
def test_grouped_folds_judge_every_pair_once_on_sentences_that_they_never_met(sizes):
    pairs = topics(sizes)
    folds = make_folds(pairs, SETTINGS, seed=0)
    assert sorted(row for fold in folds.grouped for row in fold.held_out) == list(range(len(pairs)))
    assert sentence_overlap(pairs, folds.grouped).either == 0 and not folds.notes
    judged = [len(fold.held_out) for fold in folds.grouped]
    assert len(judged) == 10 and max(judged) < 2 * min(judged)


def test_too_few_groups_give_a_note_instead_of_grouped_folds():
    pairs = [Pair("", f"first {row % 8}", f"second {row % 8}", row % 8 < 4) for row in range(8)] * 2
    pairs += [Pair("", f"third {row}", f"fourth {row}", 0) for row in range(30)]
    folds = make_folds(pairs, EvaluationSettings(folds=5), seed=0)
    assert not folds.grouped and "the positive pairs make fewer groups (4) than folds (5)" in folds.notes[0]


def test_the_curve_has_the_papers_split():
    labels = np.array([1] * 1282 + [0] * 6100)
    points = curve_folds(labels, 100, seed=0)
    split = points[-1]
    assert (len(split.train), len(split.held_out), labels[split.held_out].sum()) == (5905, 1477, 257)
    assert [len(point.train) for point in points] == [*range(100, 6000, 100), 5905]


def test_a_grouped_curve_is_judged_on_sentences_that_it_never_met():
    pairs = topics([3] * 40)
    split = curve_folds(np.array([pair.label for pair in pairs]), 100, 0, grouped_folds(pairs, 10, 0))[-1]
    assert (len(split.train), len(split.held_out)) == (864, 216)
    assert sentence_overlap(pairs, [split]).either == 0


def test_a_network_is_never_judged_on_the_mirror_of_a_pair_that_it_learns():
    given = [Pair("", f"first {row}", f"second {row}", row % 2) for row in range(100)]
    pairs = [*given, *(Pair("", pair.text2, pair.text1, pair.label) for pair in given)]
    for parts in (*make_holdouts(pairs, seed=0), *make_halves(pairs, seed=0)):
        assert sum(len({row % 100 for row in part}) for part in parts) == 100


def test_the_parts_of_a_holdout_or_of_halves_have_their_shares():
    pairs = topics([2] * 50)
    holdout, halves = make_holdouts(pairs, seed=0), make_halves(pairs + topics([2] * 100)[600:], seed=0)
    assert [list(map(len, parts)) for parts in holdout] == [[420, 60, 120], [540, 60, 0]]
    assert [list(map(len, parts)) for parts in halves] == [[540, 60, 600], [540, 60, 600], [1140, 60, 0]]
    with pytest.raises(InputError, match="6 positive pairs are too few"):
        make_holdouts(pairs[:12], seed=0)


@pytest.mark.parametrize("pairs", [topics([3] * 40), topics([20, 15, 12, 9, 8, 7, 6]), one_component()])
def test_a_network_is_judged_on_no_sentence_that_it_has_seen(pairs):
    def texts(rows):
        return {text for row in rows for text in (pairs[row].text1, pairs[row].text2)}

    for parts in make_holdouts(pairs, seed=0):
        assert sum(len(texts(rows)) for rows in parts) == len(texts(np.concatenate(parts)))
    first, second, _ = make_halves(pairs, seed=0)
    assert sorted([*first.held_out, *second.held_out]) == list(range(len(pairs)))
    folds = grouped_folds(pairs, 10, seed=0)
    in_folds = np.concatenate([fold.held_out for fold in folds])
    for half in (first, second):
        assert not texts(np.intersect1d(half.held_out, in_folds)) & texts([*half.train, *half.validation])

import random
from dataclasses import replace

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from corpora.values import Pair
from paraphrase.features.extraction import Features
from paraphrase.features.lexical import Lexical
from paraphrase.saved import SavedModel, read_model
from paraphrase.settings import EvaluationSettings
from paraphrase.systems import SYSTEMS
from paraphrase.trial import CascadeTrial, choose_band
from tests.tiny_paraphrase import WORDS


def random_pairs(count, seed):
    chance = random.Random(seed)
    texts = [" ".join(chance.choices(WORDS, k=chance.randint(3, 8))) for _ in range(2 * count)]
    return [Pair(f"{seed}-{row}", texts[row // 3], texts[count + row], row % 2) for row in range(count)]


PAIRS, NEW = random_pairs(400, 0), random_pairs(100, 1)
_NOISE = np.random.default_rng(0)
# The texts say nothing of the label, the cheap score something, and the costly ones nearly all.
SCORES = {
    pair.id: {
        name: _NOISE.normal(0.3 + 0.4 * pair.label, spread)
        for name, spread in (("source_cosine", 0.15), ("english_cosine", 0.2), ("cross_encoder", 0.05))
    }
    for pair in PAIRS + NEW
}


class Source:
    def __init__(self):
        self.costly = set()

    def __call__(self, pairs, extractor):
        if "cross_encoder" in extractor.features:
            self.costly |= {pair.id for pair in pairs}
        columns = {name: [SCORES[pair.id][name] for pair in pairs] for name in extractor.features}
        return Features({name: np.array(values).reshape(-1, 1) for name, values in columns.items()}, ())


@pytest.fixture
def trial(extractor):
    return CascadeTrial(
        SYSTEMS["cascade"], extractor.only(SYSTEMS["cascade"].features), EvaluationSettings(folds=3), 0.9, seed=0
    )


def with_band(trial, share):
    return replace(trial, system=SYSTEMS["cascade-all"]) if share is None else replace(trial, mistakes=share)


def test_cosines_equal_scikit_learns_tf_idf():
    lexical = Lexical(PAIRS[:60])
    matrix = lexical.matrix(lexical.frequencies(np.arange(40)))
    known = sorted({text for pair in PAIRS[:40] for text in (pair.text1, pair.text2)})
    for column, terms in ((0, {"analyzer": "char_wb", "ngram_range": (3, 5)}), (3, {"token_pattern": r"\w+"})):
        weights = TfidfVectorizer(sublinear_tf=True, **terms).fit(known)
        first, second = (weights.transform([getattr(pair, side) for pair in PAIRS[:60]]) for side in ("text1", "text2"))
        np.testing.assert_allclose(matrix[:, column], first.multiply(second).sum(axis=1).A1, atol=1e-5)


def test_coverage_and_length_on_worked_examples_either_way_round():
    pairs = [Pair("", *texts) for texts in (("a b", "a b c d"), ("a b c d", "a b"), ("", "¿?"), ("", ""))]
    lexical = Lexical(pairs)
    matrix = lexical.matrix(lexical.frequencies(np.arange(0)))  # no training text, so all terms weigh the same
    assert matrix[0, 3:] == pytest.approx([2 / 8**0.5, 0.5, 1, 3 / 7])
    assert np.array_equal(matrix[0], matrix[1]) and not matrix[2:].any()


def test_the_band_is_the_narrowest_that_holds_its_share_of_the_mistakes():
    logits = np.r_[np.linspace(-0.9, 0.9, 40), 1, -2, 3, -4]
    labels = np.r_[[0] * 20, [1] * 20, 0, 1, 0, 1]
    assert [choose_band(logits, labels, share) for share in (0, 0.5, 0.6, 1)] == pytest.approx([0, 2, 3, 4], abs=0.01)
    assert choose_band(logits[15:], labels[15:], 1) == 0


def test_a_cascade_scores_few_pairs_and_lands_between_its_first_stage_and_scoring_all(trial):
    sources = {share: Source() for share in (0, 0.9, None)}
    found = {share: with_band(trial, share).run(PAIRS, source)[0] for share, source in sources.items()}
    assert found[0].cv.medians.f1 + 0.03 < found[0.9].cv.medians.f1 <= found[None].cv.medians.f1
    assert 0 == len(sources[0].costly) < len(sources[0.9].costly) < 250 and len(sources[None].costly) == 400
    assert found[0.9].band["scored"] == len(sources[0.9].costly) / 400
    assert "first stage decides all" in found[0].notes[0]


def test_a_folds_predictions_depend_on_no_other_held_out_pair(trial):
    trial = replace(trial, evaluation=EvaluationSettings(folds=3, grouped=False))
    before = trial.run(PAIRS, Source())[0].cv
    changed, kept = np.array_split(np.flatnonzero(np.array(before.fold_of) == 0), 2)
    # The folds go by the labels, so those stay, and the texts and scores become those of the other class.
    pairs = [
        replace(NEW[(row + 1) % 100], label=pair.label) if row in changed else pair for row, pair in enumerate(PAIRS)
    ]
    after = trial.run(pairs, Source())[0].cv
    np.testing.assert_allclose(np.array(after.probabilities)[kept], np.array(before.probabilities)[kept], atol=1e-9)
    assert after.folds[1:] != before.folds[1:]


@pytest.mark.parametrize("share", [0, 0.9, None])
def test_a_saved_cascade_predicts_as_before_from_the_features_that_were_planned(tmp_path, trial, share):
    trial, source = with_band(trial, share), Source()
    planned = {pair.id for pair in trial.costly_pairs(PAIRS, NEW, source)}
    assert not source.costly
    _, cascade = trial.run(PAIRS, source)
    SavedModel(trial.system.name, trial.extractor, cascade).save(tmp_path)
    predictions, _ = read_model(tmp_path).classify(NEW, source)
    assert predictions == SavedModel("cascade", trial.extractor, cascade).classify(NEW, Source())[0]
    assert source.costly <= planned and len(planned) <= len(source.costly) + 2
    assert np.mean([row.label == pair.label for row, pair in zip(predictions, NEW, strict=True)]) > 0.8

import io
import json
import random
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pytest
from sklearn import model_selection
from sklearn.linear_model import LogisticRegression

import paraphrase
from corpora.values import Pair
from jobs.tasks.paraphrase.report import density_figure
from paraphrase import cross_validation
from paraphrase.cross_validation import (
    Cascades,
    Overlap,
    choose_band,
    sentence_overlap,
)
from paraphrase.features.extraction import Features, InProcess, extract
from paraphrase.folds import Fold
from paraphrase.saved import SavedModel, read_model
from paraphrase.settings import CascadeSettings, EvaluationSettings, ThresholdSettings
from paraphrase.systems import SCORES
from tests.connected import one_component
from tests.paraphrase.evaluating import config_of, evaluated, folds_of
from tests.tiny_paraphrase import WORDS, make_pairs

PAIRS = make_pairs(150)
LABELS = np.array([pair.label for pair in PAIRS])
MATRIX = np.clip(np.random.default_rng(0).normal(0.3 + 0.35 * LABELS[:, None], 0.2, (150, 3)), 0, 1).astype(np.float32)
FEATURES = Features({name: MATRIX[:, [column]] for column, name in enumerate(SCORES)}, ())
SETTINGS = EvaluationSettings(curve_step=50)
_NOISE = np.random.default_rng(0)
NOISY = [replace(pair, label=1 - pair.label) if row % 8 == 0 else pair for row, pair in enumerate(make_pairs(120))]
MANY = [Pair(str(row), f"a{row}", f"b{row}", int(row % 3 == 0)) for row in range(900)]


def on_features(name, pairs, features, seed, settings, *on_progress):
    return evaluated(config_of(name, None, settings, seed=seed), pairs, lambda *_: features, *on_progress)


def test_a_trial_equals_scikit_learns_cross_validation():
    evaluation, classifier = on_features("ensemble-logreg", PAIRS, FEATURES, 5, SETTINGS)
    folds, matrix = model_selection.StratifiedKFold(10, shuffle=True, random_state=5), MATRIX.astype(float)
    names = ["f1", "accuracy", "precision", "recall"]
    stock = model_selection.cross_validate(
        LogisticRegression(), matrix, LABELS, cv=folds, scoring=names, return_estimator=True
    )
    assert asdict(evaluation.cv.medians) == pytest.approx({name: np.median(stock[f"test_{name}"]) for name in names})
    weights = np.median([model.coef_[0] for model in stock["estimator"]], axis=0)
    assert evaluation.weights == pytest.approx(dict(zip(SCORES, weights, strict=True)))
    held_out = model_selection.cross_val_predict(LogisticRegression(), matrix, LABELS, cv=folds, method="predict_proba")
    np.testing.assert_allclose(evaluation.cv.probabilities, held_out[:, 1])
    refitted = LogisticRegression().fit(matrix, LABELS).predict_proba(matrix)[:, 1]
    np.testing.assert_allclose(classifier.probabilities(MATRIX), refitted)


def test_no_classifier_is_scored_on_a_pair_that_it_was_fitted_on(monkeypatch):
    fitted, scored, progress = [], [], []

    class Spy:
        kind, threshold, missed_aim = "forest", 0.5, ""

        def probabilities(self, matrix):
            scored.append(set(matrix[:, 0]))
            return np.zeros(len(matrix))

    def fit(kind, examples, seed, settings):
        fitted.append(set(examples.values[:, 0]))
        return Spy(), True

    monkeypatch.setattr(cross_validation, "fit_classifier", fit)
    rows = Features({"source_concat": np.arange(150, dtype=np.float32)[:, None]}, ())
    on_features("es-concat-mlp", PAIRS, rows, 0, SETTINGS, lambda *done: progress.append(done))
    assert all(not train & held_out for train, held_out in zip(fitted, scored, strict=True))
    assert set().union(*scored[:10]) == set().union(*scored[10:20]) == fitted[20] == set(range(150))
    assert progress == [(done, 24) for done in range(1, 25)]


def test_grouped_folds_share_no_sentence_and_random_folds_do():
    evaluation, _ = on_features("ensemble-logreg", PAIRS, FEATURES, 0, SETTINGS)
    assert len(set(zip((pair.text1 for pair in PAIRS), evaluation.grouped.fold_of, strict=True))) == 50
    assert evaluation.grouped.overlap.either == 0 and evaluation.cv.overlap.first > 0.9


def test_overlap_on_a_worked_example():
    pairs = [Pair("", *texts) for texts in ("ab", "ac", "ba", "db", "de")]
    assert sentence_overlap(pairs, [Fold([0], [1, 2, 3, 4])]) == Overlap(first=0.25, either=0.75, both=0.25)


def test_where_one_component_has_all_pairs_those_that_cross_are_left_out_and_counted():
    pairs = one_component()
    labels = np.array([pair.label for pair in pairs])
    scores = np.random.default_rng(0).normal(labels[:, None], 0.3)
    evaluation, _ = on_features("es-cosine", pairs, Features({"source_cosine": scores}, ()), 0, SETTINGS)
    rows = evaluation.grouped.rows
    assert evaluation.grouped.overlap.either == 0 and len(rows) >= len(pairs) / 10
    assert labels[rows].mean() == pytest.approx(labels.mean(), abs=0.01)
    assert evaluation.grouped.medians.f1 == pytest.approx(evaluation.cv.medians.f1, abs=0.05)
    assert f"leave out {len(pairs) - len(rows)} of {len(pairs)} pairs" in evaluation.notes[0]


def test_the_smallest_data_that_passes_the_check_can_be_evaluated():
    pairs = [Pair(str(row), str(row), "b", row % 2) for row in range(4)]
    features = Features({name: np.ones((4, 1), np.float32) for name in SCORES}, ())
    evaluation, _ = on_features("ensemble-logreg", pairs, features, 0, EvaluationSettings(folds=2, curve_step=1))
    json.dumps(asdict(evaluation), allow_nan=False)


def test_densities_are_drawn_from_a_result_as_json_holds_it():
    result = json.loads(
        json.dumps(asdict(on_features("ensemble-logreg", PAIRS, FEATURES, 0, SETTINGS)[0]), allow_nan=False)
    )
    densities = density_figure(result["densities"])
    assert [axes.get_xlabel() for axes in densities.axes] == list(SCORES.values())
    for line, label in zip(densities.axes[0].lines, (0, 1), strict=True):
        scores, density = line.get_data()
        assert np.trapezoid(density, scores) == pytest.approx(1, abs=0.02)
        assert np.average(scores, weights=density) == pytest.approx(MATRIX[label == LABELS, 0].mean(), abs=0.02)
    assert result["curve"]["sizes"] == [50, 100, 120]
    densities.savefig(io.BytesIO(), format="png")


def random_pairs(count, seed):
    chance = random.Random(seed)
    texts = [" ".join(chance.choices(WORDS, k=chance.randint(3, 8))) for _ in range(2 * count)]
    return [Pair(f"{seed}-{row}", texts[row // 3], texts[count + row], row % 2) for row in range(count)]


RANDOM, NEW = random_pairs(400, 0), random_pairs(100, 1)


# The texts say nothing of the label, the cheap score something, and the costly ones nearly all.
MADE_UP = {
    pair.id: {
        name: _NOISE.normal(0.3 + 0.4 * pair.label, spread)
        for name, spread in (("source_cosine", 0.15), ("english_cosine", 0.2), ("cross_encoder", 0.05))
    }
    for pair in RANDOM + NEW
}


class Source:
    def __init__(self):
        self.costly = set()

    def __call__(self, pairs, extractor):
        if "cross_encoder" in extractor.features:
            self.costly |= {pair.id for pair in pairs}
        columns = {name: [MADE_UP[pair.id][name] for pair in pairs] for name in extractor.features}
        return Features({name: np.array(values).reshape(-1, 1) for name, values in columns.items()}, ())


def with_band(share, extractor=None, grouped=True):
    """Returns a cascade whose band holds this share of the mistakes, or with None all pairs."""
    name, cascade = "cascade-all" if share is None else "cascade", CascadeSettings(mistakes=share or 0)
    return config_of(name, extractor, EvaluationSettings(folds=3, grouped=grouped), cascade=cascade)


def test_the_band_is_the_narrowest_that_holds_its_share_of_the_mistakes():
    logits = np.r_[np.linspace(-0.9, 0.9, 40), 1, -2, 3, -4]
    labels = np.r_[[0] * 20, [1] * 20, 0, 1, 0, 1]
    assert [choose_band(logits, labels, share) for share in (0, 0.5, 0.6, 1)] == pytest.approx([0, 2, 3, 4], abs=0.01)
    assert choose_band(logits[15:], labels[15:], 1) == 0


def test_a_cascade_scores_few_pairs_and_lands_between_its_first_stage_and_scoring_all():
    sources = {share: Source() for share in (0, 0.9, None)}
    found = {share: evaluated(with_band(share), RANDOM, source)[0] for share, source in sources.items()}
    assert found[0].cv.medians.f1 + 0.03 < found[0.9].cv.medians.f1 <= found[None].cv.medians.f1
    assert 0 == len(sources[0].costly) < len(sources[0.9].costly) < 250 and len(sources[None].costly) == 400
    assert found[0.9].band["scored"] == len(sources[0.9].costly) / 400
    assert "first stage decides all" in found[0].notes[0]


def test_a_folds_predictions_depend_on_no_other_held_out_pair():
    config = with_band(0.9, grouped=False)
    before = evaluated(config, RANDOM, Source())[0].cv
    changed, kept = np.array_split(np.flatnonzero(np.array(before.fold_of) == 0), 2)
    # The folds go by the labels, so those stay, and the texts and scores become those of the other class.
    pairs = [
        replace(NEW[(row + 1) % 100], label=pair.label) if row in changed else pair for row, pair in enumerate(RANDOM)
    ]
    after = evaluated(config, pairs, Source())[0].cv
    np.testing.assert_allclose(np.array(after.probabilities)[kept], np.array(before.probabilities)[kept], atol=1e-9)
    assert after.folds[1:] != before.folds[1:]


@pytest.mark.parametrize("share", [0, 0.9, None])
def test_a_saved_cascade_predicts_as_before_from_the_features_that_were_planned(tmp_path, extractor, share):
    config, source = with_band(share, extractor), Source()
    planned = {pair.id for pair in Cascades(config, folds_of(config, RANDOM), source, id).costly_pairs(NEW)}
    assert not source.costly
    _, cascade = evaluated(config, RANDOM, source)
    SavedModel(config.system.name, config.extractor, cascade).save(tmp_path)
    predictions, _ = read_model(tmp_path).classify(NEW, source)
    assert predictions == SavedModel("cascade", config.extractor, cascade).classify(NEW, Source())[0]
    assert source.costly <= planned and len(planned) <= len(source.costly) + 2
    assert np.mean([row.label == pair.label for row, pair in zip(predictions, NEW, strict=True)]) > 0.8


@pytest.mark.parametrize("name", ["stack", "stack-cascade"])
def test_a_saved_stack_keeps_its_threshold_and_ignores_which_text_is_first(tmp_path, extractor, name):
    source = partial(extract, source=InProcess())
    config = config_of(name, extractor, EvaluationSettings(folds=2, grouped=False), cascade=CascadeSettings(mistakes=1))
    found, stack = evaluated(config, NOISY, source)
    assert found.cv.medians.f1 > 0.6 and len(set(found.cv.thresholds)) == 2
    assert (stack.second is not None) == (found.curve is None) == (name == "stack-cascade")
    fitted = SavedModel(name, config.extractor, stack)
    fitted.save(tmp_path)
    model, new = paraphrase.load(tmp_path), NOISY[:30]
    predictions = model.predict(new)
    assert predictions == model.predict([(pair.text2, pair.text1) for pair in new])
    expected = [row.probability for row in fitted.classify(new, source)[0]]
    assert [row.probability for row in predictions] == pytest.approx(expected, abs=1e-4)
    assert [row.label for row in predictions] == [probability > stack.threshold for probability in expected]


@pytest.mark.parametrize("name", ["stack", "cascade"])
def test_copies_are_paraphrases_even_where_the_data_teaches_otherwise(tmp_path, extractor, name):
    contrary = [replace(pair, label=1 - pair.label) for pair in make_pairs(60)]
    copy = Pair("", contrary[0].text1, contrary[0].text1, 1)
    config = config_of(name, extractor)
    evaluation, classifier = evaluated(config, [*contrary, copy], partial(extract, source=InProcess()))
    assert evaluation.cv.probabilities[-1] == 1 > max(evaluation.cv.probabilities[:-1])
    SavedModel(name, extractor, classifier).save(tmp_path)
    same, other = paraphrase.load(tmp_path).predict(
        [(" el  caf\u00e9", "el cafe\u0301"), (copy.text1, f"{copy.text1} el")]
    )
    assert (same.label, same.probability, other.label) == (1, 1, 0)


def aiming(name, signal, **aim):
    def source(pairs, extractor):
        rows = [int(pair.id) for pair in pairs]
        noise = {own: np.random.default_rng(len(own)).normal(size=len(MANY))[rows] for own in extractor.features}
        labels = np.array([pair.label for pair in pairs])
        return Features({own: (noise[own] + signal * labels)[:, None] for own in noise}, ())

    return evaluated(config_of(name, threshold=ThresholdSettings(**aim)), MANY, source)


@pytest.mark.parametrize("name", ["es-cosine", "stack", "cascade", "stack-cascade"])
def test_a_precision_holds_on_pairs_that_did_not_choose_it(name):
    for precision in (0.6, 0.9):
        found, _ = aiming(name, 1.7, precision=precision)
        assert found.cv.medians.precision == pytest.approx(precision, abs=0.08)
        assert not any("threshold" in note for note in found.notes)


@pytest.mark.parametrize("name", ["es-cosine", "stack", "cascade"])
def test_a_precision_out_of_reach_is_noted(name):
    found, _ = aiming(name, 0, precision=0.99)
    assert "In 3 of 3 fits, with the saved model's, no threshold reached precision 0.99" in found.notes[-1]


def test_a_stack_that_aims_at_accuracy_cuts_its_calibrated_probabilities_in_the_middle():
    assert aiming("stack", 1)[1].threshold < 0.4
    assert aiming("stack", 1, aim="accuracy")[1].threshold == 0.5

"""Thresholds that aim at F1, accuracy or a precision, and the classifiers' settings."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score
from sklearn.neural_network import MLPClassifier

from corpora import Pair
from paraphrase.classifiers import Classifier
from paraphrase.cross_validation import Fits
from paraphrase.features.extraction import Features
from paraphrase.fitting import aimed, fit_classifier
from paraphrase.settings import DEFAULT_FITTING, ClassifierSettings, EvaluationSettings, ThresholdSettings
from paraphrase.systems import SYSTEMS
from paraphrase.trial import CascadeTrial, run_trial

UNFITTED = Classifier("logistic", {})
SETTINGS = EvaluationSettings(folds=2, grouped=False, curve_step=None)
PAIRS = [Pair(str(row), f"a{row}", f"b{row}", int(row % 3 == 0)) for row in range(900)]


@pytest.mark.parametrize("seed", range(3))
def test_each_aim_gets_the_cut_that_trying_all_finds(seed):
    chance = np.random.default_rng(seed)
    scores, weights = chance.random(80).round(1), chance.integers(1, 4, 80)
    labels = (chance.random(80) < scores).astype(int)
    cuts = [scores >= value for value in set(scores)]

    def answers(**aim):
        return scores > aimed(UNFITTED, scores, labels, weights, ThresholdSettings(**aim)).threshold

    def of(metric, said):
        return metric(labels, said, sample_weight=weights)

    for aim, metric in (("f1", f1_score), ("accuracy", accuracy_score)):
        assert of(metric, answers(aim=aim)) == pytest.approx(max(of(metric, cut) for cut in cuts))
    precise = [cut for cut in cuts if of(precision_score, cut) >= 0.7]
    assert of(precision_score, answers(precision=0.7)) >= 0.7
    assert of(recall_score, answers(precision=0.7)) == max(of(recall_score, cut) for cut in precise)


def evaluated(name, extractor, signal, **aim):
    def source(pairs, extractor):
        rows = [int(pair.id) for pair in pairs]
        noise = {own: np.random.default_rng(len(own)).normal(size=len(PAIRS))[rows] for own in extractor.features}
        labels = np.array([pair.label for pair in pairs])
        return Features({own: (noise[own] + signal * labels)[:, None] for own in noise}, ())

    system, fitting = SYSTEMS[name], replace(DEFAULT_FITTING, threshold=ThresholdSettings(**aim))
    if system.classifier in ("stack", "cascade"):
        return CascadeTrial(system, extractor, SETTINGS, 0.7, 0, fitting=fitting).run(PAIRS, source)
    fits = Fits(PAIRS, SETTINGS, 0, inner_folds=True)
    return run_trial(system, fits, source(PAIRS, extractor.only(system.features)), None, fitting)


@pytest.mark.parametrize("name", ["es-cosine", "stack", "cascade", "stack-cascade"])
def test_a_precision_holds_on_pairs_that_did_not_choose_it(name, extractor):
    for precision in (0.6, 0.9):
        found, _ = evaluated(name, extractor, 1.7, precision=precision)
        assert found.cv.medians.precision == pytest.approx(precision, abs=0.08)
        assert not any("threshold" in note for note in found.notes)


@pytest.mark.parametrize("name", ["es-cosine", "stack", "cascade"])
def test_a_precision_out_of_reach_is_noted(name, extractor):
    found, _ = evaluated(name, extractor, 0, precision=0.99)
    assert "In 3 of 3 fits, with the saved model's, no threshold reached precision 0.99" in found.notes[-1]


def test_a_stack_that_aims_at_accuracy_cuts_its_calibrated_probabilities_in_the_middle(extractor):
    assert evaluated("stack", extractor, 1)[1].threshold < 0.4
    assert evaluated("stack", extractor, 1, aim="accuracy")[1].threshold == 0.5


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "stock"),
    [
        ("logistic", LogisticRegression(C=0.05)),
        ("forest", RandomForestClassifier(7, max_depth=3, min_samples_leaf=4, random_state=0)),
        ("mlp", MLPClassifier((5, 5, 5), alpha=0.5, batch_size=32, random_state=0)),
    ],
)
def test_classifier_settings_mean_what_scikit_learns_do(kind, stock):
    matrix = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    labels = (matrix.sum(axis=1) > 0).astype(int)
    sizes = {"trees": 7, "max_depth": 3, "min_leaf": 4, "hidden_layers": 3, "hidden_units": 5}
    fitted, _ = fit_classifier(kind, matrix, labels, 0, None, ClassifierSettings(penalty=20, mlp_penalty=0.5, **sizes))
    expected = stock.fit(matrix, labels).predict_proba(matrix)[:, 1]
    np.testing.assert_allclose(fitted.probabilities(matrix), expected, atol=1e-3)

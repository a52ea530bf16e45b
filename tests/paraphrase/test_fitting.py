"""Classifiers against scikit-learn's, calibration and thresholds. A weight of n counts as n copies would."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score
from sklearn.neural_network import MLPClassifier

from corpora.user_code import find_code
from paraphrase.classifiers import UNSCALED
from paraphrase.estimator import fit_estimator
from paraphrase.fitting import Examples, aimed, calibrate, fit_calibrated, fit_classifier, fit_scaled_logistic
from paraphrase.folds import Fold
from paraphrase.metrics import calibration, measure
from paraphrase.settings import (
    ClassifierSettings,
    ThresholdSettings,
)

_CHANCE = np.random.default_rng(0)
LABELS, WEIGHTS = np.arange(60) % 2, _CHANCE.integers(1, 5, 60)
MATRIX = _CHANCE.normal(LABELS[:, None], 1.5, (60, 3))
COPIES = np.repeat(np.arange(60), WEIGHTS)
SOURCE = """\
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

scaled = make_pipeline(StandardScaler(), "passthrough", LogisticRegression(tol=1e-10))
forest = make_pipeline(RandomForestClassifier(5))
"""


@pytest.fixture
def code(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return lambda name: find_code(f"mine:{name}", [tmp_path])


def test_a_regression_and_a_pipeline_take_a_weight_as_so_many_copies(code):
    expected = fit_scaled_logistic(Examples(MATRIX, LABELS).at(COPIES)).probabilities(MATRIX)
    for fitted in (
        fit_scaled_logistic(Examples(MATRIX, LABELS, WEIGHTS)),
        fit_estimator(code("scaled"), 0, MATRIX, LABELS, WEIGHTS),
    ):
        np.testing.assert_allclose(fitted.probabilities(MATRIX), expected, atol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_calibration_takes_a_weight_as_so_many_copies(sign):
    logits = sign * MATRIX[:, 0]
    weighted, copied = calibrate(Examples(logits, LABELS, WEIGHTS)), calibrate(Examples(logits, LABELS).at(COPIES))
    np.testing.assert_allclose(weighted.probabilities(logits[:, None]), copied.probabilities(logits[:, None]))
    assert weighted.threshold == pytest.approx(copied.threshold)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("kind", "stock"),
    [
        ("logistic", LogisticRegression()),
        ("forest", RandomForestClassifier(random_state=3)),
        ("mlp", MLPClassifier((128, 128), batch_size=32, random_state=3)),
    ],
)
def test_the_papers_classifiers_equal_scikit_learns(kind, stock, weights):
    matrix = MATRIX.astype(np.float32)
    expected = stock.fit(matrix, LABELS, sample_weight=weights).predict_proba(matrix + 0.1)[:, 1]
    classifier, _ = fit_classifier(kind, Examples(matrix, LABELS, weights), 3)
    np.testing.assert_allclose(classifier.probabilities(matrix + 0.1), expected, atol=1e-3)


def test_an_estimator_is_cloned_and_its_inner_parts_get_the_seed(code):
    expected = RandomForestClassifier(5, random_state=7).fit(MATRIX, LABELS).predict_proba(MATRIX)[:, 1]
    fitted = fit_estimator(code("forest"), 7, MATRIX, LABELS)
    np.testing.assert_allclose(fitted.probabilities(MATRIX), expected, atol=2e-4)
    given = code("forest").load()[0]
    assert given.random_state is None and not hasattr(given, "estimators_")


@pytest.mark.parametrize("seed", range(3))
def test_each_aim_gets_the_cut_that_trying_all_finds(seed):
    chance = np.random.default_rng(seed)
    scores, weights = chance.random(80).round(1), chance.integers(1, 4, 80)
    labels = (chance.random(80) < scores).astype(int)
    cuts = [scores >= value for value in set(scores)]

    def answers(**aim):
        return scores > aimed(UNSCALED, Examples(scores, labels, weights), ThresholdSettings(**aim)).threshold

    def of(metric, said):
        return metric(labels, said, sample_weight=weights)

    for aim, metric in (("f1", f1_score), ("accuracy", accuracy_score)):
        assert of(metric, answers(aim=aim)) == pytest.approx(max(of(metric, cut) for cut in cuts))
    precise = [cut for cut in cuts if of(precision_score, cut) >= 0.7]
    assert of(precision_score, answers(precision=0.7)) >= 0.7
    assert of(recall_score, answers(precision=0.7)) == max(of(recall_score, cut) for cut in precise)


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
    fitted, _ = fit_classifier(
        kind, Examples(matrix, labels), 0, ClassifierSettings(penalty=20, mlp_penalty=0.5, **sizes)
    )
    expected = stock.fit(matrix, labels).predict_proba(matrix)[:, 1]
    np.testing.assert_allclose(fitted.probabilities(matrix), expected, atol=1e-3)


def test_calibration_recovers_true_probabilities_and_a_threshold_that_raises_f1():
    chance = np.random.default_rng(0)
    truth = chance.normal(-2, 1.5, 20_000)
    labels = (chance.random(len(truth)) < expit(truth)).astype(int)
    scaling = calibrate(Examples(4 * truth + 3, labels))
    found = scaling.probabilities(4 * truth[:, None] + 3)
    assert np.abs(found - expit(truth)).max() < 0.03
    assert calibration(labels, found)["error"] < 0.01 < 0.05 < calibration(labels, expit(4 * truth + 3))["error"]
    best = max(measure(labels, found, cut).f1 for cut in np.linspace(0.05, 0.95, 19))
    assert measure(labels, found).f1 + 0.05 < best < measure(labels, found, scaling.threshold).f1 + 0.005


def test_calibration_never_turns_the_ranking_upside_down():
    logits = np.linspace(-2, 2, 20)
    found = calibrate(Examples(logits, (logits < -1).astype(int))).probabilities(logits[:, None])
    assert (np.diff(found) > 0).all() and found == pytest.approx(0.26, abs=0.02)


def test_a_fit_to_noise_is_not_confident():
    chance = np.random.default_rng(0)
    examples = Examples(chance.normal(size=(100, 40)), np.arange(100) % 2)
    fitted = fit_calibrated(fit_scaled_logistic, examples, Fold(np.arange(100)).with_inner_folds(examples.labels, 0))
    assert fitted.probabilities(chance.normal(size=(500, 40))).std() < 0.15

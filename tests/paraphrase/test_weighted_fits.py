"""A weight of n counts as n copies would, and a user's estimator is fitted as scikit-learn would fit it."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier

from corpora.user_code import find_code
from paraphrase.estimator import fit_estimator
from paraphrase.fitting import calibrate, fit_classifier, fit_scaled_logistic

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
    expected = fit_scaled_logistic(MATRIX[COPIES], LABELS[COPIES]).probabilities(MATRIX)
    for fitted in (
        fit_scaled_logistic(MATRIX, LABELS, WEIGHTS),
        fit_estimator(code("scaled"), 0, MATRIX, LABELS, WEIGHTS),
    ):
        np.testing.assert_allclose(fitted.probabilities(MATRIX), expected, atol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_calibration_takes_a_weight_as_so_many_copies(sign):
    logits = sign * MATRIX[:, 0]
    weighted, copied = calibrate(logits, LABELS, WEIGHTS), calibrate(logits[COPIES], LABELS[COPIES])
    np.testing.assert_allclose(weighted.probabilities(logits[:, None]), copied.probabilities(logits[:, None]))
    assert weighted.threshold == pytest.approx(copied.threshold)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "stock"),
    [
        ("forest", RandomForestClassifier(random_state=3)),
        ("mlp", MLPClassifier((128, 128), batch_size=32, random_state=3)),
    ],
)
def test_the_papers_classifiers_equal_scikit_learns_with_weights(kind, stock):
    matrix = MATRIX.astype(np.float32)
    expected = stock.fit(matrix, LABELS, sample_weight=WEIGHTS).predict_proba(matrix)[:, 1]
    classifier, _ = fit_classifier(kind, matrix, LABELS, 3, WEIGHTS)
    np.testing.assert_allclose(classifier.probabilities(matrix), expected, atol=1e-3)


def test_an_estimator_is_cloned_and_its_inner_parts_get_the_seed(code):
    expected = RandomForestClassifier(5, random_state=7).fit(MATRIX, LABELS).predict_proba(MATRIX)[:, 1]
    fitted = fit_estimator(code("forest"), 7, MATRIX, LABELS)
    np.testing.assert_allclose(fitted.probabilities(MATRIX), expected, atol=2e-4)
    given = code("forest").load()[0]
    assert given.random_state is None and not hasattr(given, "estimators_")

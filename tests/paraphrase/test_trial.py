import io
import json
from dataclasses import asdict

import numpy as np
import pytest
from sklearn import metrics, model_selection
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from corpora.errors import InputError
from corpora.values import Pair
from jobs.tasks.paraphrase.report import density_figure
from paraphrase import trial
from paraphrase.cross_validation import Fits, Overlap, curve_split, make_folds, sentence_overlap
from paraphrase.features.extraction import Features
from paraphrase.fitting import fit_classifier
from paraphrase.metrics import check_labels, measure
from paraphrase.settings import EvaluationSettings
from paraphrase.systems import SCORES, SYSTEMS
from paraphrase.trial import run_trial
from tests.connected import one_component, topics
from tests.tiny_paraphrase import make_pairs

PAIRS = make_pairs(150)
LABELS = np.array([pair.label for pair in PAIRS])
MATRIX = np.clip(np.random.default_rng(0).normal(0.3 + 0.35 * LABELS[:, None], 0.2, (150, 3)), 0, 1).astype(np.float32)
FEATURES = Features({name: MATRIX[:, [column]] for column, name in enumerate(SCORES)}, ())
SETTINGS = EvaluationSettings(curve_step=50)
ENSEMBLE = SYSTEMS["ensemble-logreg"]


def evaluate(system, pairs, features, seed, settings, on_progress=None):
    return run_trial(system, Fits(pairs, settings, seed), features, on_progress)


@pytest.mark.parametrize("probabilities", [MATRIX[:, 0], np.zeros(150), np.ones(150)])
@pytest.mark.parametrize("labels", [LABELS, np.zeros(150, int)])
def test_metrics_equal_scikit_learns(labels, probabilities):
    predicted = probabilities > 0.5
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predicted, average="binary", zero_division=0
    )
    expected = {"f1": f1, "accuracy": metrics.accuracy_score(labels, predicted), "precision": precision}
    assert asdict(measure(labels, probabilities)) == pytest.approx(expected | {"recall": recall})


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "stock"),
    [
        ("logistic", LogisticRegression()),
        ("forest", RandomForestClassifier(random_state=3)),
        ("mlp", MLPClassifier(hidden_layer_sizes=(128, 128), batch_size=32, random_state=3)),
    ],
)
def test_classifiers_equal_scikit_learns_with_the_papers_settings(kind, stock):
    classifier, _ = fit_classifier(kind, MATRIX[:64], LABELS[:64], seed=3)
    expected = stock.fit(MATRIX[:64], LABELS[:64]).predict_proba(MATRIX)[:, 1]
    np.testing.assert_allclose(classifier.probabilities(MATRIX), expected, atol=1e-4)


def test_a_trial_equals_scikit_learns_cross_validation():
    evaluation, classifier = evaluate(ENSEMBLE, PAIRS, FEATURES, 5, SETTINGS)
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

    def fit(kind, matrix, labels, seed, weights, settings):
        fitted.append(set(matrix[:, 0]))
        return Spy(), True

    monkeypatch.setattr(trial, "fit_classifier", fit)
    rows = Features({"source_concat": np.arange(150, dtype=np.float32)[:, None]}, ())
    evaluate(SYSTEMS["es-concat-mlp"], PAIRS, rows, 0, SETTINGS, lambda *done: progress.append(done))
    assert all(not train & held_out for train, held_out in zip(fitted[:-1], scored, strict=True))
    assert set().union(*scored[:10]) == set().union(*scored[10:20]) == fitted[-1] == set(range(150))
    assert progress == [(done, 24) for done in range(1, 25)]


def test_grouped_folds_share_no_sentence_and_random_folds_do():
    evaluation, _ = evaluate(ENSEMBLE, PAIRS, FEATURES, 0, SETTINGS)
    assert len(set(zip((pair.text1 for pair in PAIRS), evaluation.grouped.fold_of, strict=True))) == 50
    assert evaluation.grouped.overlap.either == 0 and evaluation.cv.overlap.first > 0.9


def test_overlap_on_a_worked_example():
    pairs = [Pair("", *texts) for texts in ("ab", "ac", "ba", "db", "de")]
    assert sentence_overlap(pairs, [([0], [1, 2, 3, 4])]) == Overlap(first=0.25, either=0.75, both=0.25)


@pytest.mark.parametrize("sizes", [[3] * 40, [20, 15, 12, 9, 8, 7, 6]])
def test_grouped_folds_judge_every_pair_once_on_sentences_that_they_never_met(sizes):
    pairs = topics(sizes)
    folds = make_folds(pairs, np.array([pair.label for pair in pairs]), SETTINGS, seed=0)
    assert sorted(row for _, held_out in folds.grouped for row in held_out) == list(range(len(pairs)))
    assert sentence_overlap(pairs, folds.grouped).either == 0 and not folds.notes
    judged = [len(held_out) for _, held_out in folds.grouped]
    assert len(judged) == 10 and max(judged) < 2 * min(judged)


def test_where_one_component_has_all_pairs_those_that_cross_are_left_out_and_counted():
    pairs = one_component()
    labels = np.array([pair.label for pair in pairs])
    scores = np.random.default_rng(0).normal(labels[:, None], 0.3)
    evaluation, _ = evaluate(SYSTEMS["es-cosine"], pairs, Features({"source_cosine": scores}, ()), 0, SETTINGS)
    rows = evaluation.grouped.rows
    assert evaluation.grouped.overlap.either == 0 and len(rows) >= len(pairs) / 10
    assert labels[rows].mean() == pytest.approx(labels.mean(), abs=0.01)
    assert evaluation.grouped.medians.f1 == pytest.approx(evaluation.cv.medians.f1, abs=0.05)
    assert f"leave out {len(pairs) - len(rows)} of {len(pairs)} pairs" in evaluation.notes[0]


def test_too_few_groups_give_a_note_instead_of_grouped_folds():
    pairs = [Pair("", f"first {row % 8}", f"second {row % 8}", row % 8 < 4) for row in range(8)] * 2
    pairs += [Pair("", f"third {row}", f"fourth {row}", 0) for row in range(30)]
    folds = make_folds(pairs, np.array([int(pair.label) for pair in pairs]), EvaluationSettings(folds=5), seed=0)
    assert not folds.grouped and "the positive pairs make fewer groups (4) than folds (5)" in folds.notes[0]


def test_the_curve_has_the_papers_split():
    labels = np.array([1] * 1282 + [0] * 6100)
    split = curve_split(labels, 100, seed=0)
    assert (len(split.train), len(split.held_out), labels[split.held_out].sum()) == (5905, 1477, 257)
    assert split.sizes == (*range(100, 6000, 100), 5905)


def test_a_grouped_curve_is_judged_on_sentences_that_it_never_met():
    pairs = topics([3] * 40)
    split = Fits(pairs, EvaluationSettings(grouped_curve=True), 0).curve
    assert (len(split.train), len(split.held_out)) == (864, 216)
    assert sentence_overlap(pairs, [(split.train, split.held_out)]).either == 0


def test_the_smallest_data_that_passes_the_check_can_be_evaluated():
    pairs = [Pair(str(row), str(row), "b", row % 2) for row in range(4)]
    features = Features({name: np.ones((4, 1), np.float32) for name in SCORES}, ())
    evaluation, _ = evaluate(ENSEMBLE, pairs, features, 0, EvaluationSettings(folds=2, curve_step=1))
    json.dumps(asdict(evaluation), allow_nan=False)


def test_densities_are_drawn_from_a_result_as_json_holds_it():
    result = json.loads(json.dumps(asdict(evaluate(ENSEMBLE, PAIRS, FEATURES, 0, SETTINGS)[0]), allow_nan=False))
    densities = density_figure(result["densities"])
    assert [axes.get_xlabel() for axes in densities.axes] == list(SCORES.values())
    for line, label in zip(densities.axes[0].lines, (0, 1), strict=True):
        scores, density = line.get_data()
        assert np.trapezoid(density, scores) == pytest.approx(1, abs=0.02)
        assert np.average(scores, weights=density) == pytest.approx(MATRIX[label == LABELS, 0].mean(), abs=0.02)
    assert result["curve"]["sizes"] == [50, 100, 120]
    densities.savefig(io.BytesIO(), format="png")


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([], "no pairs"),
        ([0] * 30, "only one class"),
        ([1] * 3 + [0] * 30, r"fewer positive pairs \(3\) than folds \(10\)"),
        ([0] * 9 + [1] * 30, r"fewer negative pairs \(9\)"),
        ([0, 1, None], "no label for 1 of its 3 pairs"),
        ([0, 1, 2], "unknown label 2"),
    ],
)
def test_labels_that_cannot_be_cross_validated_are_refused_with_the_cause(labels, cause):
    with pytest.raises(InputError, match=cause):
        check_labels([Pair(str(row), "a", "b", label) for row, label in enumerate(labels)], folds=10)

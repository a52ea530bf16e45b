from dataclasses import asdict

import numpy as np
import pytest
from sklearn import metrics

from corpora.errors import InputError
from corpora.values import Pair
from paraphrase.metrics import check_labels, measure
from tests.tiny_paraphrase import make_pairs

PAIRS = make_pairs(150)
LABELS = np.array([pair.label for pair in PAIRS])
MATRIX = np.clip(np.random.default_rng(0).normal(0.3 + 0.35 * LABELS[:, None], 0.2, (150, 3)), 0, 1).astype(np.float32)


@pytest.mark.parametrize("probabilities", [MATRIX[:, 0], np.zeros(150), np.ones(150)])
@pytest.mark.parametrize("labels", [LABELS, np.zeros(150, int)])
def test_metrics_equal_scikit_learns(labels, probabilities):
    predicted = probabilities > 0.5
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predicted, average="binary", zero_division=0
    )
    expected = {"f1": f1, "accuracy": metrics.accuracy_score(labels, predicted), "precision": precision}
    assert asdict(measure(labels, probabilities)) == pytest.approx(expected | {"recall": recall})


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

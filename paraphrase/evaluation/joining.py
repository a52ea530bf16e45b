"""Whether a fine-tuned score helps a stack, by cross-validation of a regression on both.

Two networks each learn from one grouped half of the pairs and score the other half. So every score that the regression
learns from, or is judged on, comes from a model that never saw that pair: the stack's are its out-of-fold answers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import roc_auc_score

from corpora.values import Pair
from paraphrase.evaluation.calibration import fit_calibrated
from paraphrase.evaluation.cross_validation import CrossValidation, Fold, Folds, grouped_folds, judge_folds
from paraphrase.evaluation.metrics import measure
from paraphrase.evaluation.trial import Evaluation
from paraphrase.features.entailment import veto_level, vetoed
from paraphrase.features.extraction import Features
from paraphrase.settings import DEFAULT_FITTING, Fitting
from paraphrase.systems.cascade import Cheap
from paraphrase.systems.classifiers import Classifier, certain_of_copies
from paraphrase.systems.fine_tuned import both_scores
from paraphrase.systems.fitting import Weights, fit_scaled_logistic, weights_at

_STANDARD_ERRORS = 2.0  # by which the Brier score has to fall


def rough_f1(pairs: Sequence[Pair], features: Features, weights: Weights = None) -> float:
    """A stack's on two grouped halves, without calibration: enough to see if there is room for a fine-tuned score."""
    labels, cheap = np.array([pair.label for pair in pairs]), Cheap("stack", pairs, features)
    matrix, probabilities = cheap.matrix(cheap.lexical.frequencies(np.arange(len(pairs)))), np.zeros(len(pairs))
    folds = grouped_folds(pairs, labels, 2, seed=0)
    for train, held_out in folds:
        fitted = fit_scaled_logistic(matrix[train], labels[train], weights_at(weights, train))
        probabilities[held_out] = fitted.probabilities(matrix[held_out])
    rows = np.concatenate([held_out for _, held_out in folds])
    return measure(labels[rows], certain_of_copies(probabilities, pairs)[rows]).f1


@dataclass(frozen=True, eq=False)
class Verdict:
    helps: bool
    evaluation: Evaluation  # of the joined scores
    regression: Classifier
    figures: dict[str, float]  # over all out-of-fold answers, on grouped folds where there are any

    @property
    def note(self) -> str:
        figures = self.figures
        change = f"accuracy from {figures['accuracy_without']:.3f} to {figures['accuracy_with']:.3f}"
        outcome = "so the model has it" if self.helps else "which is no clear gain, so the model is the stack alone"
        return f"In cross-validation a fine-tuned score took {change}, {outcome}."


def join(
    pairs: Sequence[Pair],
    stack: Evaluation,
    folds: Folds,
    logits: np.ndarray,
    seed: int,
    weights: Weights = None,
    fitting: Fitting = DEFAULT_FITTING,
) -> Verdict:
    """`logits` has each pair's calibrated log-odds from the network of the other half. `folds` are the stack's."""
    labels = np.array([pair.label for pair in pairs])
    doubts = np.array(stack.doubts)
    aim_only = replace(DEFAULT_FITTING, threshold=fitting.threshold)  # the penalty is meant for the stack's features

    def fit(alone: CrossValidation, rows: np.ndarray) -> Classifier:
        scores = both_scores(np.array(alone.probabilities), logits)
        return fit_calibrated(scores[rows], labels[rows], seed, weights_at(weights, rows), aim_only)

    def cross_validate(alone: CrossValidation, folds: Sequence[Fold]) -> CrossValidation:
        scores = both_scores(np.array(alone.probabilities), logits)
        fitted = [fit(alone, np.intersect1d(train, alone.rows)) for train, _ in folds]
        answers = []
        for regression, (train, held_out) in zip(fitted, folds, strict=True):
            level = veto_level(doubts[train], labels[train])
            probabilities = vetoed(regression.probabilities(scores[held_out]), doubts[held_out], level)
            answers.append(certain_of_copies(probabilities, (pairs[row] for row in held_out.tolist())))
        return judge_folds(pairs, folds, answers, [regression.threshold for regression in fitted])

    grouped = stack.grouped and cross_validate(stack.grouped, folds.grouped)
    # The learning curve is the stack's alone.
    joined = replace(stack, cv=cross_validate(stack.cv, folds.stratified), grouped=grouped, curve=None)
    before, after = stack.grouped or stack.cv, joined.grouped or joined.cv
    rows = before.rows
    figures = {"network_auc": float(roc_auc_score(labels[rows], logits[rows]))}
    for name, own in (("without", before), ("with", after)):
        found = measure(labels[rows], own.answers)
        figures |= {f"f1_{name}": found.f1, f"accuracy_{name}": found.accuracy}
    gains = (np.array(before.probabilities) - labels) ** 2 - (np.array(after.probabilities) - labels) ** 2
    gains = (gains if weights is None else gains * weights)[rows]
    is_clear = gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    regression = fit(before, rows)
    if regression.missed_aim:
        joined = replace(joined, notes=(*joined.notes, f"With the fine-tuned score, {regression.missed_aim}."))
    return Verdict(bool(is_clear), joined, regression, figures)

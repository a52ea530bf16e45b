"""Cross-validates a system, draws its learning curve, and refits it to all pairs.

`cross_validate` is the one loop over folds. Each kind of system gives it a function that fits a fold: the paper's
classifiers, cascades and stacks, a stack joined with a fine-tuned score, and a fine-tuned network by itself.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import roc_auc_score

from corpora.values import Pair
from paraphrase.classifiers import (
    SLACK,
    UNSCALED,
    Cascade,
    CheapFeatures,
    Classifier,
    as_scored,
    both_scores,
    certain_of_copies,
)
from paraphrase.estimator import Estimator, fit_estimator
from paraphrase.features.entailment import veto_level, vetoed
from paraphrase.features.extraction import Features, FeatureSource
from paraphrase.features.extractor import Feature
from paraphrase.features.lexical import Frequencies
from paraphrase.fitting import (
    Examples,
    aimed_on_inner_folds,
    fit_calibrated,
    fit_classifier,
    fit_scaled_logistic,
    scaling_on_inner_folds,
)
from paraphrase.folds import Fold, Folds, Weights, curve_folds, grouped_folds, labels_of
from paraphrase.metrics import Metrics, measure
from paraphrase.systems import COSTLY, SCORES, TrialConfig

_BINS = 200  # of a density
_FEWEST = 10  # of each class in a band, to fit a second stage to
_STANDARD_ERRORS = 2.0  # by which a fine-tuned score has to lower the Brier score

OnProgress = Callable[[int, int], None]  # the fits that are done, and all


class Fitted(NamedTuple):
    """What fitting one fold gives."""

    model: Classifier | Cascade
    probabilities: np.ndarray  # of the fold's held-out pairs


@dataclass(frozen=True)
class Overlap:
    """Shares of the held-out pairs, over all folds, whose sentences their classifier met in training."""

    first: float  # its first sentence is the first sentence of a training pair
    either: float  # one of its sentences or both, on either side of a training pair
    both: float


@dataclass(frozen=True)
class CrossValidation:
    medians: Metrics  # of each metric by itself, so the four need not come from one fold
    folds: tuple[Metrics, ...]
    overlap: Overlap
    fold_of: tuple[int, ...]  # for each pair, the fold that held it out, or -1 if none did
    probabilities: tuple[float, ...]  # for each pair, from that fold's model
    thresholds: tuple[float, ...]  # each fold's
    missed_aims: tuple[str, ...]  # each fold's, as in `Classifier`

    @property
    def rows(self) -> np.ndarray:
        """Returns the pairs that a fold held out."""
        return np.flatnonzero(np.array(self.fold_of) >= 0)

    @property
    def answers(self) -> np.ndarray:
        """Returns whether each of `rows` is taken for a paraphrase."""
        return (np.array(self.probabilities) > np.take(self.thresholds, self.fold_of))[self.rows]


def cross_validate(pairs: Sequence[Pair], folds: Sequence[Fold], fit: Callable[[Fold], Fitted]) -> CrossValidation:
    """Returns how each fold's model does on the pairs that the fold holds out."""
    labels = labels_of(pairs)
    probabilities, fold_of = np.zeros(len(pairs)), np.full(len(pairs), -1)
    metrics, thresholds, missed_aims = [], [], []
    for number, fold in enumerate(folds):
        model, predicted = fit(fold)
        probabilities[fold.held_out], fold_of[fold.held_out] = predicted, number
        metrics.append(measure(labels[fold.held_out], predicted, model.threshold))
        thresholds.append(model.threshold)
        missed_aims.append(model.missed_aim)
    return CrossValidation(
        medians=Metrics(*np.median([astuple(fold) for fold in metrics], axis=0).tolist()),
        folds=tuple(metrics),
        overlap=sentence_overlap(pairs, folds),
        fold_of=tuple(fold_of.tolist()),
        probabilities=tuple(probabilities.tolist()),
        thresholds=tuple(thresholds),
        missed_aims=tuple(missed_aims),
    )


def sentence_overlap(pairs: Sequence[Pair], folds: Sequence[Fold]) -> Overlap:
    met = []  # a row for each held-out pair, in the order of Overlap's fields
    for fold in folds:
        firsts = {pairs[row].text1 for row in fold.train}
        seen = firsts | {pairs[row].text2 for row in fold.train}
        for pair in (pairs[row] for row in fold.held_out):
            sides = (pair.text1 in seen, pair.text2 in seen)
            met.append((pair.text1 in firsts, any(sides), all(sides)))
    return Overlap(*np.mean(met, axis=0).tolist())


@dataclass(frozen=True)
class LearningCurve:
    sizes: tuple[int, ...]
    f1: tuple[float, ...]
    held_out: int  # pairs
    grouped: bool  # whether they share no sentence with the training pairs


@dataclass(frozen=True)
class Density:
    """How a score is distributed over paraphrases and over the other pairs (the paper's section 3.1.1)."""

    scores: tuple[float, ...]
    paraphrases: tuple[float, ...]  # the density at each score; it integrates to 1
    others: tuple[float, ...]


def _density(scores: np.ndarray, labels: np.ndarray) -> Density:
    """Returns a Gaussian kernel estimate, reflected at the ends: scores pile up against 1, and none lies beyond it."""
    edges = np.linspace(min(0.0, float(scores.min())), 1.0, _BINS + 1)

    def estimate(values: np.ndarray) -> tuple[float, ...]:
        histogram, _ = np.histogram(np.minimum(values, 1.0), edges, density=True)
        bandwidth = values.std() * len(values) ** -0.2 / (edges[1] - edges[0])  # Scott's rule, in bins
        return tuple(gaussian_filter1d(histogram, max(float(bandwidth), 1.0), mode="reflect").round(4).tolist())

    centres = ((edges[:-1] + edges[1:]) / 2).round(4)
    return Density(tuple(centres.tolist()), estimate(scores[labels == 1]), estimate(scores[labels == 0]))


@dataclass(frozen=True)
class Evaluation:
    cv: CrossValidation
    grouped: CrossValidation | None  # None if turned off, or impossible: then a note says why
    curve: LearningCurve | None
    densities: dict[Feature, Density]  # for each score among the system's features
    notes: tuple[str, ...]
    weights: dict[str, float] | None = None  # a logistic regression's medians over the folds of `cv`
    band: dict[str, float] | None = None  # a cascade's edges, and the shares of pairs between them
    doubts: tuple[float, ...] = ()  # of a stack's veto, for each pair


class _Learner(Protocol):
    """What `evaluate` needs of a kind of system."""

    scores: dict[Feature, np.ndarray]  # the features whose densities are drawn

    def fit(self, fold: Fold) -> Fitted: ...

    def curve_examples(self, largest: Fold) -> Examples:
        """Returns the features that all points of a learning curve share."""

    def fit_plain(self, examples: Examples, fold: Fold) -> Classifier | Estimator:
        """Returns one classifier with its default threshold, for a point of the curve."""

    def completed(self, evaluation: Evaluation) -> Evaluation:
        """Returns the evaluation with all notes, and with what only this kind of system reports."""


def evaluate(
    config: TrialConfig, folds: Folds, source: FeatureSource, on_progress: OnProgress = lambda done, total: None
) -> tuple[Evaluation, Classifier | Cascade]:
    """Returns the evaluation of a system that works on features, and its classifier refitted to all pairs."""
    system, settings, labels = config.system, config.evaluation, labels_of(folds.given)
    grouped_curve = folds.grouped if settings.grouped_curve else []
    points = []
    # Each point of a curve would add other pairs, which all need features. The bands of its smallest fits would take in
    # most pairs, and `entailment` learns nothing.
    has_curve = not (config.augmentation or system.has_second_stage or system.classifier == "entailment")
    if settings.curve_step and has_curve:
        points = curve_folds(labels, settings.curve_step, config.seed, grouped_curve)
    done, total = 0, sum(1 + len(fold.inner) for fold in folds.all) + len(points)

    def on_fit(fold: Fold) -> None:
        nonlocal done
        done += 1 + len(fold.inner)
        on_progress(done, total)

    learner: _Learner = (Cascades if system.is_staged else _Classifiers)(config, folds, source, on_fit)
    cv = cross_validate(folds.given, folds.stratified, learner.fit)
    grouped = cross_validate(folds.given, folds.grouped, learner.fit) if folds.grouped else None
    model = learner.fit(folds.whole).model
    curve = _learning_curve(learner, points, bool(grouped_curve), on_fit) if points else None
    densities = {name: _density(scores[: len(labels)], labels) for name, scores in learner.scores.items()}
    notes = _threshold_notes([*cv.missed_aims, *(grouped.missed_aims if grouped else ()), model.missed_aim])
    return learner.completed(Evaluation(cv, grouped, curve, densities, notes)), model


def _learning_curve(
    learner: _Learner, points: Sequence[Fold], grouped: bool, on_fit: Callable[[Fold], None]
) -> LearningCurve:
    examples, f1 = learner.curve_examples(points[-1]), []
    held_out = examples.at(points[-1].held_out)
    for point in points:
        classifier = learner.fit_plain(examples, point)
        f1.append(measure(held_out.labels, classifier.probabilities(held_out.values), classifier.threshold).f1)
        on_fit(point)
    return LearningCurve(tuple(len(point.train) for point in points), tuple(f1), len(held_out.labels), grouped)


def _threshold_notes(missed_aims: Sequence[str]) -> tuple[str, ...]:
    """Returns a note for each reason that fits have for missing their aim. The last fit is the saved model's."""
    return tuple(
        f"In {count} of {len(missed_aims)} fits, {'with' if why == missed_aims[-1] else 'but not'} the saved model's, "
        f"{why}."
        for why, count in Counter(filter(None, missed_aims)).items()
    )


class _Classifiers:
    """Fits one classifier to the same features in each fold, as the paper's systems do."""

    def __init__(
        self, config: TrialConfig, folds: Folds, source: FeatureSource, on_fit: Callable[[Fold], None]
    ) -> None:
        self._config, self._folds, self._on_fit = config, folds, on_fit
        self._features, names = source(folds.pairs, config.extractor), config.system.features
        self._examples = Examples(self._features.matrix(names), labels_of(folds.pairs), folds.weights)
        self.scores = {name: self._features.values[name][:, 0] for name in names if name in SCORES}
        self._converged: list[bool] = []
        self._slopes: dict[Fold, np.ndarray] = {}

    def fit(self, fold: Fold) -> Fitted:
        config, examples = self._config, self._examples

        def predict(inner: Fold) -> np.ndarray:
            return self.fit_plain(examples, inner).probabilities(examples.values[inner.held_out])

        classifier = self.fit_plain(examples, fold)
        if config.has_other_aim:
            classifier = aimed_on_inner_folds(classifier, predict, examples, fold, config.threshold)
        if classifier.kind == "logistic":
            self._slopes[fold] = classifier.arrays["weights.0"][:, 0]
        self._on_fit(fold)
        return Fitted(classifier, classifier.probabilities(examples.values[fold.held_out]))

    def curve_examples(self, largest: Fold) -> Examples:
        return self._examples

    def fit_plain(self, examples: Examples, fold: Fold) -> Classifier:
        kind, seed, settings = self._config.system.classifier, self._config.seed, self._config.classifier
        classifier, has_converged = fit_classifier(kind, examples.at(fold.rows), seed, settings)
        self._converged.append(has_converged)
        return classifier

    def completed(self, evaluation: Evaluation) -> Evaluation:
        notes = [*self._features.notes, *self._folds.notes, *evaluation.notes]
        if stopped := self._converged.count(False):
            notes.append(f"{stopped} of {len(self._converged)} fits stopped at scikit-learn's limit on iterations.")
        return replace(evaluation, weights=self._weights() if self._slopes else None, notes=tuple(notes))

    def _weights(self) -> dict[str, float]:
        """Returns the median slope of each feature that is one number. A user's may be hundreds, too many to show."""
        slopes = np.median([self._slopes[fold] for fold in self._folds.stratified], axis=0)
        built_in = [(name, self._features.values[name]) for name in self._config.system.features]
        named, column = {}, 0
        for name, values in [*built_in, *self._features.custom.items()]:
            if values.shape[1] == 1:
                named[name] = float(slopes[column])
            column += values.shape[1]
        return named


class Cascades:
    """Fits a cascade or a stack in each fold.

    Building it fits every fold's first stage, so that the costly features of all their bands can be asked for at once.
    """

    def __init__(
        self, config: TrialConfig, folds: Folds, source: FeatureSource, on_fit: Callable[[Fold], None]
    ) -> None:
        self._config, self._folds, self._source = config, folds, source
        self._kind, self._labels = config.system.classifier, labels_of(folds.pairs)
        self._regression = partial(fit_scaled_logistic, penalty=config.classifier.penalty)
        features = source(folds.pairs, config.extractor.only(config.system.cheap).without_veto())
        self._cheap, self._notes = CheapFeatures(self._kind, folds.pairs, features), features.notes
        self.scores: dict[Feature, np.ndarray] = {"source_cosine": self._cheap.cosines}
        self._first_stages: dict[Fold, Cascade] = {}
        self._margins = np.full(len(folds.pairs), np.inf)  # how far each pair is outside the nearest band
        self._held_out_in_band: dict[Fold, int] = {}
        for fold in folds.all:
            self._first_stages[fold] = self._first_stage(fold)
            on_fit(fold)

    def _examples(self, frequencies: Frequencies) -> Examples:
        return Examples(self._cheap.matrix(frequencies), self._labels, self._folds.weights)

    def _fit_first(self, examples: Examples, fold: Fold) -> Classifier | Estimator:
        config = self._config
        if code := config.estimator:
            return fit_calibrated(
                lambda some: fit_estimator(code, config.seed, *some), examples, fold, config.threshold
            )
        if self._kind == "stack":
            return fit_calibrated(self._regression, examples, fold, config.threshold)
        return self._regression(examples.at(fold.rows))

    def _first_stage(self, fold: Fold) -> Cascade:
        frequencies = self._cheap.lexical.frequencies(fold.train)
        examples = self._examples(frequencies)
        first = self._fit_first(examples, fold)
        band = math.inf if self._config.system.has_second_stage else 0.0
        if self._config.system.has_band:
            logits = first.logits(examples.values[fold.train])
            band = choose_band(logits, self._labels[fold.train], self._config.cascade.mistakes)
        if band:
            met = np.concatenate([fold.rows, fold.held_out])
            self._margins[met] = np.minimum(self._margins[met], np.abs(first.logits(examples.values[met])) - band)
        return Cascade(self._kind, frequencies, first, band)

    def costly_pairs(self, others: Sequence[Pair]) -> list[Pair]:
        """Returns the pairs in or near the band of any fold, and the `others` in that of the saved model."""
        wanted = self._as_scored(np.flatnonzero(self._margins < SLACK))
        if others:
            cheap = self._source(others, self._config.extractor.only(self._config.system.cheap))
            wanted += self._first_stages[self._folds.whole].pairs_in_band(others, cheap)
        return wanted

    def _as_scored(self, rows: np.ndarray) -> list[Pair]:
        return [as_scored(self._kind, self._folds.pairs[row]) for row in rows]

    @cached_property
    def _doubts(self) -> np.ndarray:
        """Returns the veto's doubt of each given pair. Added pairs are never judged."""
        if "veto" not in self._config.extractor.features:
            return np.zeros(len(self._folds.given))
        features = self._source(self._folds.given, self._config.extractor.only(["veto"], custom=False))
        self._notes += features.notes
        return features.values["veto"][:, 0]

    @cached_property
    def _costly(self) -> np.ndarray:
        """Returns the costly features of the pairs in any band, and NaN for the others."""
        costly, rows = np.full((len(self._labels), len(COSTLY)), np.nan), np.flatnonzero(self._margins < 0)
        if self._config.system.has_second_stage:
            features = self._source(self._as_scored(rows), self._config.extractor.only(COSTLY, custom=False))
            self._notes += features.notes
            costly[rows] = features.matrix(COSTLY)
        return costly

    def fit(self, fold: Fold) -> Fitted:
        cascade, doubts, costly = self._first_stages[fold], self._doubts, self._costly
        examples = self._examples(cascade.frequencies)
        in_band = fold.rows[cascade.uncertain(examples.values[fold.rows])]
        if len(in_band):
            cascade = replace(cascade, second=self._second_stage(cascade, examples, in_band))
        if self._config.system.has_second_stage and self._config.has_other_aim:
            cascade = self._aimed(cascade, examples, fold, in_band)
        cascade = replace(cascade, veto_level=veto_level(doubts[fold.train], self._labels[fold.train]))
        cheap = examples.values[fold.held_out]
        self._held_out_in_band[fold] = int(cascade.uncertain(cheap).sum())
        probabilities = cascade.probabilities(cheap, costly[fold.held_out].__getitem__)
        probabilities = vetoed(probabilities, doubts[fold.held_out], cascade.veto_level)
        return Fitted(cascade, certain_of_copies(probabilities, (self._folds.given[row] for row in fold.held_out)))

    def _second_stage(self, cascade: Cascade, examples: Examples, rows: np.ndarray) -> Classifier:
        cheap, labels, weights = examples.at(rows)
        return self._regression(Examples(cascade.second_features(cheap, self._costly[rows]), labels, weights))

    def _aimed(self, cascade: Cascade, examples: Examples, fold: Fold, in_band: np.ndarray) -> Cascade:
        """Returns the cascade with a threshold for both stages together, which are fitted anew in each inner fold.

        The same pairs lie in the band as in the outer fit, since only those have costly features.
        """
        aim, cheap, scaling = self._config.threshold, examples.values, UNSCALED
        if self._config.system.is_calibrated:
            scaling = scaling_on_inner_folds(self._regression, examples, fold, aim)

        def predict(inner: Fold) -> np.ndarray:
            stages = replace(cascade, first=self._regression(examples.at(inner.rows)).calibrated(scaling))
            probabilities = stages.first.probabilities(cheap[inner.held_out])
            rows, is_uncertain = inner.rows[np.isin(inner.rows, in_band)], np.isin(inner.held_out, in_band)
            if is_uncertain.any() and len(set(self._labels[rows])) == 2:
                judged = inner.held_out[is_uncertain]
                features = stages.second_features(cheap[judged], self._costly[judged])
                probabilities[is_uncertain] = self._second_stage(stages, examples, rows).probabilities(features)
            return probabilities

        assert isinstance(cascade.first, Classifier), "a user's estimator has no second stage"
        return replace(cascade, first=aimed_on_inner_folds(cascade.first, predict, examples, fold, aim))

    def curve_examples(self, largest: Fold) -> Examples:
        return self._examples(self._cheap.lexical.frequencies(largest.train))

    def fit_plain(self, examples: Examples, fold: Fold) -> Classifier | Estimator:
        return self._fit_first(examples, fold.with_inner_folds(self._labels, self._config.seed))

    def completed(self, evaluation: Evaluation) -> Evaluation:
        folds, given = self._folds, len(self._folds.given)
        notes, band = [*self._notes, *folds.notes], None
        if self._config.system.has_second_stage:
            edge = 1 / (1 + math.exp(-self._first_stages[folds.whole].band))
            held_out = sum(self._held_out_in_band[fold] / given for fold in folds.stratified)
            scored = int((self._margins[:given] < 0).sum()) / given
            band = {"low": 1 - edge, "high": edge, "held_out": held_out, "scored": scored}
            if empty := sum(not cascade.band for cascade in self._first_stages.values()):
                notes.append(
                    f"In {empty} of {len(folds.all)} fits the first stage decides all, as its band had too few pairs "
                    f"to learn from ({_FEWEST} of each class)."
                )
        return replace(evaluation, band=band, doubts=tuple(self._doubts.tolist()), notes=(*notes, *evaluation.notes))


def choose_band(logits: np.ndarray, labels: np.ndarray, mistakes: float) -> float:
    """Returns the narrowest band that holds this share of the mistakes, or 0 if it has too few pairs to learn from."""
    wrong = np.sort(np.abs(logits[(logits > 0) != labels]))
    if not (count := math.ceil(mistakes * len(wrong))):
        return 0.0
    band = float(wrong[count - 1]) + SLACK
    return band if np.bincount(labels[np.abs(logits) < band], minlength=2).min() >= _FEWEST else 0.0


def rough_f1(pairs: Sequence[Pair], features: Features, weights: Weights = None) -> float:
    """Returns an uncalibrated stack's F1 on two grouped halves: enough to see if a fine-tuned score has room."""
    cheap = CheapFeatures("stack", pairs, features)
    examples = Examples(cheap.matrix(cheap.lexical.frequencies(np.arange(len(pairs)))), labels_of(pairs), weights)

    def fit(fold: Fold) -> Fitted:
        regression = fit_scaled_logistic(examples.at(fold.train))
        probabilities = regression.probabilities(examples.values[fold.held_out])
        return Fitted(regression, certain_of_copies(probabilities, (pairs[row] for row in fold.held_out)))

    found = cross_validate(pairs, grouped_folds(pairs, 2, seed=0), fit)
    return measure(examples.labels[found.rows], found.answers).f1


@dataclass(frozen=True, eq=False)
class Joining:
    """What came of joining a stack's score with a fine-tuned one."""

    helps: bool
    evaluation: Evaluation  # of the joined scores
    regression: Classifier
    metrics: dict[str, float]  # over all out-of-fold answers, on grouped folds where there are any

    @property
    def note(self) -> str:
        change = f"accuracy from {self.metrics['accuracy_without']:.3f} to {self.metrics['accuracy_with']:.3f}"
        outcome = "so the model has it" if self.helps else "which is no clear gain, so the model is the stack alone"
        return f"In cross-validation a fine-tuned score took {change}, {outcome}."


def join(config: TrialConfig, folds: Folds, stack: Evaluation, logits: np.ndarray) -> Joining:
    """Returns the cross-validation of a regression on both scores, on the stack's folds.

    `logits` has each pair's calibrated log-odds from the network of the other half.
    """
    pairs, labels, doubts = folds.given, labels_of(folds.given), np.array(stack.doubts)

    def fit(alone: CrossValidation, fold: Fold) -> Fitted:
        examples = Examples(both_scores(np.array(alone.probabilities), logits), labels, folds.weights)
        scored = Fold(np.intersect1d(fold.train, alone.rows)).with_inner_folds(labels, config.seed)
        # The penalty that the settings give is meant for the stack's features.
        regression = fit_calibrated(fit_scaled_logistic, examples, scored, config.threshold)
        assert isinstance(regression, Classifier)
        level = veto_level(doubts[fold.train], labels[fold.train])
        probabilities = vetoed(regression.probabilities(examples.values[fold.held_out]), doubts[fold.held_out], level)
        return Fitted(regression, certain_of_copies(probabilities, (pairs[row] for row in fold.held_out)))

    cv = cross_validate(pairs, folds.stratified, partial(fit, stack.cv))
    grouped = stack.grouped and cross_validate(pairs, folds.grouped, partial(fit, stack.grouped))
    before, after = stack.grouped or stack.cv, grouped or cv
    rows = before.rows
    metrics = {"network_auc": float(roc_auc_score(labels[rows], logits[rows]))}
    for name, validation in (("without", before), ("with", after)):
        found = measure(labels[rows], validation.answers)
        metrics |= {f"f1_{name}": found.f1, f"accuracy_{name}": found.accuracy}
    gains = ((np.array(before.probabilities) - labels) ** 2 - (np.array(after.probabilities) - labels) ** 2)[rows]
    if folds.weights is not None:
        gains *= folds.weights[rows]
    helps = gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    regression = fit(before, folds.whole).model
    assert isinstance(regression, Classifier)
    missed = [f"With the fine-tuned score, {regression.missed_aim}."] if regression.missed_aim else []
    # The learning curve is that of the stack alone.
    joined = replace(stack, cv=cv, grouped=grouped, curve=None, notes=(*stack.notes, *missed))
    return Joining(bool(helps), joined, regression, metrics)

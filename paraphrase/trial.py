"""Runs a whole trial of any system: evaluates it, fits the model to save, and scores dev and test.

Features come from a `Source`, such as `InProcess`. Where that reads a cache, `compute_features` has to fill it first.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from corpora.values import Pair
from paraphrase.augment import Augmenter
from paraphrase.classifiers import FineTuned, Joined, certain_of_copies
from paraphrase.cross_validation import (
    Cascades,
    CrossValidation,
    Fitted,
    OnProgress,
    cross_validate,
    evaluate,
    join,
    rough_f1,
)
from paraphrase.features.extraction import FeatureSource, Source, extract
from paraphrase.features.extractor import Extractor, Feature, with_encoders_in
from paraphrase.folds import (
    Fold,
    Folds,
    Holdout,
    NoGroupedFolds,
    Weights,
    labels_of,
    left_out_notes,
    make_folds,
    make_halves,
    make_holdouts,
)
from paraphrase.inference import check_inference, sample_to_check, score
from paraphrase.metrics import calibration
from paraphrase.saved import SavedModel
from paraphrase.systems import COSTLY, TrialConfig, features_of

if TYPE_CHECKING:
    from paraphrase.fine_tuning import Trainings, TrainingSetup

# The networks of a trial, by the names that their curves begin with
_JUDGED, _FIRST, _SECOND, _KEPT = "holdout_", "first_half_", "second_half_", ""

Rows = list[dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Sequence[Pair]
    others: Mapping[str, Sequence[Pair]] = field(default_factory=dict)  # dev and test
    weights: Weights = None  # of `train`. Repeating pairs instead would put copies of one on both sides of a fold
    pretrain: Sequence[Pair] = ()

    @property
    def unseen(self) -> list[Pair]:
        return [pair for pairs in self.others.values() for pair in pairs]


@dataclass(frozen=True, eq=False)
class TrialResult:
    model: SavedModel
    metrics: dict[str, Any]  # as JSON values, with the notes
    predictions: dict[str, Rows]  # by split: cv, cv_grouped or holdout, dev and test


def run_trial(
    config: TrialConfig,
    data: Dataset,
    source: Source,
    on_progress: OnProgress = lambda done, total: None,
    setup: "TrainingSetup | None" = None,
) -> TrialResult:
    """Returns the trial's model, metrics and predictions. A trial that fine-tunes reports progress to `setup`."""
    features, augmenter = partial(extract, source=source), _augmenter(config, data, source)
    if config.system.features:
        found = _on_features(config, data, augmenter, features, on_progress, setup)
    else:
        found = _fine_tuned(config, data, augmenter, features, setup)
    metrics: dict[str, Any] = dict.fromkeys(("cv", "cv_grouped", "dev", "test", "weights", "learning_curve", "band"))
    metrics |= {"threshold": found.model.threshold, "folds": {}, "overlap": {}, "densities": {}, **found.metrics}
    predictions = dict(found.predictions)
    for name, pairs in data.others.items():
        metrics[name], predictions[name], notes = score(found.model, pairs, features)
        metrics["notes"] += [f"In {name}: {note}" for note in notes]
    return TrialResult(found.model, metrics, predictions)


def _on_features(
    config: TrialConfig,
    data: Dataset,
    augmenter: Augmenter | None,
    source: FeatureSource,
    on_progress: OnProgress,
    setup: "TrainingSetup | None",
) -> TrialResult:
    """Cross-validates the system. A stack with an encoder tries a fine-tuned score, and keeps it if that helps."""
    folds = _folds(config, data, augmenter)
    found, classifier = evaluate(config, folds, source, (lambda *_: None) if config.encoder else on_progress)
    joined, of_networks = None, {}
    if config.encoder:
        halves = dict(zip((_FIRST, _SECOND, _KEPT), make_halves(data.train, config.seed), strict=True))
        trainings, logits = _trainings(config, halves, data, augmenter, setup), np.zeros(len(data.train))
        for half in (_FIRST, _SECOND):
            # Calibrated, since networks that stop at different epochs give log-odds of different sizes.
            scores = trainings.held_out_logits(half)
            logits[halves[half].held_out] = trainings.scaling(half).logits(scores[:, None])
        joining = join(config, folds, found, logits)
        if joining.helps:
            network, kept = trainings.network_to_keep()
            found, joined = joining.evaluation, Joined.of(network, trainings.scaling(kept), joining.regression)
        found = replace(found, notes=(joining.note, *found.notes, *trainings.notes))
        of_networks = {**trainings.summary, "joining": {**joining.metrics, "kept": int(joining.helps)}}
    model = _for_bulk(SavedModel(config.system.name, config.extractor, classifier, joined), config, data, source)
    validations = {"cv": found.cv, "cv_grouped": found.grouped} if found.grouped else {"cv": found.cv}
    metrics = {
        **{name: asdict(one.medians) for name, one in validations.items()},
        "folds": {name: list(map(asdict, one.folds)) for name, one in validations.items()},
        "overlap": {name: asdict(one.overlap) for name, one in validations.items()},
        "weights": found.weights,
        "learning_curve": found.curve and asdict(found.curve),
        "densities": {name: asdict(density) for name, density in found.densities.items()},
        "band": found.band,
        "notes": list(found.notes),
        "calibration": calibration(labels_of(data.train), found.cv.probabilities),
        **({"added": augmenter.counts(folds.whole.train)} if augmenter else {}),
        **of_networks,
    }
    predictions = {name: _out_of_fold(data.train, one, one.rows) for name, one in validations.items()}
    return TrialResult(model, metrics, predictions)


def _fine_tuned(
    config: TrialConfig,
    data: Dataset,
    augmenter: Augmenter | None,
    source: FeatureSource,
    setup: "TrainingSetup | None",
) -> TrialResult:
    """Judges a network on a grouped hold-out and, under `fine_tuning.refit`, trains another to save."""
    pairs, (holdout, refitted) = data.train, make_holdouts(data.train, config.seed)
    holdouts = {_JUDGED: holdout, _KEPT: refitted} if config.fine_tuning.refit else {_KEPT: holdout}
    trainings, judged = _trainings(config, holdouts, data, augmenter, setup), next(iter(holdouts))
    network, kept = trainings.network_to_keep()
    scaling = trainings.scaling(kept, config.threshold)
    model = SavedModel(config.system.name, config.extractor, FineTuned(network, scaling))
    model = _for_bulk(model, config, data, source, [pairs[row] for row in holdout.validation])

    def fit(fold: Fold) -> Fitted:
        of_judged = trainings.scaling(judged, config.threshold)
        probabilities = of_judged.probabilities(trainings.held_out_logits(judged)[:, None])
        return Fitted(of_judged, certain_of_copies(probabilities, (pairs[row] for row in fold.held_out)))

    found = cross_validate(pairs, [Fold(holdout.train, holdout.held_out)], fit)
    notes = [
        f"Judged on one grouped hold-out of {len(holdout.held_out)} pairs, and not by cross-validation.",
        *left_out_notes("The parts of the hold-out", sum(map(len, holdout)), len(pairs)),
        *trainings.notes,
        *([f"For the saved model, {scaling.missed_aim}."] if scaling.missed_aim else []),
        *(augmenter.notes(holdouts[_KEPT].train) if augmenter else []),
        *(f"In train: {note}" for note in network.notes(pairs)),
    ]
    metrics = {
        "notes": notes,
        **trainings.summary,
        **({"added": augmenter.counts(holdouts[_KEPT].train)} if augmenter else {}),
        "holdout": asdict(found.medians),
        "overlap": {"holdout": asdict(found.overlap)},
    }
    return TrialResult(model, metrics, {"holdout": _out_of_fold(pairs, found, holdout.held_out)})


def _augmenter(config: TrialConfig, data: Dataset, source: Source) -> Augmenter | None:
    return Augmenter(config.augmentation, data.train, config.seed, source, data.unseen) if config.augmentation else None


def _folds(config: TrialConfig, data: Dataset, augmenter: Augmenter | None) -> Folds:
    inner = config.needs_inner_folds
    return make_folds(data.train, config.evaluation, config.seed, data.weights, augmenter, inner=inner)


def _trainings(
    config: TrialConfig,
    holdouts: dict[str, Holdout],
    data: Dataset,
    augmenter: Augmenter | None,
    setup: "TrainingSetup | None",
) -> "Trainings":
    from paraphrase.fine_tuning import Trainings, TrainingSetup  # other trials need no torch

    return Trainings(config, holdouts, data.train, data.weights, data.pretrain, augmenter, setup or TrainingSetup())


def _for_bulk(
    model: SavedModel, config: TrialConfig, data: Dataset, source: FeatureSource, validation: Sequence[Pair] = ()
) -> SavedModel:
    """Returns the model with the precision that bulk inference may use, unless it is to stay in fp32."""
    if config.exact or (model.network is not None and config.trains_exactly):
        return model
    sample = sample_to_check(data.train, data.others.get("dev", ()), validation)
    return replace(model, inference=check_inference(model, sample, source))


def _out_of_fold(pairs: Sequence[Pair], validation: CrossValidation, rows: np.ndarray) -> Rows:
    predictions = []
    for row in rows.tolist():
        fold, probability = validation.fold_of[row], validation.probabilities[row]
        answer = {"label": int(probability > validation.thresholds[fold]), "probability": probability}
        where = {"fold": fold, "row": row} if len(validation.folds) > 1 else {"row": row}
        predictions.append({"id": pairs[row].id, "gold": pairs[row].label, **answer, **where})
    return predictions


def compute_features(
    configs: Sequence[TrialConfig],
    extractor: Extractor,
    data: Dataset,
    source: Source,
    on_note: Callable[[str], object],
    on_band: Callable[[], object] = lambda: None,
) -> None:
    """Asks `source` for all that these trials will ask for. `extractor` has the features of them all.

    First comes what every pair needs, then what added pairs need, the costly features in any band, and those in int8.
    `on_band` is called when the bands are drawn from the features so far.
    """

    def compute(pairs: Iterable[Pair], part: Extractor) -> None:
        for note in extract(list(pairs), part, source).notes:
            on_note(note)

    given = [*data.train, *data.unseen]
    compute(given, extractor.only(of_every_pair(configs)))
    for part, added in _added_pairs(configs, data, source).items():
        compute(added, part)
    if banded := with_own_band(configs):
        on_band()
        uncertain: dict[Pair, None] = {}
        for config in banded:
            folds = _folds(config, data, _augmenter(config, data, source))
            cascades = Cascades(config, folds, partial(extract, source=source), on_fit=lambda fold: None)
            uncertain |= dict.fromkeys(cascades.costly_pairs(data.unseen))
        on_note(f"{len(_either_way(uncertain) & _either_way(given))} of {len(given)} pairs lie in a cascade's band")
        compute(uncertain, extractor.only(COSTLY, custom=False))
    checked = features_of(config.system for config in configs if not (config.exact or config.system.has_band))
    if checked and (sample := sample_to_check(data.train, data.others.get("dev", ()))):
        extract(sample.pairs, with_encoders_in(extractor.only(checked, custom=False), "int8"), source)


def of_every_pair(configs: Sequence[TrialConfig]) -> list[Feature]:
    """Returns the features that these trials need of all pairs."""
    return [feature for config in configs for feature in config.for_every_pair.features]


def with_own_band(configs: Sequence[TrialConfig]) -> list[TrialConfig]:
    """Returns the trials whose band needs features that no other has asked for."""
    has_costly = set(COSTLY) <= set(of_every_pair(configs))  # but a stack shows some pairs the other way round
    banded = [config for config in configs if config.system.has_band]
    return [config for config in banded if config.system.classifier == "stack" or config.augmentation or not has_costly]


def _added_pairs(configs: Sequence[TrialConfig], data: Dataset, source: Source) -> dict[Extractor, dict[Pair, None]]:
    """Returns the pairs that any fit adds, by the features that they need. `source` translates and embeds for them."""
    known: dict[tuple[str, int, bool], Sequence[Pair]] = {}
    wanted: dict[Extractor, dict[Pair, None]] = defaultdict(dict)
    augmented = [(config, config.augmentation) for config in configs if config.augmentation]
    # The most translated come first, so that a smaller percentage finds its translations cached.
    for config, augmentation in sorted(augmented, key=lambda both: -both[1].settings.round_trip):
        if not config.system.features:
            _augmenter(config, data, source)
            continue
        key = (repr(augmentation), config.seed, config.needs_inner_folds)
        if key not in known:
            known[key] = _folds(config, data, _augmenter(config, data, source)).pairs[len(data.train) :]
        wanted[config.for_every_pair.without_veto()] |= dict.fromkeys(known[key])
    return wanted


def _either_way(pairs: Iterable[Pair]) -> set[tuple[str, frozenset[str]]]:
    return {(pair.id, frozenset((pair.text1, pair.text2))) for pair in pairs}


def why_not_fine_tune(config: TrialConfig, data: Dataset, seeds: Iterable[int], source: Source) -> str | None:
    """Returns a note if a stack should do without its encoder, under all these seeds. That spares a good one a GPU."""
    try:
        for seed in seeds:
            make_halves(data.train, seed)
        f1 = rough_f1(data.train, extract(data.train, config.for_every_pair, source), data.weights)
    except NoGroupedFolds as reason:
        return f"No fine-tuned score was tried: {reason}."
    if f1 < (limit := config.fine_tuning.stack_below) or limit == 1:
        return None
    return (
        f"No fine-tuned score was tried: on two grouped halves the stack has F1 {f1:.3f} by itself, "
        f"and fine_tuning.stack_below is {limit:g}."
    )

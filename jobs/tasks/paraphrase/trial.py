"""A paraphrase trial: cross-validate one system on cached features, refit it, score dev and test, save."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from corpora import Pair
from corpora.user_code import Code
from jobs.cluster.job import Context
from jobs.store.tables import SharedSplit, write_predictions
from jobs.task import Scored
from jobs.tasks.paraphrase.features.stage import load_features, reading
from paraphrase.augment import Augmentation, Augmenter
from paraphrase.features.extraction import FeatureSource, Source
from paraphrase.features.extractor import Extractor
from paraphrase.metrics import calibration, measure
from paraphrase.settings import DEFAULT_FITTING, CascadeSettings, EvaluationSettings, Fitting
from paraphrase.systems import System

if TYPE_CHECKING:
    from paraphrase.classifiers import Cascade, Classifier
    from paraphrase.cross_validation import CrossValidation, Fits
    from paraphrase.saved import SavedModel
    from paraphrase.trial import CascadeTrial, Evaluation

WeightRuns = tuple[tuple[int, float], ...]  # as `Splits.weights`


@dataclass(frozen=True)
class FeatureRunner:
    system: System
    extractor: Extractor
    splits: dict[str, SharedSplit[Pair]]
    settings: EvaluationSettings
    band: CascadeSettings
    seed: int
    estimator: Code | None = None
    weights: WeightRuns = ()
    fitting: Fitting = DEFAULT_FITTING
    augmentation: Augmentation | None = None
    notes: tuple[str, ...] = ()  # the plan's, for the result
    exact: bool = False  # whether the saved model stays in fp32

    @property
    def for_every_pair(self) -> Extractor:
        return self.extractor.only(self.system.cheap) if self.system.has_band else self.extractor

    def augmenter(self, train: Sequence[Pair], others: Iterable[Pair], source: Source) -> Augmenter | None:
        return Augmenter(self.augmentation, train, self.seed, source, others) if self.augmentation else None

    def fits(self, train: Sequence[Pair], augmenter: Augmenter | None = None) -> "Fits":
        from paraphrase.cross_validation import Fits

        inner = self.system.needs_inner_folds(self.fitting.threshold)
        return Fits(train, self.settings, self.seed, pair_weights(self.weights), augmenter, inner_folds=inner)

    def cascade(self, augmenter: Augmenter | None = None) -> "CascadeTrial":
        from paraphrase.trial import CascadeTrial

        weights = pair_weights(self.weights)
        return CascadeTrial(
            self.system,
            self.extractor,
            self.settings,
            self.band.mistakes,
            self.seed,
            self.estimator,
            weights,
            self.fitting,
            augmenter,
        )

    def run(self, context: Context) -> dict[str, Any]:
        from paraphrase.saved import SavedModel

        train = self.splits["train"].read()
        augmenter = stored_augmenter(self.augmentation, train, self.splits, self.seed, context)
        found, classifier = self.evaluate(train, augmenter, context, context.progress)
        return self.result(train, found, SavedModel(self.system.name, self.extractor, classifier), context)

    def evaluate(
        self,
        train: Sequence[Pair],
        augmenter: Augmenter | None,
        context: Context,
        on_progress: Callable[[int, int], None] | None,
    ) -> tuple["Evaluation", "Classifier | Cascade"]:
        from threadpoolctl import threadpool_limits

        from paraphrase.trial import run_trial

        cached = partial(load_features, storage=context.files.storage)
        with threadpool_limits(context.allocation.threads):
            if self.system.classifier in ("cascade", "stack"):
                return self.cascade(augmenter).run(train, cached, on_progress)
            fits = self.fits(train, augmenter)
            return run_trial(self.system, fits, cached(fits.pairs, self.extractor), on_progress, self.fitting)

    def result(
        self, train: Sequence[Pair], found: "Evaluation", model: "SavedModel", context: Context
    ) -> dict[str, Any]:
        """Writes the outputs too."""
        if not self.exact:
            model = with_inference(model, self.splits, train, context)
        with context.writing_outputs() as outputs:
            result = save_and_score(model, self.splits, context, outputs)
            for name, validation in (("cv", found.cv), ("cv_grouped", found.grouped)):
                if validation:
                    write_predictions(outputs, name, _out_of_fold(train, validation))
                    result[name] = asdict(validation.medians)
                    result["folds"][name] = [asdict(fold) for fold in validation.folds]
                    result["overlap"][name] = asdict(validation.overlap)
        return {
            **result,
            "calibration": calibration([pair.label or 0 for pair in train], found.cv.probabilities),
            "weights": found.weights,
            "learning_curve": found.curve and asdict(found.curve),
            "densities": {name: asdict(density) for name, density in found.densities.items()},
            "band": found.band,
            **({"added": found.added} if found.added else {}),
            "notes": [*self.notes, *found.notes, *result["notes"]],
        }


def stored_augmenter(
    augmentation: Augmentation | None,
    train: Sequence[Pair],
    splits: Mapping[str, SharedSplit[Pair]],
    seed: int,
    context: Context,
) -> Augmenter | None:
    """From the translations and embeddings that the plan has cached."""
    from threadpoolctl import threadpool_limits

    if augmentation is None:
        return None
    others = (pair for name, split in splits.items() if name != "train" for pair in split.read())
    with threadpool_limits(context.allocation.threads):
        return Augmenter(augmentation, train, seed, reading(context.files.storage), others)


def pair_weights(runs: WeightRuns) -> np.ndarray | None:
    """One for each training pair. Repeating pairs instead would put copies of one on both sides of a fold."""
    return np.concatenate([np.full(count, float(weight)) for count, weight in runs]) if runs else None


def with_inference(
    model: "SavedModel",
    splits: Mapping[str, SharedSplit[Pair]],
    train: Sequence[Pair],
    context: Context,
    held_out: Sequence[Pair] = (),
) -> "SavedModel":
    """Adds what bulk inference may use. The plan has cached the features that the check needs."""
    from paraphrase.inference import check_inference, sample_to_check

    sample = sample_to_check(train, splits["dev"].read() if "dev" in splits else (), held_out)
    cached = partial(load_features, storage=context.files.storage)
    return replace(model, inference=check_inference(model, sample, cached))


def save_and_score(
    model: "SavedModel", splits: Mapping[str, SharedSplit[Pair]], context: Context, outputs: Path
) -> dict[str, Any]:
    """A result with every key, of which those for dev and test are filled in."""
    model.save(outputs / "model")
    result: dict[str, Any] = dict.fromkeys(("cv", "cv_grouped", "dev", "test", "weights", "learning_curve", "band"))
    result |= {"threshold": model.threshold, "folds": {}, "overlap": {}, "densities": {}, "notes": []}
    for name, split in splits.items():
        if name != "train":
            metrics, notes = predict_split(model, name, split.read(), context, outputs)
            result[name] = metrics
            result["notes"] += notes
    return result


def predict_split(
    model: "SavedModel", name: str, pairs: Sequence[Pair], context: Context, outputs: Path
) -> tuple[dict[str, float] | None, list[str]]:
    """Writes the predictions. Returns their figures if the pairs have labels, and notes."""
    scored = score_pairs(model, pairs, partial(load_features, storage=context.files.storage))
    write_predictions(outputs, name, scored.predictions)
    return scored.metrics, [f"In {name}: {note}" for note in scored.notes]


def score_pairs(model: "SavedModel", pairs: Sequence[Pair], source: FeatureSource) -> Scored:
    answers, notes = model.classify(pairs, source)
    rows = [{"id": pair.id, "gold": pair.label, **asdict(answer)} for pair, answer in zip(pairs, answers, strict=True)]
    labels = [pair.label for pair in pairs if pair.label is not None]
    metrics = asdict(measure(labels, [answer.label for answer in answers])) if labels else None
    return Scored(metrics, rows, notes)


def _out_of_fold(pairs: Sequence[Pair], validation: "CrossValidation") -> Iterator[dict[str, Any]]:
    for row, answer in zip(validation.rows.tolist(), validation.answers, strict=True):
        pair, probability = pairs[row], validation.probabilities[row]
        found = {"label": int(answer), "probability": probability, "fold": validation.fold_of[row], "row": row}
        yield {"id": pair.id, "gold": pair.label, **found}

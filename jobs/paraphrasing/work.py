"""A paraphrase trial: cross-validate one system on cached features, refit it, score dev and test, save."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from corpora import Pair
from jobs.attempt import Attempt
from jobs.features.stage import load_features
from jobs.inputs import SharedSplit
from jobs.predictions import write_predictions
from paraphrase.extractor import Extractor
from paraphrase.settings import EvaluationSettings
from paraphrase.systems import System

if TYPE_CHECKING:
    from paraphrase.cascade import Cascade
    from paraphrase.cascade_trial import CascadeTrial
    from paraphrase.classifiers import Classifier
    from paraphrase.cross_validation import CrossValidation


@dataclass(frozen=True)
class ParaphraseWork:
    system: System
    extractor: Extractor
    splits: dict[str, SharedSplit[Pair]]
    settings: EvaluationSettings
    mistakes: float | None  # that a cascade's band holds; None where every pair needs every feature
    seed: int

    def cascade(self) -> "CascadeTrial":
        from paraphrase.cascade_trial import CascadeTrial

        return CascadeTrial(self.extractor, self.settings, self.mistakes, self.seed)

    def run(self, attempt: Attempt) -> dict[str, Any]:
        from threadpoolctl import threadpool_limits

        from paraphrase.metrics import measure
        from paraphrase.saved import SavedModel, save_model
        from paraphrase.trial import run_trial

        pairs = {name: split.read() for name, split in self.splits.items()}
        cached = partial(load_features, storage=attempt.files.storage)
        train = pairs.pop("train")
        classifier: Classifier | Cascade
        with threadpool_limits(attempt.allocation.threads):
            if self.system.classifier == "cascade":
                found, classifier = self.cascade().run(train, cached, attempt.progress)
            else:
                features = cached(train, self.extractor)
                found, classifier = run_trial(self.system, train, features, self.seed, self.settings, attempt.progress)
        notes = list(found.notes)
        model = SavedModel(self.system.name, self.extractor, classifier)

        result: dict[str, Any] = {"cv": None, "cv_grouped": None, "dev": None, "test": None, "folds": {}, "overlap": {}}
        with attempt.writing_outputs() as outputs:
            save_model(outputs / "model", self.system, self.extractor, classifier)
            for name, validation in (("cv", found.cv), ("cv_grouped", found.grouped)):
                if validation:
                    write_predictions(outputs, name, _out_of_fold(train, validation))
                    result[name] = asdict(validation.medians)
                    result["folds"][name] = [asdict(fold) for fold in validation.folds]
                    result["overlap"][name] = asdict(validation.overlap)
            for name, split in pairs.items():
                answers, mishaps = model.classify(split, cached)
                notes += [f"In {name}: {note}" for note in mishaps]
                rows = (
                    {"id": pair.id, "gold": pair.label, **asdict(answer)}
                    for pair, answer in zip(split, answers, strict=True)
                )
                write_predictions(outputs, name, rows)
                if labels := [pair.label for pair in split if pair.label is not None]:
                    result[name] = asdict(measure(labels, [answer.probability for answer in answers]))
        return {
            **result,
            "weights": found.weights,
            "learning_curve": found.curve and asdict(found.curve),
            "densities": {name: asdict(density) for name, density in found.densities.items()},
            "band": found.band,
            "notes": notes,
        }


def _out_of_fold(pairs: Sequence[Pair], validation: "CrossValidation") -> Iterator[dict[str, Any]]:
    import numpy as np

    from paraphrase.classifiers import decide

    labels = decide(np.array(validation.probabilities)).tolist()
    for pair, label, probability, fold in zip(pairs, labels, validation.probabilities, validation.fold_of, strict=True):
        yield {"id": pair.id, "gold": pair.label, "label": label, "probability": probability, "fold": fold}

"""A trial of the system `fine-tuned`: train, judge on a grouped hold-out, train the model to keep, and save."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from corpora import Pair
from jobs.cluster.job import Context, Halt
from jobs.store.tables import SharedSplit, write_predictions
from jobs.tasks.paraphrase.trainings import Trained, Trainings, Tuning
from jobs.tasks.paraphrase.trial import WeightRuns, pair_weights, save_and_score, stored_augmenter, with_inference
from paraphrase.augment import Augmentation
from paraphrase.classifiers import Classifier, certain_of_copies
from paraphrase.features.extractor import Extractor
from paraphrase.metrics import measure
from paraphrase.settings import DEFAULT_FITTING, ThresholdSettings

_JUDGED, _KEPT = "holdout_", ""  # the trainings, as their curves begin


@dataclass(frozen=True)
class FineTuningRunner:
    tuning: Tuning
    splits: dict[str, SharedSplit[Pair]]
    seed: int
    weights: WeightRuns = ()
    aim: ThresholdSettings = DEFAULT_FITTING.threshold
    augmentation: Augmentation | None = None

    def run(self, context: Context) -> dict[str, Any] | Halt:
        context.allocation.claim()
        from encoder_kit.checkpoint import Interrupted
        from paraphrase.classifiers import FineTuned
        from paraphrase.cross_validation import left_out_notes, sentence_overlap
        from paraphrase.holdout import make_holdout
        from paraphrase.saved import SavedModel

        pairs, refits = self.splits["train"].read(), self.tuning.settings.refit
        parts, refitted = make_holdout(pairs, self.seed)
        planned = {_JUDGED: parts, _KEPT: refitted} if refits else {_KEPT: parts}
        augmenter = stored_augmenter(self.augmentation, pairs, self.splits, self.seed, context)
        trainings = Trainings(self.tuning, planned, pairs, pair_weights(self.weights), augmenter, self.seed, context)
        try:
            network, kept = trainings.to_keep(_KEPT)
        except Interrupted as halted:
            return Halt(halted.step)

        scaling = trainings.scaling(kept, self.aim)
        model = SavedModel("fine-tuned", Extractor((), ()), FineTuned(network, scaling))
        if not self.tuning.exact:
            model = with_inference(model, self.splits, pairs, context, [pairs[row] for row in parts.calibration])
        judged = _JUDGED if refits else _KEPT
        rows = _predictions(pairs, parts.judged.tolist(), trainings.scores(judged), trainings.scaling(judged, self.aim))
        with context.writing_outputs() as outputs:
            write_predictions(outputs, "holdout", rows)
            result = save_and_score(model, self.splits, context, outputs)
        notes = [
            f"Judged on one grouped hold-out of {len(rows)} pairs, and not by cross-validation.",
            *left_out_notes("The parts of the hold-out", len(pairs) - sum(map(len, parts)), len(pairs)),
            *trainings.notes(),
            *([f"For the saved model, {scaling.missed_aim}."] if scaling.missed_aim else []),
            *(augmenter.notes(planned[_KEPT].train) if augmenter else []),
            *(f"In train: {note}" for note in network.notes(pairs)),
        ]
        return {
            **result,
            **trainings.summary(),
            **({"added": augmenter.counts(planned[_KEPT].train)} if augmenter else {}),
            "holdout": asdict(measure([row["gold"] for row in rows], [row["label"] for row in rows])),
            "overlap": {"holdout": asdict(sentence_overlap(pairs, [(parts.train, parts.judged)]))},
            "notes": [*notes, *result["notes"]],
        }


def _predictions(pairs: list[Pair], rows: list[int], trained: Trained, scaling: Classifier) -> list[dict[str, Any]]:
    held_out = [pairs[row] for row in rows]
    probabilities = certain_of_copies(scaling.probabilities(np.array(trained.judged)[:, None]), held_out)
    return [
        {"id": pair.id, "gold": pair.label, "label": int(one > scaling.threshold), "probability": one, "row": row}
        for row, pair, one in zip(rows, held_out, probabilities.tolist(), strict=True)
    ]

"""A trial of the system `fine-tuned`: train, judge on a grouped hold-out, train the model to keep, and save."""

from dataclasses import asdict, dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

from corpora import Pair
from jobs.cluster.attempt import Attempt
from jobs.cluster.shared_models import SharedModel
from jobs.store.splits import SharedSplit
from jobs.tasks.paraphrase.trial import WeightRuns, pair_weights, predict_split, save_and_score
from paraphrase.features.extractor import Extractor
from paraphrase.settings import FineTuningSettings

if TYPE_CHECKING:
    import numpy as np
    import torch


@dataclass(frozen=True)
class FineTuningRunner:
    encoder: SharedModel
    splits: dict[str, SharedSplit[Pair]]
    settings: FineTuningSettings
    seed: int
    weights: WeightRuns = ()

    def run(self, attempt: Attempt) -> dict[str, Any]:
        import numpy as np

        from paraphrase.evaluation.calibration import calibrate
        from paraphrase.evaluation.cross_validation import sentence_overlap
        from paraphrase.evaluation.holdout import make_holdout
        from paraphrase.saved import SavedModel
        from paraphrase.systems.fine_tuned import FineTuned, Network, count_steps
        from paraphrase.systems.fitting import weights_at

        device = attempt.allocation.claim()
        pairs, weights = self.splits["train"].read(), pair_weights(self.weights)
        parts = make_holdout(pairs, self.seed)
        refit_rows = np.union1d(parts.train, parts.judged)
        sizes = [len(parts.train), *([len(refit_rows)] if self.settings.refit else [])]
        total, steps = sum(count_steps(size, self.settings) for size in sizes), count(1)

        def chosen(rows: "np.ndarray") -> list[Pair]:
            return [pairs[row] for row in rows]

        def on_step(loss: "torch.Tensor", items: int, rate: float) -> None:
            attempt.meter.add(loss, items, rate)
            attempt.progress(next(steps), total, in_steps=True)

        def train(rows: "np.ndarray") -> SavedModel:
            attempt.meter.stop_clock()
            with self.encoder.local() as encoder:
                network = Network.trained(
                    encoder, chosen(rows), self.settings, self.seed, device, on_step, weights_at(weights, rows)
                )
            unseen = chosen(parts.calibration)
            labels = np.array([pair.label for pair in unseen])
            scaling = calibrate(network.logits(unseen), labels, weights_at(weights, parts.calibration))
            return SavedModel("fine-tuned", Extractor((), ()), FineTuned(network, scaling))

        with attempt.writing_outputs() as outputs:
            model = train(parts.train)
            holdout, notes = predict_split(model, "holdout", chosen(parts.judged), attempt, outputs)
            if self.settings.refit:
                del model  # its memory is needed
                model = train(refit_rows)
            result = save_and_score(model, self.splits, attempt, outputs)
        judged = f"Judged on one grouped hold-out of {len(parts.judged)} pairs, and not by cross-validation."
        result["overlap"] = {"holdout": asdict(sentence_overlap(pairs, [(parts.train, parts.judged)]))}
        return {**result, "holdout": holdout, "notes": [judged, *notes, *result["notes"]]}

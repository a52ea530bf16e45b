"""A trial of a stack that tries a fine-tuned score, and keeps it if cross-validation says that it helps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jobs.cluster.job import Context, Halt
from jobs.tasks.paraphrase.trainings import Trainings, Tuning
from jobs.tasks.paraphrase.trial import FeatureRunner, pair_weights, stored_augmenter

_FIRST, _SECOND, _KEPT = "first_half_", "second_half_", ""  # the trainings, as their curves begin


@dataclass(frozen=True)
class TunedStackRunner:
    stack: FeatureRunner
    tuning: Tuning

    def run(self, context: Context) -> dict[str, Any] | Halt:
        context.allocation.claim()
        from encoder_kit.checkpoint import Interrupted
        from paraphrase.classifiers import Joined
        from paraphrase.holdout import join, make_halves
        from paraphrase.saved import SavedModel

        stack, weights = self.stack, pair_weights(self.stack.weights)
        pairs = stack.splits["train"].read()
        augmenter = stored_augmenter(stack.augmentation, pairs, stack.splits, stack.seed, context)
        found, classifier = stack.evaluate(pairs, augmenter, context, on_progress=None)
        parts = dict(zip((_FIRST, _SECOND, _KEPT), make_halves(pairs, stack.seed), strict=True))
        trainings = Trainings(self.tuning, parts, pairs, weights, augmenter, stack.seed, context)
        logits, joined = np.zeros(len(pairs)), None
        try:
            for half in (_FIRST, _SECOND):
                # Calibrated, since networks that stop at different epochs give log-odds of different sizes.
                scores = np.array(trainings.scores(half).judged)
                logits[parts[half].judged] = trainings.scaling(half).logits(scores[:, None])
            verdict = join(pairs, found, stack.fits(pairs).folds, logits, stack.seed, weights, stack.fitting)
            if verdict.helps:
                network, kept = trainings.to_keep(_KEPT)
                found, joined = verdict.evaluation, Joined.of(network, trainings.scaling(kept), verdict.regression)
        except Interrupted as halted:
            return Halt(halted.step)

        if joined and self.tuning.exact:
            stack = replace(stack, exact=True)
        model = SavedModel(stack.system.name, stack.extractor, classifier, joined)
        found = replace(found, notes=(verdict.note, *found.notes, *trainings.notes()))
        joining = {**verdict.metrics, "kept": int(verdict.helps)}
        return {**stack.result(pairs, found, model, context), **trainings.summary(), "joining": joining}

"""What paraphrase trials and their features have yet to do, in the parts that their probes time."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice

import numpy as np

from corpora import Pair
from jobs.cluster.probing import Job, Stage, spread
from jobs.cluster.resources import Allocation
from jobs.cluster.shared_models import share
from jobs.store.location import Location
from jobs.tasks.paraphrase.features.cache import StepCache
from jobs.tasks.paraphrase.features.pool_size import Pool
from jobs.tasks.paraphrase.probes import (
    ClassifierProbe,
    FeatureProbe,
    FineTuningProbe,
    SharedStep,
    TunedStackProbe,
    characters,
    output_width,
)
from jobs.tasks.paraphrase.trial import FeatureRunner
from paraphrase.features.extraction import Source, extract
from paraphrase.features.extractor import READS_ENGLISH, Extractor
from paraphrase.features.steps import AnyStep, Output, Step, Texts, batches_for

UNKNOWN_BAND = "a cascade's band is unknown until its first features are there, so all pairs count as in it"
EARLY_STOPPING = "fine-tuning may stop early, and counts with all of its epochs"
UNKNOWN_JOINING = "a stack may do without a fine-tuned score, and counts as training all three of its networks"

_BATCHES = 32  # that a probe may try
_SAMPLE, _MLP_SAMPLE = 4000, 1000  # pairs
_CURVE_FIT = 0.6  # a learning curve's mean fit, against a fold's
_WITH_INNER_FOLDS = 5  # a fit, and five to four fifths of its pairs
_HELD_IN, _REFITTED, _CALIBRATED, _JUDGED = 0.7, 0.9, 0.1, 0.2  # shares of the pairs, as `make_holdout` parts them
_STOPPED_ON = 0.05  # as in `make_halves`


class MissingFeatures:
    """Gathers the inputs that the cache lacks. A text that is yet to be translated stands in for its translation."""

    def __init__(self, storage: Location) -> None:
        self._storage = storage
        self._steps: dict[str, AnyStep] = {}
        self._inputs: dict[tuple[str, str], set[Texts]] = {}  # by step and by the occasion that starts a pool for it
        self._counted: dict[str, set[Texts]] = {}

    def add(self, occasion: str, pairs: Sequence[Pair], extractor: Extractor) -> bool:
        """Returns whether the cache has all of these."""
        return self.add_asked(occasion, partial(extract, pairs, extractor))

    def add_asked(self, occasion: str, ask: Callable[[Source], object]) -> bool:
        """As `add`, for whatever `ask` wants of its source."""
        lacking = []

        def source(step: AnyStep, inputs: list[Texts]) -> dict[Texts, Output]:
            known = StepCache(self._storage, step).read(inputs)
            if missing := {texts for texts in inputs if texts not in known}:
                lacking.append(step)
                counted = self._counted.setdefault(step.key, set())
                if new := missing - counted:
                    self._steps[step.key] = step
                    self._inputs.setdefault((step.key, occasion), set()).update(new)
                    counted |= new
            else:
                return known
            kind = step.kind if isinstance(step, Step) else None
            if kind == "translation":
                return {texts: known.get(texts, Output(texts[0])) for texts in inputs}
            # With these, entailment counts as asked both ways round, of every pair that is no clear case.
            return dict.fromkeys(inputs, Output(0.0 if kind == "cross-encoding" else np.full(2, 0.7, np.float32)))

        ask(source)
        return not lacking

    def stages(self, pool: Pool) -> dict[str, Stage]:
        stages = {}
        for (key, occasion), inputs in self._inputs.items():
            step = self._steps[key]
            batches = batches_for(step, inputs, pool.device)
            workers = min(pool.size + pool.spare, len(batches))
            first_workers = [texts for batch in batches[::workers] for texts in batch]
            sample = [batches[place] for place in islice(spread(len(batches)), _BATCHES)]
            probe = FeatureProbe(self._shared(step), sample, len(inputs), self._translator_before(step, occasion))
            job = Job(probe, {"load": 1, "character": characters(step, first_workers, set())})
            stages[f"{key} {occasion}"] = Stage(job, Allocation(pool.cpus, pool.gpus, pool.device), workers)
        return stages

    def _translator_before(self, step: AnyStep, occasion: str) -> SharedStep | None:
        """An English encoder cuts other languages into more tokens, so it is timed on real translations."""
        if isinstance(step, Step) and step.role in READS_ENGLISH:
            for key, other in self._steps.items():
                if isinstance(other, Step) and other.translation and (key, occasion) in self._inputs:
                    return self._shared(other)
        return None

    def _shared(self, step: AnyStep) -> SharedStep:
        return step, share(step.pretrained, self._storage) if isinstance(step, Step) else None


def sample_of(pairs: Sequence[Pair], size: int, fewest: int = 1) -> list[Pair]:
    """About `size`, with `fewest` of each class at least."""
    chance, chosen = random.Random(0), []
    for label in (0, 1):
        own = [pair for pair in pairs if pair.label == label]
        chosen += chance.sample(own, min(len(own), max(fewest, round(size * len(own) / len(pairs)))))
    return chance.sample(chosen, len(chosen))


def classifier_probe(runner: FeatureRunner, train: Sequence[Pair]) -> ClassifierProbe:
    size = _MLP_SAMPLE if runner.system.classifier == "mlp" else _SAMPLE
    steps: list[AnyStep] = [*runner.extractor.steps, *runner.extractor.custom]
    widths = {step.key: output_width(step) for step in steps}
    return ClassifierProbe(runner, sample_of(train, size, 2 * runner.settings.folds), widths)


def classifier_job(probe: ClassifierProbe, sizes: Mapping[str, int], added_share: float = 0.0) -> Job:
    settings, system = probe.runner.settings, probe.runner.system
    fits: float = settings.folds * (1 + settings.grouped) + 1
    has_second_stage = system.classifier in ("cascade", "stack") and system.cheap != system.features
    if not system.is_calibrated and system.has_other_aim(probe.runner.fitting.threshold):
        fits *= _WITH_INNER_FOLDS
    if settings.curve_step and not has_second_stage and not added_share:
        fits += _CURVE_FIT * math.ceil(0.8 * sizes["train"] / settings.curve_step)
    added = added_share * sizes["train"]
    return Job(probe, {"read": sum(sizes.values()) + added, "fit": fits * (sizes["train"] + added)})


def fine_tuning_job(probe: FineTuningProbe, sizes: Mapping[str, int], added_share: float, pretrain: int) -> Job:
    shares = [_HELD_IN, _REFITTED] if probe.settings.refit else [_HELD_IN]
    trainings = [(share * (1 + added_share), _CALIBRATED) for share in shares]
    return _trainings_job(probe, sizes, trainings, _JUDGED, pretrain)


def tuned_stack_job(probe: TunedStackProbe, sizes: Mapping[str, int], added_share: float, pretrain: int) -> Job:
    trainings = [((share - _STOPPED_ON) * (1 + added_share), _STOPPED_ON) for share in (0.5, 0.5, 1.0)]
    networks = _trainings_job(probe.network, sizes, trainings, 1.0, pretrain)
    return Job(probe, {**classifier_job(probe.stack, sizes, added_share).parts, **networks.parts}, networks.steps)


def _trainings_job(
    probe: FineTuningProbe, sizes: Mapping[str, int], trainings: list[tuple[float, float]], judged: float, pretrain: int
) -> Job:
    """In shares of the training pairs: what each network learns from and is validated on, and what is `judged`."""
    settings, train = probe.settings, sizes["train"]
    steps = sum(settings.steps(round(share * train), pretrain) for share, _ in trainings)
    epochs = settings.epochs + (settings.pretrain_epochs if pretrain else 0)
    scored = (epochs * sum(share for _, share in trainings) + judged) * train + sum(sizes.values()) - train
    return Job(probe, {"load": len(trainings), "step": steps, "pair": scored, "save": 1}, steps)

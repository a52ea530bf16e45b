"""Time a feature step, a classifier and fine-tuning on samples. The driver imports this without torch."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corpora import Pair
from corpora.pretrained import read_config
from jobs.cluster.probing import BYTES, START, Rates, Stopwatch, time_saving
from jobs.cluster.resources import Allocation
from jobs.cluster.shared_models import SharedModel
from jobs.store.location import Location
from jobs.tasks.paraphrase.features.cache import to_table
from jobs.tasks.paraphrase.features.stage import NotCached, load_features
from jobs.tasks.paraphrase.trial import FeatureRunner
from paraphrase.features.extraction import Features, extract, load_model
from paraphrase.features.extractor import Extractor
from paraphrase.features.steps import AnyStep, CustomStep, Model, Output, Step, Texts, alignment_width
from paraphrase.settings import FineTuningSettings

SharedStep = tuple[AnyStep, SharedModel | None]

_CLASSIFIER_BYTES = 2 * 10**6
_FITTING_SECONDS = 6.0


class _Enough(Exception):
    """Ends the work that is being timed."""


def characters(step: AnyStep, inputs: Sequence[Texts], seen: set[str]) -> int:
    """What a step's time follows. An aligner keeps the texts that it has `seen`, which this adds to."""
    texts = [text for texts in inputs for text in texts]
    if isinstance(step, Step) and step.aligns:
        texts = list(set(texts) - seen)
        seen.update(texts)
    return sum(map(len, texts)) + len(inputs)


@dataclass(frozen=True, eq=False)
class FeatureProbe:
    """Its parts are load and character."""

    step: SharedStep
    batches: list[list[Texts]]
    inputs: int  # that the step has to compute in all
    translator: SharedStep | None  # if the batches' texts stand in for translations that are yet to be made

    @property
    def model(self) -> str:
        return self.step[0].maker

    def time(self, parts: Collection[str], allocation: Allocation, storage: Location, seconds: float) -> Rates:
        watch, step = Stopwatch(), self.step[0]
        device = allocation.claim()
        with ExitStack() as files:
            model = _loaded(self.step, device, files)
            load = watch.total
            translate = _loaded(self.translator, device, files) if self.translator else None
            watch, spent, size, done, stored = Stopwatch(), 0.0, 0, 0, 0
            seen: set[str] = set()
            for batch in self.batches:
                size += characters(step, batch, seen)
                shown = _translated(batch, translate) if translate else batch
                watch.lap()
                outputs = model(shown)
                spent += watch.lap()
                done += len(batch)
                stored += to_table(dict(zip(batch, outputs, strict=True))).nbytes
                if watch.total > seconds / 2:  # one model may serve two steps
                    break
        return {"load": load, "character": spent / size, BYTES: stored / done * self.inputs}


def _loaded(shared_step: SharedStep, device: str, files: ExitStack) -> Model:
    step, shared = shared_step
    if isinstance(step, Step) and shared:
        step = replace(step, pretrained=files.enter_context(shared.local()))
    return load_model(step, device)


def _translated(batch: Sequence[Texts], translate: Model) -> list[Texts]:
    texts = list({(text,) for texts in batch for text in texts})
    english = {text: output.value for (text,), output in zip(texts, translate(texts), strict=True)}
    return [tuple(english[text] for text in texts) for texts in batch]


@dataclass(frozen=True, eq=False)
class ClassifierProbe:
    """Its parts are read, for one pair's features, and fit, for one pair in one fit."""

    runner: FeatureRunner
    pairs: list[Pair]
    widths: Mapping[str, int]  # of each step's outputs, by its key

    @property
    def model(self) -> str:
        return self.runner.system.name

    def time(self, parts: Collection[str], allocation: Allocation, storage: Location, seconds: float) -> Rates:
        watch = Stopwatch()
        from threadpoolctl import threadpool_limits

        import paraphrase.saved  # noqa: F401 (a trial imports it, and that takes time)
        from paraphrase.trial import run_trial

        runner = replace(self.runner, settings=self.runner.settings.model_copy(update={"curve_step": None}))
        cascade, start = runner.cascade(), watch.lap()
        ends: list[float] = []

        def on_fit(done: int, total: int) -> None:
            ends.append(watch.total)
            if done > 1 and ends[-1] - ends[0] > min(seconds, _FITTING_SECONDS):
                raise _Enough

        def features(pairs: Sequence[Pair], extractor: Extractor) -> Features:
            try:
                return load_features(pairs, extractor, storage)
            except NotCached:
                return self._made_up(pairs, extractor)

        with threadpool_limits(allocation.threads), suppress(_Enough):
            if runner.system.classifier in ("cascade", "stack"):
                cascade.run(self.pairs, features, on_fit)
            else:
                found = features(self.pairs, runner.extractor)
                run_trial(runner.system, runner.fits(self.pairs), found, on_fit, runner.fitting)
        fit = (ends[-1] - ends[0]) / (len(ends) - 1)
        read = max(0.0, ends[0] - start - fit)
        return {START: start, "read": read / len(self.pairs), "fit": fit / len(self.pairs), BYTES: _CLASSIFIER_BYTES}

    def _made_up(self, pairs: Sequence[Pair], extractor: Extractor) -> Features:
        """Noise of the real shape, shifted by the label, since a fit to pure noise takes another time."""
        chance = np.random.default_rng(0)

        def noise(step: AnyStep, inputs: list[Texts]) -> dict[Texts, Output]:
            if isinstance(step, Step) and step.kind == "translation":
                return {texts: Output(texts[0]) for texts in inputs}
            values = chance.standard_normal((len(inputs), self.widths[step.key]), np.float32)
            is_score = isinstance(step, Step) and step.kind == "cross-encoding"
            return {texts: Output(row[0] if is_score else row) for texts, row in zip(inputs, values, strict=True)}

        found, labels = extract(pairs, extractor, noise), np.array([pair.label or 0 for pair in pairs], np.float32)
        for values in found.values.values():
            values[:, 0] += 3 * values[:, 0].std() * labels
        return found


def output_width(step: AnyStep) -> int:
    if isinstance(step, CustomStep):
        return step.width
    if step.aligns:
        return alignment_width(step)
    if step.kind != "embedding":
        return 2 if step.kind == "entailment" else 1
    config = read_config(step.pretrained)
    return int(config.get("hidden_size") or config.get("dim") or config["d_model"])


@dataclass(frozen=True, eq=False)
class FineTuningProbe:
    """Its parts are load, step, pair (to score one) and save."""

    encoder: SharedModel
    pairs: list[Pair]
    settings: FineTuningSettings
    graphs: bool
    exact: bool

    @property
    def model(self) -> str:
        return self.encoder.model.name

    def time(self, parts: Collection[str], allocation: Allocation, storage: Location, seconds: float) -> Rates:
        watch = Stopwatch()
        device = allocation.claim()
        from paraphrase.fine_tuning import Listener, TrainingData, fine_tune
        from paraphrase.network import start_from

        ends: list[float] = []

        def on_step(loss: Any, *_: Any) -> None:
            loss.item()  # only now has a card taken the step
            ends.append(watch.total)
            if len(ends) > 1 and ends[-1] - ends[0] > (0.8 * seconds if "step" in parts else 0):
                raise _Enough

        with self.encoder.local() as encoder:
            network = start_from(encoder, self.settings, 0, device)
            lessons = TrainingData(self.pairs, list({pair.label: pair for pair in self.pairs}.values()))
            twice = self.settings.model_copy(update={"epochs": 2})  # has two steps, however few the pairs
            with suppress(_Enough):
                fine_tune(network, lessons, twice, 0, Listener(on_step=on_step), graphs=self.graphs, exact=self.exact)
            later = ends[(len(ends) - 1) // 2 :]  # on a card, the earlier steps record its graphs
            step = (later[-1] - later[0]) / (len(later) - 1)
            watch.lap()
            network = start_from(encoder, self.settings, 0, device)
            load = watch.lap()
            scored = self.pairs[: 96 if device == "cpu" else None]
            network.logits(scored)
            rates = {"load": load, "step": step, "pair": watch.lap() / len(scored)}
            return {**rates, START: max(0.0, ends[0] - step - load), **time_saving(network.save)}


@dataclass(frozen=True, eq=False)
class TunedStackProbe:
    """It has the parts of both."""

    stack: ClassifierProbe
    network: FineTuningProbe

    @property
    def model(self) -> str:
        return self.network.model

    def time(self, parts: Collection[str], allocation: Allocation, storage: Location, seconds: float) -> Rates:
        first = self.network.time(parts, allocation, storage, 0.8 * seconds)
        second = self.stack.time(parts, allocation, storage, 0.2 * seconds)
        return {**first, **second, **{shared: first[shared] + second[shared] for shared in (START, BYTES)}}

"""Runs a paraphrase trial on a worker, and judges a saved model on any pairs as its trial judged it on `test`."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from corpora import Corpus, InputError, Pair
from corpora.options import Options
from corpora.pairs import as_pairs
from corpora.saved_model import check_pretrained
from corpora.table import Table
from jobs.cluster.job import Context, Evaluating, Halt
from jobs.cluster.resources import Allocation, Capacity
from jobs.cluster.session import cluster_address
from jobs.cluster.shared_models import SharedModel
from jobs.plan.preparation import Preparation
from jobs.spec.schema import Resources
from jobs.store.location import Location
from jobs.store.tables import SharedSplit, write_predictions
from jobs.task import Scored, Scorer
from jobs.tasks.paraphrase import inference
from jobs.tasks.paraphrase.cache import StepCache, reading
from jobs.tasks.paraphrase.features import feature_pool, preparing
from jobs.terminal import Display
from paraphrase.features.extraction import InProcess, Source, extract
from paraphrase.features.extractor import IN_TRIALS, Extractor
from paraphrase.features.steps import AnyStep, Output, Step, Texts
from paraphrase.inference import score
from paraphrase.metrics import Metrics, check_all_or_none
from paraphrase.saved import RECORD, SavedModel, network_use, read_model
from paraphrase.systems import TrialConfig

if TYPE_CHECKING:
    from paraphrase.network import Network
    from paraphrase.trial import Dataset, TrialResult

_FINE_TUNING_MEMORY = 3e9  # bytes

WeightRuns = tuple[tuple[int, float], ...]  # as `Splits.weights`


def trial_allocation(capacity: Capacity, request: Resources, fine_tuned: int) -> Allocation:
    """Returns what each trial takes, where `fine_tuned` of them run a network."""
    if fine_tuned:
        return capacity.allocate(request, workers=fine_tuned, memory=_FINE_TUNING_MEMORY)
    # The GPUs are for the features; the classifiers are small, and gain nothing from a second core.
    return capacity.allocate(request.model_copy(update={"cpu": request.cpu or 1, "gpu": 0}), workers=1, memory=1)


def as_dataset(splits: Mapping[str, Sequence[Pair]], weights: WeightRuns, pretrain: Sequence[Pair] = ()) -> "Dataset":
    from paraphrase.trial import Dataset

    of_pairs = np.concatenate([np.full(count, float(weight)) for count, weight in weights]) if weights else None
    others = {name: pairs for name, pairs in splits.items() if name != "train"}
    return Dataset(splits["train"], others, of_pairs, pretrain)


@dataclass(frozen=True)
class FineTuning:
    """What a trial needs of the engine to train networks."""

    encoder: SharedModel
    pretrain: SharedSplit[Pair] | None
    checkpoint_seconds: float
    cuda_graphs: bool


@dataclass(frozen=True)
class TrialRunner:
    """Runs `paraphrase.trial` on cached features, and stores what it gives."""

    config: TrialConfig
    splits: dict[str, SharedSplit[Pair]]
    weights: WeightRuns = ()
    fine_tuning: FineTuning | None = None
    notes: tuple[str, ...] = ()  # the plan's, for the result

    def run(self, context: Context) -> dict[str, Any] | Halt:
        found = self._with_networks(self.fine_tuning, context) if self.fine_tuning else self._on_features(context)
        if isinstance(found, Halt):
            return found
        with context.writing_outputs() as outputs:
            found.model.save(outputs / "model")
            for split, rows in found.predictions.items():
                write_predictions(outputs, split, rows)
        return {**found.metrics, "notes": [*self.notes, *found.metrics["notes"]]}

    def _data(self, pretrain: SharedSplit[Pair] | None = None) -> "Dataset":
        splits = {name: split.read() for name, split in self.splits.items()}
        return as_dataset(splits, self.weights, pretrain.read() if pretrain else ())

    def _on_features(self, context: Context) -> "TrialResult":
        from paraphrase.trial import run_trial

        with threadpool_limits(context.allocation.threads):
            return run_trial(self.config, self._data(), reading(context.files.storage), context.progress)

    def _with_networks(self, tuning: FineTuning, context: Context) -> "TrialResult | Halt":
        device = context.allocation.claim()  # before torch is imported
        from encoder_kit.checkpoint import Checkpoints, Interrupted
        from paraphrase.fine_tuning import Listener, TrainingSetup
        from paraphrase.trial import run_trial

        data, source = self._data(tuning.pretrain), reading(context.files.storage)

        def on_network(network: "Network", scored: int) -> None:
            def logits(rows: list[int]) -> None:
                network.logits([data.train[row] for row in rows])

            context.will_evaluate(Evaluating(logits, len(data.train), scored + len(data.unseen), network.save))

        def resuming() -> Checkpoints:
            return replace(checkpoints, resume=context.read_checkpoint())

        listener = Listener(
            partial(context.progress, in_steps=True), context.meter.add, context.end_epoch, context.note
        )
        setup = TrainingSetup(device, tuning.cuda_graphs, listener, resuming, on_network)
        try:
            with (
                context.checkpointing(tuning.checkpoint_seconds, None) as checkpoints,
                tuning.encoder.local() as encoder,
                threadpool_limits(context.allocation.threads),
            ):
                return run_trial(replace(self.config, encoder=encoder), data, source, setup=setup)
        except Interrupted as interrupted:
            return Halt(interrupted.step)


class ParaphraseScorer(Scorer):
    metric_names = tuple(field.name for field in fields(Metrics))

    def read(self, table: Table, options: Options) -> Corpus[Pair]:
        corpus = as_pairs(table, options)
        check_all_or_none(corpus.items, str(table.path))
        return corpus

    def prepare(
        self,
        models: Sequence[Location],
        items: Sequence[Pair],
        preparation: Preparation,
        trusted: Sequence[Location] = (),
    ) -> list[Allocation]:
        """Caches what every pair needs, and then the costly features of the pairs in any model's band."""
        check_all_or_none(items, "An extra test set")
        on_features, with_network = _read_models(models, trusted)
        capacity, resources = preparation.capacity, preparation.resources
        features = partial(extract, source=preparing(preparation, feature_pool(capacity, resources)))
        for extractor in dict.fromkeys(model.for_every_pair for model in on_features):
            features(items, extractor)
        in_bands: dict[Extractor, list[Pair]] = defaultdict(list)
        for model in on_features:
            if uncertain := model.pairs_in_band(items, features):
                in_bands[model.for_the_band] += uncertain
        for extractor, pairs in in_bands.items():
            features(pairs, extractor)
        return [
            trial_allocation(capacity, resources, len(with_network) if model in with_network else 0) for model in models
        ]

    def score(
        self,
        model: Path,
        items: Sequence[Pair],
        settings: Mapping[str, Any],
        device: str,
        storage: Location,
        *,
        trust_code: bool,
    ) -> Scored:
        check_all_or_none(items, "The test set")
        notes: list[str] = []
        # A node may lack the pretrained folders, and needs none while the cache has the features.
        saved = read_model(model, device, notes.append, trust_code=trust_code, needs_pretrained=False)
        with ExitStack() as session:
            compute: Source = InProcess(device)
            if len(items) >= inference.LARGE and saved.extractor.steps and not _in_a_ray_worker():
                compute = inference.through_ray(storage, device, session.enter_context(Display()), session)
            source = partial(_cached_or_computed, model, storage, settings, compute)
            metrics, predictions, mishaps = score(saved, items, partial(extract, source=source))
        return Scored(metrics, predictions, [*notes, *mishaps])

    def answers(self, predictions: pa.Table) -> tuple[list[int], list[int]]:
        return predictions["label"].to_pylist(), predictions["gold"].to_pylist()

    def example_answers(self) -> tuple[list[int], list[int]]:
        return [1, 0, 1, 0, 1, 0], [1, 0, 0, 1, 1, 0]


def _read_models(models: Sequence[Location], trusted: Sequence[Location]) -> tuple[list[SavedModel], list[Location]]:
    """Returns the models that work on features, and those with a network. Networks are large, so are left unread."""
    on_features, with_network = [], []
    for model in models:
        try:
            use = network_use((model / RECORD).read_bytes())
            if use:
                with_network.append(model)
            if use == "alone":
                continue
            with model.reading() as folder:
                # A cluster's actors take pretrained folders from the storage.
                on_features.append(
                    read_model(folder, trust_code=model in trusted, needs_pretrained=not cluster_address(), joins=False)
                )
        except (InputError, FileNotFoundError):
            continue  # scoring this model reports the fault, and the others go on
    return on_features, with_network


def _cached_or_computed(
    model: Path, storage: Location, settings: Mapping[str, Any], compute: Source, step: AnyStep, inputs: list[Texts]
) -> Mapping[Texts, Output]:
    """Returns a step's outputs, in the trial's precision if those are complete, so that `test` keeps its metrics."""
    for precision in IN_TRIALS:
        if isinstance(step, Step) and step.role in settings.get(precision, ()):
            known = StepCache(storage, replace(step, precision=precision)).read(inputs)
            if len(known) == len(inputs):
                return known
    known = StepCache(storage, step).read(inputs)
    if missing := [texts for texts in inputs if texts not in known]:
        if isinstance(step, Step):
            check_pretrained(step.pretrained, step.role, model / RECORD)
        known.update(compute(step, missing))
    return known


def _in_a_ray_worker() -> bool:
    ray = sys.modules.get("ray")  # it must not be imported outside a session
    return bool(ray and ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE)

"""Judges a saved paraphrase model on any pairs, as its trial judged it on `test`."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from corpora import Corpus, InputError, Pair
from corpora.options import Options
from corpora.pairs import as_pairs
from corpora.saved_model import check_pretrained
from corpora.table import Table
from jobs.cluster.resources import Allocation
from jobs.cluster.session import cluster_address
from jobs.plan.preparation import Preparation
from jobs.store.location import Location
from jobs.task import Scored, Scorer
from jobs.tasks.paraphrase import inference
from jobs.tasks.paraphrase.features.cache import StepCache
from jobs.tasks.paraphrase.features.pool_size import feature_pool, trial_allocation
from jobs.tasks.paraphrase.features.stage import preparing
from jobs.tasks.paraphrase.trial import score_pairs
from jobs.terminal import Display
from paraphrase.features.extraction import InProcess, Source, extract
from paraphrase.features.extractor import IN_TRIALS, Extractor
from paraphrase.features.steps import AnyStep, Output, Step, Texts
from paraphrase.metrics import Metrics, check_all_or_none
from paraphrase.saved import RECORD, SavedModel, network_use, read_model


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
        """First what every pair needs, then the costly features of the pairs in any model's band."""
        check_all_or_none(items, "A further test set")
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
            scored = score_pairs(saved, items, partial(extract, source=source))
        return scored._replace(notes=[*notes, *scored.notes])

    def answers(self, predictions: pa.Table) -> tuple[list[int], list[int]]:
        return predictions["label"].to_pylist(), predictions["gold"].to_pylist()

    def example_answers(self) -> tuple[list[int], list[int]]:
        return [1, 0, 1, 0, 1, 0], [1, 0, 0, 1, 1, 0]


def _read_models(models: Sequence[Location], trusted: Sequence[Location]) -> tuple[list[SavedModel], list[Location]]:
    """Those that work on features, and those with a network. Networks are large, and so are left unread."""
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
    """The trial's features in its own precision serve if they are complete, so that its test set gets its figures."""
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

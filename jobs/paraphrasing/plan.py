"""Expands a paraphrase spec into trials, and computes their features before they start."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from corpora import InputError, Pair, read_pairs
from jobs.attempt import Work
from jobs.cluster.capacity import Capacity
from jobs.datasets import Splits, load_splits
from jobs.display import Display
from jobs.features.stage import ensure_features, load_features
from jobs.inputs import SharedSplit, share_splits
from jobs.paraphrasing.pool_size import feature_pool
from jobs.paraphrasing.spec import ParaphraseSpec
from jobs.paraphrasing.work import ParaphraseWork
from jobs.paths import find_model
from jobs.storage import Location
from jobs.trials import Trial, trial_id
from paraphrase.extractor import Compute, Feature, resolve_extractor
from paraphrase.labels import check_labels
from paraphrase.systems import CHEAP, COSTLY, SYSTEMS, System, band_mistakes, features_of, identity

_COST = {"logistic": 1, "forest": 30, "mlp": 1000, "cascade": 10}  # of one pair
_DISK = 2 * 10**6


class ParaphrasePlan:
    def __init__(self, spec: ParaphraseSpec, spec_folder: Path, capacity: Capacity) -> None:
        self._spec = spec
        self._splits = {
            name: load_splits(name, dataset, spec.limit, spec_folder, read_pairs, needs_dev=False)
            for name, dataset in spec.datasets.items()
        }
        for name, splits in self._splits.items():
            _check_splits(name, splits, spec.evaluate.folds)
        features = features_of(SYSTEMS[name] for name in spec.models)
        find = partial(find_model, spec_folder=spec_folder)
        self._pool = feature_pool(capacity, spec.resources)
        compute = Compute(self._pool.device, spec.int8, exact=spec.recipe == "paper")
        self._notes: list[str] = []
        self._extractor = resolve_extractor(
            features, spec.pretrained, spec.translation, find, compute, self._notes.append
        )
        # The GPUs are for the features. The classifiers are small, and gain nothing from a second core.
        request = spec.resources.model_copy(update={"cpu": spec.resources.cpu or 1, "gpu": 0})
        self.allocation = capacity.allocate(request, workers=1, memory=1)

        self.datasets = {name: splits.description() for name, splits in self._splits.items()}
        self.trials = []
        for model, dataset, seed in product(spec.models, spec.datasets, spec.seeds):
            system, splits = SYSTEMS[model], self._splits[dataset]
            method = identity(system, self._extractor, spec.evaluate, spec.cascade)
            decisive = {"task": "paraphrase", **method, "data": splits.fingerprints, "seed": seed}
            cost = _COST[system.classifier] * len(splits.items["train"])
            self.trials.append(Trial(trial_id(decisive), model, dataset, seed, self._settings(system), cost, _DISK))

    def _settings(self, system: System) -> dict[str, Any]:
        used = self._extractor.only(system.features)
        pretrained = {role: {"name": model.name, "revision": model.revision} for role, model in used.pretrained.items()}
        settings: dict[str, Any] = {"pretrained": pretrained, "evaluate": self._spec.evaluate.model_dump()}
        if used.translation:
            settings["translation"] = used.translation.model_dump(exclude={"max_suspect_rate"})
        if int8 := [step.role for step in used.steps if step.int8]:
            settings["int8"] = int8
        if band_mistakes(system, self._spec.cascade) is not None:
            settings["cascade"] = self._spec.cascade.model_dump()
        return settings

    def store_splits(self, storage: Location) -> None:
        for splits in self._splits.values():
            share_splits(splits, storage)

    def prepare(self, trials: Sequence[Trial], storage: Location, display: Display) -> dict[str, Work]:
        for note in self._notes:
            display.note(note)
        works: dict[str, Work] = {}
        for name in dict.fromkeys(trial.dataset for trial in trials):
            splits = share_splits(self._splits[name], storage)
            own = {trial.id: self._work(trial, splits) for trial in trials if trial.dataset == name}
            self._compute_features(name, list(own.values()), storage, display)
            works |= own
        return works

    def _work(self, trial: Trial, splits: dict[str, SharedSplit[Pair]]) -> ParaphraseWork:
        system = SYSTEMS[trial.model]
        mistakes = band_mistakes(system, self._spec.cascade)
        return ParaphraseWork(
            system, self._extractor.only(system.features), splits, self._spec.evaluate, mistakes, trial.seed
        )

    def _compute_features(self, name: str, works: list[ParaphraseWork], storage: Location, display: Display) -> None:
        """First what every pair needs, then the costly features of the pairs in any cascade's band."""

        def compute(pairs: Sequence[Pair], features: Iterable[Feature]) -> None:
            extractor = self._extractor.only(features)
            for note in ensure_features(pairs, extractor, storage, self._pool, display.count).notes:
                display.note(f"{name}: {note}")

        train, *rest = self._splits[name].items.values()
        others = [pair for split in rest for pair in split]
        banded = [work for work in works if work.mistakes is not None]
        everywhere = [*features_of(work.system for work in works if work.mistakes is None), *(CHEAP if banded else ())]
        compute([*train, *others], everywhere)
        if banded and not set(COSTLY) <= set(everywhere):
            cached = partial(load_features, storage=storage)
            uncertain = {
                id(pair): pair for work in banded for pair in work.cascade().costly_pairs(train, others, cached)
            }
            display.note(f"{name}: {len(uncertain)} of {len(train) + len(others)} pairs lie in a cascade's band")
            compute(list(uncertain.values()), COSTLY)


def _check_splits(name: str, splits: Splits[Pair], folds: int) -> None:
    check_labels(splits.items["train"], folds, f"The train split of {name}")
    for part, pairs in splits.items.items():
        unlabelled = [pair.id for pair in pairs if pair.label is None]
        if 0 < len(unlabelled) < len(pairs):
            raise InputError(
                f"The {part} split of {name} has no label for {len(unlabelled)} of its {len(pairs)} pairs "
                f"(the first has id {unlabelled[0]}). Label all of them or none."
            )

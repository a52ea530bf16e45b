"""Expands a paraphrase spec into trials, and computes their features before they start."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from corpora import Pair
from corpora.pairs import as_pairs
from corpora.user_code import Code, is_code
from jobs.cluster.attempt import Runner
from jobs.cluster.capacity import Capacity
from jobs.cluster.probing import Forecast, Job
from jobs.cluster.shared_models import share
from jobs.planning.datasets import load_splits
from jobs.planning.paths import find_model, find_user_code
from jobs.planning.revisions import stored_revisions
from jobs.spec.points import Point, point_label
from jobs.store.location import Location
from jobs.store.splits import SharedSplit, Splits, share_splits
from jobs.store.trial_files import TrialFiles
from jobs.store.trials import Trial, trial_id
from jobs.tasks.paraphrase.augmenting import AugmentModels, added_pairs, stand_ins
from jobs.tasks.paraphrase.features.pool_size import feature_pool, trial_allocation
from jobs.tasks.paraphrase.features.stage import check_translator, computing, ensure_features, load_features, reading
from jobs.tasks.paraphrase.fine_tuning import FineTuningRunner
from jobs.tasks.paraphrase.forecast import (
    UNKNOWN_BAND,
    MissingFeatures,
    classifier_job,
    classifier_probe,
    fine_tuning_job,
    sample_of,
)
from jobs.tasks.paraphrase.probes import ClassifierProbe, FineTuningProbe
from jobs.tasks.paraphrase.spec import TUNABLE, ParaphraseSpec
from jobs.tasks.paraphrase.trial import FeatureRunner
from jobs.terminal.display import Display
from paraphrase.augmentation.transitive import check_chains
from paraphrase.evaluation.labels import check_all_or_none, check_labels
from paraphrase.features.extractor import Compute, Extractor, Feature, resolve_extractor
from paraphrase.features.own import own_step
from paraphrase.features.precision import in_precision
from paraphrase.systems.cascade import as_scored, stack_width
from paraphrase.systems.catalogue import COSTLY, METHOD_VERSION, System, features_of, identity, system_named
from paraphrase.systems.estimator import try_estimator

_COST = {"logistic": 1, "forest": 30, "mlp": 1000, "cascade": 10, "stack": 20, "fine-tuned": 10**5}  # of one pair
_TIMED_PAIRS = 1024  # that fine-tuning may be timed on
_DISK, _FINE_TUNED_DISK = 2 * 10**6, 5 * 10**8


class ParaphrasePlan:
    checkpoint_size = 0

    def __init__(self, spec: ParaphraseSpec, spec_folder: Path, capacity: Capacity) -> None:
        self._spec = spec
        self.splits = {
            name: load_splits(name, dataset, spec.limit, spec_folder, as_pairs, needs_dev=False)
            for name, dataset in spec.datasets.items()
        }
        for name, splits in self.splits.items():
            _check_splits(name, splits, spec.evaluate.folds)
        own = tuple(own_step(find_user_code(name, spec_folder)) for name in spec.features)
        self._estimators = {name: find_user_code(name, spec_folder) for name in spec.models if is_code(name)}
        features = features_of(system_named(name) for name in spec.models)
        stored = partial(stored_revisions, Location.parse(spec.storage), spec.name)
        self._find = find = cache(partial(find_model, spec_folder=spec_folder, stored=stored))
        self._pool = feature_pool(capacity, spec.resources)
        compute = Compute(self._pool.device, spec.int8, exact=spec.recipe == "paper")
        self._engine_notes: list[str] = []
        in_fp32 = resolve_extractor(
            features, spec.pretrained, spec.translation, find, compute, self._engine_notes.append
        )
        in_fp32 = replace(in_fp32, own=own)
        for code in self._estimators.values():
            try_estimator(code, stack_width(in_fp32), weighted=any(splits.weights for splits in self.splits.values()))
        self._extractor = in_precision(in_fp32, "fp32" if compute.exact else spec.precision, compute.device)
        if "fine-tuned" in spec.models:
            from paraphrase.evaluation.holdout import make_holdout

            for splits, seed in product(self.splits.values(), spec.seeds):
                make_holdout(splits.items["train"], seed)  # too few pairs are refused now
        self._augmenting = AugmentModels(spec, find, compute, self._engine_notes.append)
        if any(spec.at(model, point).augment.transitive for model, point in product(spec.models, spec.corners)):
            for splits in self.splits.values():
                check_chains(splits.items["train"])
        at_once = (
            min(spec.search.points, spec.search.batch) if spec.search and spec.search.points else len(spec.corners)
        )
        fine_tuned = len(spec.datasets) * len(spec.seeds) * at_once if "fine-tuned" in spec.models else 0
        self.allocation = trial_allocation(capacity, spec.resources, fine_tuned)

        self._in_fp32 = in_fp32 if spec.precision == "auto" and self._extractor != in_fp32 else None
        self._reused: set[str] = set()
        for model, point in product(spec.models, spec.corners):
            self._method(system_named(model), self._extractor, spec.at(model, point))  # pins any point's models now

    @property
    def notes(self) -> list[str]:
        if not self._reused:
            return []
        return [
            f"Reusing {len(self._reused)} finished on fp32 features, where a new trial would have fp16 ones. "
            "Set precision=fp32 or precision=fp16 to have all trials alike."
        ]

    def trials_at(self, model: str, point: Point) -> list[Trial]:
        """A trial that has finished on fp32 features stands in for its twin on fp16 ones. Never the other way round."""
        trials, storage = self._trials(model, point, self._extractor), Location.parse(self._spec.storage)
        for place, twin in enumerate(self._trials(model, point, self._in_fp32) if self._in_fp32 else ()):
            if not TrialFiles(storage, trials[place].id).result() and TrialFiles(storage, twin.id).result():
                trials[place] = twin
                self._reused.add(twin.id)
        return trials

    def _trials(self, model: str, point: Point, extractor: Extractor) -> list[Trial]:
        system, trials = system_named(model), []
        method, settings, disk = self._method(system, extractor, self._spec.at(model, point))
        for (dataset, splits), seed in product(self.splits.items(), self._spec.seeds):
            decisive = {"task": "paraphrase", **method, "data": splits.fingerprints}
            cost = _COST[system.classifier] * len(splits.items["train"])
            listed = settings
            if splits.weights:
                decisive["weights"] = splits.weights
                listed = {**settings, "data_weights": [weight for _, weight in splits.weights]}
            trial = Trial(trial_id({**decisive, "seed": seed}), model, dataset, seed, listed, cost, disk)
            trials.append(replace(trial, problem=trial_id(decisive), point=point))
        return trials

    def _method(
        self, system: System, extractor: Extractor, spec: ParaphraseSpec
    ) -> tuple[dict[str, Any], dict[str, Any], int]:
        """What goes into a trial's id, the settings that its result lists, and its bytes on disk."""
        if system.classifier == "fine-tuned":
            encoder = self._find(spec.fine_tuning.encoder)
            tuning = {"fine_tuning": spec.fine_tuning.model_dump(exclude={"encoder"})}
            method = {"method": METHOD_VERSION, "system": system.name, "encoder": encoder.revision, **tuning}
            settings = {"pretrained": {"encoder": {"name": encoder.name, "revision": encoder.revision}}, **tuning}
            disk = _FINE_TUNED_DISK
        else:
            method = identity(system, extractor, spec.evaluate, spec.cascade, self._estimators.get(system.name))
            settings, disk = self._settings(system, extractor, spec), _DISK
        method |= system.in_use(spec.fitting)
        settings |= system.in_use(spec.fitting)
        if augmentation := self._augmenting.augmentation(spec.augment):
            method["augment"] = augmentation.identity
            settings = self._augmenting.listed(spec.augment, settings)
        return method, settings, disk

    def _settings(self, system: System, extractor: Extractor, spec: ParaphraseSpec) -> dict[str, Any]:
        used = extractor.only(system.features)
        pretrained = {role: {"name": model.name, "revision": model.revision} for role, model in used.pretrained.items()}
        settings: dict[str, Any] = {"pretrained": pretrained, "evaluate": spec.evaluate.model_dump()}
        if used.translation:
            settings["translation"] = used.translation.model_dump(exclude={"max_suspect_rate"})
        if int8 := [step.role for step in used.steps if step.int8]:
            settings["int8"] = int8
        if half := [step.role for step in used.steps if step.half]:
            settings["fp16"] = half
        if system.has_band:
            settings["cascade"] = spec.cascade.model_dump()
        if used.own:
            settings["features"] = [_with_digest(step.code) for step in used.own]
        if estimator := self._estimators.get(system.name):
            settings["estimator"] = _with_digest(estimator)
        return settings

    def prepare(self, trials: Sequence[Trial], storage: Location, display: Display) -> dict[str, Runner]:
        for note in dict.fromkeys(self._engine_notes):
            display.note(note)
        needed = features_of(system_named(trial.model) for trial in trials)
        check_translator(self._extractor.only(needed), storage, self._pool)
        runners: dict[str, Runner] = {}
        for name in dict.fromkeys(trial.dataset for trial in trials):
            splits = share_splits(self.splits[name], storage)
            own = {trial.id: self._runner(trial, splits, storage) for trial in trials if trial.dataset == name}
            on_features = [runner for runner in own.values() if isinstance(runner, FeatureRunner)]
            self._compute_features(name, on_features, storage, display)
            runners |= own
        return runners

    def _runner(
        self, trial: Trial, splits: dict[str, SharedSplit[Pair]], storage: Location
    ) -> FeatureRunner | FineTuningRunner:
        system, weights = system_named(trial.model), self.splits[trial.dataset].weights
        spec = self._spec.at(trial.model, trial.point)
        if system.classifier == "fine-tuned":
            encoder = share(self._find(spec.fine_tuning.encoder), storage)
            return FineTuningRunner(encoder, splits, spec.fine_tuning, trial.own_seed, weights)
        extractor, estimator = self._extractor.only(system.features), self._estimators.get(trial.model)
        augmentation = self._augmenting.augmentation(spec.augment)
        return FeatureRunner(
            system,
            extractor,
            splits,
            spec.evaluate,
            spec.cascade,
            trial.own_seed,
            estimator,
            weights,
            spec.fitting,
            augmentation,
        )

    def _compute_features(self, name: str, runners: list[FeatureRunner], storage: Location, display: Display) -> None:
        """First what every pair needs, then the costly features of the pairs in any cascade's band."""

        def compute(pairs: Sequence[Pair], extractor: Extractor) -> None:
            for note in ensure_features(pairs, extractor, storage, self._pool, display.count).notes:
                display.note(f"{name}: {note}")

        train, *rest = self.splits[name].items.values()
        others = [pair for split in rest for pair in split]
        compute([*train, *others], self._extractor.only(_for_every_pair(runners)))
        source = computing(storage, lambda: self._pool, display.count)
        for extractor, added in added_pairs(runners, train, others, source).items():
            compute(added, extractor)
        if banded := _banded(runners):
            uncertain = dict.fromkeys(pair for runner in banded for pair in _in_band(runner, train, others, storage))
            count = len(_either_way(uncertain) & _either_way([*train, *others]))
            display.note(f"{name}: {count} of {len(train) + len(others)} pairs lie in a cascade's band")
            compute(list(uncertain), self._extractor.only(COSTLY, own=False))

    def forecast(
        self,
        trials: Sequence[Trial],
        scorings: Sequence[tuple[Trial, str]],
        tests: Mapping[str, Splits[Pair]],
        storage: Location,
    ) -> Forecast:
        found, missing = Forecast(), MissingFeatures(storage)
        probes: dict[tuple[str, str, str], ClassifierProbe | FineTuningProbe] = {}
        for trial in [*trials, *(trial for trial, _ in scorings)]:
            if _probed(trial) not in probes:
                probes[_probed(trial)] = self._probe(trial, storage)
        for trial in trials:
            probe, sizes = probes[_probed(trial)], self.splits[trial.dataset].record.sizes
            if isinstance(probe, ClassifierProbe):
                added_share = self._spec.at(trial.model, trial.point).augment.share
                found.trials[trial.id] = classifier_job(probe, sizes, added_share)
            else:
                found.trials[trial.id] = fine_tuning_job(probe, sizes)
        for name, splits in self.splits.items():
            train, *rest = splits.items.values()
            others = [pair for split in rest for pair in split]
            own = [trial for trial in trials if trial.dataset == name]
            self._forecast_features(name, own, train, others, found, missing, storage)
        for trial, name in scorings:
            probe, count = probes[_probed(trial)], len(tests[trial.dataset].items[name])
            parts = {"read": count} if isinstance(probe, ClassifierProbe) else {"load": 1, "pair": count}
            found.scorings.append(Job(probe, parts))
        for dataset, name in dict.fromkeys((trial.dataset, name) for trial, name in scorings):
            own = [trial for trial, test in scorings if (trial.dataset, test) == (dataset, name)]
            self._forecast_features(
                f"{dataset} on {name}", own, (), tests[dataset].items[name], found, missing, storage
            )
        found.stages = missing.stages(self._pool)
        return found

    def _probe(self, trial: Trial, storage: Location) -> ClassifierProbe | FineTuningProbe:
        runner, train = self._runner(trial, {}, storage), self.splits[trial.dataset].items["train"]
        if isinstance(runner, FeatureRunner):
            return classifier_probe(replace(runner, weights=(), augmentation=None), train)
        return FineTuningProbe(runner.encoder, sample_of(train, _TIMED_PAIRS), runner.settings)

    def _forecast_features(
        self,
        occasion: str,
        trials: Sequence[Trial],
        train: Sequence[Pair],
        others: Sequence[Pair],
        found: Forecast,
        missing: MissingFeatures,
        storage: Location,
    ) -> None:
        """As `_compute_features` would go about it. `train` is empty for a further test set."""
        on_features = [trial for trial in trials if system_named(trial.model).classifier != "fine-tuned"]
        runners = [own for trial in on_features if isinstance(own := self._runner(trial, {}, storage), FeatureRunner)]
        if not runners:
            return
        is_cached = missing.add(occasion, [*train, *others], self._extractor.only(_for_every_pair(runners)))
        for runner in (runner for runner in runners if runner.augmentation and train):
            if missing.add_asked(f"{occasion}, to augment", partial(runner.augmenter, train, others)):
                (added,) = added_pairs([runner], train, others, reading(storage)).values()
            else:
                added, is_cached = stand_ins(runner, train), False
            is_cached &= missing.add(f"{occasion}, added", added, runner.for_every_pair)
        for runner in _banded(runners):
            if is_known := is_cached and bool(train):
                began = time.monotonic()
                pairs = _in_band(runner, train, others, storage)
                found.driver_seconds += time.monotonic() - began
            else:
                pairs = [
                    as_scored(runner.system.classifier, pair) for pair in [*train, *others, *stand_ins(runner, train)]
                ]
            if (
                not missing.add(f"{occasion}, in a band", pairs, self._extractor.only(COSTLY, own=False))
                and not is_known
            ):
                found.bounds = [UNKNOWN_BAND]


def _for_every_pair(runners: Sequence[FeatureRunner]) -> list[Feature]:
    return [feature for runner in runners for feature in runner.for_every_pair.features]


def _banded(runners: Sequence[FeatureRunner]) -> list[FeatureRunner]:
    """Those whose band needs features of its own."""
    has_all = set(COSTLY) <= set(_for_every_pair(runners))  # but a stack shows some pairs the other way round
    with_a_band = [own for own in runners if own.system.has_band]
    return [own for own in with_a_band if own.system.classifier == "stack" or own.augmentation or not has_all]


def _in_band(runner: FeatureRunner, train: Sequence[Pair], others: Sequence[Pair], storage: Location) -> list[Pair]:
    cascade = runner.cascade(runner.augmenter(train, others, reading(storage)))
    return cascade.costly_pairs(train, others, partial(load_features, storage=storage))


def _either_way(pairs: Iterable[Pair]) -> set[tuple[str, frozenset[str]]]:
    return {(pair.id, frozenset((pair.text1, pair.text2))) for pair in pairs}


def _probed(trial: Trial) -> tuple[str, str, str]:
    """Trials that differ only in their seed or their augmentation are timed by one probe."""
    point = {name: value for name, value in trial.point.items() if TUNABLE.section_of[name] != "augment"}
    return trial.model, trial.dataset, point_label(point)


def _with_digest(code: Code) -> str:
    return f"{code.name}@{code.digest}"


def _check_splits(name: str, splits: Splits[Pair], folds: int) -> None:
    check_labels(splits.items["train"], folds, f"The train split of {name}")
    for part, pairs in splits.items.items():
        check_all_or_none(pairs, f"The {part} split of {name}")

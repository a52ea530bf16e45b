"""Expands a paraphrase spec into trials, and computes their features before they start."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from corpora import InputError, Pair
from corpora.pairs import as_pairs
from corpora.user_code import Code, is_code
from jobs.cluster.job import Runner
from jobs.cluster.resources import Allocation, Capacity
from jobs.plan.datasets import load_splits
from jobs.plan.preparation import Preparation
from jobs.spec.paths import find_model, find_user_code, refuse_temporary_model
from jobs.spec.search import Point
from jobs.store.tables import SharedSplit, Splits, share_splits
from jobs.store.trials import Trial, trial_id
from jobs.task import Planner
from jobs.tasks.paraphrase.augmenting import AugmentModels, added_pairs
from jobs.tasks.paraphrase.bands import in_band, needed_of_every_pair, with_own_band
from jobs.tasks.paraphrase.features.pool_size import feature_pool, trial_allocation
from jobs.tasks.paraphrase.features.stage import check_translator, preparing
from jobs.tasks.paraphrase.fine_tuning import FineTuningRunner
from jobs.tasks.paraphrase.spec import ParaphraseSpec
from jobs.tasks.paraphrase.trial import FeatureRunner
from jobs.tasks.paraphrase.tuned_stack import TunedStackRunner
from jobs.tasks.paraphrase.tuning_plan import Described, TuningPlan
from paraphrase.augment import check_chains
from paraphrase.classifiers import as_scored, stack_width
from paraphrase.estimator import try_estimator
from paraphrase.features.extraction import custom_step, extract
from paraphrase.features.extractor import (
    IN_TRIALS,
    Compute,
    Extractor,
    in_precision,
    resolve_extractor,
    with_encoders_in,
)
from paraphrase.inference import sample_to_check
from paraphrase.metrics import check_all_or_none, check_labels
from paraphrase.systems import COSTLY, METHOD_VERSION, System, features_of, identity, system_named

_COST = {
    "entailment": 1,
    "logistic": 1,
    "forest": 30,
    "mlp": 1000,
    "cascade": 10,
    "stack": 20,
    "fine-tuned": 10**5,
}  # of one pair
_UNKNOWN_BAND = "a cascade's band is unknown until its first features are there, so nearly all pairs count as in it"
_DISK, _FINE_TUNED_DISK = 2 * 10**6, 5 * 10**8
_CHECKPOINT_SIZE = 2  # four copies of the weights that are trained, and a word table is most of a model


class ParaphrasePlanner(Planner):
    def __init__(self, spec: ParaphraseSpec, spec_folder: Path, capacity: Capacity) -> None:
        self._spec = spec
        self.splits = {
            name: load_splits(name, dataset, spec.limit, spec_folder, as_pairs, needs_dev=False)
            for name, dataset in spec.datasets.items()
        }
        for name, splits in self.splits.items():
            _check_splits(name, splits, spec.evaluate.folds)
        find_code = partial(find_user_code, spec_folder=spec_folder, code_files=spec.code_files)
        own = tuple(custom_step(find_code(name)) for name in spec.features)
        self._estimators = {name: find_code(name) for name in spec.models if is_code(name)}
        features = features_of(system_named(name) for name in spec.models)
        if spec.veto and "alignment" in features:
            features += ("veto",)
        self._find = find = cache(partial(find_model, spec_folder=spec_folder))
        self._pool = feature_pool(capacity, spec.resources)
        compute = Compute(self._pool.device, spec.int8, exact=spec.recipe == "paper")
        self._engine_notes: list[str] = []
        in_fp32 = resolve_extractor(
            features, spec.pretrained, spec.translation, find, compute, self._engine_notes.append
        )
        for role, pretrained in in_fp32.pretrained.items():
            refuse_temporary_model(role, pretrained.name)
        in_fp32 = replace(in_fp32, custom=own)
        for code in self._estimators.values():
            try_estimator(code, stack_width(in_fp32), weighted=any(splits.weights for splits in self.splits.values()))
        self._extractor = in_precision(in_fp32, "fp32" if spec.is_exact else spec.precision, compute.device)
        if "fine-tuned" in spec.models:
            from paraphrase.holdout import make_holdout

            for splits, seed in product(self.splits.values(), spec.seeds):
                make_holdout(splits.items["train"], seed)  # too few pairs are refused now
        self._augmenting = AugmentModels(spec, find, compute, self._engine_notes.append)
        if any(spec.at(model, point).augment.transitive for model, point in product(spec.models, spec.corners)):
            for splits in self.splits.values():
                check_chains(splits.items["train"])
        at_once = (
            min(spec.search.points, spec.search.batch) if spec.search and spec.search.points else len(spec.corners)
        )
        fine_tuned = len(spec.datasets) * len(spec.seeds) * at_once * len(spec.fine_tuning_models)
        self._to_fine_tune = trial_allocation(capacity, spec.resources, fine_tuned)
        is_all = spec.models == ["fine-tuned"]
        self.allocation = self._to_fine_tune if is_all else trial_allocation(capacity, spec.resources, 0)
        self.checkpoint_size = _CHECKPOINT_SIZE if fine_tuned else 0
        self._tuning = TuningPlan(self.splits, find)

        for model, point in product(spec.models, spec.corners):
            self._method(system_named(model), self._extractor, spec.at(model, point))  # pins any point's models now

    def allocation_of(self, trial: Trial) -> Allocation:
        settings = self._spec.at(trial.model, trial.point).fine_tuning
        return self._to_fine_tune if self._tuning.fine_tunes(trial, settings) else self.allocation

    def trials_at(self, model: str, point: Point) -> list[Trial]:
        spec = self._spec.at(model, point)
        trials = self._trials(model, point, *self._method(system_named(model), self._extractor, spec))
        return trials if spec.is_exact else list(map(_lowered, trials))

    def _trials(self, model: str, point: Point, method: dict[str, Any], settings: dict[str, Any]) -> list[Trial]:
        system, tuning, trials = system_named(model), self._spec.at(model, point).fine_tuning, []
        may_fine_tune = system.may_fine_tune(tuning)
        disk = _FINE_TUNED_DISK if may_fine_tune else _DISK
        for (dataset, splits), seed in product(self.splits.items(), self._spec.seeds):
            decisive = {"task": "paraphrase", **method, "data": splits.fingerprints}
            cost = _COST["fine-tuned" if may_fine_tune else system.classifier] * len(splits.items["train"])
            listed = settings
            if may_fine_tune and (pretraining := self._tuning.pretraining(dataset, tuning)):
                decisive["pretrain"] = pretraining
                listed = {**listed, "pretrain": pretraining}
            if splits.weights:
                decisive["weights"] = splits.weights
                listed = {**listed, "data_weights": [weight for _, weight in splits.weights]}
            trial = Trial(trial_id({**decisive, "seed": seed}), model, dataset, seed, listed, cost, disk)
            trials.append(replace(trial, problem=trial_id(decisive), point=point))
        return trials

    def _method(self, system: System, extractor: Extractor, spec: ParaphraseSpec) -> Described:
        method: dict[str, Any] = {"method": METHOD_VERSION, "system": system.name}
        settings: dict[str, Any] = {"pretrained": {}}
        if system.classifier != "fine-tuned":
            method = identity(system, extractor, spec.evaluate, spec.cascade, self._estimators.get(system.name))
            settings = self._settings(system, extractor, spec)
        if system.may_fine_tune(spec.fine_tuning):
            decisive, listed = self._tuning.described(system, spec.fine_tuning)
            method |= decisive
            settings |= {**listed, "pretrained": settings["pretrained"] | listed["pretrained"]}
        method |= system.in_use(spec.fitting_of(system.name))
        settings |= system.in_use(spec.fitting_of(system.name))
        if augmentation := self._augmenting.augmentation(spec.augment):
            method["augment"] = augmentation.identity
            settings = self._augmenting.listed(spec.augment, settings)
        return method, settings

    def _settings(self, system: System, extractor: Extractor, spec: ParaphraseSpec) -> dict[str, Any]:
        used = extractor.only(system.features)
        pretrained = {role: {"name": model.name, "revision": model.revision} for role, model in used.pretrained.items()}
        settings: dict[str, Any] = {"pretrained": pretrained, "evaluate": spec.evaluate.model_dump()}
        if used.translation:
            settings["translation"] = used.translation.model_dump(exclude={"max_suspect_rate"})
        if prefixes := {step.role: step.prefix for step in used.steps if step.prefix is not None}:
            settings["prefix"] = prefixes
        if int8 := [step.role for step in used.steps if step.int8]:
            settings["int8"] = int8
        for precision in IN_TRIALS:
            if roles := [step.role for step in used.steps if step.precision == precision]:
                settings[precision] = roles
        if system.has_band:
            settings["cascade"] = spec.cascade.model_dump()
        if used.custom:
            settings["features"] = [_with_digest(step.code) for step in used.custom]
        if estimator := self._estimators.get(system.name):
            settings["estimator"] = _with_digest(estimator)
        return settings

    def prepare(self, trials: Sequence[Trial], preparation: Preparation) -> dict[str, Runner]:
        storage = preparation.storage
        for note in dict.fromkeys(self._engine_notes):
            preparation.display.note(note)
        needed = features_of(system_named(trial.model) for trial in trials)
        check_translator(self._extractor.only(needed), preparation, self._pool)
        runners: dict[str, Runner] = {}
        for name in dict.fromkeys(trial.dataset for trial in trials):
            splits = share_splits(self.splits[name], storage)
            own = [(trial, self._runner(trial, splits)) for trial in trials if trial.dataset == name]
            self._compute_features(name, [runner for _, runner in own], preparation)
            runners |= {trial.id: self._with_tuning(trial, runner, preparation) for trial, runner in own}
        return runners

    def _with_tuning(self, trial: Trial, plain: FeatureRunner, preparation: Preparation) -> Runner:
        spec, storage = self._spec.at(trial.model, trial.point), preparation.storage
        if not plain.system.may_fine_tune(spec.fine_tuning):
            return plain
        if plain.system.classifier != "fine-tuned":
            self._tuning.look_at(trial.dataset, plain, spec.seeds, storage)
            if why_not := self._tuning.why_not(trial.dataset, spec.fine_tuning):
                return replace(plain, notes=(why_not,))
        if spec.fine_tuning.epochs > spec.fine_tuning.patience + 1:
            preparation.may_do_less("fine-tuning may stop early, and counts with all of its epochs")
        tuning = self._tuning.tuning(trial.dataset, spec, storage, exact=plain.exact)
        if plain.system.classifier == "fine-tuned":
            return FineTuningRunner(tuning, plain.splits, plain.seed, plain.weights, spec.threshold, plain.augmentation)
        preparation.may_do_less(
            "a stack may do without a fine-tuned score, and counts as training all three of its networks"
        )
        return TunedStackRunner(plain, tuning)

    def _runner(self, trial: Trial, splits: dict[str, SharedSplit[Pair]]) -> FeatureRunner:
        """Without any fine-tuning. That of `fine-tuned` has no features, and serves only for its augmentation."""
        system, weights = system_named(trial.model), self.splits[trial.dataset].weights
        spec = self._spec.at(trial.model, trial.point)
        extractor, estimator = self._extractor.only(system.features), self._estimators.get(trial.model)
        augmentation = self._augmenting.augmentation(spec.augment)
        return FeatureRunner(
            system,
            extractor,
            splits,
            spec.evaluate.model_copy(update={"curve_step": None}) if trial.model == "entailment" else spec.evaluate,
            spec.cascade,
            trial.own_seed,
            estimator,
            weights,
            spec.fitting_of(trial.model),
            augmentation,
            exact=spec.is_exact,
        )

    def _compute_features(self, name: str, runners: list[FeatureRunner], preparation: Preparation) -> None:
        """First what every pair needs, then the costly features in any band, then those that check int8."""
        storage, display, source = preparation.storage, preparation.display, preparing(preparation, self._pool)

        def say(note: str) -> None:
            if not preparation.estimate:  # whose features may be stand-ins
                display.note(f"{name}: {note}")

        def compute(pairs: Sequence[Pair], extractor: Extractor) -> None:
            for note in extract(pairs, extractor, source).notes:
                say(note)

        train, *rest = self.splits[name].items.values()
        others = [pair for split in rest for pair in split]
        compute([*train, *others], self._extractor.only(needed_of_every_pair(runners)))
        for runner in runners:
            if not runner.system.features:
                runner.augmenter(train, others, source)  # which caches its translations and embeddings
        on_features = [runner for runner in runners if runner.system.features]
        for extractor, added in added_pairs(on_features, train, others, source).items():
            compute(added, extractor)
        if banded := with_own_band(runners):
            uncertain = dict.fromkeys(pair for runner in banded for pair in in_band(runner, train, others, storage))
            count = len(_either_way(uncertain) & _either_way([*train, *others]))
            say(f"{count} of {len(train) + len(others)} pairs lie in a cascade's band")
            if preparation.estimate and preparation.estimate.has_stand_ins:
                preparation.may_do_less(_UNKNOWN_BAND)
            compute(list(uncertain), self._extractor.only(COSTLY, custom=False))
        checked = features_of(runner.system for runner in runners if not (runner.exact or runner.system.has_band))
        if checked and (sample := sample_to_check(train, self.splits[name].items.get("dev", ()))):
            in_int8 = with_encoders_in(self._extractor.only(checked, custom=False), "int8")
            extract(sample.pairs, in_int8, source)

    def prepare_scoring(self, trials: Sequence[Trial], items: Sequence[Pair], preparation: Preparation) -> None:
        runners, source = [self._runner(trial, {}) for trial in trials], preparing(preparation, self._pool)
        extract(items, self._extractor.only(needed_of_every_pair(runners)), source)
        for runner in with_own_band(runners):
            preparation.may_do_less(_UNKNOWN_BAND)
            shown = [as_scored(runner.system.classifier, pair) for pair in items]
            extract(shown, self._extractor.only(COSTLY, custom=False), source)


def _lowered(exact: Trial) -> Trial:
    """Its twin that may train in bf16 on a CPU, validate in half precision on a GPU, and save a model for int8."""
    return replace(exact, id=trial_id({"lowered": exact.id}))


def _either_way(pairs: Iterable[Pair]) -> set[tuple[str, frozenset[str]]]:
    return {(pair.id, frozenset((pair.text1, pair.text2))) for pair in pairs}


def _with_digest(code: Code) -> str:
    return f"{code.name}@{code.digest}"


def _check_splits(name: str, splits: Splits[Pair], folds: int) -> None:
    check_labels(splits.items["train"], folds, f"The train split of {name}")
    if splits.pretrain and any(pair.label is None for pair in splits.pretrain.items["train"]):
        raise InputError(f"The pretrain split of {name} has pairs without a label. Fine-tuning needs one on each.")
    for part, pairs in splits.items.items():
        check_all_or_none(pairs, f"The {part} split of {name}")

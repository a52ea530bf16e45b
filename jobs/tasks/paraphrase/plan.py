"""Expands a paraphrase spec into trials, and computes their features before they start."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

from corpora import InputError, Pair
from corpora.pairs import as_pairs
from corpora.user_code import is_code
from jobs.cluster.job import Runner
from jobs.cluster.resources import Allocation, Capacity
from jobs.cluster.shared_models import share
from jobs.plan.datasets import load_splits
from jobs.plan.preparation import Preparation
from jobs.spec.paths import find_model, find_user_code, refuse_temporary_model
from jobs.spec.search import Point
from jobs.store.tables import Splits, share_splits
from jobs.store.trials import Trial, trial_id
from jobs.task import Planner
from jobs.tasks.paraphrase.cache import reading
from jobs.tasks.paraphrase.features import check_translator, feature_pool, preparing
from jobs.tasks.paraphrase.runners import FineTuning, TrialRunner, as_dataset, trial_allocation
from jobs.tasks.paraphrase.spec import ParaphraseSpec
from paraphrase.augment import check_chains, resolve_augmentation
from paraphrase.classifiers import as_scored, stack_width
from paraphrase.estimator import try_estimator
from paraphrase.features.extraction import custom_step, extract
from paraphrase.features.extractor import Compute, Extractor, in_precision, resolve_extractor
from paraphrase.metrics import check_all_or_none, check_labels
from paraphrase.systems import COSTLY, TrialConfig, features_of, system_named

# The relative time that a classifier takes for a pair
_COST = {"entailment": 1, "logistic": 1, "forest": 30, "mlp": 1000, "cascade": 10, "stack": 20, "fine-tuned": 10**5}
_DISK, _FINE_TUNED_DISK = 2 * 10**6, 5 * 10**8
_CHECKPOINT_SIZE = 2  # four copies of the weights that are trained, and a word table is most of a model
_UNKNOWN_BAND = "a cascade's band is unknown until its first features are there, so nearly all pairs count as in it"


class ParaphrasePlanner(Planner):
    def __init__(self, spec: ParaphraseSpec, spec_folder: Path, capacity: Capacity) -> None:
        self._spec = spec
        self.splits = {
            name: load_splits(name, dataset, spec.limit, spec_folder, as_pairs, needs_dev=False)
            for name, dataset in spec.datasets.items()
        }
        for name, splits in self.splits.items():
            _check_splits(name, splits, spec)
        self._find = cache(partial(find_model, spec_folder=spec_folder))
        self._pool = feature_pool(capacity, spec.resources)
        self._compute = Compute(self._pool.device, spec.int8, exact=spec.recipe == "paper")
        self._engine_notes: list[str] = []
        find_code = partial(find_user_code, spec_folder=spec_folder, code_files=spec.code_files)
        custom = tuple(custom_step(find_code(name)) for name in spec.features)
        self._estimators = {name: find_code(name) for name in spec.models if is_code(name)}
        self._extractor = replace(self._resolve_extractor(), custom=custom)
        is_weighted = any(splits.weights for splits in self.splits.values())
        for code in self._estimators.values():
            try_estimator(code, stack_width(self._extractor), weighted=is_weighted)
        for model, point in product(spec.models, spec.corners):
            self._config(model, point)  # pins any point's models now

        search = spec.search
        at_once = min(search.points, search.batch) if search and search.points else len(spec.corners)
        fine_tuned = len(spec.datasets) * len(spec.seeds) * at_once * len(spec.fine_tuning_models)
        self._to_fine_tune = trial_allocation(capacity, spec.resources, fine_tuned)
        is_all = spec.models == ["fine-tuned"]
        self.allocation = self._to_fine_tune if is_all else trial_allocation(capacity, spec.resources, 0)
        self.checkpoint_size = _CHECKPOINT_SIZE if fine_tuned else 0
        self._why_not_fine_tune: dict[tuple[str, float], str | None] = {}  # a stack, by data set and `stack_below`

    def _resolve_extractor(self) -> Extractor:
        """Returns the extractor of all the systems' built-in features."""
        spec = self._spec
        features = features_of(map(system_named, spec.models))
        if spec.veto and "alignment" in features:
            features += ("veto",)
        extractor = resolve_extractor(
            features, spec.pretrained, spec.translation, self._find, self._compute, self._engine_notes.append
        )
        for role, pretrained in extractor.pretrained.items():
            refuse_temporary_model(role, pretrained.name)
        return in_precision(extractor, "fp32" if spec.is_exact else spec.precision, self._compute.device)

    def _config(self, model: str, point: Point, seed: int = 0) -> TrialConfig:
        system, spec = system_named(model), self._spec.at(model, point)
        models = spec.pretrained, spec.translation, spec.back_translation
        return TrialConfig(
            system=system,
            extractor=self._extractor.only(system.features),
            seed=seed,
            evaluation=spec.evaluate,
            classifier=spec.classifier,
            threshold=spec.threshold_of(model),
            cascade=spec.cascade,
            estimator=self._estimators.get(model),
            encoder=self._find(spec.fine_tuning.encoder) if system.may_fine_tune(spec.fine_tuning) else None,
            fine_tuning=spec.fine_tuning,
            augmentation=resolve_augmentation(
                spec.augment, *models, self._find, self._compute, self._engine_notes.append
            ),
            exact=spec.is_exact,
        )

    def trials_at(self, model: str, point: Point) -> list[Trial]:
        config, trials = self._config(model, point), []
        for (dataset, splits), seed in product(self.splits.items(), self._spec.seeds):
            identity, params = {"task": "paraphrase", **config.identity, "data": splits.fingerprints}, config.params
            if config.encoder and splits.pretrain and (passes := config.fine_tuning.pretrain_epochs):
                pairs, fingerprint = splits.pretrain.items["train"], splits.pretrain.fingerprints["train"]
                identity["pretrain"] = params["pretrain"] = {"items": len(pairs), "data": fingerprint, "passes": passes}
            if splits.weights:
                identity["weights"], params["data_weights"] = splits.weights, [weight for _, weight in splits.weights]
            key = trial_id({**identity, "seed": seed})
            if not config.exact:  # it may train in bf16, validate in half precision, and save a model for int8
                key = trial_id({"lowered": key})
            cost = _COST["fine-tuned" if config.encoder else config.system.classifier] * len(splits.items["train"])
            disk = _FINE_TUNED_DISK if config.encoder else _DISK
            trials.append(Trial(key, model, dataset, seed, params, cost, disk, problem=trial_id(identity), point=point))
        return trials

    def allocation_of(self, trial: Trial) -> Allocation:
        system, settings = system_named(trial.model), self._spec.at(trial.model, trial.point).fine_tuning
        does_without = system.features and self._why_not_fine_tune.get((trial.dataset, settings.stack_below))
        return self._to_fine_tune if system.may_fine_tune(settings) and not does_without else self.allocation

    def prepare(self, trials: Sequence[Trial], preparation: Preparation) -> dict[str, Runner]:
        for note in dict.fromkeys(self._engine_notes):
            preparation.display.note(note)
        needed = features_of(system_named(trial.model) for trial in trials)
        check_translator(self._extractor.only(needed), preparation, self._pool)
        runners: dict[str, Runner] = {}
        for dataset in dict.fromkeys(trial.dataset for trial in trials):
            configs = {
                trial.id: self._config(trial.model, trial.point, trial.own_seed)
                for trial in trials
                if trial.dataset == dataset
            }
            splits = share_splits(self.splits[dataset], preparation.storage)
            self._compute_features(dataset, list(configs.values()), preparation)
            for key, config in configs.items():
                runner = TrialRunner(config, splits, self.splits[dataset].weights)
                runners[key] = self._with_fine_tuning(runner, dataset, preparation)
        return runners

    def _compute_features(self, dataset: str, configs: list[TrialConfig], preparation: Preparation) -> None:
        from paraphrase.trial import compute_features

        def on_note(note: str) -> None:
            if not preparation.estimate:  # whose features may be stand-ins
                preparation.display.note(f"{dataset}: {note}")

        def on_band() -> None:
            if preparation.estimate and preparation.estimate.has_stand_ins:
                preparation.may_do_less(_UNKNOWN_BAND)

        data = as_dataset(self.splits[dataset].items, self.splits[dataset].weights)
        compute_features(configs, self._extractor, data, preparing(preparation, self._pool), on_note, on_band)

    def _with_fine_tuning(self, runner: TrialRunner, dataset: str, preparation: Preparation) -> TrialRunner:
        """Returns the runner with what its networks need in the storage, or with a note on why a stack has none."""
        from paraphrase.trial import why_not_fine_tune

        spec, config, splits, storage = self._spec, runner.config, self.splits[dataset], preparation.storage
        if config.encoder is None:
            return runner
        settings = config.fine_tuning
        if config.system.features:
            if (key := (dataset, settings.stack_below)) not in self._why_not_fine_tune:
                data = as_dataset(splits.items, splits.weights)
                self._why_not_fine_tune[key] = why_not_fine_tune(config, data, spec.seeds, reading(storage))
            if note := self._why_not_fine_tune[key]:
                return replace(runner, config=replace(config, encoder=None), notes=(note,))
            preparation.may_do_less(
                "a stack may do without a fine-tuned score, and counts as training all three of its networks"
            )
        if settings.epochs > settings.patience + 1:
            preparation.may_do_less("fine-tuning may stop early, and counts with all of its epochs")
        pretrain = (
            share_splits(splits.pretrain, storage)["train"] if splits.pretrain and settings.pretrain_epochs else None
        )
        tuning = FineTuning(
            share(config.encoder, storage), pretrain, spec.checkpoint_seconds, spec.resources.cuda_graphs
        )
        return replace(runner, fine_tuning=tuning)

    def prepare_scoring(self, trials: Sequence[Trial], items: Sequence[Pair], preparation: Preparation) -> None:
        from paraphrase.trial import of_every_pair, with_own_band

        configs, source = (
            [self._config(trial.model, trial.point) for trial in trials],
            preparing(preparation, self._pool),
        )
        extract(items, self._extractor.only(of_every_pair(configs)), source)
        for config in with_own_band(configs):
            preparation.may_do_less(_UNKNOWN_BAND)
            shown = [as_scored(config.system.classifier, pair) for pair in items]
            extract(shown, self._extractor.only(COSTLY, custom=False), source)


def _check_splits(name: str, splits: Splits[Pair], spec: ParaphraseSpec) -> None:
    """Refuses data that any trial would fail on."""
    check_labels(splits.items["train"], spec.evaluate.folds, f"The train split of {name}")
    if splits.pretrain and any(pair.label is None for pair in splits.pretrain.items["train"]):
        raise InputError(f"The pretrain split of {name} has pairs without a label. Fine-tuning needs one on each.")
    for part, pairs in splits.items.items():
        check_all_or_none(pairs, f"The {part} split of {name}")
    if "fine-tuned" in spec.models:
        from paraphrase.folds import make_holdouts

        for seed in spec.seeds:
            make_holdouts(splits.items["train"], seed)
    if any(spec.at(model, point).augment.transitive for model, point in product(spec.models, spec.corners)):
        check_chains(splits.items["train"])

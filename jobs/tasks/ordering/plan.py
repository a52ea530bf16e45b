"""Expands an ordering spec into trials, with their pretrainings and ensembles, and those into runners."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from coherence.augment import documents_per_epoch, planned_epochs, planned_steps, weighted
from coherence.encoders import encoder_size, starts_trained
from coherence.saved import check_network, read_record
from coherence.settings import (
    ENCODERS,
    GAIN_BY_SENTENCE_POSITIONS,
    METHOD_VERSION,
    METHODS,
    NO_CODE,
    OURS,
    TUNED_ENCODERS,
    CustomCode,
    Settings,
    TrialConfig,
    check_positions,
    pretraining_settings,
)
from corpora import Document
from corpora.pretrained import Pretrained, read_config
from encoder_kit.precision import resolve_precision, without_bf16
from jobs.cluster.job import Runner
from jobs.cluster.resources import Allocation, Capacity
from jobs.cluster.session import cluster_address
from jobs.cluster.shared_models import share
from jobs.plan.datasets import load_splits
from jobs.plan.preparation import Preparation
from jobs.spec.paths import find_model, find_user_code, model_folder
from jobs.spec.search import Point
from jobs.store.tables import SharedSplit, Splits, share_splits
from jobs.store.trials import TRAINED_START, Trial, trial_id
from jobs.task import Planner
from jobs.tasks.ordering.runners import EnsembleRunner, OrderingRunner
from jobs.tasks.ordering.scorer import as_orderable
from jobs.tasks.ordering.spec import TUNABLE, OrderingSpec


class OrderingPlanner(Planner):
    checkpoint_size = 4  # the weights, the best ones so far, and Adam's two moments

    def __init__(self, spec: OrderingSpec, spec_folder: Path, capacity: Capacity) -> None:
        self._spec, self._capacity = spec, capacity
        self.splits = {
            name: load_splits(name, dataset, spec.limit, spec_folder, as_orderable, needs_dev=True)
            for name, dataset in spec.datasets.items()
        }
        self._encoders = {name: _pin_encoder(name, spec, spec_folder) for name in spec.models}
        self._trained = {name for name, encoder in self._encoders.items() if starts_trained(encoder)}
        for name, encoder in self._encoders.items():
            spec.add_model_defaults(name, _model_defaults(spec, encoder, is_trained=name in self._trained))
        self._sizes = {name: encoder_size(encoder, spec.method) for name, encoder in self._encoders.items()}
        corners = spec.search.corners() if spec.search else [{}]
        at_once = min(spec.search.points, spec.search.batch) if spec.search and spec.search.points else len(corners)
        self._training_memory = max(size.training_memory for size in self._sizes.values())
        workers = len(spec.models) * len(spec.datasets) * len(spec.seeds) * at_once
        self.allocation = capacity.allocate(spec.resources, workers=workers, memory=self._training_memory)
        # Each module is read once, so that an edit during a run changes none of its trials.
        self._find_code = cache(partial(find_user_code, spec_folder=spec_folder, code_files=spec.code_files))
        self._validate_code = cache(_validate_code)
        self._pretrainings: dict[str, tuple[Settings, Splits[Document]]] = {}  # by id
        self._characters: dict[Hashable, float] = {}

        cases = [(model, self._settings(model, corner)) for model, corner in product(spec.models, corners)]
        self.notes = list(dict.fromkeys(note for case in cases for note in self._check(*case)))
        if not any(settings.train.pretrain_epochs for _, settings in cases):
            self.splits = {name: replace(splits, pretrain=None) for name, splits in self.splits.items()}
        if spec.train.pretrain_epochs > 1 and not any(splits.pretrain for splits in self.splits.values()):
            self.notes.append("train.pretrain_epochs changes nothing, because no data set has `pretrain`.")

    def _settings(self, model: str, point: Point) -> Settings:
        settings = TUNABLE.at(self._spec.settings, {**self._spec.per_model.get(model, {}), **point})
        precision = resolve_precision(settings.train.precision, self.allocation.device, self._spec.recipe)
        if self._why_no_intruder_head(model, settings):
            settings = TUNABLE.at(settings, {"intruder_head": False})
        return TUNABLE.at(settings, {"precision": precision})

    def _why_no_intruder_head(self, model: str, settings: Settings) -> str | None:
        """Returns the setting under which a new intruder head would stay random, or None."""
        if model in self._trained:
            return None
        if settings.train.batch_size == 1:  # it learns from the other documents of a batch
            return "train.batch_size=1"
        pretrains = settings.train.pretrain_epochs and any(splits.pretrain for splits in self.splits.values())
        return None if settings.train.max_epochs or pretrains else "train.max_epochs=0"

    def _code(self, settings: Settings) -> CustomCode:
        return CustomCode.named_by(settings, self._find_code)

    def _check(self, model: str, settings: Settings) -> Iterator[str]:
        """Refuses settings that can't work with this model, and yields what the user should know of others."""
        network, code = settings.network, self._code(settings)
        if settings.train.precision == "bf16" and self.allocation.device == "cpu" and not cluster_address():
            _require_bf16()
        if network.positions == "sentence":
            check_positions(network, read_config(self._encoders[model])["model_type"])
            if self._spec.search and "reshuffle" in self._spec.search.space:
                yield (
                    f"{model} has network.positions=sentence, and so can't see a shuffle: a reshuffled document is "
                    "only a second pass. To search over reshuffling itself, set network.positions=document."
                )
        if self._spec.network.intruder_head and (reason := self._why_no_intruder_head(model, settings)):
            yield f"With {reason}, an intruder head would learn nothing. So there is none, and `intruder` is null."
        if model in self._trained:
            folder = Path(self._encoders[model].name)
            check_network(folder, network, settings.method, settings.rival)
            # The spec's limit replaces the saved one. That is easily missed where an alias had set the latter.
            if network.max_tokens < (saved := read_record(folder).network.max_tokens):
                yield (
                    f"{folder} was saved with network.max_tokens={saved}, and this run has {network.max_tokens}. "
                    f"Set {saved} to keep its context."
                )
        if code != NO_CODE:
            self._validate_code(code, self._sizes[model].width, network.hidden_size)
        if code.loss and network.head == "pairs":
            yield (
                f"With the pair head, {settings.train.loss} is averaged with that head's own loss. "
                "To train on it alone, set network.head=scalar."
            )

    def trials_at(self, model: str, point: Point) -> list[Trial]:
        settings, trials = self._settings(model, point), []
        for dataset, splits in self.splits.items():
            seeds = self._seeds(model, dataset, point, settings)
            trials += seeds
            if self._spec.ensemble:
                trials.append(_ensemble_of(seeds, self._cost(model, splits, examples=0)))
        return trials

    def _seeds(self, model: str, dataset: str, point: Point, settings: Settings) -> list[Trial]:
        encoder, disk, splits = self._encoders[model], self._sizes[model].disk, self.splits[dataset]
        params = {**settings.in_use(), "pretrained": {"encoder": {"name": encoder.name, "revision": encoder.revision}}}
        params |= self._optional_params(model, dataset, settings)
        key = self._cache_key(model, dataset, settings)
        steps = planned_steps(_epoch_documents(splits), settings)
        cost = self._cost(model, splits, settings.train.batch_size * steps)
        # A stored search finds its proposals by the problem, in which `auto` stands as the device's other precision.
        fixed = {"precision": without_bf16(self.allocation.device)} if settings.train.precision == "auto" else {}
        problem = trial_id(self._cache_key(model, dataset, TUNABLE.at(settings, fixed)))
        trials = []
        for seed in self._spec.seeds:
            trial = Trial(trial_id({**key, "seed": seed}), model, dataset, seed, params, cost, disk, steps)
            trial = replace(trial, point=point, problem=problem)
            if "pretrain" in key:
                trial = replace(trial, parent=self._pretraining_of(trial, pretraining_settings(settings), key))
            trials.append(trial)
        return trials

    def _pretraining_of(self, trial: Trial, settings: Settings, trial_key: Mapping[str, Any]) -> Trial:
        """Returns the job before a trial. Its id leaves out what comes after it, so that trials can share it."""
        whole = self.splits[trial.dataset]
        assert whole.pretrain
        items = {**whole.pretrain.items, "dev": whole.items["dev"]}
        splits = Splits(items, {**whole.pretrain.fingerprints, "dev": whole.fingerprints["dev"]}, ())
        key = {name: value for name, value in trial_key.items() if name not in ("data", "data_weights", "own_code")}
        key["settings"] = {section: values for section, values in settings.in_use().items() if section != "evaluate"}
        job_id = trial_id({**key, "own_code": self._code(settings).digests, "seed": trial.seed})
        self._pretrainings[job_id] = settings, splits
        steps = planned_steps(_epoch_documents(splits), settings)
        cost = self._cost(trial.model, splits, settings.train.batch_size * steps)
        name = f"{trial.dataset} pretraining"
        return Trial(job_id, trial.model, name, trial.seed, {}, cost, trial.disk, steps, point=trial.point)

    def _cost(self, model: str, splits: Splits[Document], examples: int) -> float:
        """Returns a measure of the running time. Without training, scoring is all the work, at a third of the cost."""
        key = splits.fingerprints["train"], splits.weights
        if key not in self._characters:
            self._characters[key] = _characters_per_document(splits, METHODS[self._spec.method].reads_pairs)
        scored = sum(len(items) for name, items in splits.items.items() if name != "train")
        return self._sizes[model].layer_weights * self._characters[key] * (examples or scored / 3)

    def _cache_key(self, model: str, dataset: str, settings: Settings) -> dict[str, Any]:
        """Returns all that goes into a trial's id, but for the seed."""
        # Under auto, all GPUs share their trials, and so do all CPUs.
        is_up_to_a_cpu = settings.train.precision == "auto" and self.allocation.device == "cpu"
        code = self._code(settings)
        # Earlier releases replayed such code with its Python state frozen, so their trials must not be reused.
        records_code = self.allocation.device != "cpu" and self._spec.resources.cuda_graphs and (code.loss or code.head)
        return {
            "task": "ordering",
            "method": METHOD_VERSION,
            "settings": settings.in_use(),
            "encoder": self._encoders[model].revision,
            "data": self.splits[dataset].fingerprints,
            **({"device": "cpu"} if is_up_to_a_cpu else {}),
            **({"recorded_code": 2} if records_code else {}),
            **self._optional_params(model, dataset, settings),
        }

    def _optional_params(self, model: str, dataset: str, settings: Settings) -> dict[str, Any]:
        """Returns what is in the cache key and the params of only the trials that have it."""
        used: dict[str, Any] = dict(TRAINED_START) if model in self._trained else {}
        if digests := self._code(settings).digests:
            used["own_code"] = digests
        if weights := self.splits[dataset].weights:
            used["data_weights"] = {
                "documents": [count for count, _ in weights],
                "weights": [weight for _, weight in weights],
            }
        if (pretrain := self.splits[dataset].pretrain) and (passes := settings.train.pretrain_epochs):
            items, data = len(pretrain.items["train"]), pretrain.fingerprints["train"]
            used["pretrain"] = {"items": items, "data": data, "passes": passes}
        return used

    def allocation_of(self, trial: Trial) -> Allocation:
        """Returns what the trial takes. An ensemble's weights can take more memory than training one member."""
        joined = max(size.scoring_memory(len(trial.members)) for size in self._sizes.values())
        if not trial.members or joined <= self._training_memory:
            return self.allocation
        ensembles = len(self._spec.models) * len(self._spec.datasets)
        return self._capacity.allocate(self._spec.resources, workers=ensembles, memory=joined)

    def prepare(self, trials: Sequence[Trial], preparation: Preparation) -> dict[str, Runner]:
        spec, storage = self._spec, preparation.storage
        encoder = cache(lambda model: share(self._encoders[model], storage))
        shared: dict[str, dict[str, SharedSplit[Document]]] = {}
        runners: dict[str, Runner] = {}
        for trial in trials:
            if trial.id in self._pretrainings:
                settings, splits = self._pretrainings[trial.id]
            else:
                settings, splits = self._settings(trial.base_model, trial.point), self.splits[trial.dataset]
            if trial.dataset not in shared:
                shared[trial.dataset] = share_splits(splits, storage)
            data, exact = shared[trial.dataset], spec.recipe == "paper" or settings.train.precision == "fp32"
            config = TrialConfig(settings, trial.seed or 0, self._code(settings), exact, spec.resources.cuda_graphs)
            if trial.members:
                members = {member.id: member.own_seed for member in trial.members}
                runners[trial.id] = EnsembleRunner(members, self._encoders[trial.base_model].revision, data, config)
                continue
            if planned_epochs(_epoch_documents(splits), settings) > settings.train.patience + 1:
                preparation.may_do_less("early stopping may end training sooner")
            parent = trial.parent.id if trial.parent else None
            runners[trial.id] = OrderingRunner(
                encoder(trial.model), data, config, spec.checkpoint_seconds, trial.stop, splits.weights, parent
            )
        return runners


def _ensemble_of(seeds: Sequence[Trial], scoring_cost: float) -> Trial:
    """Returns the trial that joins a row's seeds. `scoring_cost` is that of one seed's model on dev and test."""
    members = sorted(seeds, key=lambda trial: trial.id)
    first, job_id = members[0], trial_id({"ensemble": [trial.id for trial in members]})
    return replace(
        first,
        id=job_id,
        problem=job_id,
        model=f"{first.model.rstrip('/')} ensemble",
        seed=None,
        settings={**first.settings, "ensemble": {"seeds": sorted(trial.own_seed for trial in members)}},
        cost=len(members) * scoring_cost,
        disk=len(members) * first.disk,
        steps=0,
        parent=None,
        members=members,
    )


def _pin_encoder(name: str, spec: OrderingSpec, spec_folder: Path) -> Pretrained:
    """Returns the pinned encoder. An alias's defaults go into `per_model`, so the stored spec says what was run."""
    source = ENCODERS.get(name, name)
    if name in TUNED_ENCODERS and not model_folder(name, spec_folder):
        source = TUNED_ENCODERS[name].hub_id
        if spec.recipe != "paper":
            spec.add_model_defaults(name, TUNED_ENCODERS[name].defaults)
    return find_model(source, spec_folder)


def _model_defaults(spec: OrderingSpec, encoder: Pretrained, *, is_trained: bool) -> Point:
    """Returns the settings that follow from the model unless the spec gives them. A trained one keeps its own."""
    if spec.method != OURS:
        return {}
    if is_trained:
        saved = read_record(Path(encoder.name)).network
        own = {"positions": saved.positions, "intruder_head": saved.intruder_head}
        return {name: value for name, value in own.items() if value != getattr(spec.network, name)}
    return {"positions": "sentence"} if spec.recipe != "paper" and encoder.name in GAIN_BY_SENTENCE_POSITIONS else {}


def _require_bf16() -> None:
    """Refuses bf16 if this machine's CPU lacks it. A cluster's nodes are asked as their trials start."""
    from encoder_kit.devices import precision_on, usable_device

    precision_on(usable_device("cpu"), "bf16")


def _validate_code(code: CustomCode, width: int, hidden_size: int) -> None:
    from coherence.custom import validate_code  # only a spec that names some code waits for torch

    validate_code(code, width, hidden_size)


def _epoch_documents(splits: Splits[Document]) -> int:
    return documents_per_epoch(len(splits.items["train"]), splits.weights)


def _characters_per_document(splits: Splits[Document], in_pairs: bool) -> float:
    """Returns how many the encoder reads on average. `in_pairs`, it reads a sentence twice beside each other."""

    def characters_of(document: Document) -> int:
        return sum(map(len, document.sentences)) * (2 * (len(document.sentences) - 1) if in_pairs else 1)

    documents, start, total = splits.items["train"], 0, 0.0
    for count, weight in splits.weights or ((len(documents), 1.0),):
        characters = sum(map(characters_of, documents[start : start + count]))
        total += characters * weighted(count, weight) / count
        start += count
    return total / _epoch_documents(splits)

"""Expands an ordering spec into trials."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from coherence.augment import documents_per_epoch, planned_steps, steps_per_epoch, weighted
from coherence.saved import check_network, documents_to_check
from coherence.settings import ENCODERS, METHOD_VERSION, METHODS, TUNED_ENCODERS, Settings
from corpora import Document
from corpora.pretrained import Pretrained
from encoder_kit.precision import resolve_precision, without_bf16
from jobs.cluster.job import Runner
from jobs.cluster.resources import Allocation, Capacity
from jobs.cluster.session import cluster_address
from jobs.cluster.shared_models import share
from jobs.plan.datasets import load_splits
from jobs.plan.preparation import Preparation
from jobs.spec.paths import find_model, model_folder
from jobs.spec.search import Point
from jobs.store.tables import SharedSplit, Splits, share_splits
from jobs.store.trials import TRAINED_START, Trial, trial_id
from jobs.task import Planner
from jobs.tasks.ordering.encoder_size import encoder_size
from jobs.tasks.ordering.ensemble import EnsembleRunner, ensemble_of
from jobs.tasks.ordering.orderable import as_orderable
from jobs.tasks.ordering.planned_code import PlannedCode
from jobs.tasks.ordering.pretraining import stage_decisive, stage_settings, stage_splits
from jobs.tasks.ordering.spec import TUNABLE, OrderingSpec
from jobs.tasks.ordering.trained_start import shorter_context_notes, starts_trained
from jobs.tasks.ordering.trial import OrderingRunner


class OrderingPlanner(Planner):
    checkpoint_size = 4  # the weights, the best ones so far, and Adam's two moments

    def __init__(self, spec: OrderingSpec, spec_folder: Path, capacity: Capacity) -> None:
        self._spec, self._capacity = spec, capacity
        self.splits = {
            name: load_splits(name, dataset, spec.limit, spec_folder, as_orderable, needs_dev=True)
            for name, dataset in spec.datasets.items()
        }
        self._encoders = {name: _pin_encoder(name, spec, spec_folder) for name in spec.models}
        self._trained = {
            name
            for name, encoder in self._encoders.items()
            if encoder.name not in ENCODERS.values() and starts_trained(encoder)
        }
        self._sizes = {name: encoder_size(encoder, spec.method) for name, encoder in self._encoders.items()}
        corners = spec.search.corners() if spec.search else [{}]
        at_once = min(spec.search.points, spec.search.batch) if spec.search and spec.search.points else len(corners)
        self.allocation = capacity.allocate(
            spec.resources,
            workers=len(spec.models) * len(spec.datasets) * len(spec.seeds) * at_once,
            memory=max(size.training_memory for size in self._sizes.values()),
        )
        self._code = PlannedCode(spec_folder, spec.code_files)
        self._beside_pair_loss: set[str] = set()
        self._context_notes: list[str] = []
        for model, corner in product(spec.models, corners):
            settings = self._settings(model, corner)  # a precision that the device lacks is refused now
            if settings.train.precision == "bf16" and self.allocation.device == "cpu" and not cluster_address():
                _require_bf16()
            if model in self._trained:
                folder = Path(self._encoders[model].name)
                check_network(folder, settings.network, spec.method, settings.rival)
                self._context_notes += shorter_context_notes(folder, settings.network.max_tokens)
            self._code.try_out(settings, self._sizes[model].width)
            if self._code.of(settings).loss and settings.network.head == "pairs":
                self._beside_pair_loss.add(settings.train.loss)

        if not any(self._settings(*case).train.pretrain_epochs for case in product(spec.models, corners)):
            self.splits = {name: replace(splits, pretrain=None) for name, splits in self.splits.items()}
        self._stages: dict[str, tuple[Settings, Splits[Document]]] = {}  # by id
        self._characters: dict[Hashable, float] = {}
        self.notes = self._notes()

    def allocation_of(self, trial: Trial) -> Allocation:
        """An ensemble holds all its members' weights, which can take more memory than training one of them."""
        most = max(size.training_memory for size in self._sizes.values())
        joined = max(size.scoring_memory_of(len(trial.members)) for size in self._sizes.values())
        if not trial.members or joined <= most:
            return self.allocation
        ensembles = len(self._spec.models) * len(self._spec.datasets)
        return self._capacity.allocate(self._spec.resources, workers=ensembles, memory=joined)

    def _settings(self, model: str, point: Point) -> Settings:
        settings = TUNABLE.at(self._spec.settings, {**self._spec.per_model.get(model, {}), **point})
        precision = resolve_precision(settings.train.precision, self.allocation.device, self._spec.recipe)
        return TUNABLE.at(settings, {"precision": precision})

    def _notes(self) -> list[str]:
        notes = [
            f"With the pair head, {loss} is averaged with that head's own loss. "
            "To train on it alone, set network.head=scalar."
            for loss in sorted(self._beside_pair_loss)
        ]
        notes += self._context_notes
        if self._spec.train.pretrain_epochs > 1 and not any(splits.pretrain for splits in self.splits.values()):
            notes.append("train.pretrain_epochs changes nothing, because no data set has `pretrain`.")
        return notes

    def trials_at(self, model: str, point: Point) -> list[Trial]:
        settings, trials = self._settings(model, point), []
        for dataset, splits in self.splits.items():
            seeds = self._seeds(model, dataset, point, settings)
            trials += seeds
            if self._spec.ensemble:
                trials.append(ensemble_of(seeds, self._cost(model, splits, examples=0)))
        return trials

    def _seeds(self, model: str, dataset: str, point: Point, settings: Settings) -> list[Trial]:
        encoder, size, splits = self._encoders[model], self._sizes[model], self.splits[dataset]
        listed = {**settings.in_use(), "pretrained": {"encoder": {"name": encoder.name, "revision": encoder.revision}}}
        listed |= self._where_used(model, dataset, settings)
        decisive = self._decisive(model, encoder.revision, dataset, settings)
        steps = planned_steps(documents_per_epoch(len(splits.items["train"]), splits.weights), settings)
        cost = self._cost(model, splits, settings.train.batch_size * steps)
        # A stored search finds its proposals by the problem, in which `auto` stands as the device's other precision.
        fixed = {"precision": without_bf16(self.allocation.device)} if settings.train.precision == "auto" else {}
        problem = trial_id(self._decisive(model, encoder.revision, dataset, TUNABLE.at(settings, fixed)))
        trials = []
        for seed in self._spec.seeds:
            trial = Trial(trial_id({**decisive, "seed": seed}), model, dataset, seed, listed, cost, size.disk)
            trial = replace(trial, steps=steps, point=point, problem=problem)
            if "pretrain" in decisive:
                trial = replace(trial, parent=self._stage(trial, settings, decisive))
            trials.append(trial)
        return trials

    def _stage(self, trial: Trial, trial_settings: Settings, decisive: Mapping[str, Any]) -> Trial:
        settings, splits = stage_settings(trial_settings), stage_splits(self.splits[trial.dataset])
        own_id = trial_id({**stage_decisive(decisive, settings, self._code.of(settings).digests), "seed": trial.seed})
        self._stages[own_id] = settings, splits
        steps = planned_steps(len(splits.items["train"]), settings)
        cost = self._cost(trial.model, splits, settings.train.batch_size * steps)
        name = f"{trial.dataset} pretraining"
        return Trial(own_id, trial.model, name, trial.seed, {}, cost, trial.disk, steps, point=trial.point)

    def _cost(self, model: str, splits: Splits[Document], examples: int) -> float:
        """Without training, scoring is all the work. A document takes a third as long there."""
        key = splits.fingerprints["train"], splits.weights
        if key not in self._characters:
            self._characters[key] = _characters_per_document(splits, METHODS[self._spec.method].reads_pairs)
        scored = sum(len(items) for name, items in splits.items.items() if name != "train")
        return self._sizes[model].layer_weights * self._characters[key] * (examples or scored / 3)

    def _decisive(self, model: str, revision: str, dataset: str, settings: Settings) -> dict[str, Any]:
        """All that goes into a trial's id, but for the seed."""
        # Under auto, all GPUs share their trials, and so do all CPUs.
        is_up_to_a_cpu = settings.train.precision == "auto" and self.allocation.device == "cpu"
        code = self._code.of(settings)
        # Earlier releases replayed such code with its Python state frozen, so their trials must not be reused.
        records_code = self.allocation.device != "cpu" and self._spec.resources.cuda_graphs and (code.loss or code.head)
        return {
            "task": "ordering",
            "method": METHOD_VERSION,
            "settings": settings.in_use(),
            "encoder": revision,
            "data": self.splits[dataset].fingerprints,
            **({"device": "cpu"} if is_up_to_a_cpu else {}),
            **({"recorded_code": 2} if records_code else {}),
            **self._where_used(model, dataset, settings),
        }

    def _where_used(self, model: str, dataset: str, settings: Settings) -> dict[str, Any]:
        """What is in the id and the listed settings of only the trials that have it."""
        used: dict[str, Any] = dict(TRAINED_START) if model in self._trained else {}
        if digests := self._code.of(settings).digests:
            used["own_code"] = digests
        if weights := self.splits[dataset].weights:
            used["data_weights"] = {
                "documents": [count for count, _ in weights],
                "weights": [own for _, own in weights],
            }
        if (pretrain := self.splits[dataset].pretrain) and (passes := settings.train.pretrain_epochs):
            items, data = len(pretrain.items["train"]), pretrain.fingerprints["train"]
            used["pretrain"] = {"items": items, "data": data, "passes": passes}
        return used

    def prepare(self, trials: Sequence[Trial], preparation: Preparation) -> dict[str, Runner]:
        storage = preparation.storage
        encoder = cache(lambda model: share(self._encoders[model], storage))
        shared: dict[str, dict[str, SharedSplit[Document]]] = {}
        runners: dict[str, Runner] = {}
        for trial in trials:
            settings, splits = self._inputs_of(trial)
            if trial.dataset not in shared:
                shared[trial.dataset] = share_splits(splits, storage)
            data, code = shared[trial.dataset], self._code.of(settings)
            exact = self._spec.recipe == "paper" or settings.train.precision == "fp32"
            if trial.members:
                members = {member.id: member.own_seed for member in trial.members}
                revision = self._encoders[trial.base_model].revision
                runners[trial.id] = EnsembleRunner(members, revision, data, settings, code, exact)
                continue
            epoch_steps = steps_per_epoch(documents_per_epoch(len(splits.items["train"]), splits.weights), settings)
            epochs = math.ceil(trial.steps / epoch_steps)
            if epochs > settings.train.patience + 1:
                preparation.may_do_less("early stopping may end training sooner")
            scored = max(1, epochs) * len(splits.items["dev"]) + len(splits.items.get("test", ()))
            if not exact:  # the check of a lower precision for inference
                scored += documents_to_check(len(splits.items["dev"]))
            runners[trial.id] = OrderingRunner(
                encoder(trial.model),
                data,
                settings,
                trial.own_seed,
                self._spec.checkpoint_seconds,
                trial.stop,
                self._spec.resources.cuda_graphs,
                code,
                splits.weights,
                trial.parent.id if trial.parent else None,
                exact,
                scored,
            )
        return runners

    def _inputs_of(self, trial: Trial) -> tuple[Settings, Splits[Document]]:
        return self._stages.get(trial.id) or (self._settings(trial.base_model, trial.point), self.splits[trial.dataset])


def _pin_encoder(name: str, spec: OrderingSpec, spec_folder: Path) -> Pretrained:
    """An alias's defaults go into the spec's `per_model`, so that the stored spec says what was run."""
    source = ENCODERS.get(name, name)
    if name in TUNED_ENCODERS and not model_folder(name, spec_folder):
        source = TUNED_ENCODERS[name].hub_id
        if spec.recipe != "paper":
            spec.add_model_defaults(name, TUNED_ENCODERS[name].defaults)
    return find_model(source, spec_folder)


def _require_bf16() -> None:
    """Of this machine's CPU. A cluster's nodes are asked as their trials start."""
    from encoder_kit.devices import precision_on, usable_device

    precision_on(usable_device("cpu"), "bf16")


def _characters_per_document(splits: Splits[Document], in_pairs: bool) -> float:
    """That the encoder reads, on average over an epoch. `in_pairs`, it reads a sentence twice beside each other."""

    def characters_of(document: Document) -> int:
        return sum(map(len, document.sentences)) * (2 * (len(document.sentences) - 1) if in_pairs else 1)

    documents, start, total = splits.items["train"], 0, 0.0
    for count, weight in splits.weights or ((len(documents), 1.0),):
        characters = sum(map(characters_of, documents[start : start + count]))
        total += characters * weighted(count, weight) / count
        start += count
    return total / documents_per_epoch(len(documents), splits.weights)

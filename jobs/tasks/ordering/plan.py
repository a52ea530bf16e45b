"""Expands an ordering spec into trials."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from coherence.augment import documents_per_epoch, planned_steps, weighted
from coherence.saved import check_network
from coherence.settings import ENCODERS, METHOD_VERSION, METHODS, Settings
from corpora import Document
from corpora.pretrained import Pretrained, folder_revisions, has_other_files
from encoder_kit.precision import resolve_precision, without_bf16
from jobs.cluster.job import Runner
from jobs.cluster.probing import Forecast
from jobs.cluster.resources import Allocation, Capacity
from jobs.cluster.session import cluster_address
from jobs.cluster.shared_models import share
from jobs.plan.datasets import load_splits
from jobs.plan.stored_precision import StoredPrecision
from jobs.spec.search import Point
from jobs.store.job_files import stored_job_ids
from jobs.store.location import Location
from jobs.store.records import TESTS
from jobs.store.tables import SharedSplit, Splits, share_splits
from jobs.store.trials import TRAINED_START, Trial, trial_id
from jobs.tasks.ordering.aliases import pin_encoder
from jobs.tasks.ordering.encoder_size import encoder_size
from jobs.tasks.ordering.ensemble import EnsembleRunner, ensemble_of
from jobs.tasks.ordering.forecast import EARLY_STOPPING, may_stop_early, samples_of, scoring_job, trial_job
from jobs.tasks.ordering.orderable import as_orderable
from jobs.tasks.ordering.planned_code import PlannedCode
from jobs.tasks.ordering.pretraining import stage_decisive, stage_settings, stage_splits
from jobs.tasks.ordering.probe import OrderingProbe, Sample
from jobs.tasks.ordering.spec import TUNABLE, OrderingSpec
from jobs.tasks.ordering.trained_start import shorter_context_notes, starts_trained
from jobs.tasks.ordering.trial import OrderingRunner
from jobs.terminal import Display

_TRIED = 32  # points and revisions, in looking for a folder's stored trials


class OrderingPlan:
    checkpoint_size = 4  # the weights, the best ones so far, and Adam's two moments

    def __init__(self, spec: OrderingSpec, spec_folder: Path, capacity: Capacity) -> None:
        self._spec, self._capacity = spec, capacity
        storage = Location.parse(spec.storage)
        self._stored = StoredPrecision(storage)
        self.splits = {
            name: load_splits(name, dataset, spec.limit, spec_folder, as_orderable, needs_dev=True)
            for name, dataset in spec.datasets.items()
        }
        self._encoders = {name: pin_encoder(name, spec, spec_folder) for name in spec.models}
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
        self._twin_precision = without_bf16(self.allocation.device)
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
        for model in spec.models:
            self._encoders[model] = self._as_stored(model, corners, storage)

    def allocation_of(self, trial: Trial) -> Allocation:
        """An ensemble holds all its members' weights, which can take more memory than training one of them."""
        most = max(size.training_memory for size in self._sizes.values())
        joined = max(size.scoring_memory_of(len(trial.members)) for size in self._sizes.values())
        if not trial.members or joined <= most:
            return self.allocation
        ensembles = len(self._spec.models) * len(self._spec.datasets)
        return self._capacity.allocate(self._spec.resources, workers=ensembles, memory=joined)

    def _as_stored(self, model: str, corners: Sequence[Point], storage: Location) -> Pretrained:
        """Finds trials that no plan lists any more, from a release that hashed a folder's README with its model."""
        pinned = self._encoders[model]
        if not pinned.folder or not has_other_files(Path(pinned.name)):
            return pinned
        stored = stored_job_ids(storage)
        settings = [self._settings(model, corner) for corner in corners[:_TRIED]]
        settings += [
            TUNABLE.at(one, {"precision": self._twin_precision}) for one in settings if one.train.precision == "auto"
        ]

        def count_stored(revision: str) -> int:
            cases = product(self.splits, settings, self._spec.seeds)
            return sum(
                trial_id({**self._decisive(model, revision, dataset, one), "seed": seed}) in stored
                for dataset, one, seed in cases
            )

        revisions = [pinned.revision, *folder_revisions(Path(pinned.name))[:_TRIED]]
        return replace(pinned, revision=max(revisions, key=count_stored))

    def _settings(self, model: str, point: Point) -> Settings:
        settings = TUNABLE.at(self._spec.settings, {**self._spec.per_model.get(model, {}), **point})
        precision = resolve_precision(settings.train.precision, self.allocation.device, self._spec.recipe)
        return TUNABLE.at(settings, {"precision": precision})

    @property
    def notes(self) -> list[str]:
        notes = [
            f"With the pair head, {loss} is averaged with that head's own loss. "
            "To train on it alone, set network.head=scalar."
            for loss in sorted(self._beside_pair_loss)
        ]
        notes += self._context_notes
        if self._spec.train.pretrain_epochs > 1 and not any(splits.pretrain for splits in self.splits.values()):
            notes.append("train.pretrain_epochs changes nothing, because no data set has `pretrain`.")
        if self._stored.kept:
            notes.append(
                f"{len(self._stored.kept)} trials stay in {self._twin_precision}, as they or their other seeds are "
                "stored in it. On hardware with bf16, set train.precision=bf16 to train them anew."
            )
        return notes

    def trials_at(self, model: str, point: Point) -> list[Trial]:
        settings, trials = self._settings(model, point), []
        for dataset, splits in self.splits.items():
            seeds = self._seeds(model, dataset, point, settings)
            if settings.train.precision == "auto":
                twins = self._seeds(model, dataset, point, TUNABLE.at(settings, {"precision": self._twin_precision}))
                seeds = self._stored.choose(seeds, twins)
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
        trials = []
        for seed in self._spec.seeds:
            trial = Trial(trial_id({**decisive, "seed": seed}), model, dataset, seed, listed, cost, size.disk)
            trial = replace(trial, steps=steps, point=point, problem=trial_id(decisive))
            if "pretrain" in decisive:
                trial = replace(trial, stage=self._stage(trial, settings, decisive))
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

    def prepare(self, trials: Sequence[Trial], storage: Location, display: Display) -> dict[str, Runner]:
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
                trial.stage.id if trial.stage else None,
                exact,
            )
        return runners

    def _inputs_of(self, trial: Trial) -> tuple[Settings, Splits[Document]]:
        if trial.id.partition("-")[0] in self._stages:  # an estimate's stand-in has a suffix
            return self._stages[trial.id.partition("-")[0]]
        settings = self._settings(trial.base_model, trial.point)
        return TUNABLE.at(settings, {"precision": trial.settings["train"]["precision"]}), self.splits[trial.dataset]

    def forecast(
        self,
        trials: Sequence[Trial],
        scorings: Sequence[tuple[Trial, str]],
        tests: Mapping[str, Splits[Document]],
        storage: Location,
    ) -> Forecast:
        encoder = cache(lambda model: share(self._encoders[model], storage))
        samples: dict[str, Mapping[str, Sample]] = {}
        probes: dict[Hashable, OrderingProbe] = {}

        def probe_of(trial: Trial) -> OrderingProbe:
            (settings, splits), graphs = self._inputs_of(trial), self._spec.resources.cuda_graphs
            if trial.dataset not in samples:
                samples[trial.dataset] = samples_of(splits, tests.get(trial.dataset), storage)
            train, code = settings.train, self._code.of(settings)
            step = settings.design, train.batch_size, train.precision, train.weight_decay > 0, code
            probe = OrderingProbe(encoder(trial.base_model), samples[trial.dataset], settings, graphs, code)
            return probes.setdefault((trial.base_model, trial.dataset, step), probe)

        found = Forecast()
        for trial in trials:
            settings, splits = self._inputs_of(trial)
            found.trials[trial.id] = trial_job(
                trial, probe_of(trial), settings, splits, storage, self.allocation.device
            )
            if may_stop_early(trial, settings, splits):
                found.bounds = [EARLY_STOPPING]
        found.scorings = [scoring_job(trial, probe_of(trial), [TESTS + name]) for trial, name in scorings]
        return found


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

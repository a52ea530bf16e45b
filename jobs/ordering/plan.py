"""Expands an ordering spec into trials."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

from coherence.settings import ENCODERS, METHOD_VERSION, resolve_precision
from corpora import Corpus, Document, read_documents
from jobs.attempt import Work
from jobs.cluster.capacity import Capacity
from jobs.datasets import load_splits
from jobs.display import Display
from jobs.inputs import share, share_splits
from jobs.ordering.encoder_size import encoder_size
from jobs.ordering.spec import OrderingSpec
from jobs.ordering.work import OrderingWork
from jobs.paths import find_model
from jobs.storage import Location
from jobs.trials import Trial, trial_id


class OrderingPlan:
    def __init__(self, spec: OrderingSpec, spec_folder: Path, capacity: Capacity) -> None:
        self._spec = spec
        self._splits = {
            name: load_splits(name, dataset, spec.limit, spec_folder, _read_orderable, needs_dev=True)
            for name, dataset in spec.datasets.items()
        }
        self._encoders = {name: find_model(ENCODERS.get(name, name), spec_folder) for name in spec.models}
        sizes = {name: encoder_size(encoder) for name, encoder in self._encoders.items()}
        grid = list(product(spec.models, spec.datasets, spec.seeds))
        memory = max(size.training_memory for size in sizes.values())
        self.allocation = capacity.allocate(spec.resources, workers=len(grid), memory=memory)
        precision = resolve_precision(spec.train.precision, self.allocation.device)
        self._settings = replace(spec.settings, train=replace(spec.train, precision=precision))  # type: ignore[arg-type]

        self.datasets = {name: splits.description() for name, splits in self._splits.items()}
        characters = {
            name: sum(len(sentence) for document in splits.items["train"] for sentence in document.sentences)
            for name, splits in self._splits.items()
        }
        self.trials = []
        for model, dataset, seed in grid:
            encoder = self._encoders[model]
            decisive = {
                "task": "ordering",
                "method": METHOD_VERSION,
                "settings": asdict(self._settings),
                "encoder": encoder.revision,
                "data": self._splits[dataset].fingerprints,
                "seed": seed,
            }
            pretrained = {"encoder": {"name": encoder.name, "revision": encoder.revision}}
            settings = {**asdict(self._settings), "pretrained": pretrained}
            cost = sizes[model].layer_weights * characters[dataset]
            self.trials.append(Trial(trial_id(decisive), model, dataset, seed, settings, cost, sizes[model].disk))

    def prepare(self, trials: Sequence[Trial], storage: Location, display: Display) -> dict[str, Work]:
        encoders = {name: share(self._encoders[name], storage) for name in {trial.model for trial in trials}}
        splits = {name: share_splits(self._splits[name], storage) for name in {trial.dataset for trial in trials}}
        return {
            trial.id: OrderingWork(
                encoders[trial.model], splits[trial.dataset], self._settings, trial.seed, self._spec.checkpoint_seconds
            )
            for trial in trials
        }


def _read_orderable(path: Path) -> Corpus[Document]:
    corpus = read_documents(path)
    kept = tuple(document for document in corpus.items if len(document.sentences) > 1)
    if len(kept) == len(corpus.items):
        return corpus
    return replace(corpus, items=kept, skipped={**corpus.skipped, "only one sentence": len(corpus.items) - len(kept)})

"""Times an ordering trial's parts on samples of its documents. The driver imports this without torch."""

import random
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from coherence.augment import Weights, weighted
from coherence.settings import CustomCode, Settings
from corpora import Document
from jobs.cluster.probing import ONCE, START, Rates, Stopwatch, spread, time_saving
from jobs.cluster.resources import Allocation
from jobs.cluster.shared_models import SharedModel
from jobs.cluster.sharing import Footprint
from jobs.store.location import Location
from jobs.store.tables import SharedSplit
from jobs.tasks.ordering.trial import footprint

if TYPE_CHECKING:
    from coherence.orderer import Orderer

_SAMPLE = 2000  # documents
_SCORED_AT_ONCE = {"cpu": 32, "cuda": 500}
_TRAINING_SHARE = 0.75  # of a probe's time
_WARM_UP_SHARE = {"cpu": 0.1, "cuda": 0.5}  # of the time for steps. A card records a graph for each new shape


class Sample(NamedTuple):
    documents: list[Document]
    whole: int  # documents in the split
    stored: SharedSplit[Document] | None  # where a trial would look for its tokens


def sample_of(documents: Sequence[Document], weights: Weights = ()) -> list[Document]:
    """Each source has the share that it has of an epoch."""
    runs, chance = weights or ((len(documents), 1.0),), random.Random(0)
    share = min(1.0, _SAMPLE / sum(weighted(*run) for run in runs))
    chosen: list[Document] = []
    start = 0
    for size, weight in runs:
        wanted, own = max(1, round(share * weighted(size, weight))), documents[start : start + size]
        chosen += chance.sample(own, wanted) if wanted <= size else chance.choices(own, k=wanted)
        start += size
    return chosen


@dataclass(frozen=True, eq=False)
class OrderingProbe:
    """Its parts are load, step, checkpoint, save, and by each sample's name the scoring of that whole split."""

    encoder: SharedModel
    samples: Mapping[str, Sample]
    settings: Settings
    cuda_graphs: bool
    code: CustomCode

    @property
    def model(self) -> str:
        return self.encoder.model.name

    @property
    def size(self) -> Hashable:
        return self

    def measure(self, storage: Location) -> Footprint:
        from encoder_kit.tokens import tokenize

        with self._built() as model:
            train, dev = (tokenize(model.tokenizer, self._texts(name)) for name in ("train", "dev"))
            return footprint(model, train, dev, self.settings, self.cuda_graphs, self.code)

    def time(self, parts: Collection[str], allocation: Allocation, storage: Location, seconds: float) -> Rates:
        watch = Stopwatch()
        device = allocation.claim()
        from jobs.tasks.ordering.tokens import TokenCache

        with self._built() as model:  # the first time has the imports in it
            model.to(device)
        del model
        first = watch.lap()
        with self._built() as model:
            model.to(device)
            rates = {"load": watch.lap()}
            rates[START] = max(0.0, first - rates["load"])
            rates[ONCE] = 0.0
            tokens = TokenCache(storage, model, self.encoder.model.revision)
            if "step" in parts:
                rates |= self._time_steps(model, _TRAINING_SHARE * seconds)
                seconds *= 1 - _TRAINING_SHARE
            scored = [name for name in self.samples if name in parts]
            for name in scored:
                rates[name] = self._time_scoring(model.eval(), self.samples[name], seconds / len(scored))
            for name, sample in self.samples.items():
                if sample.stored and not tokens.has(sample.stored, shuffled=name != "train"):
                    rates[ONCE] += self._time_tokenizing(model, name)
            return rates | time_saving(model.save)

    @contextmanager
    def _built(self) -> Iterator["Orderer"]:
        from coherence.loading import build_for

        with self.encoder.local() as encoder:
            yield build_for(self.settings, encoder, seed=0, head=self.code.head)

    def _texts(self, name: str) -> list[Sequence[str]]:
        return [document.sentences for document in self.samples[name].documents]

    def _time_tokenizing(self, model: "Orderer", name: str) -> float:
        from encoder_kit.tokens import tokenize

        watch, texts = Stopwatch(), self._texts(name)[:500]
        tokenize(model.tokenizer, texts)
        return watch.total * self.samples[name].whole / len(texts)

    def _time_steps(self, model: "Orderer", seconds: float) -> Rates:
        from coherence.augment import EpochExamples, RewrittenDocuments
        from coherence.training import Optimizer
        from encoder_kit.devices import precision_on
        from encoder_kit.tokens import tokenize

        train, texts = self.settings.train, self._texts("train")
        corpus = tokenize(model.tokenizer, texts)
        rewritten = RewrittenDocuments(self.code.augment, texts, model.tokenizer) if self.code.augment else None
        examples = EpochExamples(corpus, self.settings.augment, model.capacity, seed=0, epoch=1, rewritten=rewritten)
        precision = precision_on(model.device, train.precision)
        optimizer = Optimizer(model.train(), corpus, train, precision, code=self.code, graphs=self.cuda_graphs)
        batches, numbers = max(1, len(examples) // train.batch_size), count()

        def seconds_a_token(limit: float) -> float:
            watch, tokens = Stopwatch(), 0
            # A tiny model would take all of the time for no better a figure.
            for _ in range(max(batches, 20)):
                batch = examples.batch(next(numbers) % batches, train.batch_size)
                loss = optimizer.step(batch, train.learning_rate / 10)  # as low as in a warm-up
                tokens += sum(model.tokens_read(example.sentences) for example in batch)
                if watch.total > limit:
                    break
            loss.item()  # waits for a card
            return watch.total / tokens

        warm_up = _WARM_UP_SHARE[model.device.type]
        seconds_a_token(warm_up * seconds)
        # By the token, because a few batches may be much longer or shorter than most.
        mean_tokens = fmean(model.tokens_read(own.sentences) for own in examples.batch(0, _SAMPLE))
        step = seconds_a_token((1 - warm_up) * seconds) * mean_tokens * min(train.batch_size, len(examples))
        watch = Stopwatch()
        optimizer.copy_weights()
        optimizer.copy_state()  # a thread writes them while training goes on
        optimizer.close()
        return {"step": step, "checkpoint": watch.total}

    def _time_scoring(self, model: "Orderer", sample: Sample, seconds: float) -> float:
        from coherence.evaluation import evaluate_shuffled, shuffle_documents

        ordered = sorted(sample.documents, key=_characters)
        groups = -(-len(ordered) // _SCORED_AT_ONCE[model.device.type])
        spent = characters = 0.0
        for group in spread(groups):
            documents = ordered[group::groups]
            shuffled, watch = shuffle_documents(model, documents), Stopwatch()
            evaluate_shuffled(model, shuffled, self.settings.evaluate)
            spent += watch.total
            characters += sum(map(_characters, documents))
            if spent > seconds:
                break
        return spent / characters * fmean(map(_characters, ordered)) * sample.whole


def _characters(document: Document) -> int:
    return sum(map(len, document.sentences)) + 1

"""Runs the trials of `coherence.trial` as jobs, from and to the storage. The driver imports this without torch."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coherence.augment import Weights
from coherence.saved import check_model
from coherence.settings import TrialConfig
from corpora import Document
from corpora.errors import InputError, SentlabError, Unreadable
from corpora.pretrained import Pretrained
from jobs.cluster.job import Context, Evaluating, Halt
from jobs.cluster.shared_models import SharedModel
from jobs.cluster.sharing import Footprint
from jobs.store.job_files import CurvePoint, JobFiles, Pause, Result
from jobs.store.location import Location
from jobs.store.tables import SharedSplit, write_predictions

if TYPE_CHECKING:
    from coherence.orderer import Orderer
    from coherence.training import TrialData
    from coherence.trial import FinishedTrial
    from encoder_kit.checkpoint import TrainingState

_HOST_COPIES = 4  # of the weights: the best ones, and a checkpoint with Adam's two moments


@dataclass(frozen=True)
class OrderingRunner:
    """Runs a trial or a pretraining."""

    encoder: SharedModel
    splits: dict[str, SharedSplit[Document]]
    config: TrialConfig
    checkpoint_seconds: float
    pause_at: int | None
    weights: Weights = ()
    pretraining: str | None = None  # the id of the job whose model it starts from

    def run(self, context: Context) -> dict[str, Any] | Pause | Halt:
        from coherence.evaluation import evaluate_shuffled
        from coherence.loading import build_for
        from coherence.training import Listener
        from coherence.trial import curve_metrics, documents_to_score, run_trial
        from encoder_kit.checkpoint import DamagedCheckpoint, Interrupted, Paused
        from encoder_kit.devices import usable_device

        device = context.allocation.claim()
        with self._start(context) as (encoder, pretraining):
            model = build_for(self.config, encoder).to(usable_device(device))
            data = self._data(model, context.files.storage)
            listener = Listener(
                on_progress=lambda done, total: context.progress(done, total, in_steps=True),
                on_step=context.meter.add,
                on_epoch=lambda epoch: context.end_epoch(epoch.epoch, curve_metrics(epoch)),
                on_note=context.note,
            )

            def score(places: list[int]) -> None:
                evaluate_shuffled(model.eval(), data.dev.select(places), self.config.settings.evaluate)

            def run_from(state: TrainingState | None) -> FinishedTrial:
                try:
                    with context.checkpointing(self.checkpoint_seconds, state, self.pause_at) as checkpoints:
                        return run_trial(model, data, self.config, checkpoints, listener, pretraining)
                except DamagedCheckpoint as error:  # it belongs to another run
                    context.note(f"starting over. {error}")
                return run_from(None)

            scored = documents_to_score(data, self.config)
            context.will_evaluate(Evaluating(score, len(data.dev.ids), scored, model.save))
            try:
                return _store(run_from(context.read_checkpoint()), context)
            except Paused as paused:
                seconds = paused.seconds + (pretraining["train_seconds"] if pretraining else 0.0)
                curve = [CurvePoint(epoch.epoch, curve_metrics(epoch)) for epoch in paused.history]
                return Pause(paused.step, paused.accuracy, seconds, curve)
            except Interrupted as interrupted:
                return Halt(interrupted.step)

    @contextmanager
    def _start(self, context: Context) -> Iterator[tuple[Pretrained, dict[str, Any] | None]]:
        """Yields the weights to start from, with the metrics of the pretraining if they are its."""
        if self.pretraining is None:
            with self.encoder.local() as encoder:
                yield encoder, None
        else:
            with _parent_model(context, self.pretraining, "Its pretraining") as (result, folder):
                yield replace(self.encoder.model, name=str(folder), folder=True), result.metrics

    def _data(self, model: Orderer, storage: Location) -> TrialData:
        from coherence.training import TrialData
        from jobs.tasks.ordering.tokens import TokenCache

        tokens, train = TokenCache(storage, model, self.encoder.model.revision), self.splits["train"]
        texts = [document.sentences for document in train.read()] if self.config.code.augment else []
        return TrialData(tokens.for_training(train), *tokens.dev_and_test(self.splits), texts, self.weights)

    @property
    def size(self) -> Hashable:
        """All that decides how much memory and time a step takes."""
        settings, train = self.config.settings, self.config.settings.train
        data = self.splits["train"], self.splits["dev"]
        step = train.batch_size, train.precision, train.weight_decay > 0, train.frozen_layers
        return self.encoder, data, settings.method, settings.network, settings.rival, step, self.config.code

    def measure(self, storage: Location) -> Footprint:
        """Returns the memory that it takes on a GPU."""
        import psutil
        import torch

        from coherence.loading import build_for
        from coherence.trial import profile_memory
        from encoder_kit.devices import free_memory

        with self.encoder.local() as encoder:
            model = build_for(self.config, encoder)
            data = self._data(model, storage)
            free_memory()
            torch.cuda.reset_peak_memory_stats()
            free, _ = torch.cuda.mem_get_info()
            profile_memory(model.to("cuda"), data, self.config)
        copies = _HOST_COPIES * sum(weight.nbytes for weight in model.parameters())
        return Footprint(torch.cuda.max_memory_reserved(), psutil.Process().memory_info().rss + copies, free)


@dataclass(frozen=True)
class EnsembleRunner:
    members: dict[str, int]  # each one's seed, by its id
    revision: str  # the encoder's
    splits: dict[str, SharedSplit[Document]]
    config: TrialConfig

    def run(self, context: Context) -> dict[str, Any]:
        from coherence.loading import build
        from coherence.trial import run_ensemble
        from jobs.tasks.ordering.tokens import TokenCache

        device, config = context.allocation.claim(), self.config
        models, metrics = [], []
        for member, seed in self.members.items():
            with _parent_model(context, member, f"Its seed {seed}") as (result, folder):
                models.append(build(str(folder), config.settings.network, seed=0, head=config.code.head).to(device))
            metrics.append(result.metrics)
        dev, test = TokenCache(context.files.storage, models[0], self.revision).dev_and_test(self.splits)
        return _store(run_ensemble(models, metrics, dev, test, config), context)


@contextmanager
def _parent_model(context: Context, job: str, what: str) -> Iterator[tuple[Result, Path]]:
    """Yields the result and the whole model of a job that this one builds on. `what` names that job in a message."""
    files = JobFiles(context.files.storage, job)
    if not (result := files.result()):
        failure = files.failure()
        raise SentlabError(f"{what} failed: {failure.error}" if failure else f"{what} has not finished.")
    again = f"To train it again, delete {files.folder}."
    if not result.model.exists():
        raise SentlabError(f"{what} has lost its model. {again}")
    with result.model.reading() as folder:
        try:
            check_model(folder)
        except Unreadable:
            raise
        except InputError as error:
            raise SentlabError(f"{what} has a damaged model. {error} {again}") from error
        context.count_in(result)
        yield result, folder


def _store(trial: FinishedTrial, context: Context) -> dict[str, Any]:
    """Writes the model and the predictions, and returns the metrics."""
    with context.writing_outputs() as outputs:
        trial.save(outputs)
        for name, evaluation in trial.evaluations.items():
            write_predictions(outputs, name, map(asdict, evaluation.predictions))
    return trial.metrics

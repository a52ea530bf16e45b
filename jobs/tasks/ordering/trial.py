"""An ordering trial: train, keep the best epoch, score dev and test, save. The driver imports this without torch."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from coherence.augment import Weights
from coherence.settings import NO_CODE, CustomCode, Settings
from corpora import Document
from corpora.pretrained import Pretrained
from jobs.cluster.job import CheckpointWriter, Context, Evaluating, Halt, Note
from jobs.cluster.shared_models import SharedModel
from jobs.cluster.sharing import Footprint
from jobs.store.job_files import CurvePoint, JobFiles, Pause, Result
from jobs.store.location import Location
from jobs.store.tables import SharedSplit
from jobs.tasks.ordering.earlier_models import earlier_model
from jobs.tasks.ordering.outputs import judge_and_save

if TYPE_CHECKING:
    from coherence.orderer import Orderer
    from coherence.training import Outcome
    from encoder_kit.checkpoint import Epoch
    from encoder_kit.tokens import TokenizedDocuments
    from jobs.tasks.ordering.tokens import TokenCache

_CURVE_METRICS = ("acc", "tau", "pmr")
_HOST_COPIES = 4  # of the weights: the best ones, and a checkpoint with Adam's two moments


@dataclass(frozen=True)
class OrderingRunner:
    encoder: SharedModel
    splits: dict[str, SharedSplit[Document]]
    settings: Settings
    seed: int
    checkpoint_seconds: float
    pause_at: int | None
    cuda_graphs: bool
    code: CustomCode = NO_CODE
    weights: Weights = ()
    stage: str | None = None  # the id of its pretraining
    exact: bool = False  # whether validation and the saved model stay in fp32
    scored: int = 0  # documents, with every validation

    @property
    def size(self) -> Hashable:
        train = self.settings.train
        data = self.splits["train"], self.splits["dev"]
        step = train.batch_size, train.precision, train.weight_decay > 0
        return self.encoder, data, self.settings.design, step, self.code

    def measure(self, storage: Location) -> Footprint:
        from coherence.loading import build_for
        from jobs.tasks.ordering.tokens import TokenCache

        with self.encoder.local() as encoder:
            model = build_for(self.settings, encoder, seed=self.seed, head=self.code.head)
            tokens = TokenCache(storage, model, encoder.revision)
            corpus, dev = tokens.for_training(self.splits["train"]), tokens.for_evaluation(self.splits["dev"])
            return footprint(model, corpus, dev.shown, self.settings, self.cuda_graphs, self.code)

    def run(self, context: Context) -> dict[str, Any] | Pause | Halt:
        from coherence.loading import build_for
        from encoder_kit.checkpoint import Interrupted, Paused
        from jobs.tasks.ordering.tokens import TokenCache

        context.allocation.claim()
        with self._start(context) as (encoder, stage):
            model = build_for(self.settings, encoder, seed=self.seed, head=self.code.head)
            model.had_extra_data |= stage is not None
            tokens = TokenCache(context.files.storage, model, self.encoder.model.revision)
            try:
                outcome = self._train(model, tokens, context)
            except Paused as paused:
                seconds = paused.seconds + (stage.metrics["train_seconds"] if stage else 0.0)
                return Pause(paused.step, paused.accuracy, seconds, list(map(_curve_point, paused.history)))
            except Interrupted as halted:
                return Halt(halted.step)
            figures = judge_and_save(
                model, tokens, self.splits, self.settings, self.code, context, outcome.dev, exact=self.exact
            )
        figures |= {
            "train_seconds": outcome.train_seconds,
            "steps": outcome.steps,
            "best_epoch": outcome.best_epoch,
            "shortened_documents": outcome.shortened,
            "forward_path": outcome.forward_path,
            "precision": outcome.precision,
            "curve": [asdict(_curve_point(epoch)) for epoch in outcome.history],
            "notes": list(outcome.notes),
        }
        if stage:
            earlier = stage.metrics
            figures |= {"pretrain_steps": earlier["steps"], "pretrain_seconds": earlier["train_seconds"]}
            figures["train_seconds"] += earlier["train_seconds"]
            figures["notes"] += [f"In pretraining: {note}" for note in earlier["notes"]]
        return figures

    @contextmanager
    def _start(self, context: Context) -> Iterator[tuple[Pretrained, Result | None]]:
        """The weights to start from, with the result of the pretraining if they are its."""
        if self.stage is None:
            with self.encoder.local() as encoder:
                yield encoder, None
            return
        with earlier_model(JobFiles(context.files.storage, self.stage), "Its pretraining") as (result, folder):
            context.count_in(result)
            yield replace(self.encoder.model, name=str(folder), folder=True), result

    def _train(self, model: "Orderer", tokens: "TokenCache", context: Context) -> "Outcome":
        from coherence.evaluation import evaluate_shuffled
        from coherence.training import advice_at_chance, train
        from encoder_kit.checkpoint import Checkpoints, DamagedCheckpoint, TrainingState

        file = context.files.checkpoint
        corpus, dev = tokens.for_training(self.splits["train"]), tokens.for_evaluation(self.splits["dev"])
        texts = [document.sentences for document in self.splits["train"].read()] if self.code.augment else []

        def score(places: list[int]) -> None:
            evaluate_shuffled(model.eval(), dev.select(places), self.settings.evaluate)

        context.will_evaluate(Evaluating(score, len(dev.ids), self.scored, model.save))

        def on_epoch(epoch: "Epoch") -> None:
            context.meter.stop_clock()
            context.send(_curve_point(epoch))
            if epoch.at_chance:
                advice = advice_at_chance(self.settings.network.readout)
                context.send(Note(f"the loss stayed at chance in epoch {epoch.epoch}. {advice}"))

        def train_from(state: TrainingState | None) -> "Outcome":
            with CheckpointWriter(file, context.checkpointed) as writer:

                def on_progress(done: int, total: int) -> None:
                    writer.poll()
                    context.progress(done, total, in_steps=True)

                return train(
                    model,
                    corpus,
                    dev,
                    self.settings,
                    seed=self.seed,
                    device=context.allocation.device,
                    on_progress=on_progress,
                    on_step=context.meter.add,
                    on_epoch=on_epoch,
                    on_note=lambda text: context.send(Note(text)),
                    graphs=self.cuda_graphs,
                    exact=self.exact,
                    code=self.code,
                    texts=texts,
                    weights=self.weights,
                    checkpoints=Checkpoints(
                        self.checkpoint_seconds, writer.save, state, self.pause_at, lambda: context.should_halt
                    ),
                )

        if file.exists():
            try:
                with file.reading() as path:
                    state = TrainingState.read(path)
                context.send(Note("resuming from its checkpoint"))
                return train_from(state)
            except DamagedCheckpoint as error:
                context.send(Note(f"starting over. {error}"))
        return train_from(None)


def footprint(
    model: "Orderer",
    corpus: "TokenizedDocuments",
    dev: "TokenizedDocuments",
    settings: Settings,
    graphs: bool,
    code: CustomCode,
) -> Footprint:
    """Of training `model`, which is not on the card yet."""
    import psutil
    import torch

    from coherence.training import profile_memory
    from encoder_kit.devices import free_memory

    free_memory()
    torch.cuda.reset_peak_memory_stats()
    free, _ = torch.cuda.mem_get_info()
    profile_memory(model.to("cuda"), corpus, dev, settings, graphs, code)
    copies = _HOST_COPIES * sum(weight.nbytes for weight in model.parameters())
    return Footprint(torch.cuda.max_memory_reserved(), psutil.Process().memory_info().rss + copies, free)


def _curve_point(epoch: "Epoch") -> CurvePoint:
    dev = {f"dev_{name}": epoch.dev[name] for name in _CURVE_METRICS}
    return CurvePoint(epoch.epoch, {"train_loss": epoch.train_loss, **dev, "learning_rate": epoch.learning_rate})

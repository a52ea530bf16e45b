"""The training loop (section 4.5): epochs of steps, validation after each, early stopping and checkpoints."""

import copy
import hashlib
import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import torch

from coherence.evaluation import Evaluation, ShuffledDocuments, evaluate_shuffled
from coherence.losses.listmle import chance_loss
from coherence.model.network import Network
from coherence.own_code import NO_CODE, OwnCode
from coherence.settings import METHOD_VERSION, Settings
from coherence.training import schedule
from coherence.training.augment import EpochExamples
from coherence.training.optimizer import Optimizer
from coherence.training.own_augment import RewrittenDocuments
from corpora.errors import SentlabError
from encoder_kit import devices
from encoder_kit.encoding.tokens import TokenizedDocuments
from encoder_kit.training.checkpoint import (
    Checkpoints,
    DamagedCheckpoint,
    Epoch,
    Halted,
    Paused,
    Progress,
    TrainingState,
)

_CHANCE_SHARE = 0.98  # an epoch is at chance unless its loss is below this share of what equal scores cost
_STEPS_PER_GPU_READ = 100  # reading the loss makes the host wait for the GPU
_GPU_SAVE_SECONDS = 60  # on a card an epoch may take less time than writing its checkpoint

OnStep = Callable[[torch.Tensor, int, float], None]


@dataclass(frozen=True)
class Outcome:
    history: tuple[Epoch, ...]
    best_epoch: int  # from 1; 0 without training
    steps: int
    train_seconds: float  # training steps only, summed across resumes
    forward_path: str  # "packed", "stock", "graphed", or "eager: " and why graphs were given up
    precision: str
    shortened: int  # training documents over the model's capacity
    notes: tuple[str, ...]
    dev: Evaluation | None  # the best epoch's, unless that came before a resume


def train(
    model: Network,
    corpus: TokenizedDocuments,
    dev: ShuffledDocuments,
    settings: Settings,
    *,
    seed: int,
    device: str,
    on_progress: Callable[[int, int], None],
    on_epoch: Callable[[Epoch], None],
    on_note: Callable[[str], None],
    checkpoints: Checkpoints,
    graphs: bool = True,
    code: OwnCode = NO_CODE,
    texts: Sequence[Sequence[str]] = (),
    weights: schedule.Weights = (),
    on_step: OnStep = lambda *_: None,
) -> Outcome:
    """Train `model` in place, and leave it on `device` with the weights of its best epoch.

    `on_progress` gets the steps taken and the steps to the end or the pause. To resume, pass a model built as the
    first one was; epochs that the checkpoint holds are in the outcome's history, but don't go to `on_epoch` again.
    The network's settings are those that `model` was built with. Every document has two sentences or more.
    `on_note` hears at once when a card's fast path is given up. Without `graphs`, a card takes each step eagerly.
    `on_step` gets each step's summed loss, still on the device, its number of documents and its learning rate.
    `code` is what the settings name. With `augment.custom`, `texts` has the sentences of the corpus.
    """
    assert bool(settings.augment.custom) == bool(code.augment), "a user's augmentation comes with its code"
    assert not weights or sum(count for count, _ in weights) == len(corpus)
    model.to(devices.usable_device(device))
    precision = devices.precision_on(model.device, settings.train.precision)
    if settings.train.max_epochs == 0:
        return Outcome((), 0, 0, 0.0, model.forward_path, precision, shortened=0, notes=(), dev=None)
    gpus = [model.device] if model.device.type == "cuda" else []
    notes: list[str] = []

    def note(text: str) -> None:
        notes.append(text)
        on_note(text)

    optimizer = Optimizer(model, corpus, settings.train, precision, code=code, graphs=graphs, on_note=note)
    rewritten = RewrittenDocuments(code.augment, texts, model.tokenizer) if code.augment else None
    run = _Run(model, optimizer, corpus, dev, settings, seed, precision, checkpoints, code, rewritten, weights)

    with torch.random.fork_rng(devices=gpus):
        run.start()
        model.train()
        try:
            while True:
                run.take_steps(on_progress, on_step)
                if run.progress.step < run.end_of_epoch:
                    raise run.pause()
                epoch = run.validate()
                on_epoch(epoch)
                if epoch.step == run.total_steps or schedule.should_stop(run.accuracies, settings.train):
                    break
                if epoch.step == run.stop:
                    raise run.pause()
                if checkpoints.should_halt():
                    raise run.halt()
                if not devices.is_card(model.device) or run.save_is_due(_GPU_SAVE_SECONDS):
                    run.save()
        finally:
            model.eval()
            optimizer.close()
    optimizer.load_weights(run.best_weights)

    return Outcome(
        history=tuple(run.progress.history),
        best_epoch=schedule.best_epoch(run.accuracies),
        steps=run.progress.step,
        train_seconds=run.progress.seconds,
        forward_path=optimizer.forward_path,
        precision=precision,
        shortened=int((corpus.joint_lengths() > model.capacity).sum()),
        notes=(*notes, *_notes(run.progress, settings.train.batch_size, model.network.readout)),
        dev=run.best_dev,
    )


@dataclass
class _Run:
    """The state of one call of `train`."""

    model: Network
    optimizer: Optimizer
    corpus: TokenizedDocuments
    dev: ShuffledDocuments
    settings: Settings
    seed: int
    precision: str
    checkpoints: Checkpoints
    code: OwnCode
    rewritten: RewrittenDocuments | None
    weights: schedule.Weights

    def __post_init__(self) -> None:
        documents = schedule.documents_per_epoch(len(self.corpus), self.weights)
        self.epoch_size = schedule.examples_per_epoch(documents, self.settings.augment)
        self.epoch_steps = schedule.steps_per_epoch(documents, self.settings)
        self.total_steps = schedule.planned_steps(documents, self.settings)
        self.stop = min(self.total_steps, self.checkpoints.pause_at or self.total_steps)
        self.progress = Progress(micro_batch=self.settings.train.batch_size)
        self.best_weights: dict[str, torch.Tensor] = {}
        self.best_dev: Evaluation | None = None
        self.saved_at = time.monotonic()
        self.fingerprint = self._fingerprint()
        self.generator = devices.generator(self.model.device)

    def _fingerprint(self) -> str:
        parts = (self.model.network, self.settings.augment, replace(self.settings.train, precision="auto"))
        # The code's digest stands for these two, so that without code a stored checkpoint keeps its hash.
        settings = [value for part in parts for name, value in asdict(part).items() if name not in ("loss", "custom")]
        # As floats, because 100 and 100.0 are one setting.
        values = [float(value) if isinstance(value, int) else value for value in settings]
        values += [*self.code.digests.items(), *((count, float(weight)) for count, weight in self.weights)]
        shapes = [tuple(weight.shape) for weight in self.model.parameters()]
        described = (METHOD_VERSION, self.seed, self.precision, values, shapes, self.dev.shuffles)
        digest = hashlib.sha256(repr(described).encode())
        for array in (*vars(self.corpus).values(), *vars(self.dev.shown).values()):
            digest.update(array.data)
        return digest.hexdigest()

    @property
    def accuracies(self) -> list[float]:
        return [epoch.dev["acc"] for epoch in self.progress.history]

    @property
    def end_of_epoch(self) -> int:
        """The last step of the epoch under way, which `max_steps` may cut short."""
        return min((len(self.progress.history) + 1) * self.epoch_steps, self.total_steps)

    def start(self) -> None:
        """Seed dropout, and take up the checkpoint if there is one."""
        # Not the seed itself, whose stream gave the perceptron its weights.
        self.generator.manual_seed(random.Random(f"dropout {self.seed}").getrandbits(63))
        state = self.checkpoints.resume
        if state is None:
            return
        if state.fingerprint != self.fingerprint:
            raise DamagedCheckpoint(
                "The checkpoint belongs to a run with another encoder, other settings, seed or data."
            )
        if state.progress.step > self.stop:
            self.stop = self.total_steps  # the pause can't be had any more, and the work done is kept
        self.progress = copy.deepcopy(state.progress)
        self.best_weights = state.best_weights
        self.optimizer.load_weights(state.weights)
        self.optimizer.load_state(state.optimizer)
        self.optimizer.micro_batch = state.progress.micro_batch
        # An fp32 run may move between CPU and GPU, whose generators are of different kinds.
        if self.model.device.type in state.random:
            self.generator.set_state(state.random[self.model.device.type])

    def take_steps(self, on_progress: Callable[[int, int], None], on_step: OnStep) -> None:
        """Train to the end of the epoch under way, or to the pause."""
        progress, batch_size = self.progress, self.settings.train.batch_size
        epoch = len(progress.history) + 1
        examples = EpochExamples(
            self.corpus,
            self.settings.augment,
            self.model.capacity,
            seed=self.seed,
            epoch=epoch,
            weights=self.weights,
            rewritten=self.rewritten,
        )
        last_step = min(self.end_of_epoch, self.stop)
        unread: list[torch.Tensor] = []
        most_unread = _STEPS_PER_GPU_READ if devices.is_card(self.model.device) else 1
        while progress.step < last_step:
            began = time.perf_counter()
            batch = examples.batch(progress.step % self.epoch_steps, batch_size)
            rate = schedule.learning_rate(progress.step, self.total_steps, self.settings.train)
            unread.append(self.optimizer.step(batch, rate))
            on_step(unread[-1], len(batch), rate)
            progress.step += 1
            progress.micro_batch = self.optimizer.micro_batch
            progress.chance_sum += sum(chance_loss(len(example.shown)) for example in batch)

            save_now = progress.step < last_step and self.save_is_due()
            halt_now = progress.step < last_step and self.checkpoints.should_halt()
            if save_now or halt_now or progress.step == last_step or len(unread) >= most_unread:
                self._add_losses(torch.stack(unread).tolist())
                unread.clear()
            progress.seconds += time.perf_counter() - began
            if halt_now:
                raise self.halt()
            if save_now:
                self.save()
            on_progress(progress.step, self.stop)

    def _add_losses(self, losses: list[float]) -> None:
        for step, loss in enumerate(losses, start=self.progress.step - len(losses) + 1):
            if not math.isfinite(loss):
                wider = ", or set train.precision to bf16 or fp32" if self.precision == "fp16" else ""
                own = "".join(f", or check {code.name}" for code in (self.code.loss, self.code.head) if code)
                raise SentlabError(
                    f"The loss became non-finite ({loss}) at step {step}. Lower train.learning_rate{wider}{own}."
                )
            self.progress.loss_sum += loss

    def _evaluate(self) -> Evaluation:
        self.optimizer.publish()
        return evaluate_shuffled(self.model, self.dev, self.settings.evaluate)

    def validate(self) -> Epoch:
        """Close the epoch: judge it, and keep its weights if they are the best."""
        progress = self.progress
        dev = self._evaluate()
        steps = progress.step - len(progress.history) * self.epoch_steps
        epoch = Epoch(
            epoch=len(progress.history) + 1,
            step=progress.step,
            train_loss=progress.loss_sum / min(self.epoch_size, steps * self.settings.train.batch_size),
            learning_rate=schedule.learning_rate(progress.step - 1, self.total_steps, self.settings.train),
            dev={name: value for name, value in dev.metrics.items() if value is not None},
            # What a user's loss is for a model that has learnt nothing is unknown.
            at_chance=not self.code.loss and progress.loss_sum >= _CHANCE_SHARE * progress.chance_sum,
        )
        progress.history.append(epoch)
        progress.loss_sum = progress.chance_sum = 0.0
        if schedule.best_epoch(self.accuracies) == epoch.epoch:
            self.best_weights, self.best_dev = self.optimizer.copy_weights(), dev
        return epoch

    def pause(self) -> Paused:
        self.save()
        progress, accuracies = self.progress, self.accuracies
        if progress.step % self.epoch_steps:
            accuracies.append(self._evaluate().metrics["acc"] or 0.0)
        return Paused(progress.step, max(accuracies), progress.seconds, tuple(progress.history))

    def halt(self) -> Halted:
        self.save()
        return Halted(self.progress.step)

    def save_is_due(self, at_the_latest: float = math.inf) -> bool:
        return time.monotonic() - self.saved_at >= min(self.checkpoints.every_seconds, at_the_latest)

    def save(self) -> None:
        state = TrainingState(
            fingerprint=self.fingerprint,
            progress=copy.deepcopy(self.progress),
            weights=self.optimizer.copy_weights(),
            best_weights=self.best_weights,
            optimizer=self.optimizer.copy_state(),
            random={self.model.device.type: self.generator.get_state()},
        )
        self.checkpoints.save(state)
        self.saved_at = time.monotonic()


def advice_at_chance(readout: str) -> str:
    if readout == "marker":
        return "The marker readout starts on a long plateau: train for more epochs, or set network.readout=mean."
    return "Try more data or epochs, or another train.learning_rate; and check that documents are in order."


def _notes(progress: Progress, batch_size: int, readout: str) -> tuple[str, ...]:
    notes = []
    if progress.micro_batch < batch_size:
        notes.append(
            f"The GPU ran out of memory, so each batch of {batch_size} documents "
            f"was accumulated from micro-batches of {progress.micro_batch}."
        )
    if stuck := sum(epoch.at_chance for epoch in progress.history):
        advice = advice_at_chance(readout) if progress.history[-1].at_chance else "It then fell: the model did learn."
        notes.append(f"The training loss stayed at chance in {stuck} of {len(progress.history)} epochs. {advice}")
    return tuple(notes)

"""The training loop (section 4.5): epochs of steps, validation after each, early stopping and checkpoints."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import cast

from coherence.bulk import Bulk
from coherence.evaluation import Evaluation, ShuffledDocuments, evaluate_shuffled
from coherence.orderer import Orderer
from coherence.own_code import NO_CODE, OwnCode
from coherence.settings import METHOD_VERSION, Settings
from coherence.training import schedule
from coherence.training.augment import EpochExamples, Example
from coherence.training.optimizer import Optimizer
from coherence.training.own_augment import RewrittenDocuments
from encoder_kit import devices
from encoder_kit.encoding.tokens import TokenizedDocuments
from encoder_kit.precision import InferencePrecision
from encoder_kit.training import loop
from encoder_kit.training.checkpoint import Checkpoints, Epoch
from encoder_kit.training.loop import OnStep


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
    dev: Evaluation | None  # the best epoch's, unless that came before a resume or was not in fp32


def train(
    model: Orderer,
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
    exact: bool = False,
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
    A GPU validates in the precision of training, unless `exact` keeps that in fp32.
    `code` is what the settings name. With `augment.custom`, `texts` has the sentences of the corpus.
    """
    assert bool(settings.augment.custom) == bool(code.augment), "a user's augmentation comes with its code"
    assert not weights or sum(count for count, _ in weights) == len(corpus)
    model.to(devices.usable_device(device))
    precision = devices.precision_on(model.device, settings.train.precision)
    if settings.train.max_epochs == 0:
        return Outcome((), 0, 0, 0.0, model.forward_path, precision, shortened=0, notes=(), dev=None)
    notes: list[str] = []

    def note(text: str) -> None:
        notes.append(text)
        on_note(text)

    optimizer = Optimizer(model, corpus, settings.train, precision, code=code, graphs=graphs, on_note=note)
    rewritten = RewrittenDocuments(code.augment, texts, model.tokenizer) if code.augment else None
    validated_in = "fp32" if exact or not devices.is_card(model.device) else precision
    bulk = Bulk(model, cast(InferencePrecision, validated_in), on_note)
    course = _JobPace(model, corpus, dev, bulk, settings, seed, precision, code, rewritten, weights)
    progress, best_dev = loop.train(
        optimizer, course, checkpoints, seed=seed, on_progress=on_progress, on_epoch=on_epoch, on_step=on_step
    )
    notes += loop.notes(optimizer, progress, advice_at_chance(model.network.readout))
    return Outcome(
        history=tuple(progress.history),
        best_epoch=schedule.best_epoch([epoch.dev[course.primary_metric] for epoch in progress.history]),
        steps=progress.step,
        train_seconds=progress.seconds,
        forward_path=optimizer.forward_path,
        precision=precision,
        shortened=int((corpus.joint_lengths() > model.capacity).sum()),
        notes=tuple(notes),
        dev=best_dev if validated_in == "fp32" else None,
    )


@dataclass
class _JobPace:
    """The epochs of an ordering trial, as a `loop.Course`."""

    model: Orderer
    corpus: TokenizedDocuments
    dev: ShuffledDocuments
    bulk: Bulk
    settings: Settings
    seed: int
    precision: str
    code: OwnCode
    rewritten: RewrittenDocuments | None
    weights: schedule.Weights
    primary_metric: str = "acc"

    def __post_init__(self) -> None:
        self._documents = schedule.documents_per_epoch(len(self.corpus), self.weights)
        self.total_steps = schedule.planned_steps(self._documents, self.settings)

    def epoch_size(self, epoch: int) -> int:
        return schedule.examples_per_epoch(self._documents, self.settings.augment)

    def batches(self, epoch: int) -> Callable[[int], Sequence[Example]]:
        examples = EpochExamples(
            self.corpus,
            self.settings.augment,
            self.model.capacity,
            seed=self.seed,
            epoch=epoch,
            weights=self.weights,
            rewritten=self.rewritten,
        )
        return partial(examples.batch, size=self.settings.train.batch_size)

    def learning_rate(self, step: int) -> float:
        return schedule.learning_rate(step, self.total_steps, self.settings.train)

    def validate(self) -> Evaluation:
        return self.bulk.run(lambda: evaluate_shuffled(self.model, self.dev, self.settings.evaluate))

    def should_stop(self, scores: Sequence[float]) -> bool:
        return schedule.should_stop(scores, self.settings.train)

    def fingerprint(self) -> str:
        # As floats, because 100 and 100.0 are one setting.
        values = [float(value) if isinstance(value, int) else value for value in self._fingerprint_settings()]
        values += [*self.code.digests.items(), *((count, float(weight)) for count, weight in self.weights)]
        shapes = [tuple(weight.shape) for weight in self.model.parameters()]
        described = (METHOD_VERSION, self.seed, self.precision, values, shapes, self.dev.shuffles)
        return loop.fingerprint(described, [*vars(self.corpus).values(), *vars(self.dev.shown).values()])

    def _fingerprint_settings(self) -> list[object]:
        """Those in use, so that a new setting leaves a stored checkpoint's hash alone while it is off."""
        train = replace(self.settings.train, precision="auto")
        model = self.model
        settings = replace(self.settings, method=model.method, network=model.network, rival=model.rival, train=train)
        in_use = settings.in_use()
        del in_use["evaluate"]  # it has no bearing on the weights
        values = []
        for section in ("network", "augment", "train"):
            # The code's digest stands for `loss` and `custom`. Stored hashes have `max_steps` even where it is off.
            names = {*in_use.pop(section), "max_steps"} - {"loss", "custom"}
            values += [value for name, value in asdict(getattr(settings, section)).items() if name in names]
        return [*values, *in_use.items()]


def advice_at_chance(readout: str) -> str:
    if readout == "marker":
        return "The marker readout starts on a long plateau: train for more epochs, or set network.readout=mean."
    return "Try more data or epochs, or another train.learning_rate; and check that documents are in order."

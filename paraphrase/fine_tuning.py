"""Trains a cross-encoder: passes over any pretraining pairs, then over the training pairs, with early stopping."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from corpora.errors import SentlabError
from corpora.splits import fingerprint
from corpora.values import Pair
from encoder_kit import devices, loop
from encoder_kit.batches import Arrays, Shape, Shapes
from encoder_kit.checkpoint import Checkpoints, Epoch
from encoder_kit.optimizer import Objective, Optimizer, Wording, WordLookup
from encoder_kit.precision import InferencePrecision
from encoder_kit.tokens import TokenizedDocuments
from paraphrase.features.steps import in_batches
from paraphrase.network import Encoded, Network, as_documents
from paraphrase.settings import FINE_TUNING_VERSION, FineTuningSettings

_WARMUP = 0.1
_MARK_RATE = 20.0  # the marks start at zero, and have to grow to the size of a word's embedding
_SORTED_BATCHES = 8  # are filled together by length, where that spares padding
_NO_CHECKPOINTS = Checkpoints(math.inf, lambda state: None)
_ADVICE_AT_CHANCE = "Try more pairs or epochs, another fine_tuning.encoder or learning_rate, or pretrain data."
_ONLY_PRETRAINED = (
    "A network has learned from the pretrain pairs alone, as no epoch on train did better on its validation pairs."
)


class Example(NamedTuple):
    pair: Encoded
    label: int
    weight: float
    chance: float  # its weighted loss under a model that knows only the share of paraphrases


class PairObjective(Objective[Example]):
    wording = Wording(
        example="pair",
        if_too_long="lower fine_tuning.max_tokens",
        if_diverged="Lower fine_tuning.learning_rate",
        if_fp16_diverged="set fine_tuning.precision to fp32",
    )
    knows_chance = True

    def __init__(self, network: Network, longest: int) -> None:
        """No pair has more than `longest` tokens."""
        self.model, self.forward_path = network, network.forward_path
        self.is_static = devices.is_gpu(network.device) and network.forward_path == "packed"
        inner = np.zeros(longest - 2, np.int32)
        self._shapes = Shapes(TokenizedDocuments(inner, np.array([0, len(inner)]), np.array([0, 1])), longest)

    def lay_out(self, examples: Sequence[Example], most: int) -> tuple[Shape | None, Arrays]:
        pairs = [example.pair for example in examples]
        shape = self._shapes.fitting(as_documents(pairs), most) if self.is_static else None
        layout = self.model.lay_out(pairs, shape)
        # A made-up pair has no weight.
        label_B, weight_B = (np.zeros(len(pairs) if shape is None else shape.documents) for _ in range(2))
        label_B[: len(pairs)] = [example.label for example in examples]
        weight_B[: len(pairs)] = [example.weight for example in examples]
        layout.arrays.update(label_B=label_B.astype(np.int64), weight_B=weight_B.view(np.int64))
        return shape, layout

    def summed_loss(
        self, layout: Arrays, tensors: dict[str, torch.Tensor], words: WordLookup | None, half: torch.dtype | None
    ) -> torch.Tensor:
        label_B, weight_B = tensors["label_B"].float(), tensors["weight_B"].view(torch.float64).float()
        with devices.autocast(self.model.device, half):
            logit_B = self.model(layout, tensors)[: len(label_B)]
        return torch.nn.functional.binary_cross_entropy_with_logits(logit_B, label_B, weight_B, reduction="sum")

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: weight for name, weight in super().weights().items() if weight.requires_grad}

    def is_head(self, name: str) -> bool:
        return name.startswith("marks.")  # a classifier's own head may be pretrained, and learns with the encoder

    def chance_loss(self, examples: Sequence[Example]) -> float:
        return sum(example.chance for example in examples)


class TrainingData(NamedTuple):
    """What one network learns from."""

    train: Sequence[Pair]
    validation: Sequence[Pair]  # chooses the epoch to keep. It has both classes
    weights: np.ndarray | None = None  # of `train`
    pretrain: Sequence[Pair] = ()


class Listener(NamedTuple):
    on_progress: Callable[[int, int], None] = lambda done, total: None
    on_step: loop.OnStep = lambda *_: None
    on_epoch: Callable[[Epoch], None] = lambda epoch: None
    on_note: Callable[[str], None] = lambda note: None


@dataclass(frozen=True)
class Outcome:
    history: list[Epoch]
    best_epoch: int
    steps: int
    seconds: float  # of the steps alone, summed across resumes
    forward_path: str
    precision: str
    notes: list[str]
    logits: np.ndarray  # the best epoch's, of the validation pairs


class _StepSettings(NamedTuple):
    batch_size: int
    learning_rate: float
    head_rate: float = _MARK_RATE
    weight_decay: float = 0.0
    clip: float | None = 1.0


class _Validation(NamedTuple):
    metrics: dict[str, float]
    logits: np.ndarray


def fine_tune(
    network: Network,
    lessons: TrainingData,
    settings: FineTuningSettings,
    seed: int,
    listener: Listener = Listener(),  # noqa: B008 (it can't be changed)
    checkpoints: Checkpoints = _NO_CHECKPOINTS,
    *,
    graphs: bool = True,
    exact: bool = False,
) -> Outcome:
    """Trains `network` in place, and leaves it with its best epoch's weights. To resume, pass one started alike.

    A GPU validates in the precision of training. With `exact` it does so in fp32, and a CPU trains in fp32.
    """
    notes: list[str] = []

    def note(text: str) -> None:
        notes.append(text)
        listener.on_note(text)

    on_gpu = network.device.type == "cuda"
    precision = devices.precision_on(network.device, "fp32" if exact and not on_gpu else settings.precision)
    validates_in = cast(InferencePrecision, precision) if on_gpu and not exact else "fp32"
    course = _JobPace(network, lessons, settings, seed, precision, validates_in)
    step = _StepSettings(settings.batch_size, settings.learning_rate)
    optimizer = Optimizer(PairObjective(network, course.longest), step, precision, graphs=graphs, on_note=note)
    progress, best = loop.train(
        optimizer,
        course,
        checkpoints,
        seed=seed,
        on_progress=listener.on_progress,
        on_epoch=listener.on_epoch,
        on_step=listener.on_step,
    )
    best_epoch = loop.best_epoch([epoch.dev[course.primary_metric] for epoch in progress.history])
    if lessons.pretrain and best_epoch <= settings.pretrain_epochs:
        note(_ONLY_PRETRAINED)
    return Outcome(
        history=progress.history,
        best_epoch=best_epoch,
        steps=progress.step,
        seconds=progress.seconds,
        forward_path=optimizer.forward_path,
        precision=precision,
        notes=[*notes, *loop.notes(optimizer, progress, _ADVICE_AT_CHANCE)],
        logits=(best or course.validate()).logits,
    )


class _JobPace:
    """A `loop.TrainingPlan`. An epoch shows each pair once, one way round or the other."""

    primary_metric = "auc"  # it needs no threshold, which is fitted afterwards, and on few pairs it is steadier than F1

    def __init__(
        self,
        network: Network,
        lessons: TrainingData,
        settings: FineTuningSettings,
        seed: int,
        precision: str,
        validates_in: InferencePrecision,
    ) -> None:
        self._network, self._lessons, self._settings = network, lessons, settings
        self._seed, self._precision, self._validates_in = seed, precision, validates_in
        self._first_epochs = settings.pretrain_epochs if lessons.pretrain else 0
        self._pretrain = _both_ways(network, lessons.pretrain, None) if self._first_epochs else []
        self._train = _both_ways(network, lessons.train, lessons.weights)
        self.total_steps = settings.steps(len(lessons.train), len(lessons.pretrain))
        self.longest = max(len(example.pair.token) for ways in (*self._pretrain, *self._train) for example in ways)

    def _examples(self, epoch: int) -> list[tuple[Example, Example]]:
        return self._pretrain if epoch <= self._first_epochs else self._train

    def epoch_size(self, epoch: int) -> int:
        return len(self._examples(epoch))

    def batches(self, epoch: int) -> Callable[[int], Sequence[Example]]:
        chance, size = random.Random(f"pairs {self._seed} {epoch}"), self._settings.batch_size
        examples = [chance.choice(ways) for ways in self._examples(epoch)]
        chance.shuffle(examples)
        if self._network.forward_path == "packed":
            return in_batches(examples, size).__getitem__
        batches: list[list[Example]] = []
        for some in in_batches(examples, size * _SORTED_BATCHES):
            batches += in_batches(sorted(some, key=lambda example: len(example.pair.token)), size)
        chance.shuffle(batches)
        return batches.__getitem__

    def learning_rate(self, step: int) -> float:
        return loop.learning_rate(step, self.total_steps, self._settings.learning_rate, _WARMUP)

    def validate(self) -> _Validation:
        pairs = self._lessons.validation
        logits, labels = self._network.logits(pairs, self._validates_in), np.array([pair.label for pair in pairs])
        if self._validates_in == "fp16" and not np.isfinite(logits).all():  # an overflow, which sound weights can have
            logits = self._network.logits(pairs)
        if not np.isfinite(logits).all():
            raise SentlabError("The network's scores became non-finite. Lower fine_tuning.learning_rate.")
        metrics = {"auc": float(roc_auc_score(labels, logits)), "accuracy": float(np.mean((logits > 0) == labels))}
        return _Validation(metrics, logits)

    def should_stop(self, scores: Sequence[float]) -> bool:
        own = [100 * score for score in scores[self._first_epochs :]]
        return loop.is_out_of_patience(own, self._settings.patience, min_gain=0)

    def fingerprint(self) -> str:
        lessons, settings = self._lessons, self._settings.for_training()
        data = [fingerprint(pairs) for pairs in (lessons.pretrain, lessons.train, lessons.validation)]
        shapes = [tuple(weight.shape) for weight in self._network.parameters()]
        described = (FINE_TUNING_VERSION, self._seed, self._precision, settings, shapes, data)
        return loop.fingerprint(described, [] if lessons.weights is None else [lessons.weights])


def _both_ways(network: Network, pairs: Sequence[Pair], weights: np.ndarray | None) -> list[tuple[Example, Example]]:
    labels = np.array([pair.label for pair in pairs])
    # With a mean of 1, the weights leave the clipping of gradients as it is.
    shares = np.ones(len(pairs)) if weights is None else weights / weights.mean()
    positive = np.average(labels, weights=shares)
    chances = -shares * np.log(np.where(labels == 1, positive, 1 - positive))
    facts = zip(labels.tolist(), shares.tolist(), chances.tolist(), strict=True)
    forth = network.encode([(pair.text1, pair.text2) for pair in pairs])
    back = network.encode([(pair.text2, pair.text1) for pair in pairs])
    return [(Example(one, *own), Example(other, *own)) for one, other, own in zip(forth, back, facts, strict=True)]

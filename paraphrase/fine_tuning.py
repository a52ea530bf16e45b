"""Fine-tunes cross-encoders: `fine_tune` trains one, and `Trainings` the several of a trial, under one checkpoint.

A network passes over any pretraining pairs, and then over the training pairs, with early stopping.
"""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from corpora.errors import SentlabError
from corpora.groups import text_numbers
from corpora.splits import fingerprint
from corpora.values import Pair, texts_of
from encoder_kit import devices, loop
from encoder_kit.batches import Arrays, Shape, Shapes
from encoder_kit.checkpoint import NO_CHECKPOINTS, Checkpoints, DamagedCheckpoint, Epoch, Interrupted, TrainingState
from encoder_kit.optimizer import Objective, Optimizer, Wording, WordLookup
from encoder_kit.precision import InferencePrecision
from encoder_kit.tokens import TokenizedDocuments
from paraphrase.augment import Augmenter
from paraphrase.classifiers import Classifier
from paraphrase.features.steps import in_batches
from paraphrase.fitting import DEFAULT_AIM, Examples, calibrate
from paraphrase.folds import Holdout, Weights, labels_of
from paraphrase.network import Encoded, Network, as_documents, start_from
from paraphrase.settings import FINE_TUNING_VERSION, FineTuningSettings, ThresholdSettings
from paraphrase.systems import TrialConfig

_WARMUP = 0.1
_MARK_RATE = 20.0  # the marks start at zero, and have to grow to the size of a word's embedding
_SORTED_BATCHES = 8  # are filled together by length, where that spares padding
_AGAIN = "again_"  # the name of a training that repeats an earlier one
_CHECKED = 1000  # training pairs, on which the network to keep must do about as well as earlier ones on held-out pairs
_AUC_SLACK = 0.05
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
        """Takes pairs of at most `longest` tokens."""
        self.model, self.forward_path = network, network.forward_path
        self.is_static = devices.is_gpu(network.device) and network.forward_path == "packed"
        inner = np.zeros(longest - 2, np.int32)
        self._shapes = Shapes(TokenizedDocuments(inner, np.array([0, len(inner)]), np.array([0, 1])), longest)

    def lay_out(self, examples: Sequence[Example], most: int) -> tuple[Shape | None, Arrays]:
        pairs = [example.pair for example in examples]
        shape = self._shapes.fitting(as_documents(pairs), most) if self.is_static else None
        layout = self.model.lay_out(pairs, shape)
        # A filler pair has no weight.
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
    on_epoch: Callable[[int, dict[str, float]], None] = lambda epoch, metrics: None
    on_note: Callable[[str], None] = lambda note: None


_NOBODY = Listener()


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

    @property
    def summary(self) -> dict[str, Any]:
        """Returns its part of a trial's result."""
        keys = ("steps", "best_epoch", "forward_path", "precision")
        return {"train_seconds": self.seconds, **{key: getattr(self, key) for key in keys}}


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
    data: TrainingData,
    settings: FineTuningSettings,
    seed: int,
    listener: Listener = _NOBODY,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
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
    plan = _TrainingPlan(network, data, settings, seed, precision, validates_in)
    step = _StepSettings(settings.batch_size, settings.learning_rate)
    optimizer = Optimizer(PairObjective(network, plan.longest), step, precision, graphs=graphs, on_note=note)
    progress, best = loop.train(
        optimizer,
        plan,
        checkpoints,
        seed=seed,
        on_progress=listener.on_progress,
        on_epoch=lambda epoch: listener.on_epoch(epoch.epoch, _curve_metrics(epoch)),
        on_step=listener.on_step,
    )
    best_epoch = loop.best_epoch([epoch.dev[plan.primary_metric] for epoch in progress.history])
    if data.pretrain and best_epoch <= settings.pretrain_epochs:
        note(_ONLY_PRETRAINED)
    return Outcome(
        history=progress.history,
        best_epoch=best_epoch,
        steps=progress.step,
        seconds=progress.seconds,
        forward_path=optimizer.forward_path,
        precision=precision,
        notes=[*notes, *loop.notes(optimizer, progress, _ADVICE_AT_CHANCE)],
        logits=(best or plan.validate()).logits,
    )


class _TrainingPlan:
    """Gives `loop.train` its batches and validation. An epoch shows each pair once, one way round or the other."""

    primary_metric = "auc"  # it needs no threshold, which is fitted afterwards, and on few pairs it is steadier than F1

    def __init__(
        self,
        network: Network,
        data: TrainingData,
        settings: FineTuningSettings,
        seed: int,
        precision: str,
        validates_in: InferencePrecision,
    ) -> None:
        self._network, self._data, self._settings = network, data, settings
        self._seed, self._precision, self._validates_in = seed, precision, validates_in
        self._first_epochs = settings.pretrain_epochs if data.pretrain else 0
        self._pretrain = _both_ways(network, data.pretrain, None) if self._first_epochs else []
        self._train = _both_ways(network, data.train, data.weights)
        self.total_steps = settings.steps(len(data.train), len(data.pretrain))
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
        pairs = self._data.validation
        logits, labels = self._network.logits(pairs, self._validates_in), labels_of(pairs)
        if self._validates_in == "fp16" and not np.isfinite(logits).all():  # an overflow, which sound weights can have
            logits = self._network.logits(pairs)
        if not np.isfinite(logits).all():
            raise SentlabError("The network's scores became non-finite. Lower fine_tuning.learning_rate.")
        metrics = {"auc": float(roc_auc_score(labels, logits)), "accuracy": float(np.mean((logits > 0) == labels))}
        return _Validation(metrics, logits)

    def should_stop(self, scores: Sequence[float]) -> bool:
        percentages = [100 * score for score in scores[self._first_epochs :]]
        return loop.is_out_of_patience(percentages, self._settings.patience, min_gain=0)

    def fingerprint(self) -> str:
        data, settings = self._data, self._settings.for_training()
        splits = [fingerprint(pairs) for pairs in (data.pretrain, data.train, data.validation)]
        shapes = [tuple(weight.shape) for weight in self._network.parameters()]
        described = (FINE_TUNING_VERSION, self._seed, self._precision, settings, shapes, splits)
        return loop.fingerprint(described, [] if data.weights is None else [data.weights])


def _both_ways(network: Network, pairs: Sequence[Pair], weights: np.ndarray | None) -> list[tuple[Example, Example]]:
    labels = labels_of(pairs)
    # With a mean of 1, the weights leave the clipping of gradients as it is.
    shares = np.ones(len(pairs)) if weights is None else weights / weights.mean()
    positive = np.average(labels, weights=shares)
    chances = -shares * np.log(np.where(labels == 1, positive, 1 - positive))
    facts = zip(labels.tolist(), shares.tolist(), chances.tolist(), strict=True)
    forth = network.encode([(pair.text1, pair.text2) for pair in pairs])
    back = network.encode([(pair.text2, pair.text1) for pair in pairs])
    return [(Example(one, *fact), Example(other, *fact)) for one, other, fact in zip(forth, back, facts, strict=True)]


def _curve_metrics(epoch: Epoch) -> dict[str, float]:
    validation = {f"validation_{name}": value for name, value in epoch.dev.items()}
    return {"train_loss": epoch.train_loss, **validation, "learning_rate": epoch.learning_rate}


class TrainingSetup(NamedTuple):
    """Where a trial's networks are trained, who hears of it, and how they are checkpointed."""

    device: str = "cpu"
    graphs: bool = True
    listener: Listener = _NOBODY
    # It is called once, so that a state to resume from is freed when it has served.
    checkpoints: Callable[[], Checkpoints] = lambda: NO_CHECKPOINTS
    # Gets each network before it trains, and the most pairs that all of them will score for validation or judging.
    on_network: Callable[[Network, int], None] = lambda network, scored: None


class Trained(NamedTuple):
    """What is left of a training besides its network. Stored checkpoints hold these values in this order."""

    validation: list[float]  # the log-odds of these parts of its `Holdout`
    held_out: list[float]
    curve: list[dict[str, Any]]
    summary: dict[str, Any]
    notes: list[str]


class Trainings:
    """The networks that one trial fine-tunes in turn. Its methods raise `Interrupted` when the setup says to stop.

    `holdouts` has the rows of each, by the name that its curves begin with. They are trained in this order.
    """

    def __init__(
        self,
        config: TrialConfig,
        holdouts: dict[str, Holdout],
        pairs: Sequence[Pair],
        weights: Weights,
        pretrain: Sequence[Pair],
        augmenter: Augmenter | None,
        setup: TrainingSetup,
    ) -> None:
        self._config, self._holdouts, self._setup = config, dict(holdouts), setup
        self._pairs, self._labels, self._weights, self._pretrain = pairs, labels_of(pairs), weights, pretrain
        texts = [text for pair in (*pairs, *pretrain) for text in texts_of(pair)]
        families = text_numbers(texts).family.reshape(-1, 2)  # of the pairs, and then of the pretraining pairs
        self._data = {name: self._data_of(holdout, families, augmenter) for name, holdout in holdouts.items()}
        steps = config.fine_tuning.steps
        self._total_steps = sum(steps(len(data.train), len(data.pretrain)) for data in self._data.values())
        self._checkpoints, self._saved_at = setup.checkpoints(), time.monotonic()
        earlier = self._checkpoints.resume.earlier if self._checkpoints.resume else []
        self._finished = {name: Trained(*stored.values()) for name, stored in zip(holdouts, earlier, strict=False)}

    def _data_of(self, holdout: Holdout, families: np.ndarray, augmenter: Augmenter | None) -> TrainingData:
        unseen = families[np.concatenate([holdout.validation, holdout.held_out])]
        is_unrelated = ~np.isin(families[len(self._pairs) :], unseen).any(axis=1)
        pretrain = [self._pretrain[row] for row in np.flatnonzero(is_unrelated).tolist()]
        train, weights = self._at(holdout.train), None if self._weights is None else self._weights[holdout.train]
        if augmenter:
            train, weights = augmenter.training_pairs(holdout.train, self._weights)
        return TrainingData(train, self._at(holdout.validation), weights, pretrain)

    def _at(self, rows: np.ndarray) -> list[Pair]:
        return [self._pairs[row] for row in rows]

    def held_out_logits(self, name: str) -> np.ndarray:
        """Returns a network's log-odds of its held-out pairs. It is trained unless that was done before a resume."""
        if name not in self._finished:
            self._train(name)
        return np.array(self._finished[name].held_out)

    def scaling(self, name: str, aim: ThresholdSettings = DEFAULT_AIM) -> Classifier:
        """Returns the calibration of a finished network's log-odds, on its validation pairs."""
        rows = self._holdouts[name].validation
        weights = None if self._weights is None else self._weights[rows]
        return calibrate(Examples(np.array(self._finished[name].validation), self._labels[rows], weights), aim)

    def network_to_keep(self) -> tuple[Network, str]:
        """Trains the last network, and returns the one to save with its name.

        Fine-tuning now and then fails to learn. The trial's metrics are those of the earlier networks, so if this one
        falls clearly short of them, the best of those is trained again in its place.
        """
        *earlier, last = self._holdouts
        aucs = {
            name: roc_auc_score(self._labels[self._holdouts[name].held_out], self.held_out_logits(name))
            for name in earlier
        }
        rows = self._holdouts[last].train
        if last not in self._finished:
            network = self._train(last)
            if not aucs or self._auc_on_a_sample(network, rows) >= min(aucs.values()) - _AUC_SLACK:
                return network, last
            del network
        best = max(aucs, key=aucs.__getitem__)
        self._holdouts[_AGAIN] = self._holdouts[best]._replace(held_out=np.arange(0))
        self._data[_AGAIN] = self._data[best]
        self._total_steps += self._finished[best].summary["steps"]
        network = self._train(_AGAIN)
        self._finished[_AGAIN].notes.append(
            f"The network that was to be saved failed to learn its {len(rows)} pairs. The model "
            f"has the best of those that were judged, trained again on its {len(self._holdouts[best].train)}."
        )
        return network, _AGAIN

    def _auc_on_a_sample(self, network: Network, rows: np.ndarray) -> float:
        by_label = rows[np.argsort(self._labels[rows], kind="stable")]
        sample = by_label[np.linspace(0, len(rows) - 1, min(len(rows), _CHECKED)).astype(int)]
        return roc_auc_score(self._labels[sample], network.logits(self._at(sample)))

    @property
    def summary(self) -> dict[str, Any]:
        """Returns their part of the trial's result. Seconds and steps are of all, and the rest is of the last."""
        done = list(self._finished.values())
        sums = {key: sum(trained.summary[key] for trained in done) for key in ("train_seconds", "steps")}
        return {**done[-1].summary, **sums, "curve": [point for trained in done for point in trained.curve]}

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for trained in self._finished.values() for note in trained.notes))

    def _train(self, name: str) -> Network:
        config = self._config
        assert config.encoder and list(self._holdouts).index(name) == len(self._finished)
        devices.free_memory()
        notes: list[str] = []
        network = start_from(config.encoder, config.fine_tuning, config.seed, self._setup.device, notes.append)
        if left_out := len(self._pretrain) - len(self._data[name].pretrain):
            notes.append(f"{left_out} pretraining pairs were left out, as they share a sentence with held-out pairs.")
        epochs = config.fine_tuning.epochs + (config.fine_tuning.pretrain_epochs if self._pretrain else 0)
        scored = sum(epochs * len(holdout.validation) + len(holdout.held_out) for holdout in self._holdouts.values())
        self._setup.on_network(network, scored)
        state, self._checkpoints = self._checkpoints.resume, replace(self._checkpoints, resume=None)
        try:
            outcome = self._fine_tune(network, name, state)
        except DamagedCheckpoint as error:
            self._setup.listener.on_note(f"this network starts over. {error}")
            outcome = self._fine_tune(network, name, None)
        self._finished[name] = Trained(
            validation=outcome.logits.tolist(),
            held_out=network.logits(self._at(self._holdouts[name].held_out)).tolist(),
            curve=[{"epoch": one.epoch, "metrics": _prefixed(name, _curve_metrics(one))} for one in outcome.history],
            summary=outcome.summary,
            notes=[*notes, *outcome.notes],
        )
        return network

    def _fine_tune(self, network: Network, name: str, state: TrainingState | None) -> Outcome:
        """Runs `fine_tune` with its steps counted, and its checkpoints written, as a part of the whole trial."""
        config, outer = self._config, self._setup.listener
        earlier = [trained._asdict() for trained in self._finished.values()]
        steps_before = sum(trained.summary["steps"] for trained in self._finished.values())

        def save(new: TrainingState) -> None:
            self._checkpoints.save(replace(new, earlier=earlier))
            self._saved_at = time.monotonic()

        listener = outer._replace(
            on_progress=lambda done, _: outer.on_progress(steps_before + done, self._total_steps),
            on_epoch=lambda epoch, metrics: outer.on_epoch(epoch, _prefixed(name, metrics)),
        )
        unsaved = time.monotonic() - self._saved_at
        checkpoints = replace(self._checkpoints, save=save, resume=state, unsaved_seconds=unsaved)
        options = {"graphs": self._setup.graphs, "exact": config.trains_exactly}
        try:
            return fine_tune(
                network, self._data[name], config.fine_tuning, config.seed, listener, checkpoints, **options
            )
        except Interrupted as interrupted:
            raise Interrupted(steps_before + interrupted.step) from None


def _prefixed(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    return {prefix + name: value for name, value in metrics.items()}

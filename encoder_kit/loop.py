"""The training loop: epochs of steps, validation after each, early stopping and checkpoints."""

import copy
import hashlib
import math
import random
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch

from corpora.errors import SentlabError
from encoder_kit import devices
from encoder_kit.checkpoint import (
    Checkpoints,
    DamagedCheckpoint,
    Epoch,
    Interrupted,
    Paused,
    Progress,
    TrainingState,
)
from encoder_kit.optimizer import Optimizer

_CHANCE_SHARE = 0.98  # an epoch is at chance unless its loss is below this share of what knowing nothing costs
_STEPS_PER_GPU_READ = 100  # reading the loss makes the host wait for the GPU
# Under fp16, non-finite losses end training only when so many come in a row, or they pass this share of the steps.
_SKIPPED_IN_A_ROW = 3
_SKIPPED_SHARE = 0.02

OnStep = Callable[[torch.Tensor, int, float], None]  # the summed loss, still on the device; the examples; the rate


class Validation(Protocol):
    @property
    def metrics(self) -> Mapping[str, float | None]: ...


Validated = TypeVar("Validated", bound=Validation, covariant=True)


class TrainingPlan(Protocol[Validated]):
    """What a task trains on, and how it validates the result. Epochs count from 1, and steps from 0."""

    total_steps: int  # early stopping may end training before
    primary_metric: str  # the validation metric that chooses the best epoch. Higher is better

    def epoch_size(self, epoch: int) -> int:
        """Returns the number of examples in the epoch."""

    def batches(self, epoch: int) -> Callable[[int], Sequence[Any]]:
        """Returns a function from a step of the epoch to its examples, which are the same at every call."""

    def learning_rate(self, step: int) -> float: ...

    def validate(self) -> Validated: ...

    def should_stop(self, scores: Sequence[float]) -> bool:
        """Returns whether training ends after epochs with these values of the primary metric."""

    def fingerprint(self) -> str:
        """Returns a hash of all that a checkpoint has to share with the run that takes it up."""


def learning_rate(step: int, total_steps: int, peak: float, warmup: float, power: float = 1.0) -> float:
    """Returns the rate after `step` steps: linear warm-up from zero, then polynomial decay to zero."""
    warmup_steps = round(warmup * total_steps)
    if step < warmup_steps:
        return peak * step / warmup_steps
    left = (total_steps - step) / (total_steps - warmup_steps)
    return peak * left**power


def best_epoch(scores: Sequence[float]) -> int:
    """Returns the first epoch with the highest validation score, counted from 1."""
    return scores.index(max(scores)) + 1


def is_out_of_patience(scores: Sequence[float], patience: int, min_gain: float) -> bool:
    """Returns whether the last `patience` epochs brought no gain. Scores run to 100, and `min_gain` to 1."""
    # A gain is measured from the last epoch that counted as one, so small gains can add up to one.
    last_gain = 0
    for epoch, score in enumerate(scores):
        gain = round((score - scores[last_gain]) / 100, 12)  # rounded, so that exactly `min_gain` counts
        if gain > 0 and gain >= min_gain:
            last_gain = epoch
    return len(scores) - 1 - last_gain >= patience


def fingerprint(described: object, arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(repr(described).encode())
    for array in arrays:
        digest.update(array.data)
    return digest.hexdigest()


def train(
    optimizer: Optimizer[Any],
    plan: TrainingPlan[Validated],
    checkpoints: Checkpoints,
    *,
    seed: int,
    on_progress: Callable[[int, int], None],
    on_epoch: Callable[[Epoch], None],
    on_step: OnStep,
) -> tuple[Progress, Validated | None]:
    """Leaves the model with the weights of its best epoch, and the optimizer closed.

    Also returns that epoch's validation, unless it came before a resume.
    `on_progress` gets the steps taken and the steps to the end or the pause.
    """
    model, device = optimizer.objective.model, optimizer.device
    run = _Run(optimizer, plan, checkpoints)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        run.start(seed)
        model.train()
        try:
            while True:
                run.take_steps(on_progress, on_step)
                if run.progress.step < run.end_of_epoch:
                    raise run.pause()
                epoch = run.validate()
                on_epoch(epoch)
                if epoch.step == plan.total_steps or plan.should_stop(run.scores):
                    break
                if epoch.step == run.stop:
                    raise run.pause()
                if checkpoints.should_interrupt():
                    raise run.interrupt()
                # On a GPU an epoch may take less time than writing its checkpoint.
                if not devices.is_gpu(device) or run.save_is_due():
                    run.save()
        finally:
            model.eval()
            optimizer.close()
    optimizer.load_weights(run.best_weights)
    return run.progress, run.best_dev


def notes(optimizer: Optimizer[Any], progress: Progress, advice_at_chance: str) -> list[str]:
    """Returns what the user should know of a finished run."""
    found = []
    if progress.micro_batch < optimizer.batch_size:
        found.append(
            f"The GPU ran out of memory, so each batch of {optimizer.batch_size} "
            f"{optimizer.objective.wording.example}s was accumulated from micro-batches of {progress.micro_batch}."
        )
    if progress.skipped:
        found.append(
            f"The loss overflowed in fp16 at {len(progress.skipped)} of {progress.step} steps, which were skipped."
        )
    if stuck := sum(epoch.at_chance for epoch in progress.history):
        advice = advice_at_chance if progress.history[-1].at_chance else "It then fell: the model did learn."
        found.append(f"The training loss stayed at chance in {stuck} of {len(progress.history)} epochs. {advice}")
    return found


@dataclass
class _Run(Generic[Validated]):
    """The state of one call of `train`."""

    optimizer: Optimizer[Any]
    plan: TrainingPlan[Validated]
    checkpoints: Checkpoints

    def __post_init__(self) -> None:
        self.device, self.objective = self.optimizer.device, self.optimizer.objective
        self.stop = min(self.plan.total_steps, self.checkpoints.pause_at or self.plan.total_steps)
        self.progress = Progress(micro_batch=self.optimizer.batch_size)
        self.best_weights: dict[str, torch.Tensor] = {}
        self.best_dev: Validated | None = None
        self.saved_at = time.monotonic() - self.checkpoints.unsaved_seconds
        self.fingerprint = self.plan.fingerprint()
        self.generator = devices.generator(self.device)

    @property
    def scores(self) -> list[float]:
        return [epoch.dev[self.plan.primary_metric] for epoch in self.progress.history]

    @property
    def epoch(self) -> int:
        """The number of the epoch under way."""
        return len(self.progress.history) + 1

    @property
    def start_of_epoch(self) -> int:
        return self.progress.history[-1].step if self.progress.history else 0

    @property
    def end_of_epoch(self) -> int:
        """The last step of the epoch under way. The end of the schedule may cut it short."""
        steps = math.ceil(self.plan.epoch_size(self.epoch) / self.optimizer.batch_size)
        return min(self.start_of_epoch + steps, self.plan.total_steps)

    def start(self, seed: int) -> None:
        """Seeds dropout, and takes up the checkpoint if there is one."""
        # Not the seed itself, whose stream gave the head its weights.
        self.generator.manual_seed(random.Random(f"dropout {seed}").getrandbits(63))
        state = self.checkpoints.resume
        if state is None:
            return
        if state.fingerprint != self.fingerprint:
            raise DamagedCheckpoint(
                "The checkpoint belongs to a run with another encoder, other settings, seed or data."
            )
        if state.progress.step > self.stop:
            self.stop = self.plan.total_steps  # the pause can't be had any more, and the work done is kept
        self.progress = copy.deepcopy(state.progress)
        self.best_weights = state.best_weights
        self.optimizer.load_weights(state.weights)
        self.optimizer.load_state(state.optimizer)
        self.optimizer.micro_batch = state.progress.micro_batch
        # An fp32 run may move between CPU and GPU, whose generators are of different kinds.
        if self.device.type in state.random:
            self.generator.set_state(state.random[self.device.type])

    def take_steps(self, on_progress: Callable[[int, int], None], on_step: OnStep) -> None:
        """Trains to the end of the epoch under way, or to the pause."""
        progress, batch_at = self.progress, self.plan.batches(self.epoch)
        last_step = min(self.end_of_epoch, self.stop)
        unread: list[torch.Tensor] = []
        unread_batches: list[Sequence[Any]] = []
        most_unread = _STEPS_PER_GPU_READ if devices.is_gpu(self.device) else 1
        while progress.step < last_step:
            began = time.perf_counter()
            batch = batch_at(progress.step - self.start_of_epoch)
            rate = self.plan.learning_rate(progress.step)
            unread.append(self.optimizer.step(batch, rate))
            unread_batches.append(batch)
            on_step(unread[-1], len(batch), rate)
            progress.step += 1
            progress.micro_batch = self.optimizer.micro_batch

            save_now = progress.step < last_step and self.save_is_due()
            interrupt_now = progress.step < last_step and self.checkpoints.should_interrupt()
            if save_now or interrupt_now or progress.step == last_step or len(unread) >= most_unread:
                self._add_losses(torch.stack(unread).tolist(), unread_batches)
                unread.clear()
                unread_batches.clear()
            progress.seconds += time.perf_counter() - began
            if interrupt_now:
                raise self.interrupt()
            if save_now:
                self.save()
            on_progress(progress.step, self.stop)

    def _add_losses(self, losses: list[float], batches: list[Sequence[Any]]) -> None:
        progress, wording = self.progress, self.objective.wording
        for step, (loss, batch) in enumerate(zip(losses, batches, strict=True), start=progress.step - len(losses) + 1):
            if math.isfinite(loss):
                progress.loss_sum += loss
                progress.chance_sum += self.objective.chance_loss(batch)
            elif self.optimizer.precision != "fp16":
                raise SentlabError(f"The loss became non-finite ({loss}) at step {step}. {wording.if_diverged}.")
            else:  # loss scaling has skipped the step, so the weights are sound
                progress.skipped.append((step, len(batch)))
                if _keeps_overflowing([skipped for skipped, _ in progress.skipped]):
                    raise SentlabError(
                        f"The loss was non-finite ({loss}) at {len(progress.skipped)} of the first {step} steps. "
                        f"{wording.if_diverged}, or {wording.if_fp16_diverged}."
                    )

    def _evaluate(self) -> Validated:
        self.optimizer.publish()
        return self.plan.validate()

    def validate(self) -> Epoch:
        """Closes the epoch: validates it, and keeps its weights if they are the best."""
        progress = self.progress
        dev = self._evaluate()
        steps = progress.step - self.start_of_epoch
        examples = min(self.plan.epoch_size(self.epoch), steps * self.optimizer.batch_size)
        examples -= sum(size for step, size in progress.skipped if step > self.start_of_epoch)
        epoch = Epoch(
            epoch=self.epoch,
            step=progress.step,
            train_loss=progress.loss_sum / max(examples, 1),
            learning_rate=self.plan.learning_rate(progress.step - 1),
            dev={name: value for name, value in dev.metrics.items() if value is not None},
            at_chance=self.objective.knows_chance and progress.loss_sum >= _CHANCE_SHARE * progress.chance_sum,
        )
        progress.history.append(epoch)
        progress.loss_sum = progress.chance_sum = 0.0
        if best_epoch(self.scores) == epoch.epoch:
            self.best_weights, self.best_dev = self.optimizer.copy_weights(), dev
        return epoch

    def pause(self) -> Paused:
        self.save()
        progress, scores = self.progress, self.scores
        if progress.step > self.start_of_epoch:
            scores.append(self._evaluate().metrics[self.plan.primary_metric] or 0.0)
        return Paused(progress.step, max(scores), progress.seconds, tuple(progress.history))

    def interrupt(self) -> Interrupted:
        self.save()
        return Interrupted(self.progress.step)

    def save_is_due(self) -> bool:
        return time.monotonic() - self.saved_at >= self.checkpoints.every_seconds

    def save(self) -> None:
        state = TrainingState(
            fingerprint=self.fingerprint,
            progress=copy.deepcopy(self.progress),
            weights=self.optimizer.copy_weights(),
            best_weights=self.best_weights,
            optimizer=self.optimizer.copy_state(),
            random={self.device.type: self.generator.get_state()},
        )
        self.checkpoints.save(state)
        self.saved_at = time.monotonic()


def _keeps_overflowing(skipped: list[int]) -> bool:
    """Returns whether to give up. `skipped` has the steps whose loss was not finite, up to the present one."""
    if len(skipped) < _SKIPPED_IN_A_ROW:
        return False
    are_in_a_row = skipped[-1] - skipped[-_SKIPPED_IN_A_ROW] < _SKIPPED_IN_A_ROW
    return are_in_a_row or len(skipped) > _SKIPPED_IN_A_ROW + _SKIPPED_SHARE * skipped[-1]

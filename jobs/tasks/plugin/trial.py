"""`sentlab.Trial`, which a plug-in's `train` gets, and the runner that calls it. The driver needs no torch for this."""

from __future__ import annotations

import math
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import TypeAdapter

from corpora.errors import InputError
from corpora.files import visible_files
from corpora.pretrained import Pretrained, match_file_modes
from corpora.saved_model import write_plain_manifest
from corpora.values import Example
from jobs.cluster.job import Context, Evaluating, Halt
from jobs.cluster.shared_models import SharedModel
from jobs.store.job_files import CurvePoint, Pause
from jobs.store.tables import SharedSplit, write_predictions
from jobs.tasks.plugin.scorer import PluginScorer

if TYPE_CHECKING:
    from encoder_kit.checkpoint import Checkpoints, Epoch, Progress


class Trial:
    """One model, data set and seed. It has no test data.

    model, revision  what `from_pretrained(model, revision=revision)` loads. Without `pretrained`, the spec's name
    train, dev       lists of Examples
    settings         an instance of the task's dataclass
    seed, device     Python, numpy and torch are seeded already
    folder           where the model is to be saved
    """

    def __init__(self, loop: _Loop, model: Pretrained | str, train: list[Example], settings: Any) -> None:
        self.model = model if isinstance(model, str) else model.name
        self.revision = None if isinstance(model, str) else model.load_arguments.get("revision")
        self.train, self.dev, self.settings = train, list(loop.dev), settings
        self.seed, self.device, self.folder = loop.seed, loop.context.allocation.device, loop.folder
        self._loop = loop

    def steps(self, model: Any, *, save: Callable[[Path], object], state: Sequence[Any]) -> Iterator[tuple[int, int]]:
        """Yields the epoch and the batch, both from 0, of each step of the schedule that is still to be taken.

        After each epoch it validates `model`, which is what `predict` takes, and calls `save(folder)` if that is the
        best so far. Checkpoints hold the `state_dict()` of everything in `state`. The generators are seeded anew for
        each step, so a resumed trial ends as an undisturbed one, as long as a batch follows from its two numbers.
        """
        return self._loop.steps(model, save, state)

    def report(self, loss: float, examples: int, learning_rate: float) -> None:
        """Adds a step's mean loss to the live progress, the learning curve and MLflow."""
        self._loop.report(float(loss), examples, float(learning_rate))

    @property
    def best_epoch(self) -> int:
        """Returns the number of epochs after which dev was best so far, or 0.

        To stop early, leave the loop over `steps`.
        """
        return best.epoch if (best := self._loop.best) else 0


class _Stopped(BaseException):
    """Ends `train` between steps. It is no Exception, so that no handler of the user's takes it for a failure."""

    def __init__(self, outcome: Pause | Halt | OSError) -> None:
        self.outcome = outcome


@contextmanager
def _using_the_storage() -> Iterator[None]:
    """Takes the storage's faults past `train`, which would be blamed for them, and so not be tried again."""
    try:
        yield
    except OSError as error:
        raise _Stopped(error) from None


class _Loop:
    """All that happens between two steps of a plug-in's training."""

    def __init__(self, runner: PluginRunner, context: Context, checkpoints: Checkpoints, folder: Path) -> None:
        from encoder_kit.checkpoint import Progress

        self.context, self.folder, self.seed = context, folder, runner.seed
        self.dev = runner.splits["dev"].read()
        self.progress: Progress = checkpoints.resume.progress if checkpoints.resume else Progress(micro_batch=0)
        self.has_begun = False
        self._runner, self._scorer, self._checkpoints = runner, runner.scorer, checkpoints
        self._metric = runner.scorer.task.primary_metric
        self._began = time.monotonic() - self.progress.seconds
        self._learning_rate = math.nan  # until a step is reported

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def best(self) -> Epoch | None:
        return max(self.progress.history, key=lambda epoch: epoch.dev[self._metric], default=None)

    @property
    def curve(self) -> list[CurvePoint]:
        return list(map(_curve_point, self.progress.history))

    def steps(self, model: Any, save: Callable[[Path], object], state: Sequence[Any]) -> Iterator[tuple[int, int]]:
        if not self._runner.schedule or self.has_begun:
            raise TypeError("trial.steps needs the task's `schedule`, and is gone through once")
        self.has_begun = True
        self._restore(state)
        epochs, batches = self._runner.schedule
        progress, saved_at = self.progress, time.monotonic()

        def predict(places: list[int]) -> object:
            return self._scorer.predict(model, [self.dev[place].text for place in places])

        predicted = epochs * len(self.dev) + self._runner.held_out
        self.context.will_evaluate(Evaluating(predict, len(self.dev), predicted, lambda folder: _save(save, folder)))
        while progress.step < epochs * batches:
            if progress.step == self._checkpoints.pause_at:
                self._checkpoint(state)
                scores = [self._scorer.validate(model, self.dev), *(epoch.dev for epoch in progress.history)]
                raise _Stopped(Pause(progress.step, max(own[self._metric] for own in scores), self.seconds, self.curve))
            if self._checkpoints.should_interrupt():
                self._checkpoint(state)
                raise _Stopped(Halt(progress.step))
            if time.monotonic() - saved_at >= self._checkpoints.every_seconds:
                self._checkpoint(state)
                saved_at = time.monotonic()
            _seed_generators(int(np.random.SeedSequence([self.seed, progress.step]).generate_state(1)[0]))
            yield divmod(progress.step, batches)
            progress.step += 1
            if progress.step % batches == 0:
                self._end_epoch(model, save, batches)
            with _using_the_storage():  # a failed checkpoint shows here
                self.context.progress(progress.step, epochs * batches, in_steps=True)

    def report(self, loss: float, examples: int, learning_rate: float) -> None:
        import torch

        if not self.has_begun:
            raise TypeError("trial.report belongs in the loop over trial.steps")
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss} at step {self.progress.step + 1}. Lower the learning rate")
        self.progress.loss_sum += loss
        self._learning_rate = learning_rate
        self.context.meter.add(torch.tensor(loss * examples), examples, learning_rate)

    def _end_epoch(self, model: Any, save: Callable[[Path], object], batches: int) -> None:
        from encoder_kit.checkpoint import Epoch

        progress, dev = self.progress, self._scorer.validate(model, self.dev)
        loss = math.nan if math.isnan(self._learning_rate) else progress.loss_sum / batches
        epoch = Epoch(progress.step // batches, progress.step, loss, self._learning_rate, dev)
        progress.history.append(epoch)
        progress.loss_sum = 0.0
        if self.best is epoch:
            _save(save, self.folder)
        self.context.end_epoch(epoch.epoch, _curve_point(epoch).metrics)

    def _checkpoint(self, state: Sequence[Any]) -> None:
        """The best model so far goes along as the bytes of its files."""
        import torch

        from encoder_kit.checkpoint import TrainingState, copy_to_cpu

        files = {name: np.fromfile(self.folder / name, np.uint8) for name in visible_files(self.folder)}
        best = {name: torch.from_numpy(content) for name, content in files.items()}
        states = {str(place): copy_to_cpu(own.state_dict()) for place, own in enumerate(state)}
        _check_storable(states)
        self.progress.seconds = self.seconds
        with _using_the_storage():
            self._checkpoints.save(TrainingState(self.context.files.id, deepcopy(self.progress), states, best, {}, {}))

    def _restore(self, state: Sequence[Any]) -> None:
        for own in state:  # now, and not at the first checkpoint
            if not hasattr(own, "state_dict") or not hasattr(own, "load_state_dict"):
                raise TypeError(f"all in `state` need state_dict and load_state_dict, unlike a {type(own).__name__}")
            _check_storable(own.state_dict())
        if not (resume := self._checkpoints.resume):
            return
        for own, stored in zip(state, resume.weights.values(), strict=True):
            own.load_state_dict(stored)
        for name, content in resume.best_weights.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            content.numpy().tofile(self.folder / name)


@dataclass(frozen=True)
class PluginRunner:
    scorer: PluginScorer
    task_name: str  # as the spec has it
    model: SharedModel | str
    splits: dict[str, SharedSplit[Example]]
    sources: dict[str, dict[str, int]]
    held_out: int  # examples in dev and test
    settings: str  # as JSON
    seed: int
    schedule: tuple[int, int] | None
    checkpoint_seconds: float
    pause_at: int | None

    def run(self, context: Context) -> dict[str, Any] | Pause | Halt:
        context.allocation.claim()
        with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
            (folder := Path(scratch, "model")).mkdir()
            try:
                loop = self._train(context, folder)
            except _Stopped as stopped:
                if isinstance(stopped.outcome, OSError):
                    raise stopped.outcome from stopped.outcome.__cause__
                return stopped.outcome
            result: dict[str, Any] = {"test": None, "train_seconds": loop.seconds}
            with context.writing_outputs() as outputs:
                result |= self._save_and_score(Path(shutil.move(folder, outputs)), context.allocation.device)
        if best := loop.best:
            result |= {"steps": loop.progress.step, "best_epoch": best.epoch, "curve": list(map(asdict, loop.curve))}
        return result

    def _train(self, context: Context, folder: Path) -> _Loop:
        code, task = self.scorer.code, self.scorer.task
        with ExitStack() as stack:
            model = self.model if isinstance(self.model, str) else stack.enter_context(self.model.local())
            checkpointing = context.checkpointing(self.checkpoint_seconds, context.read_checkpoint(), self.pause_at)
            loop = _Loop(self, context, stack.enter_context(checkpointing), folder)
            settings: Any = TypeAdapter(task.settings).validate_json(self.settings)
            trial = Trial(loop, model, self.splits["train"].read(), settings)
            if not self.schedule:
                context.progress(0, 1)
            _seed_generators(self.seed)
            with code.calling():
                returned = task.train(trial)
        if returned is not None:
            raise InputError(f"{code.defined_at}: `train` must save its model in trial.folder, and return nothing.")
        if self.schedule and not loop.best:
            raise InputError(f"{code.defined_at} has a `schedule`, but `train` finished no epoch of trial.steps.")
        return loop

    def _save_and_score(self, folder: Path, device: str) -> dict[str, Any]:
        """Returns the metrics by split. They are those of the saved model, which is the one that users get."""
        code, task = self.scorer.code, self.scorer.task
        match_file_modes(folder)
        code.save(folder)
        write_plain_manifest(folder, self.task_name, {"plugin": task.summary}, (code.name,))
        _seed_generators(self.seed)
        model, metrics = self.scorer.load(folder, device), {}
        for name in (name for name in self.splits if name != "train"):
            scored = self.scorer.scored(model, self.splits[name].read(), list(self.sources.get(name, {}).values()))
            write_predictions(folder.parent, name, scored.predictions, scored.stored)
            metrics[name] = scored.metrics
        return metrics


def _seed_generators(seed: int) -> None:
    import torch

    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def _save(save: Callable[[Path], object], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    save(folder)


def _curve_point(epoch: Epoch) -> CurvePoint:
    reported = {"train_loss": epoch.train_loss, "learning_rate": epoch.learning_rate}
    metrics = {name: value for name, value in reported.items() if not math.isnan(value)}
    return CurvePoint(epoch.epoch, metrics | {f"dev_{name}": value for name, value in epoch.dev.items()})


def _check_storable(value: Any) -> None:
    """A checkpoint is read without running any pickled code, so it can hold nothing else."""
    import torch

    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            _check_storable(inner)
    elif not isinstance(value, torch.Tensor) and type(value) not in (type(None), bool, int, float, str):
        raise TypeError(f"a checkpoint holds only tensors, numbers and texts, and `state` has a {type(value).__name__}")

"""All that training needs to go on where it stopped, and its file."""

import math
import zipfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from corpora.errors import SentlabError

FORMAT = 3  # `Progress.skipped`, which format 2 lacks, and `TrainingState.earlier`, which 1 lacks too, have defaults


class DamagedCheckpoint(SentlabError):
    """A checkpoint that is truncated, corrupt, or of another format or run. Training can start afresh."""


@dataclass(frozen=True)
class Epoch:
    epoch: int  # from 1
    step: int  # steps taken by its end
    train_loss: float  # mean over its examples
    learning_rate: float  # of its last step
    dev: dict[str, float]  # the validation metrics that have a value
    at_chance: bool = False  # whether the loss was no better than that of equal scores; never under a user's loss


class Paused(Exception):
    """Training has reached `Checkpoints.pause_at` and saved. Resumed, it goes on as if it had never stopped."""

    def __init__(self, step: int, accuracy: float, seconds: float, history: tuple[Epoch, ...]) -> None:
        super().__init__(f"paused at step {step}")
        self.step, self.seconds, self.history = step, seconds, history
        self.accuracy = accuracy  # on validation data: the best of this step and the epochs so far


class Interrupted(Exception):
    """Training has saved because `should_interrupt` said so. Resumed, it goes on as if it had never stopped."""

    def __init__(self, step: int) -> None:
        super().__init__(f"interrupted at step {step}")
        self.step = step


@dataclass
class Progress:
    """How far a run is. The learning rate, the place in the epoch and early stopping all follow from it."""

    micro_batch: int  # examples in a forward pass
    step: int = 0
    seconds: float = 0.0
    loss_sum: float = 0.0  # over the examples of the epoch under way
    chance_sum: float = 0.0  # what equal scores would have cost on them
    history: list[Epoch] = field(default_factory=list)
    skipped: list[tuple[int, int]] = field(default_factory=list)  # each step whose loss overflowed, and its examples


@dataclass(frozen=True)
class TrainingState:
    """A copy on the CPU, which further training leaves alone. Weights that training can't change are not in it."""

    fingerprint: str  # of the settings, seed and data
    progress: Progress
    weights: dict[str, torch.Tensor]
    best_weights: dict[str, torch.Tensor]  # empty during the first epoch
    optimizer: dict[str, Any]  # with the loss scaler
    random: dict[str, torch.Tensor]  # dropout's generators, by kind of device
    # Where a trial trains several networks in turn: what it keeps of the finished ones, as plain values.
    earlier: list[dict[str, Any]] = field(default_factory=list)

    def write(self, path: str | PathLike[str]) -> None:
        """Writes the newest format. That is not atomic: write under another name and rename."""
        content = {"format": FORMAT, **vars(self), "progress": asdict(self.progress)}
        with Path(path).open("wb") as file:
            try:
                torch.save(content, file)
            except RuntimeError as error:
                # On a full disk, torch's failure to close its archive hides the cause.
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise

    @staticmethod
    def read(path: str | PathLike[str]) -> "TrainingState":
        with Path(path).open("rb") as file:
            try:
                # torch writes a checksum for each tensor, but doesn't check it when loading.
                with zipfile.ZipFile(file) as archive:
                    if (member := archive.testzip()) is not None:
                        raise ValueError(f"{member} fails its checksum")
                file.seek(0)
                content = torch.load(file, map_location="cpu", weights_only=True)
                if (found := content.pop("format")) not in range(1, FORMAT + 1):
                    raise ValueError(f"it has format {found}, and this sentlab reads up to {FORMAT}")
                progress = content.pop("progress")
                progress["history"] = [Epoch(**epoch) for epoch in progress["history"]]
                return TrainingState(progress=Progress(**progress), **content)
            except MemoryError:
                raise
            except Exception as error:  # arbitrary bytes make zipfile and pickle raise nearly anything
                raise DamagedCheckpoint(f"The checkpoint {path} can't be used: {error}") from error


@dataclass(frozen=True)
class Checkpoints:
    """`save` is called every `every_seconds`, and on a CPU after each epoch but the last."""

    every_seconds: float
    save: Callable[[TrainingState], None]
    resume: TrainingState | None = None
    pause_at: int | None = None  # a step at which to raise Paused, unless training ends by then or is past it
    should_interrupt: Callable[[], bool] = lambda: False  # asked after each step
    unsaved_seconds: float = 0.0  # of the trial's earlier work, which count towards the first save


NO_CHECKPOINTS = Checkpoints(math.inf, lambda state: None)


def copy_to_cpu(value: Any) -> Any:
    """Returns a deep copy of tensors in dictionaries and lists."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {key: copy_to_cpu(item) for key, item in value.items()}
    if isinstance(value, list):
        return [copy_to_cpu(item) for item in value]
    return value

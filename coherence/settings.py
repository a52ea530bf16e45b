"""Everything that steers an ordering trial, and the recipes that name a set of values. Imports no torch.

The defaults are the recipe `fast`.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal, get_args

from corpora.errors import InputError

# Part of every trial's id. Raise it when the same settings and data would give other figures.
METHOD_VERSION = 1

ENCODERS = {
    "roberta": "FacebookAI/roberta-base",
    "bert": "google-bert/bert-base-cased",
    "distilbert": "distilbert/distilbert-base-cased",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "mbert": "google-bert/bert-base-multilingual-cased",
    "mdistilbert": "distilbert/distilbert-base-multilingual-cased",
}

Readout = Literal["marker", "mean"]
Head = Literal["scalar", "pairs"]
Precision = Literal["auto", "fp32", "fp16", "bf16"]


def _check_number(key: str, value: float, low: float, high: float = math.inf, *, above: bool = False) -> None:
    """Require a finite number from `low` to `high`; with `above`, `low` itself is out of range."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not low <= value <= high or (above and value == low):
        lower = f"above {low:g}" if above else f"at least {low:g}"
        upper = f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(f"{key} must be a finite number, {lower}{upper}, not {value!r}")


def _check_count(key: str, value: int, low: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < low:
        raise ValueError(f"{key} must be a whole number, at least {low}, not {value!r}")


def _check_choice(key: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{key} must be one of {', '.join(choices)}, not {value!r}")


@dataclass(frozen=True)
class NetworkSettings:
    """The model's shape. These are saved with it."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    readout: Readout = "mean"
    hidden_size: int = 768  # of the perceptron
    segment_embedding: bool = True  # add two learned segment rows to an encoder that lacks them
    max_tokens: int = 512  # a document's; the encoder's own limit holds where that is lower
    attention_dropout: float | None = 0.0  # None: the encoder's own
    head: Head = "scalar"

    def __post_init__(self) -> None:
        _check_choice("readout", self.readout, get_args(Readout))
        _check_choice("head", self.head, get_args(Head))
        _check_count("hidden_size", self.hidden_size, 1)
        _check_count("max_tokens", self.max_tokens, 5)  # two markers, a token after each, and the separator
        if self.attention_dropout is not None:
            _check_number("attention_dropout", self.attention_dropout, 0, 0.99)


@dataclass(frozen=True)
class TrainSettings:
    """The optimiser, its schedule and when to stop."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    max_epochs: int = 2
    learning_rate: float = 5e-5  # the peak
    batch_size: int = 4  # documents
    warmup: float = 0.1  # share of the schedule's steps
    schedule_power: float = 1.0
    patience: int = 25  # epochs
    min_gain: float = 1e-3  # in validation accuracy, on a 0 to 1 scale
    clip: float | None = 1.0  # largest gradient norm; None: no clipping
    weight_decay: float = 0.0  # decoupled, on matrices only
    precision: Precision = "auto"
    max_steps: int | None = None  # optimiser steps, in place of `max_epochs`
    head_rate: float = 1.0  # the head's learning rate, as a multiple of the encoder's

    def __post_init__(self) -> None:
        _check_count("max_epochs", self.max_epochs, 1)
        _check_number("learning_rate", self.learning_rate, 0, above=True)
        _check_number("head_rate", self.head_rate, 0, above=True)
        _check_count("batch_size", self.batch_size, 1)
        _check_number("warmup", self.warmup, 0, 1)
        _check_number("schedule_power", self.schedule_power, 0)
        _check_count("patience", self.patience, 1)
        _check_number("min_gain", self.min_gain, 0, 1)
        if self.clip is not None:
            _check_number("clip", self.clip, 0, above=True)
        _check_number("weight_decay", self.weight_decay, 0)
        _check_choice("precision", self.precision, get_args(Precision))
        if self.max_steps is not None:
            _check_count("max_steps", self.max_steps, 1)


@dataclass(frozen=True)
class AugmentSettings:
    """Examples added to each epoch, as percentages of the training documents. Either may exceed 100."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    reshuffle: float = 100.0
    remove: float = 0.0

    def __post_init__(self) -> None:
        _check_number("reshuffle", self.reshuffle, 0)
        _check_number("remove", self.remove, 0)


@dataclass(frozen=True)
class EvaluateSettings:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    long_document: int = 10  # a document is long when it has more sentences than this

    def __post_init__(self) -> None:
        _check_count("long_document", self.long_document, 1)


@dataclass(frozen=True)
class Settings:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    network: NetworkSettings = NetworkSettings()
    train: TrainSettings = TrainSettings()
    augment: AugmentSettings = AugmentSettings()
    evaluate: EvaluateSettings = EvaluateSettings()

    def in_use(self) -> dict[str, Any]:
        """By section, less the optional settings that are off: adding such a setting leaves trials' ids alone."""
        values = asdict(self)
        if self.train.max_steps is None:
            del values["train"]["max_steps"]
        return values


RECIPES = {
    # Every value is spelled out, so that a change of the defaults can't move the published method.
    "paper": Settings(
        NetworkSettings(
            readout="marker",
            hidden_size=768,
            segment_embedding=True,
            max_tokens=512,
            attention_dropout=None,
            head="scalar",
        ),
        TrainSettings(
            max_epochs=100,
            learning_rate=2e-6,
            batch_size=4,
            warmup=0.2,
            schedule_power=1.0,
            patience=25,
            min_gain=1e-3,
            clip=None,
            weight_decay=0.0,
            precision="auto",
            max_steps=None,
            head_rate=1.0,
        ),
        AugmentSettings(reshuffle=100.0, remove=25.0),
        EvaluateSettings(long_document=10),
    ),
    "fast": Settings(),
    "best": Settings(NetworkSettings(head="pairs"), TrainSettings(head_rate=30.0)),
}


def resolve_precision(precision: str, device: str, recipe: str = "fast") -> str:
    """The precision that training uses on `device` ("cpu", "cuda" or "cuda:N"): fp32, fp16 or bf16.

    It stays auto where that is up to the card, which a plan may not know yet: bf16 if the card has it, else fp16.
    """
    kind = str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise InputError(f"Training runs on cpu or cuda, not on {device}.")
    if kind == "cuda":
        return "fp16" if precision == "auto" and recipe == "paper" else precision
    if precision not in ("auto", "fp32"):
        raise InputError(f"train.precision={precision} needs a GPU. On a CPU, use auto or fp32.")
    return "fp32"

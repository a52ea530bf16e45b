"""Everything that steers an ordering trial, and the recipes that name a set of values. Imports no torch.

The defaults are the recipe `fast`.
"""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from coherence.rules import Number, check_settings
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

# Beyond these a trial would run out of memory, or never end.
_MOST_HIDDEN = 16_384
_Percent = Annotated[float, Number(0, 10_000)]
_Share = Annotated[float, Number(0, 1)]
_Positive = Annotated[float, Number(0, above=True)]


@dataclass(frozen=True)
class NetworkSettings:
    """The model's shape. These are saved with it."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    readout: Readout = "mean"
    hidden_size: Annotated[int, Number(1, _MOST_HIDDEN, whole=True)] = 768  # of the perceptron
    segment_embedding: bool = True  # add two learned segment rows to an encoder that lacks them
    # A document's; the encoder's own limit holds where that is lower. 5 is two markers and tokens, and the separator.
    max_tokens: Annotated[int, Number(5, whole=True)] = 512
    attention_dropout: Annotated[float | None, Number(0, 0.99)] = 0.0  # None: the encoder's own
    head: Head = "scalar"

    def __post_init__(self) -> None:
        check_settings(self)

    @classmethod
    def as_saved(cls, values: dict[str, Any]) -> Self:
        """A model that exists may be larger than a new one may."""
        size = values.get("hidden_size", cls.hidden_size)
        network = cls(**{**values, "hidden_size": min(size, _MOST_HIDDEN)})
        object.__setattr__(network, "hidden_size", size)
        return network


@dataclass(frozen=True)
class TrainSettings:
    """The optimiser, its schedule and when to stop."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    max_epochs: Annotated[int, Number(1, 100_000, whole=True)] = 2
    learning_rate: _Positive = 5e-5  # the peak
    batch_size: Annotated[int, Number(1, 65_536, whole=True)] = 4  # documents
    warmup: _Share = 0.1  # share of the schedule's steps
    schedule_power: Annotated[float, Number(0)] = 1.0
    patience: Annotated[int, Number(1, whole=True)] = 25  # epochs
    min_gain: _Share = 1e-3  # in validation accuracy, on a 0 to 1 scale
    clip: Annotated[float | None, Number(0, above=True)] = 1.0  # largest gradient norm; None: no clipping
    weight_decay: Annotated[float, Number(0)] = 0.0  # decoupled, on matrices only
    precision: Precision = "auto"
    max_steps: Annotated[int | None, Number(1, 100_000_000, whole=True)] = None  # in place of `max_epochs`
    head_rate: _Positive = 1.0  # the head's learning rate, as a multiple of the encoder's

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass(frozen=True)
class AugmentSettings:
    """Examples added to each epoch, as percentages of the training documents. Either may exceed 100."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    reshuffle: _Percent = 100.0
    remove: _Percent = 0.0

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass(frozen=True)
class EvaluateSettings:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    long_document: Annotated[int, Number(1, whole=True)] = 10  # a document is long when it has more sentences than this

    def __post_init__(self) -> None:
        check_settings(self)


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

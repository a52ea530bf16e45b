"""Everything that steers an ordering trial, the methods, and the recipes that name a set of values.

A class's default is its setting's neutral value, from which the recipes depart. This imports no torch.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass
from pydantic_core import PydanticCustomError

from corpora.errors import InputError
from corpora.user_code import Code, is_code
from encoder_kit.precision import Precision

# Part of every trial's id. Raise it when the same settings and data would give other results.
METHOD_VERSION = 1
_NO_OTHER_KEYS = ConfigDict(extra="forbid")
_MOST_HIDDEN = 16_384

MethodName = Literal["marker", "b-tsort", "ranktxnet", "bert4so", "berson", "re-bart"]
OURS: MethodName = "marker"


class Method(NamedTuple):
    """Which settings a method of ordering has, and what it can answer."""

    has: tuple[str, ...]  # of the settings that not every method has, by their names without the section
    gives_scores: bool = False  # one for each sentence. Rating a text, calibration and ensembles need them
    gives_confidence: bool = True
    gives_runners_up: bool = True
    reads_pairs: bool = False  # the encoder reads every two sentences together
    needs_bart: bool = False


METHODS: dict[str, Method] = {
    "marker": Method(
        (
            *("readout", "hidden_size", "segment_embedding", "head", "match_tokens", "positions", "intruder_head"),
            *("loss", "frozen_layers"),
        ),
        gives_scores=True,
    ),
    "b-tsort": Method(("segment_embedding",), gives_confidence=False, gives_runners_up=False, reads_pairs=True),
    "ranktxnet": Method(("readout", "hidden_size"), gives_scores=True),
    "bert4so": Method(("readout", "hidden_size", "segment_embedding"), gives_scores=True),
    "berson": Method(("hidden_size", "segment_embedding", "pair_loss", "beam_width"), reads_pairs=True),
    "re-bart": Method(("whole_vocabulary", "pretrained_start"), gives_runners_up=False, needs_bart=True),
}


def lacks(method: str) -> set[str]:
    """Returns the settings that only other methods have."""
    return {name for other in METHODS.values() for name in other.has} - set(METHODS[method].has)


ENCODERS = {
    "roberta": "FacebookAI/roberta-base",
    "bert": "google-bert/bert-base-cased",
    "distilbert": "distilbert/distilbert-base-cased",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "mbert": "google-bert/bert-base-multilingual-cased",
    "mdistilbert": "distilbert/distilbert-base-multilingual-cased",
}


class TunedEncoder(NamedTuple):
    hub_id: str
    defaults: dict[str, Any]  # of settings, by their names without the section. Recipe `paper` takes none


# The rates are customary, and not tuned on ordering. On NIPS a layer of ModernBERT reaches 38,000, near fp16's end.
TUNED_ENCODERS = {
    "roberta-large": TunedEncoder("FacebookAI/roberta-large", {"learning_rate": 1e-5}),
    "modernbert": TunedEncoder("answerdotai/ModernBERT-base", {"max_tokens": 8192}),
    "modernbert-large": TunedEncoder("answerdotai/ModernBERT-large", {"learning_rate": 3e-5, "max_tokens": 8192}),
}

# `fast` and `best` give these `positions: sentence`. Add a hub id only once benchmarks/recipes.py shows a gain.
GAIN_BY_SENTENCE_POSITIONS = ("sentence-transformers/all-MiniLM-L6-v2",)


def _built_in_or_code(*built_in: str) -> AfterValidator:
    """Returns the check of a setting that names one of our parts, or the user's code."""

    def checked(name: str) -> str:
        if name in built_in or is_code(name):
            return name
        ours = f"{' or '.join(map(repr, built_in))}, or " if built_in else ""
        raise PydanticCustomError("slot", "Input should be {ours}your own code as module:name", {"ours": ours})

    return AfterValidator(checked)


Readout = Literal["marker", "mean"]
Head = Annotated[str, _built_in_or_code("scalar", "pairs")]
LossName = Annotated[str, _built_in_or_code("listmle")]
AugmentName = Annotated[str, _built_in_or_code()]

_Count = Annotated[int, Field(strict=True, ge=1)]
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Positive = Annotated[_Number, Field(gt=0)]
_NotNegative = Annotated[_Number, Field(ge=0)]
_Share = Annotated[_NotNegative, Field(le=1)]
# Beyond the upper limits of sizes, a trial would run out of memory, or never end.
_Percent = Annotated[_NotNegative, Field(le=10_000)]


@dataclass(frozen=True, config=_NO_OTHER_KEYS)
class NetworkSettings:
    """The model's shape. These are saved with it."""

    readout: Readout = "mean"
    hidden_size: Annotated[_Count, Field(le=_MOST_HIDDEN)] = 768  # of the perceptron
    segment_embedding: bool = True  # add two learned segment rows to an encoder that lacks them
    # A document's; the encoder's own limit holds where that is lower. 5 is two markers and tokens, and the separator.
    max_tokens: Annotated[int, Field(strict=True, ge=5)] = 512
    attention_dropout: Annotated[_NotNegative, Field(le=0.99)] | None = 0.0  # None: the encoder's own
    head: Head = "scalar"
    match_tokens: bool = False  # the pair head also reads how the two sentences' tokens match. Other heads never do
    positions: Literal["document", "sentence"] = "document"  # where the encoder's positions start
    intruder_head: bool = False  # a further head learns to notice a sentence from another text

    @property
    def has_matches(self) -> bool:
        return self.match_tokens and self.head == "pairs"

    def in_use(self) -> dict[str, Any]:
        is_off = {
            "match_tokens": not self.has_matches,
            "positions": self.positions == "document",
            "intruder_head": not self.intruder_head,
        }
        return {name: value for name, value in asdict(self).items() if not is_off.get(name)}

    @classmethod
    def as_saved(cls, values: dict[str, Any]) -> Self:
        """Returns the settings of a saved model, which may be larger than a new one may."""
        size = values.get("hidden_size", cls.hidden_size)
        segments = bool(values.get("segment_embedding", cls.segment_embedding))
        network = cls(**{**values, "hidden_size": min(size, _MOST_HIDDEN), "segment_embedding": segments})
        object.__setattr__(network, "hidden_size", size)
        return network


def check_positions(network: NetworkSettings, model_type: str) -> None:
    """Refuses sentence positions for an encoder that has no packed pass, or whose sliding window sees the order."""
    if network.positions == "sentence" and model_type not in ("bert", "distilbert", "roberta", "xlm-roberta"):
        raise InputError(
            f"network.positions=sentence needs an encoder like BERT, DistilBERT, RoBERTa or XLM-R, and this one is a "
            f"{model_type}. Set network.positions=document."
        )


@dataclass(frozen=True, config=_NO_OTHER_KEYS)
class TrainSettings:
    """The optimiser, its schedule and when to stop."""

    max_epochs: Annotated[int, Field(strict=True, ge=0, le=100_000)] = 2  # 0: no training, whatever `max_steps` is
    learning_rate: _Positive = 5e-5  # the peak; DistilBERT does worse at 1e-4
    batch_size: Annotated[_Count, Field(le=65_536)] = 4  # documents
    warmup: _Share = 0.1  # share of the schedule's steps
    schedule_power: _NotNegative = 1.0
    patience: _Count = 25  # epochs
    min_gain: _Share = 1e-3  # in validation accuracy, on a 0 to 1 scale
    clip: _Positive | None = 1.0  # largest gradient norm; None: no clipping
    weight_decay: _NotNegative = 0.0  # decoupled, on matrices only
    precision: Precision = "auto"
    max_steps: Annotated[_Count, Field(le=100_000_000)] | None = None  # in place of `max_epochs`
    head_rate: _Positive = 1.0  # the head's learning rate, as a multiple of the encoder's
    loss: LossName = "listmle"
    pretrain_epochs: Annotated[int, Field(strict=True, ge=0, le=100)] = 1  # passes over a data set's `pretrain`
    frozen_layers: _Share = 0.0  # the share of the layers, from the lowest, that don't learn. Nor then do embeddings


@dataclass(frozen=True, config=_NO_OTHER_KEYS)
class AugmentSettings:
    """Examples added to each epoch, as percentages of the training documents. Either may exceed 100."""

    reshuffle: _Percent = 100.0
    remove: _Percent = 0.0
    custom: AugmentName | None = None  # rewrites the sentences of every example


@dataclass(frozen=True, config=_NO_OTHER_KEYS)
class EvaluateSettings:
    long_document: _Count = 10  # a document is long when it has this many sentences or more


@dataclass(frozen=True, config=_NO_OTHER_KEYS)
class RivalSettings:
    """The settings that belong to one rival method each. They are saved with its model."""

    pair_loss: Annotated[_NotNegative, Field(le=1000)] = 0.6  # berson: its weight beside the pointer's loss
    beam_width: Annotated[_Count, Field(le=256)] = 16  # berson
    whole_vocabulary: bool = False  # re-bart: the loss is over all tokens, and not over the markers that are left
    pretrained_start: bool = True  # re-bart: the decoder starts from two tokens, as BART's did in pretraining


@dataclass(frozen=True, config=_NO_OTHER_KEYS)
class Settings:
    network: NetworkSettings = NetworkSettings()
    train: TrainSettings = TrainSettings()
    augment: AugmentSettings = AugmentSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    method: MethodName = OURS
    rival: RivalSettings = RivalSettings()

    def in_use(self) -> dict[str, Any]:
        """Returns the values by section, less optional settings that are off, so that a new one changes no trial id."""
        values = asdict(self) | {"network": self.network.in_use()}
        del values["train"]["pretrain_epochs"]  # only a trial that has pretraining lists it, with that data
        if self.train.max_steps is None:
            del values["train"]["max_steps"]
        if self.train.loss == "listmle":
            del values["train"]["loss"]
        if not self.train.frozen_layers:
            del values["train"]["frozen_layers"]
        if self.augment.custom is None:
            del values["augment"]["custom"]
        if self.method == OURS:
            del values["method"]
        return of_the_method(values, self.method)


def of_the_method(values: dict[str, Any], method: str) -> dict[str, Any]:
    """Returns `values` less the settings that only other methods have, and less a section that is then empty."""
    kept, others = dict(values), lacks(method)
    for section in values.keys() & {"network", "train", "rival"}:
        kept[section] = {name: value for name, value in values[section].items() if name not in others}
        if not kept[section]:
            del kept[section]
    return kept


_WITH_ALL_HEADS = NetworkSettings(head="pairs", match_tokens=True, intruder_head=True)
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
            match_tokens=False,
            positions="document",
            intruder_head=False,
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
            loss="listmle",
            pretrain_epochs=1,
            frozen_layers=0.0,
        ),
        AugmentSettings(reshuffle=100.0, remove=25.0, custom=None),
        EvaluateSettings(long_document=10),
    ),
    # The pair head gains little until it learns faster than the encoder. That rate does nothing for the scalar head.
    "fast": Settings(_WITH_ALL_HEADS, TrainSettings(head_rate=30.0, frozen_layers=0.5)),
    # Layer-wise rates, a constant rate, weight averaging and removal add under a point: benchmarks/ordering_ablation.py
    "best": Settings(_WITH_ALL_HEADS, TrainSettings(head_rate=30.0)),
}


def _published(method: MethodName, network: dict[str, Any], train: dict[str, Any], **rival: Any) -> Settings:
    """Returns a rival's `paper`. Unless given: AdamW without warm-up or weight decay, a linear fall, one shuffle."""
    usual: dict[str, Any] = {"warmup": 0.0, "schedule_power": 1.0, "clip": 1.0, "weight_decay": 0.0, "head_rate": 1.0}
    return Settings(
        NetworkSettings(attention_dropout=None, **network),
        TrainSettings(**usual | train),
        AugmentSettings(reshuffle=0.0, remove=0.0),
        method=method,
        rival=RivalSettings(**rival),
    )


def _fast(method: MethodName, network: dict[str, Any], train: dict[str, Any], **rival: Any) -> Settings:
    """Returns a rival's `fast`, with the batch size, epochs and schedule of our own."""
    return Settings(NetworkSettings(**network), TrainSettings(**train), method=method, rival=RivalSettings(**rival))


# The authors used bert-base-uncased, or facebook/bart-large for Re-BART. Batches count documents: B-TSort's 2 stand
# for 32 pairs, and RankTxNet's 80 for 400 sentences. Our own choices are RankTxNet's batch_size, max_epochs and
# max_tokens, and BERT4SO's learning_rate, head_rate, batch_size and max_epochs.
# BERSON's values are those for ROCStories. Its pair_loss is 1.0 for SIND, 0.8 for arXiv, 0.4 for NSF and AAN, and 0.1
# for NIPS. AAN and NIPS have a rate of 5e-5, and NIPS also a batch of 8 and 20 epochs.
_PAPER = (
    _published("b-tsort", {"max_tokens": 103}, {"max_epochs": 3, "learning_rate": 5e-5, "batch_size": 2}),
    _published(
        "ranktxnet",
        {"max_tokens": 128, "readout": "marker", "hidden_size": 200},
        {
            "max_epochs": 10,
            "learning_rate": 5e-5,
            "batch_size": 80,
            "head_rate": 100.0,
            "schedule_power": 0.0,
            "clip": None,
        },
    ),
    _published(
        "bert4so",
        {"max_tokens": 512, "readout": "marker", "hidden_size": 768},
        {"max_epochs": 5, "learning_rate": 5e-5, "batch_size": 32},
    ),
    _published(
        "berson",
        {"max_tokens": 73, "hidden_size": 768},
        {"max_epochs": 2, "learning_rate": 2e-5, "batch_size": 4},
        pair_loss=0.6,
        beam_width=16,
    ),
    _published(
        "re-bart",
        {"max_tokens": 1024},
        {"max_epochs": 2, "learning_rate": 5e-6, "batch_size": 32},
        whole_vocabulary=True,
        pretrained_start=False,
    ),
)
# Only BERT4SO's head_rate was compared on validation data, with benchmarks/rivals.py: 3 did better than 1 and 10.
_FAST = (
    _fast("b-tsort", {"max_tokens": 160}, {"head_rate": 10.0}),
    _fast("ranktxnet", {"max_tokens": 128, "hidden_size": 200}, {"head_rate": 10.0}),
    _fast("bert4so", {}, {"head_rate": 3.0}),
    _fast("berson", {"max_tokens": 160}, {"head_rate": 3.0}),
    _fast("re-bart", {"max_tokens": 1024}, {"head_rate": 10.0}),
)


def recipe_of(method: str, recipe: str) -> Settings:
    """Returns any method's recipe. A rival's `best` is its `fast`, as to improve on that would make another method."""
    if method == OURS:
        return RECIPES[recipe]
    return next(settings for settings in (_PAPER if recipe == "paper" else _FAST) if settings.method == method)


def pretraining_settings(settings: Settings) -> Settings:
    """Returns the settings of a trial's pretraining, whose passes are one epoch so that the dev set chooses nothing."""
    passes = settings.train.pretrain_epochs
    train = replace(settings.train, max_epochs=1, max_steps=None, patience=1, min_gain=0.0, pretrain_epochs=1)
    return replace(settings, train=train, augment=AugmentSettings(reshuffle=100.0 * (passes - 1)))


@dataclasses.dataclass(frozen=True)
class CustomCode:
    """The user's code for the settings that name some as `module:name`."""

    loss: Code | None = None  # train.loss
    head: Code | None = None  # network.head
    augment: Code | None = None  # augment.custom

    @classmethod
    def named_by(cls, settings: Settings, find: Callable[[str], Code]) -> Self:
        names = settings.train.loss, settings.network.head, settings.augment.custom
        return cls(*(find(name) if name and is_code(name) else None for name in names))

    @property
    def digests(self) -> dict[str, str]:
        """The digest of each piece of code that is in use."""
        return {slot: code.digest for slot, code in vars(self).items() if code}

    def save(self, folder: Path) -> None:
        for code in filter(None, vars(self).values()):
            code.save(folder)


NO_CODE = CustomCode()


@dataclasses.dataclass(frozen=True)
class TrialConfig:
    """All that steers one trial, besides its encoder and its data."""

    settings: Settings
    seed: int = 0
    code: CustomCode = NO_CODE  # what the settings name
    exact: bool = False  # validation and the saved model stay in fp32
    cuda_graphs: bool = True  # without them, a GPU takes each step eagerly

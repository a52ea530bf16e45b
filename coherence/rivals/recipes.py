"""Each rival's settings as published, and those of `fast`. Imports no torch."""

from typing import Any

from coherence.methods import OURS, MethodName
from coherence.settings import RECIPES, AugmentSettings, NetworkSettings, RivalSettings, Settings, TrainSettings


def _published(method: MethodName, network: dict[str, Any], train: dict[str, Any], **rival: Any) -> Settings:
    """Where nothing else is given: AdamW without warm-up or decay of weights, a linear fall, and one fixed shuffle."""
    usual: dict[str, Any] = {"warmup": 0.0, "schedule_power": 1.0, "clip": 1.0, "weight_decay": 0.0, "head_rate": 1.0}
    return Settings(
        NetworkSettings(attention_dropout=None, **network),
        TrainSettings(**usual | train),
        AugmentSettings(reshuffle=0.0, remove=0.0),
        method=method,
        rival=RivalSettings(**rival),
    )


def _fast(method: MethodName, network: dict[str, Any], train: dict[str, Any], **rival: Any) -> Settings:
    """The batch, passes and schedule of our own `fast`."""
    return Settings(NetworkSettings(**network), TrainSettings(**train), method=method, rival=RivalSettings(**rival))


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
_FAST = (
    _fast("b-tsort", {"max_tokens": 160}, {"head_rate": 10.0}),
    _fast("ranktxnet", {"max_tokens": 128, "hidden_size": 200}, {"head_rate": 10.0}),
    _fast("bert4so", {}, {"head_rate": 3.0}),
    _fast("berson", {"max_tokens": 160}, {"head_rate": 3.0}),
    _fast("re-bart", {"max_tokens": 1024}, {"head_rate": 10.0}),
)


def recipe_of(method: str, recipe: str) -> Settings:
    """Of any method. A rival's `best` is its `fast`, as to improve on that would be to make another method."""
    if method == OURS:
        return RECIPES[recipe]
    return next(settings for settings in (_PAPER if recipe == "paper" else _FAST) if settings.method == method)

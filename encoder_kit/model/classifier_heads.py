"""How `transformers` lays out the heads of its sequence classifiers."""

from typing import Any

import torch
from torch import nn

_ON_THE_FIRST_TOKEN = ("bert", "roberta", "xlm-roberta", "distilbert")


def reads_first_token(model: Any) -> bool:
    return model.config.model_type in _ON_THE_FIRST_TOKEN


def outputs(model: Any, first_BH: torch.Tensor) -> torch.Tensor:
    """(B, labels), from the last layer's states of a model that `reads_first_token`."""
    if model.config.model_type == "bert":
        return model.classifier(model.dropout(model.base_model.pooler(first_BH[:, None])))
    if model.config.model_type == "distilbert":
        return model.classifier(model.dropout(model.pre_classifier(first_BH).relu()))
    return model.classifier(first_BH[:, None])


def last_layer(model: Any) -> tuple[str, nn.Linear]:
    """The one that gives the labels' scores, with its name."""
    return [
        (name, module)
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and module.out_features == model.config.num_labels
    ][-1]


@torch.no_grad()
def keep_one_output(model: Any, blend: torch.Tensor) -> None:
    """Leaves one output: the sum of the present ones, each times its entry of `blend`."""
    _, layer = last_layer(model)
    layer.weight = nn.Parameter(blend[None] @ layer.weight)
    if layer.bias is not None:
        layer.bias = nn.Parameter(blend[None] @ layer.bias)
    layer.out_features = model.num_labels = model.config.num_labels = 1

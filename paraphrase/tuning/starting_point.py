"""The network that fine-tuning starts from: a bare encoder, or a cross-encoder that was trained for another task."""

import math
from collections.abc import Callable
from typing import Any

import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModelForSequenceClassification

from corpora.errors import InputError
from corpora.pretrained import Pretrained
from encoder_kit.model import classifier_heads, layouts
from encoder_kit.model.loading import load_config, load_tokenizer, load_weights, quiet
from paraphrase.settings import FineTuningSettings
from paraphrase.tuning.network import Network, loading

# A trained head is sure of its answers to another question, and the first steps would go to undoing that.
_HEAD_SHRINKAGE = 0.25
_AGREEING_LABELS = ("entail", "paraphrase", "duplicate", "equivalent")  # how their names begin


def start_from(
    encoder: Pretrained,
    settings: FineTuningSettings,
    seed: int,
    device: str,
    on_note: Callable[[str], object] = lambda note: None,
) -> Network:
    """`seed` gives the weights of a new head."""
    where = encoder.load_arguments
    with loading(encoder.name, device), quiet(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        config = load_config(encoder.name, **where)
        if key := layouts.attention_dropout_key(config):
            setattr(config, key, 0.0)  # it rules out the fast attention kernels of a CPU
        tokenizer = load_tokenizer(encoder.name, **where)
        _check(encoder.name, config, tokenizer, settings)
        model, report = load_weights(
            AutoModelForSequenceClassification, encoder.name, config=config, output_loading_info=True, **where
        )
        _check_weights(encoder.name, model, report["missing_keys"])
        name, layer = classifier_heads.last_layer(model)
        if f"{name}.weight" in report["missing_keys"]:
            blend = torch.eye(config.num_labels)[0]
        elif (contrast := _contrast(config.id2label)) is not None:
            blend = _HEAD_SHRINKAGE * contrast
        else:
            layer.reset_parameters()
            blend = torch.eye(config.num_labels)[0]
            on_note(f"No label of {encoder.name} is known to mean a paraphrase, so its last layer starts at random.")
        classifier_heads.keep_one_output(model, blend)

        positions = getattr(config, "max_position_embeddings", math.inf) - 2  # RoBERTa's kin keep two rows
        tokenizer.model_max_length = min(settings.max_tokens, positions)
        # A multilingual table is most of the weights, and moving one language's rows would part it from the others.
        model.get_input_embeddings().requires_grad_(False)
        return Network(model, tokenizer, marks=settings.marks).to(device).eval()


def _contrast(labels: dict[int, str]) -> torch.Tensor | None:
    """The output that means agreement, less the mean of the others. None if the labels' names don't say which."""
    if len(labels) == 1:
        return torch.ones(1)
    agreeing = [place for place, name in labels.items() if name.lower().startswith(_AGREEING_LABELS)]
    if not agreeing and len(labels) == 2:
        agreeing = [1]  # as the labels of pairs go
    if len(agreeing) != 1:
        return None
    contrast = torch.full((len(labels),), -1 / (len(labels) - 1))
    contrast[agreeing] = 1
    return contrast


def _check(name: str, config: Any, tokenizer: Any, settings: FineTuningSettings) -> None:
    if tokenizer.pad_token is None:
        raise InputError(f"{name} has no padding token. Set fine_tuning.encoder to a BERT-like encoder.")
    is_bert_like = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_encoder_decoder", False)
    if settings.marks and not (is_bert_like and tokenizer.is_fast):
        raise InputError(
            f"Marks need a BERT-like encoder with a fast tokenizer. For {name}, set fine_tuning.marks=false."
        )


def _check_weights(name: str, model: Any, missing: set[str]) -> None:
    prefix = f"{model.base_model_prefix}."
    inner = (key.removeprefix(prefix) for key in missing if key.startswith(prefix))
    if lacking := sorted(key for key in inner if not layouts.is_pooler_weight(key)):
        raise InputError(f"{len(lacking)} of the encoder's weights are missing from {name}, such as {lacking[0]}.")

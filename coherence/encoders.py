"""What a plan must know of an encoder, found without torch or the weights: its kind and its rough size."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coherence.saved import HEAD_FILE, check_model, is_trained
from coherence.settings import ENCODERS, METHODS, OURS
from corpora.errors import InputError
from corpora.pretrained import Pretrained, hub_has_file, read_config

_GENERATORS = ("ForCausalLM", "LMHeadModel")
_GATED = ("modernbert",)  # their feed-forward part has a third matrix


@dataclass(frozen=True)
class EncoderSize:
    layer_weights: int
    embedding_weights: int
    width: int

    @property
    def disk(self) -> int:
        return 4 * (self.layer_weights + self.embedding_weights)

    @property
    def training_memory(self) -> int:
        """Bytes on a CPU: weights, their best copy, gradients, Adam's moments, about as much in activations, Python."""
        return 40 * self.layer_weights + 8 * self.embedding_weights + 10**9

    def scoring_memory(self, members: int = 1) -> int:
        """Returns the bytes on a CPU: the weights, as much again while they load or are saved, and Python."""
        return 2 * members * self.disk + 10**9


def encoder_size(encoder: Pretrained, method: str = OURS) -> EncoderSize:
    """Returns the size from the encoder's config.json. It refuses a kind of model that the method can't take."""
    config = read_config(encoder)
    if not (kind := config.get("model_type")):
        raise InputError(f"{encoder.name} is not a transformers model: its config.json names no model_type.")
    if METHODS[method].needs_bart:
        if kind != "bart":
            raise InputError(
                f"{encoder.name} is a {kind} model, and {method} needs a BART. "
                "Give it one of its own, as in models: [facebook/bart-base]."
            )
    elif kind == "bart":
        raise InputError(
            f"{encoder.name} is a bart text generator. Only re-bart takes one: {method} needs a BERT-like encoder."
        )
    elif config.get("is_encoder_decoder") or any(
        name.endswith(_GENERATORS) for name in config.get("architectures") or ()
    ):
        raise InputError(f"{encoder.name} is a {kind} text generator. Ordering needs a BERT-like encoder.")
    return size_of_config(config)


def size_of_config(config: Mapping[str, Any]) -> EncoderSize:
    def first(*keys: str, base: int) -> int:
        """Returns the size under any of its usual names. A config that has none is taken for a base model's."""
        return next((config[key] for key in keys if isinstance(config.get(key), int)), base)

    width = first("hidden_size", "dim", "d_model", base=768)
    inner = first("intermediate_size", "hidden_dim", "encoder_ffn_dim", base=4 * width)
    layers = first("encoder_layers", "num_hidden_layers", "n_layers", base=12)
    matrices = 3 if config.get("model_type") in _GATED else 2
    layer_weights = layers * width * (4 * width + matrices * inner)
    layer_weights += first("decoder_layers", base=0) * width * (8 * width + 2 * inner)
    return EncoderSize(layer_weights, first("vocab_size", base=30_000) * width, width)


def starts_trained(model: Pretrained) -> bool:
    """Returns whether this is a trained ordering model. It refuses one that is damaged, or not in a folder."""
    if not model.folder:
        if model.name not in ENCODERS.values() and hub_has_file(model, HEAD_FILE):
            raise InputError(
                f"{model.name} is a trained ordering model, which must be in a folder to start from all its weights. "
                f"Run `hf download {model.name} --local-dir FOLDER`, and name FOLDER under models."
            )
        return False
    if not is_trained(Path(model.name)):
        return False
    check_model(Path(model.name))
    return True

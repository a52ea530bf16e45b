"""All that we know of how `transformers` lays out its encoders. No other module names their inner parts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

_BERT_LAYOUT = ("bert", "roberta", "xlm-roberta")
_ATTENTION_DROPOUT_KEYS = ("attention_probs_dropout_prob", "attention_dropout")


@dataclass(frozen=True)
class Layer:
    """A transformer layer, cut around attention: the only part in which tokens meet."""

    query: torch.nn.Module
    key: torch.nn.Module
    value: torch.nn.Module
    heads: int
    attention_dropout: float
    finish: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # (attention's output, layer's input) → its output


def can_pack(encoder: Any) -> bool:
    return encoder.config.model_type in (*_BERT_LAYOUT, "distilbert")


def has_segments(encoder: Any) -> bool:
    return getattr(encoder.config, "type_vocab_size", 0) >= 2


def attention_dropout_key(config: Any) -> str | None:
    return next((key for key in _ATTENTION_DROPOUT_KEYS if hasattr(config, key)), None)


def is_pooler_weight(name: str) -> bool:
    """The pooler is never read here, and many checkpoints lack it."""
    return name.startswith("pooler.")


def _first_position(encoder: Any) -> int:
    # RoBERTa and its kin keep a position row for padding, and count from the row after it.
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


def position_limit(encoder: Any) -> int | None:
    """The longest sequence that the encoder takes, where it has a limit."""
    rows = getattr(encoder.config, "max_position_embeddings", None)
    return None if rows is None else rows - _first_position(encoder)


def embed(encoder: Any, word_TE: torch.Tensor, position_T: torch.Tensor, segment_T: torch.Tensor) -> torch.Tensor:
    """The first layer's input, shape (T, H), for an encoder that `can_pack`."""
    inputs = {"inputs_embeds": word_TE[None], "position_ids": position_T[None] + _first_position(encoder)}
    if encoder.config.model_type in _BERT_LAYOUT:
        inputs["token_type_ids"] = (segment_T if has_segments(encoder) else torch.zeros_like(segment_T))[None]
    return encoder.embeddings(input_ids=None, **inputs).squeeze(0)


def layers(encoder: Any) -> list[Layer]:
    """The layers of an encoder that `can_pack`."""
    if encoder.config.model_type in _BERT_LAYOUT:
        return [_bert_layer(block) for block in encoder.encoder.layer]
    return [_distilbert_layer(block) for block in encoder.transformer.layer]


def _bert_layer(block: Any) -> Layer:
    def finish(context_TH: torch.Tensor, input_TH: torch.Tensor) -> torch.Tensor:
        state_TH = block.attention.output(context_TH, input_TH)
        return block.output(block.intermediate(state_TH), state_TH)

    inner = block.attention.self
    return Layer(inner.query, inner.key, inner.value, inner.num_attention_heads, inner.dropout.p, finish)


def _distilbert_layer(block: Any) -> Layer:
    inner = block.attention

    def finish(context_TH: torch.Tensor, input_TH: torch.Tensor) -> torch.Tensor:
        state_TH = block.sa_layer_norm(inner.out_lin(context_TH) + input_TH)
        return block.output_layer_norm(block.ffn.ff_chunk(state_TH) + state_TH)

    return Layer(inner.q_lin, inner.k_lin, inner.v_lin, inner.n_heads, inner.dropout.p, finish)

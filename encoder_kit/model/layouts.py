"""All that we know of how `transformers` lays out its encoders. No other module names their inner parts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

_BERT_LAYOUT = ("bert", "roberta", "xlm-roberta")
_ATTENTION_DROPOUT_KEYS = ("attention_probs_dropout_prob", "attention_dropout")

_Residual = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # (a part's output, its input) → the next state


@dataclass(frozen=True)
class Layer:
    """A transformer layer, cut around its matrix products and around attention, the only part in which tokens meet."""

    query: torch.nn.Linear
    key: torch.nn.Linear
    value: torch.nn.Linear
    heads: int
    attention_dropout: float
    merge: torch.nn.Linear  # of the heads
    after_attention: _Residual
    widen: torch.nn.Linear
    activation: Callable[[torch.Tensor], torch.Tensor]
    narrow: torch.nn.Linear
    after_feed_forward: _Residual

    @property
    def head_size(self) -> int:
        return self.query.out_features // self.heads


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
    arguments = {"inputs_embeds": word_TE[None], "position_ids": position_T[None] + _first_position(encoder)}
    if encoder.config.model_type in _BERT_LAYOUT:
        arguments["token_type_ids"] = (segment_T if has_segments(encoder) else torch.zeros_like(segment_T))[None]
    return encoder.embeddings(input_ids=None, **arguments).squeeze(0)


def layers(encoder: Any) -> list[Layer]:
    """The layers of an encoder that `can_pack`."""
    if encoder.config.model_type in _BERT_LAYOUT:
        return [_bert_layer(block) for block in encoder.encoder.layer]
    return [_distilbert_layer(block) for block in encoder.transformer.layer]


def _bert_layer(block: Any) -> Layer:
    inner, attended, fed = block.attention.self, block.attention.output, block.output
    return Layer(
        query=inner.query,
        key=inner.key,
        value=inner.value,
        heads=inner.num_attention_heads,
        attention_dropout=inner.dropout.p,
        merge=attended.dense,
        after_attention=lambda output, input_: attended.LayerNorm(attended.dropout(output) + input_),
        widen=block.intermediate.dense,
        activation=block.intermediate.intermediate_act_fn,
        narrow=fed.dense,
        after_feed_forward=lambda output, input_: fed.LayerNorm(fed.dropout(output) + input_),
    )


def _distilbert_layer(block: Any) -> Layer:
    inner, fed = block.attention, block.ffn
    return Layer(
        query=inner.q_lin,
        key=inner.k_lin,
        value=inner.v_lin,
        heads=inner.n_heads,
        attention_dropout=inner.dropout.p,
        merge=inner.out_lin,
        after_attention=lambda output, input_: block.sa_layer_norm(output + input_),
        widen=fed.lin1,
        activation=fed.activation,
        narrow=fed.lin2,
        after_feed_forward=lambda output, input_: block.output_layer_norm(fed.dropout(output) + input_),
    )

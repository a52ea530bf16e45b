"""All that we know of how `transformers` lays out its encoders and classifiers. Only `bare` also names their parts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn

from encoder_kit.attention import drop
from encoder_kit.bare import BareEncoder

_BERT_LAYOUT = ("bert", "roberta", "xlm-roberta")
_ATTENTION_DROPOUT_KEYS = ("attention_probs_dropout_prob", "attention_dropout")
_ON_THE_FIRST_TOKEN = (*_BERT_LAYOUT, "distilbert")  # their classifiers read only its state


class Rotation(NamedTuple):
    """The rotary angles of T tokens, alike for all heads. A head has D values, and value d pairs with d + D/2."""

    cosine_T1D: torch.Tensor
    sine_T1D: torch.Tensor

    def at(self, row_Q: torch.Tensor) -> "Rotation":
        return Rotation(self.cosine_T1D.index_select(0, row_Q), self.sine_T1D.index_select(0, row_Q))

    def turn(self, state_TH: torch.Tensor) -> torch.Tensor:
        """Returns the turned states in their own precision. It computes in that of the angles."""
        by_head = state_TH.unflatten(1, (-1, self.cosine_T1D.shape[2]))
        first, second = by_head.chunk(2, dim=2)
        turned = by_head * self.cosine_T1D + torch.cat([-second, first], dim=2) * self.sine_T1D
        return turned.flatten(1).to(state_TH.dtype)


_Change = Callable[[torch.Tensor], torch.Tensor]
_Residual = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # (a part's output, its input) → the next state


def _unchanged(state: torch.Tensor) -> torch.Tensor:
    return state


@dataclass(frozen=True)
class Layer:
    """A transformer layer, cut around its matrix products and around attention, the only part in which tokens meet."""

    query_key_value: tuple[nn.Linear, ...]  # three, or one whose output is theirs side by side
    heads: int
    attention_dropout: float
    merge: nn.Linear  # of the heads
    after_attention: _Residual
    widen: nn.Linear
    activation: _Change
    narrow: nn.Linear
    after_feed_forward: _Residual
    before_attention: _Change = _unchanged
    before_feed_forward: _Change = _unchanged
    reach: int | None = None  # how many places to either side a token sees; None: its whole document
    rotary: str | None = None  # which of the encoder's `rotations` turns the queries and keys

    @property
    def head_size(self) -> int:
        return self.merge.in_features // self.heads


def can_pack(encoder: Any) -> bool:
    """Returns whether the packed forward pass knows this encoder's layers."""
    if _is_modernbert(encoder):  # some other kinds of rotary positions change with the longest document of a batch
        return all(kind == "default" for kind in encoder.rotary_emb.rope_type.values())
    return encoder.config.model_type in (*_BERT_LAYOUT, "distilbert")


def _is_modernbert(encoder: Any) -> bool:
    return encoder.config.model_type == "modernbert"


def has_segments(encoder: Any) -> bool:
    return getattr(encoder.config, "type_vocab_size", 0) >= 2


def attention_dropout_key(config: Any) -> str | None:
    return next((key for key in _ATTENTION_DROPOUT_KEYS if hasattr(config, key)), None)


def is_pooler_weight(name: str) -> bool:
    """Returns whether the weight is the pooler's, which is never read here and which many checkpoints lack."""
    return name.startswith("pooler.")


def lower_parts(encoder: Any, share: float) -> list[nn.Module]:
    """Returns the embeddings and this share of the layers, rounded down, of any encoder.

    Where the layers share their weights, as ALBERT's do, there are no lower ones.
    """
    count = getattr(encoder.config, "num_hidden_layers", None)
    stacks = [part for part in encoder.modules() if isinstance(part, nn.ModuleList) and len(part) == count]
    lower = list(stacks[0])[: int(share * len(stacks[0]) + 1e-9)] if stacks else []
    return [getattr(encoder, "embeddings", encoder.get_input_embeddings()), *lower]


def _first_position(encoder: Any) -> int:
    # RoBERTa and its kin keep a position row for padding, and count from the row after it.
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


def position_limit(encoder: Any) -> int | None:
    """Returns the longest sequence that the encoder takes, where it has a limit."""
    rows = getattr(encoder.config, "max_position_embeddings", None)
    return None if rows is None else rows - _first_position(encoder)


def embed(encoder: Any, word_TE: torch.Tensor, position_T: torch.Tensor, segment_T: torch.Tensor) -> torch.Tensor:
    """Returns the first layer's input, shape (T, H), for an encoder that `can_pack`."""
    if _is_modernbert(encoder):
        return encoder.embeddings(inputs_embeds=word_TE)
    arguments = {"inputs_embeds": word_TE[None], "position_ids": position_T[None] + _first_position(encoder)}
    if encoder.config.model_type in _BERT_LAYOUT:
        arguments["token_type_ids"] = (segment_T if has_segments(encoder) else torch.zeros_like(segment_T))[None]
    return encoder.embeddings(input_ids=None, **arguments).squeeze(0)


def rotations(encoder: Any, state_TH: torch.Tensor, position_T: torch.Tensor) -> dict[str, Rotation]:
    """Returns the angles for each `Layer.rotary` of an encoder that `can_pack`."""
    if not _is_modernbert(encoder):
        return {}
    kinds = dict.fromkeys(encoder.config.layer_types)
    return {kind: Rotation(*encoder.rotary_emb(state_TH, position_T[:, None], kind)) for kind in kinds}


def finish(encoder: Any, state_TH: torch.Tensor) -> torch.Tensor:
    """Returns the output of an encoder that `can_pack`, from that of its last layer."""
    return encoder.final_norm(state_TH) if _is_modernbert(encoder) else state_TH


def layers(encoder: Any) -> list[Layer]:
    """Returns the layers of an encoder that `can_pack`."""
    if isinstance(encoder, BareEncoder):
        return [_bare_layer(block, encoder.config.num_attention_heads) for block in encoder.blocks]
    if encoder.config.model_type in _BERT_LAYOUT:
        return [_bert_layer(block) for block in encoder.encoder.layer]
    if _is_modernbert(encoder):
        return [_modernbert_layer(block) for block in encoder.layers]
    return [_distilbert_layer(block) for block in encoder.transformer.layer]


def _bare_layer(block: Any, heads: int) -> Layer:
    return Layer(
        query_key_value=(block.query, block.key, block.value),
        heads=heads,
        attention_dropout=0.0,
        merge=block.merge,
        after_attention=lambda output, input_: block.attention_norm(output + input_),
        widen=block.widen,
        activation=nn.functional.gelu,
        narrow=block.narrow,
        after_feed_forward=lambda output, input_: block.output_norm(output + input_),
    )


def _bert_layer(block: Any) -> Layer:
    inner, attended, fed = block.attention.self, block.attention.output, block.output
    return Layer(
        query_key_value=(inner.query, inner.key, inner.value),
        heads=inner.num_attention_heads,
        attention_dropout=inner.dropout.p,
        merge=attended.dense,
        after_attention=lambda output, input_: attended.LayerNorm(drop(attended.dropout, output) + input_),
        widen=block.intermediate.dense,
        activation=block.intermediate.intermediate_act_fn,
        narrow=fed.dense,
        after_feed_forward=lambda output, input_: fed.LayerNorm(drop(fed.dropout, output) + input_),
    )


def _distilbert_layer(block: Any) -> Layer:
    inner, fed = block.attention, block.ffn
    return Layer(
        query_key_value=(inner.q_lin, inner.k_lin, inner.v_lin),
        heads=inner.n_heads,
        attention_dropout=inner.dropout.p,
        merge=inner.out_lin,
        after_attention=lambda output, input_: block.sa_layer_norm(output + input_),
        widen=fed.lin1,
        activation=fed.activation,
        narrow=fed.lin2,
        after_feed_forward=lambda output, input_: block.output_layer_norm(drop(fed.dropout, output) + input_),
    )


def _modernbert_layer(block: Any) -> Layer:
    inner, fed = block.attn, block.mlp

    def gated(wide: torch.Tensor) -> torch.Tensor:
        signal, gate = wide.chunk(2, dim=1)
        return fed.drop(fed.act(signal) * gate)

    return Layer(
        before_attention=block.attn_norm,
        query_key_value=(inner.Wqkv,),
        heads=block.config.num_attention_heads,
        rotary=block.attention_type,
        reach=block.config.sliding_window if block.attention_type == "sliding_attention" else None,
        attention_dropout=inner.attention_dropout,
        merge=inner.Wo,
        after_attention=lambda output, input_: input_ + inner.out_drop(output),
        before_feed_forward=block.mlp_norm,
        widen=fed.Wi,
        activation=gated,
        narrow=fed.Wo,
        after_feed_forward=lambda output, input_: input_ + output,
    )


def reads_first_token(model: Any) -> bool:
    return model.config.model_type in _ON_THE_FIRST_TOKEN


def classifier_outputs(model: Any, first_BH: torch.Tensor) -> torch.Tensor:
    """Returns the logits, (B, labels), from the last layer's states of a model that `reads_first_token`."""
    if model.config.model_type == "bert":
        return model.classifier(model.dropout(model.base_model.pooler(first_BH[:, None])))
    if model.config.model_type == "distilbert":
        return model.classifier(model.dropout(model.pre_classifier(first_BH).relu()))
    return model.classifier(first_BH[:, None])


def classifier_layer(model: Any) -> tuple[str, nn.Linear]:
    """Returns the name and the module of the layer that gives the labels' logits."""
    return [
        (name, module)
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and module.out_features == model.config.num_labels
    ][-1]


@torch.no_grad()
def keep_one_output(model: Any, blend: torch.Tensor) -> None:
    """Leaves one output: the sum of the present ones, each times its entry of `blend`."""
    _, layer = classifier_layer(model)
    layer.weight = nn.Parameter(blend[None] @ layer.weight)
    if layer.bias is not None:
        layer.bias = nn.Parameter(blend[None] @ layer.bias)
    layer.out_features = model.num_labels = model.config.num_labels = 1

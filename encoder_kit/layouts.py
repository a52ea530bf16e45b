"""Rotary positions: each head's query and key are turned by angles that grow with the token's place."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import nn

from encoder_kit.attention import drop

_BERT_LAYOUT = ("bert", "roberta", "xlm-roberta")
_ATTENTION_DROPOUT_KEYS = ("attention_probs_dropout_prob", "attention_dropout")

_ON_THE_FIRST_TOKEN = ("bert", "roberta", "xlm-roberta", "distilbert")

_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "activation": "hidden_act",
}
_DISTILBERT_EPSILON = 1e-12


class Rotation(NamedTuple):
    """The angles of T tokens, alike for all heads. A head has D values, and value d pairs with value d + D/2."""

    cosine_T1D: torch.Tensor
    sine_T1D: torch.Tensor

    def at(self, row_Q: torch.Tensor) -> "Rotation":
        return Rotation(self.cosine_T1D.index_select(0, row_Q), self.sine_T1D.index_select(0, row_Q))

    def turn(self, state_TH: torch.Tensor) -> torch.Tensor:
        """Computes in the precision of the angles, and answers in that of `state_TH`."""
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

    query_key_value: tuple[torch.nn.Linear, ...]  # three, or one whose output is theirs side by side
    heads: int
    attention_dropout: float
    merge: torch.nn.Linear  # of the heads
    after_attention: _Residual
    widen: torch.nn.Linear
    activation: _Change
    narrow: torch.nn.Linear
    after_feed_forward: _Residual
    before_attention: _Change = _unchanged
    before_feed_forward: _Change = _unchanged
    reach: int | None = None  # how many places to either side a token sees; None: its whole document
    rotary: str | None = None  # which of the encoder's `rotations` turns the queries and keys

    @property
    def head_size(self) -> int:
        return self.merge.in_features // self.heads


def can_pack(encoder: Any) -> bool:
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
    if _is_modernbert(encoder):
        return encoder.embeddings(inputs_embeds=word_TE)
    arguments = {"inputs_embeds": word_TE[None], "position_ids": position_T[None] + _first_position(encoder)}
    if encoder.config.model_type in _BERT_LAYOUT:
        arguments["token_type_ids"] = (segment_T if has_segments(encoder) else torch.zeros_like(segment_T))[None]
    return encoder.embeddings(input_ids=None, **arguments).squeeze(0)


def rotations(encoder: Any, state_TH: torch.Tensor, position_T: torch.Tensor) -> dict[str, Rotation]:
    """For each `Layer.rotary` of an encoder that `can_pack`."""
    if not _is_modernbert(encoder):
        return {}
    kinds = dict.fromkeys(encoder.config.layer_types)
    return {kind: Rotation(*encoder.rotary_emb(state_TH, position_T[:, None], kind)) for kind in kinds}


def finish(encoder: Any, state_TH: torch.Tensor) -> torch.Tensor:
    """From the last layer's output to that of an encoder that `can_pack`."""
    return encoder.final_norm(state_TH) if _is_modernbert(encoder) else state_TH


def layers(encoder: Any) -> list[Layer]:
    """The layers of an encoder that `can_pack`."""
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
        activation=torch.nn.functional.gelu,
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
    """(B, labels), from the last layer's states of a model that `reads_first_token`."""
    if model.config.model_type == "bert":
        return model.classifier(model.dropout(model.base_model.pooler(first_BH[:, None])))
    if model.config.model_type == "distilbert":
        return model.classifier(model.dropout(model.pre_classifier(first_BH).relu()))
    return model.classifier(first_BH[:, None])


def classifier_layer(model: Any) -> tuple[str, nn.Linear]:
    """The one that gives the labels' scores, with its name."""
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


class _Names(NamedTuple):
    """Of a layer's weights, after the layer's own name."""

    layer: str
    query: str
    key: str
    value: str
    merge: str
    attention_norm: str
    widen: str
    narrow: str
    output_norm: str


_BERT = _Names(
    "encoder.layer",
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_DISTILBERT = _Names(
    "transformer.layer",
    *("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    *("attention.out_lin", "sa_layer_norm"),
    *("ffn.lin1", "ffn.lin2", "output_layer_norm"),
)
_NAMES = {"bert": _BERT, "roberta": _BERT, "xlm-roberta": _BERT, "distilbert": _DISTILBERT}


def read_bare(folder: Path) -> tuple["BareEncoder", "BareTokenizer"] | None:
    """Returns None where only transformers can read the folder, as for another architecture."""
    saved = json.loads((folder / "config.json").read_bytes())
    config = SimpleNamespace(**{_DISTILBERT_KEYS.get(key, key): value for key, value in saved.items()})
    if config.model_type not in _NAMES or config.hidden_act != "gelu":
        return None
    if not ((folder / "model.safetensors").is_file() and (folder / "tokenizer.json").is_file()):
        return None
    return BareEncoder(config, load_file(folder / "model.safetensors")).eval(), BareTokenizer(folder)


class BareEncoder(nn.Module):
    """It has no dropout and no forward pass of its own: `layouts` takes its parts through the packed pass."""

    def __init__(self, config: SimpleNamespace, weights: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.config = config
        # transformers saves a norm's weights under the names that they had in the pretrained model.
        weights = {name.replace(".gamma", ".weight").replace(".beta", ".bias"): own for name, own in weights.items()}
        epsilon = getattr(config, "layer_norm_eps", _DISTILBERT_EPSILON)

        def part(name: str) -> nn.Module:
            weight = weights[f"{name}.weight"]
            module = nn.LayerNorm(len(weight), epsilon) if weight.ndim == 1 else nn.Linear(weight.shape[1], 1)
            module.weight, module.bias = nn.Parameter(weight), nn.Parameter(weights[f"{name}.bias"])
            return module

        self.embeddings = _Embeddings(config, weights, part("embeddings.LayerNorm"))
        names = _NAMES[config.model_type]._asdict()
        layer = names.pop("layer")
        self.blocks = nn.ModuleList(
            nn.ModuleDict({role: part(f"{layer}.{number}.{name}") for role, name in names.items()})
            for number in range(config.num_hidden_layers)
        )

    def get_input_embeddings(self) -> nn.Module:
        return self.embeddings.word_embeddings


class _Embeddings(nn.Module):
    """It takes the arguments, and has the names, of the module of transformers."""

    def __init__(self, config: SimpleNamespace, weights: dict[str, torch.Tensor], norm: nn.Module) -> None:
        super().__init__()

        def table(kind: str, padding: int | None = None) -> nn.Embedding:
            return nn.Embedding.from_pretrained(weights[f"embeddings.{kind}_embeddings.weight"], padding_idx=padding)

        self.word_embeddings, self.norm = table("word"), norm
        self.position_embeddings = table("position", config.pad_token_id if "roberta" in config.model_type else None)
        if config.model_type != "distilbert":
            self.token_type_embeddings = table("token_type")

    def forward(
        self,
        input_ids: None,
        inputs_embeds: torch.Tensor,
        position_ids: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if token_type_ids is not None:
            inputs_embeds = inputs_embeds + self.token_type_embeddings(token_type_ids)
        return self.norm(inputs_embeds + self.position_embeddings(position_ids))


class BareTokenizer:
    """It has what inference uses of a tokenizer of transformers."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # as plain text
        config = json.loads((folder / "tokenizer_config.json").read_bytes())

        def number(kind: str) -> int | None:
            token = config.get(f"{kind}_token")
            return None if token is None else self._tokenizer.token_to_id(token)

        self.cls_token_id, self.sep_token_id, self.unk_token_id = number("cls"), number("sep"), number("unk")
        self.pad_token_id, self.mask_token_id = number("pad"), number("mask")

    def convert_ids_to_tokens(self, tokens: list[int]) -> list[str]:
        return [self._tokenizer.id_to_token(token) or "" for token in tokens]

    def __call__(self, texts: list[str], **_: Any) -> dict[str, list[list[int]]]:
        return {"input_ids": [row.ids for row in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]}

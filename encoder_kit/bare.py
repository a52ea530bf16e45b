"""Reads an encoder and a tokenizer that we saved, for inference and without transformers.

Importing transformers takes longer than all else in ordering one document, and the packed pass needs only the weights.
"""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import nn

_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "activation": "hidden_act",
}
_DISTILBERT_EPSILON = 1e-12

# The weights of a layer's parts: their names under BERT and its kin, and under DistilBERT.
_PARTS = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "merge": ("attention.output.dense", "attention.out_lin"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "widen": ("intermediate.dense", "ffn.lin1"),
    "narrow": ("output.dense", "ffn.lin2"),
    "output_norm": ("output.LayerNorm", "output_layer_norm"),
}


def read_bare(folder: Path) -> tuple["BareEncoder", "BareTokenizer"] | None:
    """Returns the encoder and tokenizer, or None where only transformers can read them, as for other architectures."""
    saved = json.loads((folder / "config.json").read_bytes())
    config = SimpleNamespace(**{_DISTILBERT_KEYS.get(key, key): value for key, value in saved.items()})
    if config.model_type not in ("bert", "roberta", "xlm-roberta", "distilbert") or config.hidden_act != "gelu":
        return None
    if not ((folder / "model.safetensors").is_file() and (folder / "tokenizer.json").is_file()):
        return None
    return BareEncoder(config, load_file(folder / "model.safetensors")).eval(), BareTokenizer(folder)


class BareEncoder(nn.Module):
    """An encoder with no dropout and no forward pass of its own: `layouts` takes its parts through the packed pass."""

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
        layer, column = ("transformer.layer", 1) if config.model_type == "distilbert" else ("encoder.layer", 0)
        self.blocks = nn.ModuleList(
            nn.ModuleDict({role: part(f"{layer}.{number}.{names[column]}") for role, names in _PARTS.items()})
            for number in range(config.num_hidden_layers)
        )

    def get_input_embeddings(self) -> nn.Module:
        return self.embeddings.word_embeddings


class _Embeddings(nn.Module):
    """The embeddings, with the arguments and the names of the module of transformers."""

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
    """The part of a tokenizer of transformers that inference uses."""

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

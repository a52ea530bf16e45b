"""Pretrained models in CTranslate2's format, converted once on each machine and kept beside the hub's cache."""

import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
import torch
from filelock import FileLock
from huggingface_hub import cached_assets_path, constants
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

from corpora.files import UNFINISHED, replacing
from corpora.pretrained import Pretrained, config_path
from encoder_kit.loading import load_tokenizer, load_weights

_FORMAT = 1


def conversion_folder(pretrained: Pretrained, check: Callable[[Path], None]) -> str:
    """Returns the folder of the fp32 conversion, from which int8 is made at loading. `check` may refuse a new one."""
    name = f"{pretrained.revision}-{ctranslate2.__version__}-v{_FORMAT}"
    folder = cached_assets_path("sentlab", "ctranslate2", "models", assets_dir=constants.HF_ASSETS_CACHE) / name
    if folder.exists():
        return str(folder)
    with FileLock(folder.with_name(f"{name}.lock")):
        if not folder.exists():
            for abandoned in folder.parent.glob(f"{name}{UNFINISHED}*"):  # by a process that was killed
                shutil.rmtree(abandoned, ignore_errors=True)
            with replacing(folder) as unfinished:
                with warnings.catch_warnings(action="ignore"):  # the model's own loading has given them
                    _Converter(pretrained).convert(str(unfinished))
                check(unfinished)
    return str(folder)


def runtime(device: str, int8: bool) -> dict[str, Any]:
    """Returns the arguments that put a converted model on `device`, with as many threads as torch has."""
    where = torch.device(device)
    return {
        "device": where.type,
        "device_index": where.index or 0,
        "compute_type": "int8_float32" if int8 else "float32",
        "intra_threads": torch.get_num_threads(),
    }


class _Converter(ctranslate2.converters.TransformersConverter):
    """Converts the pinned revision. The stock converter reads the config and the tokenizer at the hub's latest."""

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__(str(config_path(pretrained).parent))
        self._pretrained = pretrained

    def load_model(self, kind: Any, _: str, **arguments: Any) -> Any:
        return load_weights(kind, self._pretrained.name, **self._pretrained.load_arguments)

    def load_tokenizer(self, kind: Any, _: str, **arguments: Any) -> Any:
        return load_tokenizer(self._pretrained.name, **self._pretrained.load_arguments)


def run_in_int8(encoder: Any, pretrained: Pretrained) -> None:
    """Has CTranslate2 answer for `encoder`, a base model on the CPU. Pooling and heads around it stay as they are."""

    def check(folder: Path) -> None:
        tokens = torch.arange(5, 13)[None]
        with torch.no_grad():
            expected = encoder.eval()(input_ids=tokens).last_hidden_state
        conversion = ctranslate2.Encoder(str(folder), **runtime("cpu", False))
        found = _states(conversion, tokens, torch.ones_like(tokens), None)
        if not torch.allclose(found, expected, atol=1e-2):
            raise ValueError("CTranslate2's conversion of it gives other states. Take it out of int8")

    quantised = ctranslate2.Encoder(conversion_folder(pretrained, check), **runtime("cpu", True))

    def forward(input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: Any = None, **_: Any) -> Any:
        states = _states(quantised, input_ids, attention_mask, token_type_ids)
        pooler = getattr(encoder, "pooler", None)
        return BaseModelOutputWithPoolingAndCrossAttentions(states, pooler(states) if pooler else None)

    encoder.forward = forward


def _states(encoder: Any, tokens: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor | None) -> torch.Tensor:
    """Returns (texts, longest, width), zero at padding. Each of the three tensors is (texts, longest)."""
    real = mask.bool()

    def rows(values: torch.Tensor) -> list[list[int]]:
        return [row[kept].tolist() for row, kept in zip(values, real, strict=True)]

    output = encoder.forward_batch(rows(tokens), token_type_ids=None if segments is None else rows(segments))
    packed = torch.from_numpy(np.array(output.last_hidden_state))
    states = packed.new_zeros(*tokens.shape, packed.shape[2])
    states[real] = packed[torch.arange(packed.shape[1]) < real.sum(1, keepdim=True)]
    return states

"""The states of recipe fast's encoder on a CPU, from the packed forward pass.

It needs no padding and no sentence-transformers, whose import and loading take as long as a thousand pairs.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn.functional import normalize

from corpora.pretrained import config_path
from encoder_kit.encoding.batches import lay_out
from encoder_kit.inference import Arithmetic
from encoder_kit.model import forward
from encoder_kit.model.bare import BareEncoder
from paraphrase.features.batching import Halving, in_groups_of_tokens
from paraphrase.features.precision import check_finite
from paraphrase.features.steps import Output, Step, Texts, inner_layer
from paraphrase.settings import SMALL_ENCODER

_FILES = ("config.json", "sentence_bert_config.json", "tokenizer.json", "model.safetensors")


def packed_states(step: Step, device: str) -> "PackedStates | None":
    if device != "cpu" or step.int8 or step.precision == "fp16":
        return None
    return PackedStates(step, folder) if (folder := packed_folder(step)) else None


def packed_folder(step: Step) -> Path | None:
    """Returns None for any other encoder, with a prefix, and until sentence-transformers has downloaded this one.

    Of this one we know that it pools by the mean, and that transformers takes its tokenizer.json as it is.
    """
    if step.pretrained.name != SMALL_ENCODER or step.kind not in ("alignment", "embedding") or step.prefix:
        return None
    folder = config_path(step.pretrained).parent
    return folder if all((folder / name).is_file() for name in _FILES) else None


@lru_cache(maxsize=1)  # the alignment, mining's embeddings and the check for unreadable pairs share its loading
def packed_tokenizer(folder: Path) -> Tokenizer:
    _, sentence_config, file, _ = (folder / name for name in _FILES)
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_padding()
    tokenizer.enable_truncation(json.loads(sentence_config.read_bytes())["max_seq_length"])
    return tokenizer


class PackedStates:
    """It answers as `encoders.TokenStates` does or, for a step that doesn't align, as `encoders.Encoder`."""

    def __init__(self, step: Step, folder: Path) -> None:
        config, _, _, weights = (folder / name for name in _FILES)
        self._encoder = BareEncoder(SimpleNamespace(**json.loads(config.read_bytes())), load_file(weights)).eval()
        self._tokenizer = packed_tokenizer(folder)
        added, unknown = self._tokenizer.get_added_tokens_decoder(), ("<unk>", "[UNK]")
        self._markers = [number for number, token in added.items() if token.special and token.content not in unknown]
        self._arithmetic, self._halving = Arithmetic(step.precision, self._encoder), Halving(step.pretrained.name)
        self._step = step
        self._inner_TH: list[torch.Tensor] = []
        blocks = self._encoder.blocks
        for module in (self._encoder.embeddings, blocks[inner_layer(len(blocks)) - 1].get_submodule("output_norm")):
            module.register_forward_hook(lambda _, __, state: self._inner_TH.append(state.flatten(end_dim=-2)))

    def __call__(self, batch: Sequence[Texts]) -> list[Output]:
        found = self._tokenizer.encode_batch_fast([text for (text,) in batch])
        texts, values = [np.array(one.ids) for one in found], []
        with torch.inference_mode(), self._arithmetic.in_force():
            for group in in_groups_of_tokens(texts):
                values += self._halving.run(self._states, group)
        return [Output(value, "trimmed" if one.overflowing else "") for value, one in zip(values, found, strict=True)]

    def _states(self, texts: Sequence[np.ndarray]) -> list[Any]:
        layout = lay_out([[token_T[1:-1]] for token_T in texts], texts[0][0], texts[0][-1])
        batch = layout.batch(layout.split(torch.from_numpy(layout.flat())))
        self._inner_TH.clear()
        word_TE = self._encoder.get_input_embeddings()(batch.token_T)
        last_TH = forward.packed(self._encoder, word_TE, batch, markers_only=False).float()
        vector_BH = torch.stack([own.mean(dim=0) for own in last_TH.split(layout.token_counts)])
        if not self._step.aligns:
            return list(check_finite(self._step, vector_BH.numpy()))
        states = normalize(torch.stack([*self._inner_TH, last_TH]).float(), dim=2).split(layout.token_counts, dim=1)
        words = [~np.isin(token_T, self._markers) for token_T in texts]
        return [
            (vector_H.numpy(), state_LTH.numpy()[:, word_T | ~word_T.any()])  # a text may have no token
            for vector_H, state_LTH, word_T in zip(normalize(vector_BH, dim=1), states, words, strict=True)
        ]

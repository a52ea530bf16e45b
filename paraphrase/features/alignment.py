"""Matches each token of a text with its nearest in the other, in an encoder's states. L counts the layers read."""

import json
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn.functional import normalize

from corpora.pretrained import config_path
from encoder_kit import forward
from encoder_kit.bare import BareEncoder
from encoder_kit.batches import lay_out
from encoder_kit.inference import Arithmetic
from paraphrase.features.batching import Halving, check_finite, in_groups_of_tokens
from paraphrase.features.steps import Model, Output, Step, Texts, inner_layer
from paraphrase.settings import SMALL_ENCODER

_KEPT_BYTES = 2**28  # of texts' states: a text that is in many pairs is then encoded once
_WORST = 3  # tokens

_FILES = ("config.json", "sentence_bert_config.json", "tokenizer.json", "model.safetensors")


class _Text(NamedTuple):
    vector_H: np.ndarray  # of the whole text; this and the states have length 1
    state_LTH: np.ndarray
    trimmed: bool


class Aligner:
    """Gives a pair the cosine of its sentence embeddings, followed by `align` at each layer.

    The layers are the embeddings, the one three quarters up, and the last. CTranslate2 gives only the last.
    """

    def __init__(self, step: Step, token_states: Model) -> None:
        self._step, self._states = step, token_states
        self._kept: OrderedDict[str, _Text] = OrderedDict()
        self._kept_bytes = 0

    def __call__(self, pairs: Sequence[Texts]) -> list[Output]:
        texts = list(dict.fromkeys(text for pair in pairs for text in pair))
        if new := [(text,) for text in texts if text not in self._kept]:
            for (text,), output in zip(new, self._states(new), strict=True):
                vector_H, state_LTH = output.value
                self._kept[text] = _Text(vector_H, state_LTH, bool(output.flag))
                self._kept_bytes += state_LTH.nbytes
        outputs = [self._compare(self._kept[first], self._kept[second]) for first, second in pairs]
        for text in texts:
            self._kept.move_to_end(text)
        while self._kept_bytes > _KEPT_BYTES:
            self._kept_bytes -= self._kept.popitem(last=False)[1].state_LTH.nbytes
        return outputs

    def _compare(self, first: _Text, second: _Text) -> Output:
        similarity_LTT = first.state_LTH @ second.state_LTH.transpose(0, 2, 1)
        values = [first.vector_H @ second.vector_H, *(value for layer in similarity_LTT for value in align(layer))]
        figures = check_finite(self._step, np.array(values, np.float32))
        return Output(figures, "trimmed" if first.trimmed or second.trimmed else "")


def align(similarity: np.ndarray) -> list[float]:
    """From the cosines of one text's tokens (rows) with the other's, eight figures that a transpose leaves alone.

    Three are taken for each text, and given as the lesser and the greater: its tokens' mean cosine with their nearest,
    that of its worst matched tokens, and the share that are their nearest's nearest. The last two say how far these
    mutual matches have moved: the share of their pairs that cross, and of their neighbours that are parted.
    """
    nearest = similarity.argmax(axis=1)
    mutual = nearest[similarity.argmax(axis=0)[nearest] == np.arange(len(nearest))]
    count, place, rank = len(mutual), np.arange(len(mutual)), mutual.argsort().argsort()
    # On so few values, Python's sums and sorts are faster than numpy's.
    sides = [
        (fmean(best), fmean(sorted(best)[:_WORST]), count / len(best))
        for best in (similarity.max(axis=1).tolist(), similarity.max(axis=0).tolist())
    ]
    crossed = np.count_nonzero((rank[:, None] > rank) & (place[:, None] < place)) / max(count * (count - 1) / 2, 1)
    parted = np.count_nonzero(rank[1:] != rank[:-1] + 1) / max(count - 1, 1)
    return [*(value for both in zip(*sides, strict=True) for value in sorted(both)), float(crossed), float(parted)]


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

"""Matches each token of a text with its nearest in the other, in an encoder's states. L counts the layers read."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import normalize

from paraphrase.features.encoders import check_finite, load_encoder, run_encoder
from paraphrase.features.steps import Output, Step, Texts

_KEPT_BYTES = 2**28  # of texts' states: a text that is in many pairs is then encoded once
_WORST = 3  # tokens


class _Text(NamedTuple):
    vector_H: np.ndarray  # of the whole text; this and the states have length 1
    state_LTH: np.ndarray
    trimmed: bool


class Aligner:
    """Gives a pair the cosine of its sentence embeddings, followed by `align` at each layer.

    The layers are the embeddings, the one three quarters up, and the last. In int8 only the last can be had.
    """

    def __init__(self, step: Step, device: str) -> None:
        self._step = step
        self._model = load_encoder(step, device)
        self._kept: OrderedDict[str, _Text] = OrderedDict()
        self._kept_bytes = 0
        self._model.transformers_model.config.output_hidden_states = True
        tokenizer = self._model.tokenizer
        self._markers = torch.tensor(sorted(set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}), device=device)

    def __call__(self, pairs: Sequence[Texts]) -> list[Output]:
        texts = list(dict.fromkeys(text for pair in pairs for text in pair))
        if new := [(text,) for text in texts if text not in self._kept]:
            for (text,), output in zip(new, run_encoder(self._model, new, self._read), strict=True):
                vector_H, state_LTH = output.value
                self._kept[text] = _Text(vector_H, state_LTH, bool(output.flag))
                self._kept_bytes += state_LTH.nbytes
        outputs = [self._compare(self._kept[first], self._kept[second]) for first, second in pairs]
        for text in texts:
            self._kept.move_to_end(text)
        while self._kept_bytes > _KEPT_BYTES:
            self._kept_bytes -= self._kept.popitem(last=False)[1].state_LTH.nbytes
        return outputs

    def _read(self, output: dict[str, Any]) -> list[tuple[np.ndarray, np.ndarray]]:
        states = output.get("all_layer_embeddings")
        inner = [states[0], states[round(0.75 * (len(states) - 1))]] if states else []
        vector_BH = normalize(output["sentence_embedding"].float(), dim=1).cpu()
        state_BLTH = normalize(torch.stack([*inner, output["token_embeddings"]], dim=1).float(), dim=3).cpu()
        real_BT = output["attention_mask"].bool()
        word_BT = real_BT & ~torch.isin(output["input_ids"], self._markers)
        kept_BT = torch.where(word_BT.any(dim=1, keepdim=True), word_BT, real_BT).cpu()  # a text may have no token
        return [
            (vector_H.numpy(), state_LTH[:, kept_T].numpy())
            for vector_H, state_LTH, kept_T in zip(vector_BH, state_BLTH, kept_BT, strict=True)
        ]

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
    sides = [
        (best.mean(), np.sort(best)[:_WORST].mean(), len(mutual) / len(best))
        for best in (similarity.max(axis=1), similarity.max(axis=0))
    ]
    crossed = np.triu(mutual[:, None] > mutual).sum() / max(len(mutual) * (len(mutual) - 1) / 2, 1)
    parted = (np.diff(mutual.argsort().argsort()) != 1).sum() / max(len(mutual) - 1, 1)
    return [*np.sort(sides, axis=0).T.ravel().tolist(), float(crossed), float(parted)]

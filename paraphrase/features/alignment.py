"""Matches each token of a text with its nearest in the other, in an encoder's states. L counts the layers read."""

from collections import OrderedDict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from paraphrase.features.precision import check_finite
from paraphrase.features.steps import Model, Output, Step, Texts

_KEPT_BYTES = 2**28  # of texts' states: a text that is in many pairs is then encoded once
_WORST = 3  # tokens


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

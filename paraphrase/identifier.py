"""A saved model at work on raw pairs, in this process."""

import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from os import PathLike

from corpora.errors import InputError
from corpora.table import normalise
from corpora.values import Pair
from paraphrase.features.extraction import InProcess, extract
from paraphrase.saved import Prediction, read_model


class Identifier:
    """What `paraphrase.load` returns."""

    def __init__(self, path: str | PathLike[str], device: str, *, trust_code: bool = False) -> None:
        self._model = read_model(path, device, warnings.warn, trust_code=trust_code)
        self._source = InProcess(device)

    @property
    def system(self) -> str:
        """The system's name, such as "ensemble-forest"."""
        return self._model.system

    def predict(self, pairs: Iterable[Pair | Sequence[str]]) -> list[Prediction]:
        """A `label` and a `probability` for each pair, in order. Warns of trimmed texts and suspect translations."""
        cleaned = [_as_pair(item, index) for index, item in enumerate(pairs)]
        predictions, notes = self._model.classify(cleaned, partial(extract, source=self._source))
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return predictions


def _as_pair(item: Pair | Sequence[str], index: int) -> Pair:
    """Cleans the texts as the readers do, so that a pair scores the same from Python as from a file."""
    match (item.text1, item.text2) if isinstance(item, Pair) else item:
        case (str(first), str(second)):
            return Pair(str(index), normalise(first), normalise(second))
    raise InputError(f"predict takes pairs of texts, such as [('uno', 'dos')], but item {index} is {item!r:.80}.")

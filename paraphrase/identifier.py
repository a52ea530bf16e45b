"""A saved model at work on raw pairs, in this process."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from os import PathLike

from corpora.errors import InputError
from corpora.table import normalise
from corpora.values import Pair
from paraphrase.features.extraction import InProcess, extract
from paraphrase.saved import Answer, NoAnswer, read_model


class Identifier:
    """What `paraphrase.load` returns."""

    def __init__(self, path: str | PathLike[str], device: str, *, trust_code: bool = False) -> None:
        self._model = read_model(path, device, warnings.warn, trust_code=trust_code)
        self._source = InProcess(device)

    @property
    def system(self) -> str:
        """The system's name, such as "ensemble-forest"."""
        return self._model.system

    def predict(self, pairs: Iterable[Pair | Sequence[str]]) -> list[Answer]:
        """A `label` and a `probability` for each pair, in order. Both are None where a `reason` says why.

        Warns of empty, unreadable and trimmed texts, and of suspect translations.
        """
        cleaned = [_as_pair(item, index) for index, item in enumerate(pairs)]
        whole, notes = answerable(cleaned)
        predictions, mishaps = self._model.answer(whole, partial(extract, source=self._source))
        for note in notes + mishaps:
            warnings.warn(note, stacklevel=2)
        return list(one_for_each(cleaned, predictions))


def answerable(pairs: Sequence[Pair]) -> tuple[list[Pair], list[str]]:
    """The pairs that a model can judge, and a note if there are others."""
    whole = list(filter(_has_both_texts, pairs))
    others = len(pairs) - len(whole)
    return whole, [f"{others} of {len(pairs)} pairs have an empty text, and so no answer."] if others else []


def one_for_each(pairs: Iterable[Pair], predictions: Iterable[Answer]) -> Iterator[Answer]:
    """`predictions` are those of the `answerable` pairs. Each is taken only when its turn has come."""
    remaining = iter(predictions)
    for pair in pairs:
        yield next(remaining) if _has_both_texts(pair) else NoAnswer()


def _has_both_texts(pair: Pair) -> bool:
    return bool(pair.text1 and pair.text2)


def _as_pair(item: Pair | Sequence[str], index: int) -> Pair:
    """Cleans the texts as the readers do, so that a pair scores the same from Python as from a file."""
    match (item.text1, item.text2) if isinstance(item, Pair) else item:
        case (str(first), str(second)):
            return Pair(str(index), normalise(first), normalise(second))
    raise InputError(f"predict takes pairs of texts, such as [('uno', 'dos')], but item {index} is {item!r:.80}.")

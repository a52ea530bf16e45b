"""A saved model at work on raw pairs and lists of sentences, in this process."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from functools import partial
from os import PathLike, fspath
from pathlib import Path

from corpora.errors import InputError
from corpora.pretrained import resolve
from corpora.table import normalise
from corpora.values import Pair
from paraphrase.built_in import built_in_model, is_built_in
from paraphrase.features.extraction import InProcess, Progress, extract
from paraphrase.mining import NEIGHBOURS, Cluster, Match, Miner, MiningSettings, embedding_step, judge_of
from paraphrase.saved import RECORD, Answer, NoAnswer, read_model


class Identifier:
    """What `paraphrase.load` returns."""

    def __init__(self, path: str | PathLike[str], device: str, *, trust_code: bool = False) -> None:
        if isinstance(path, str) and is_built_in(path) and not Path(path, RECORD).exists():
            self._model = built_in_model(path)
        else:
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

    def mine(
        self,
        sentences: Iterable[str],
        *,
        against: Iterable[str] | None = None,
        neighbours: int = NEIGHBOURS,
        encoder: str | PathLike[str] | None = None,
        encoder_prefix: str | None = None,
        min_probability: float | None = None,
        on_progress: Progress | None = None,
    ) -> list[Match]:
        """The pairs of paraphrases among `sentences`, or between them and those of `against`."""
        settings = MiningSettings(neighbours, min_probability)
        with self._mining(sentences, against, settings, encoder, encoder_prefix, on_progress) as miner:
            return miner.pairs()

    def clusters(
        self,
        sentences: Iterable[str],
        *,
        against: Iterable[str] | None = None,
        neighbours: int = NEIGHBOURS,
        encoder: str | PathLike[str] | None = None,
        encoder_prefix: str | None = None,
        min_probability: float | None = None,
        on_progress: Progress | None = None,
    ) -> list[Cluster]:
        """Each kept sentence, or each one of `against`, that has paraphrases among `sentences`, with those."""
        settings = MiningSettings(neighbours, min_probability)
        with self._mining(sentences, against, settings, encoder, encoder_prefix, on_progress) as miner:
            return miner.clusters()

    def deduplicate(
        self,
        sentences: Iterable[str],
        *,
        against: Iterable[str] | None = None,
        neighbours: int = NEIGHBOURS,
        encoder: str | PathLike[str] | None = None,
        encoder_prefix: str | None = None,
        min_probability: float | None = None,
        on_progress: Progress | None = None,
    ) -> list[int]:
        """The indices of the sentences that match no kept one before them, or nothing in `against`."""
        settings = MiningSettings(neighbours, min_probability)
        with self._mining(sentences, against, settings, encoder, encoder_prefix, on_progress) as miner:
            return miner.kept()

    @contextmanager
    def _mining(
        self,
        sentences: Iterable[str],
        against: Iterable[str] | None,
        settings: MiningSettings,
        encoder: str | PathLike[str] | None,
        prefix: str | None,
        on_progress: Progress | None,
    ) -> Iterator[Miner]:
        notes: list[str] = []
        texts = _as_texts(sentences, "sentences", notes)
        others = None if against is None else _as_texts(against, "against", notes)
        if not isinstance(encoder, str | PathLike | None):
            raise InputError(f"encoder takes a model's folder or hub id, not a {type(encoder).__name__}.")
        if prefix is not None and not encoder:
            raise InputError("encoder_prefix is for encoder. The model's own encoder keeps the prefix of its training.")
        embedding = embedding_step(self._model, resolve(fspath(encoder)) if encoder else None, prefix)
        on_progress = on_progress or (lambda *_: None)
        judge = judge_of(self._model, embedding, self._source.reporting_to(on_progress), notes.append)
        yield Miner(texts, others, judge, settings, on_progress)
        for note in dict.fromkeys(notes):
            warnings.warn(note, stacklevel=4)  # past contextlib and the public method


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


def _as_texts(given: Iterable[str], name: str, notes: list[str]) -> list[str]:
    """Cleans the texts as the readers do. Going through a string or a DataFrame would give strings too."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping | Set)
    if not is_list or getattr(given, "ndim", 1) != 1:
        raise InputError(f"{name} takes a list of texts, or one column of a table, not a {type(given).__name__}.")
    texts = []
    for index, text in enumerate(given):
        if not isinstance(text, str):
            raise InputError(f"{name} takes a list of texts, but item {index} is {text!r:.80}.")
        texts.append(normalise(str(text)))
    if empty := texts.count(""):
        notes.append(f"{empty} of the {len(texts)} texts in `{name}` are empty, and were left out.")
    return texts

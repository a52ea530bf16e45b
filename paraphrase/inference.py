"""Runs a saved model on raw pairs and lists of sentences, in this process, and decides its precision in bulk."""

import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple

from corpora.errors import InputError
from corpora.pretrained import Pretrained, resolve
from corpora.text import normalise
from corpora.user_code import is_code
from corpora.values import Pair
from encoder_kit.precision import InferencePrecision
from paraphrase.classifiers import Classifier
from paraphrase.features.entailment import THRESHOLD
from paraphrase.features.extraction import FeatureSource, InProcess, Progress, Source, extract, remembering
from paraphrase.features.extractor import ON_GPUS, in_precision, resolve_extractor, with_encoders_in
from paraphrase.features.steps import SuspectTranslator
from paraphrase.metrics import measure
from paraphrase.mining import NEIGHBOURS, Cluster, Match, Miner, MiningSettings, embedding_step, judge_of
from paraphrase.saved import RECORD, Answer, Inference, NoAnswer, SavedModel, read_model
from paraphrase.settings import NLI_MODEL, SECOND_NLI_MODEL, SMALL_ENCODER, PretrainedNames, TranslationSettings
from paraphrase.systems import system_named

NAME: Final = "entailment"
_PINNED = {
    NLI_MODEL: "8adb042d524ecd5c26d3e3ba0e3fbcf7e2d0864c",
    SECOND_NLI_MODEL: "b5113eb38ab63efdd7f280f8c144ea8b13f978ce",
    SMALL_ENCODER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}

_LARGEST_CHUNK = 100_000  # pairs
_FEWEST_IN_BULK = 100  # pairs or sentences; for fewer, a CPU would gain little
# Of the sample on which a lower precision is checked
_FEWEST_PAIRS = 200
_FEWEST_OF_A_CLASS = 30
_MOST_PAIRS = 500
_LARGEST_LOSS = 0.01  # of F1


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
        """Returns the system's name, such as "ensemble-forest"."""
        return self._model.system

    def predict(self, pairs: Iterable[Pair | Sequence[str]]) -> list[Answer]:
        """Returns a `label` and a `probability` for each pair, in order. Both are None where a `reason` says why.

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
        """Returns the pairs of paraphrases among `sentences`, or between them and those of `against`."""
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
        """Returns each kept sentence, or each one of `against`, that has paraphrases among `sentences`, with those."""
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
        """Returns the indices of the sentences that match no kept one before them, or nothing in `against`."""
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
    """Returns the pairs that a model can judge, and a note if there are others."""
    whole = list(filter(_has_both_texts, pairs))
    others = len(pairs) - len(whole)
    return whole, [f"{others} of {len(pairs)} pairs have an empty text, and so no answer."] if others else []


def one_for_each(pairs: Iterable[Pair], predictions: Iterable[Answer]) -> Iterator[Answer]:
    """Yields an answer for each pair, given the predictions of the `answerable` ones, each taken in its turn."""
    remaining = iter(predictions)
    for pair in pairs:
        yield next(remaining) if _has_both_texts(pair) else NoAnswer()


def _has_both_texts(pair: Pair) -> bool:
    return bool(pair.text1 and pair.text2)


def _as_pair(item: Pair | Sequence[str], index: int) -> Pair:
    """Returns the pair cleaned as the readers do it, so that it scores the same from Python as from a file."""
    match (item.text1, item.text2) if isinstance(item, Pair) else item:
        case (str(first), str(second)):
            return Pair(str(index), normalise(first), normalise(second))
    raise InputError(f"predict takes pairs of texts, such as [('uno', 'dos')], but item {index} is {item!r:.80}.")


def _as_texts(given: Iterable[str], name: str, notes: list[str]) -> list[str]:
    """Returns the texts cleaned as the readers do it. A string or a DataFrame is refused, though it yields strings."""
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


def is_built_in(name: str) -> bool:
    return name.partition(":")[0] == NAME


def built_in_model(name: str) -> SavedModel:
    """Returns the model entailment, entailment:NLI or entailment:NLI,ENCODER. A given NLI model works alone."""
    nli, _, encoder = (part.strip() for part in name.partition(":")[2].partition(","))
    if "," in encoder:
        raise InputError(f"{name} names more than two models. Write {NAME}:NLI or {NAME}:NLI,ENCODER.")

    def pinned(model: str) -> Pretrained:
        return Pretrained(model, _PINNED[model], folder=False) if model in _PINNED else resolve(model)

    names = PretrainedNames(
        nli=nli or NLI_MODEL, second_nli=None if nli else SECOND_NLI_MODEL, source_encoder=encoder or SMALL_ENCODER
    )
    extractor = resolve_extractor([NAME], names, TranslationSettings(), pinned)
    return SavedModel(NAME, extractor, Classifier(NAME, {}, THRESHOLD), inference=Inference())


def score(
    model: SavedModel, pairs: Sequence[Pair], source: FeatureSource
) -> tuple[dict[str, float] | None, list[dict[str, Any]], list[str]]:
    """Returns the model's metrics if the pairs have labels, its predictions, and notes."""
    answers, notes = model.classify(pairs, source)
    rows = [{"id": pair.id, "gold": pair.label, **asdict(answer)} for pair, answer in zip(pairs, answers, strict=True)]
    labels = [pair.label for pair in pairs if pair.label is not None]
    return asdict(measure(labels, [answer.label for answer in answers])) if labels else None, rows, notes


def growing_chunks(count: int, first: int, growth: int) -> list[slice]:
    """Returns chunks that grow: a small one answers soon, and large ones sort into full batches.

    A short remainder joins the last chunk.
    """
    chunks, start, size = [], 0, first
    while start < count:
        end = start + size if count - start >= 2 * size else count
        chunks.append(slice(start, end))
        start, size = end, min(size * growth, _LARGEST_CHUNK)
    return chunks


def classify_in_chunks(
    model: SavedModel,
    pairs: Sequence[Pair],
    chunks: Sequence[slice],
    source: Source,
    on_note: Callable[[str], object],
    *,
    has_cache: bool,
) -> Iterator[list[Answer]]:
    """Yields each chunk's answers in order. Unless `source` has a cache, its outputs are kept here."""
    features = partial(extract, source=source if has_cache else remembering(source))
    for number, chunk in enumerate(chunks, 1):
        try:
            predictions, notes = model.answer(pairs[chunk], features)
        except SuspectTranslator:
            if len(chunks) == 1:
                raise
            # The limit is a share of the whole input, whose hard texts may all stand in this chunk.
            predictions, notes = model.answer(pairs, partial(extract, source=source))
            for note in notes:
                on_note(note)
            yield predictions[chunk.start :]
            return
        for note in notes:
            on_note(note if len(chunks) == 1 else f"In chunk {number} of {len(chunks)}: {note}")
        yield predictions


class Sample(NamedTuple):
    pairs: list[Pair]
    split: Literal["validation", "training"]


def sample_to_check(train: Sequence[Pair], *validation: Sequence[Pair]) -> Sample | None:
    """Returns a sample of the first validation set that has enough labelled pairs, or else of `train`.

    No seed has a say, so that all trials on a data set need the same features.
    """
    for pairs in (*validation, train):
        chosen = random.Random(0).sample(pairs, min(len(pairs), _MOST_PAIRS))
        labels = [pair.label for pair in chosen]
        if len(chosen) >= _FEWEST_PAIRS and min(labels.count(0), labels.count(1)) >= _FEWEST_OF_A_CLASS:
            return Sample(chosen, "training" if pairs is train else "validation")
    return None


def check_inference(model: SavedModel, sample: Sample | None, source: FeatureSource) -> Inference:
    """Returns the precision that CPUs may use, with its evidence. `source` has the sample's features in int8 too."""
    # Translation takes most of a cascade's time, and another precision would send other pairs to it.
    if sample is None or system_named(model.system).has_band or _on_cpus(model, "int8") == model:
        return Inference()
    if sample.split == "training" and _can_memorise(model):
        return Inference()

    def f1_of(judged: SavedModel) -> float:
        answers, _ = judged.classify(sample.pairs, source)
        return measure([pair.label or 0 for pair in sample.pairs], [answer.label for answer in answers]).f1

    of_steps = {step.precision for step in model.extractor.steps}
    trained_in = next((precision for precision in ON_GPUS if precision in of_steps), "fp32")
    f1: dict[str, float] = {trained_in: f1_of(model)}

    def holds(precision: InferencePrecision) -> bool:
        f1[precision] = f1_of(_on_cpus(model, precision))
        return f1[precision] > f1[trained_in] - _LARGEST_LOSS

    if model.network is not None and not model.extractor.steps:
        from encoder_kit.inference import for_cpus

        precision = for_cpus(holds, model.network.device)
    else:  # features are computed before the trial, where nobody knows yet whether bf16 will be wanted
        precision = "int8" if holds("int8") else "fp32"
    return Inference(precision, len(sample.pairs), sample.split, f1)


def in_bulk(model: SavedModel, device: str, items: int, on_note: Callable[[str], object]) -> SavedModel:
    """Returns the model in the fastest precision that it may use here, and says which unless that is fp32."""
    checked = model.inference
    if checked is None or (device == "cpu" and items < _FEWEST_IN_BULK):
        return model
    if device == "cpu":
        model = _with_nli_in_bf16(model, on_note)
        if checked.cpu == "fp32":
            return model
    import torch

    from encoder_kit.inference import bulk_precision

    if device == "cpu":
        precision = bulk_precision(torch.device(device), checked.cpu)
        lowered = _on_cpus(model, precision)
        used = f"{precision}, in which the model kept its F1 on {checked.pairs} {checked.split} pairs"
    else:
        precision = "fp32" if model.network is None else bulk_precision(model.network.device, checked.cpu)
        lowered = replace(model, extractor=in_precision(model.extractor, "auto", device), network_precision=precision)
        precisions = {precision, *(step.precision for step in lowered.extractor.steps)} - {"fp32"}
        used = " and ".join(sorted(precisions)).replace("tf32", "TF32 if the GPU has it")
    if lowered != model:
        on_note(f"computing in {used}; --precision fp32 turns that off")
    return lowered


def _with_nli_in_bf16(model: SavedModel, on_note: Callable[[str], object]) -> SavedModel:
    """Returns the model with its NLI steps in bf16, as its trial on a CPU had them."""
    lowered = replace(model, extractor=in_precision(model.extractor, "auto", "cpu"))
    if lowered.extractor != model.extractor:
        on_note("computing entailment in bf16 if the CPU has it; --precision fp32 turns that off")
    return lowered


def _can_memorise(model: SavedModel) -> bool:
    """Returns whether it may get its training pairs right in any precision, as a small regression can't."""
    is_regression = model.classifier.kind in ("logistic", "stack") and not is_code(model.system)
    return model.network is not None or not is_regression


def _on_cpus(model: SavedModel, precision: InferencePrecision) -> SavedModel:
    of_network = "fp32" if model.network is None else precision
    return replace(model, extractor=with_encoders_in(model.extractor, precision), network_precision=of_network)

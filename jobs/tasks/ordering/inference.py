"""A saved ordering model on a user's documents, for `order`, `score` and a served model."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import coherence
from coherence.methods import METHODS, OURS
from corpora import Document
from corpora.running_text import clean_sentence
from encoder_kit.precision import InferencePrecision
from jobs.cluster.cards import WITHOUT_CUDA, require_card
from jobs.saved_models import model_folder
from jobs.store.location import Location
from jobs.task import Rows
from jobs.terminal.display import Display

if TYPE_CHECKING:
    from coherence.orderer import Orderer, ShownDocuments

_AT_ONCE = {"cpu": 128, "cuda": 512}  # documents; a CPU takes fewer, so that its progress shows
_LONG_INPUT = 256  # documents
_FEWEST_IN_BULK = 100  # documents; for fewer, a CPU would gain little

Note = Callable[[str], object]
_Answer = TypeVar("_Answer")


def load(name: str, storage: str, device: str, *, trust_code: bool = False) -> "Orderer":
    if device == "cuda":
        require_card(WITHOUT_CUDA)
    with model_folder(name, Location.parse(storage), "ordering", trust_code=trust_code) as folder:
        from coherence import ordering_model

        return ordering_model.load(folder, device, trust_code=trust_code, bare=True)


def ordered(
    model: "Orderer", documents: Sequence[Document], note: Note, *, exact: bool = True
) -> Iterator[dict[str, Any]]:
    for document, (best,) in _answers(model, model.rank, documents, note, exact):
        sentences = [document.sentences[index] for index in best.order]
        yield {"id": document.id, "order": best.order, "sentences": sentences, "confidence": best.confidence}


def rated(
    model: "Orderer", documents: Sequence[Document], note: Note, *, exact: bool = True
) -> Iterator[dict[str, Any]]:
    if not METHODS[model.method].gives_scores:
        note(f"the method {model.method} can't rate a text, so coherence and out_of_place are null")
    for document, rating in _answers(model, model.rate, documents, note, exact):
        yield {"id": document.id, **rating._asdict()}


def served(folder: Path, *, trust_code: bool) -> Callable[[Rows], Rows]:
    model = coherence.load(folder, trust_code=trust_code)

    def answer(rows: Rows) -> Rows:
        documents = [Document("", tuple(map(clean_sentence, row["sentences"]))) for row in rows]
        both = zip(ordered(model, documents, warnings.warn), rated(model, documents, lambda _: None), strict=True)
        return [{key: value for key, value in (order | rating).items() if key != "id"} for order, rating in both]

    return answer


def _with_progress(documents: Sequence[Document], size: int) -> Iterator[Sequence[Document]]:
    starts = range(0, len(documents), size)
    if len(documents) <= _LONG_INPUT or sys.stdout.isatty():  # there the answers show it, and would break a bar
        yield from (documents[start : start + size] for start in starts)
        return
    with Display() as display:
        for start in starts:
            display.count("documents", start, len(documents))
            yield documents[start : start + size]
        display.drop("documents")


def _precision(model: "Orderer", documents: int, note: Note) -> InferencePrecision:
    """Returns the fastest that the model may use here, and tells the user unless that is fp32."""
    from encoder_kit.inference import bulk_precision

    checked, on_cpu = model.inference, model.device.type == "cpu"
    if checked is None or (on_cpu and documents < _FEWEST_IN_BULK):
        return "fp32"
    precision = bulk_precision(model.device, checked.cpu)
    if precision != "fp32":
        held = f", in which the model kept its accuracy on {checked.documents} validation documents" if on_cpu else ""
        note(f"computing in {precision}{held}; --precision fp32 gives the trial's exact answers")
    return precision


def _answers(
    model: "Orderer",
    answer: Callable[["ShownDocuments"], list[_Answer]],
    documents: Sequence[Document],
    note: Note,
    exact: bool,
) -> Iterator[tuple[Document, _Answer]]:
    from coherence.bulk import Bulk

    bulk = Bulk(model, "fp32" if exact else _precision(model, len(documents), note), note)
    trimmed = 0
    for some in _with_progress(documents, _AT_ONCE[model.device.type]):
        size = math.ceil(len(some) / bulk.threads)
        parts = [some[start : start + size] for start in range(0, len(some), size)]
        shown = [model.show([document.sentences for document in part]) for part in parts]
        trimmed += sum(int(model.trimmed(own.tokens).sum()) for own in shown)
        yield from zip(some, chain.from_iterable(bulk.map(answer, shown)), strict=True)
    if trimmed:
        limit = f"{model.capacity} tokens" if model.method == OURS else f"what {model.method} reads at once"
        note(f"{trimmed} of {len(documents)} documents are over {limit}, so the model read them trimmed")
    if single := sum(len(document.sentences) < 2 for document in documents):
        note(f"{single} of {len(documents)} documents have one sentence only; `sentlab read` shows how they were read")

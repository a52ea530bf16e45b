"""A saved ordering model on a user's documents, for `order`, `score` and a served model."""

import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import coherence
from coherence.saved import read_record
from coherence.settings import METHODS, OURS
from corpora import Document
from corpora.cleaning import clean_sentences
from encoder_kit.precision import InferencePrecision
from jobs.cluster.gpus import WITHOUT_CUDA, require_gpu
from jobs.models.lookup import found_model
from jobs.store.location import Location
from jobs.task import Description, Rows
from jobs.terminal import Display

if TYPE_CHECKING:
    from coherence.orderer import FilledSentences, Orderer, ShownDocuments

_AT_ONCE = {"cpu": 128, "cuda": 512}  # documents; a CPU takes fewer, so that its progress shows
_LONG_INPUT = 256  # documents
_FEWEST_IN_BULK = 100  # documents; for fewer, a CPU would gain little
_EMPTY = "empty document"

_LIMITS = (
    "Figures on `dev` flatter, since the best epoch was chosen on those documents.",
    "The sentences of a document that is too long for the encoder are trimmed, and its order is then poorer.",
    "`transformers` alone loads only the encoder. The head that orders needs sentlab.",
)


Note = Callable[[str], object]
_Answer = TypeVar("_Answer")


def load(name: str, storage: str, device: str, *, trust_code: bool = False) -> "Orderer":
    if device == "cuda":
        require_gpu(WITHOUT_CUDA)
    with found_model(name, Location.parse(storage), "ordering", trust_code=trust_code) as model:
        from coherence import loading

        return loading.load(model.folder, device, trust_code=trust_code, bare=True)


def ordered(
    model: "Orderer", documents: Sequence[Document], note: Note, *, exact: bool = True
) -> Iterator[dict[str, Any]]:
    """Yields a line for each document. Empty sentences are left out of the order, and count in its indices."""
    for document, filled, orders, unread in _answers(model, model.rank, documents, note, exact):
        if orders is None:
            yield {"id": document.id, "order": None, "sentences": None, "confidence": None, "reason": _EMPTY}
            continue
        order = filled.order_as_given(orders[0].order)
        sentences = [document.sentences[index] for index in order]
        rest = {"confidence": None, "reason": unread} if unread else {"confidence": orders[0].confidence}
        yield {"id": document.id, "order": order, "sentences": sentences, **rest}


def rated(
    model: "Orderer", documents: Sequence[Document], note: Note, *, exact: bool = True
) -> Iterator[dict[str, Any]]:
    """Yields a line for each document."""
    can_rate, no_rating = METHODS[model.method].gives_scores, f"the method {model.method} can't rate a text"
    if not can_rate:
        note(f"{no_rating}, so coherence, out_of_place and intruder are null")
    for document, filled, rating, unread in _answers(model, model.rate, documents, note, exact):
        if rating is None or rating.coherence is None or unread:
            reason = _EMPTY if rating is None else (unread or "only one sentence") if can_rate else no_rating
            yield {"id": document.id, "coherence": None, "out_of_place": None, "intruder": None, "reason": reason}
        else:
            yield {"id": document.id, **filled.rating_as_given(rating)._asdict()}


def served(folder: Path, *, trust_code: bool) -> Callable[[Rows], Rows]:
    model = coherence.load(folder, trust_code=trust_code)

    def answer(rows: Rows) -> Rows:
        documents = [_document_of(row["sentences"]) for row in rows]
        both = zip(ordered(model, documents, warnings.warn), rated(model, documents, lambda _: None), strict=True)
        return [{key: value for key, value in (order | rating).items() if key != "id"} for order, rating in both]

    return answer


def _document_of(sentences: Iterable[str | None] | None) -> Document:
    """Returns a served row as a document, in which a null is empty, as it is in a file."""
    return Document("", () if sentences is None else tuple(clean_sentences([one or "" for one in sentences])))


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
) -> Iterator[tuple[Document, "FilledSentences", _Answer | None, str | None]]:
    """Yields each document with what the model read of it, the answer, and why that is a guess, if it is.

    An empty document has no answer.
    """
    from coherence.evaluation import Bulk
    from coherence.orderer import without_empty

    bulk = Bulk(model, "fp32" if exact else _precision(model, len(documents), note), note)
    trimmed, unread, lengths = 0, 0, Counter[int]()
    for some in _with_progress(documents, _AT_ONCE[model.device.type]):
        filled = [without_empty(document.sentences) for document in some]
        texts = [own.sentences for own in filled if own.sentences]
        size = max(1, math.ceil(len(texts) / bulk.threads))
        shown = [model.show(texts[start : start + size]) for start in range(0, len(texts), size)]
        trimmed += sum(int(model.trimmed(own.tokens).sum()) for own in shown)
        lengths.update(len(own.sentences) for own in filled)
        answers = chain.from_iterable(bulk.map(answer, shown))
        reasons = model.why_unreadable([own.sentences for own in filled])
        unread += len(list(filter(None, reasons)))
        for document, own, reason in zip(some, filled, reasons, strict=True):
            yield document, own, next(answers) if own.sentences else None, reason
    if unread:
        note(
            f"{unread} of {len(documents)} documents have sentences that the model can't read or tell apart, "
            "so their figures are null"
        )
    if trimmed:
        limit = f"{model.capacity} tokens" if model.method == OURS else f"what {model.method} reads at once"
        note(f"{trimmed} of {len(documents)} documents are over {limit}, so the model read them trimmed")
    if empty := lengths[0]:
        note(f"{empty} of {len(documents)} documents are empty, so their answers are null")
    if single := lengths[1]:
        note(f"{single} of {len(documents)} documents have one sentence only; `sentlab read` shows how they were read")


def describe(folder: Path) -> Description:
    record = read_record(folder)
    method, limits = METHODS[record.method], list(_LIMITS)
    if record.network.intruder_head and not record.calibration:
        limits.insert(1, "It names no `intruder`, as it had too few validation documents to be calibrated.")
    elif record.network.intruder_head:
        limits.insert(1, "It may notice a sentence from another text, but not a false or pointless one on the topic.")
    else:
        limits.insert(1, "It rates only the order, and does not notice a false or pointless sentence.")
    if not method.gives_scores:
        limits.append(f"Its method, {record.method}, can't rate a text: `score` gives null.")
    if not method.gives_confidence:
        limits.append("It gives no confidence.")
    elif record.calibration:
        limits.append(
            f"Its confidence holds for text like the {record.calibration.documents} documents it was fitted on."
        )
    else:
        limits.append("Its confidence is uncalibrated.")
    if record.members > 1:
        limits.append(f"It is an ensemble of {record.members} models, and takes the time and memory of all of them.")
    rates = ", and rates the order that they are in" if method.gives_scores else ""
    return Description(
        purpose=f"This model puts the sentences of a document in order{rates}.",
        example='print(model.order(["She left.", "Ana went in."]))',
        limits=limits,
        settings=record.settings,
        had_extra_data=record.had_extra_data,
    )

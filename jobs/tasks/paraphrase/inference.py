"""A saved paraphrase model on a user's texts: in this process or, for many, through Ray Data."""

import csv
import sys
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from corpora import Document, InputError, Pair
from jobs.cluster.cards import WITHOUT_CUDA, require_card
from jobs.cluster.job_upload import refuse_temporary_storage
from jobs.cluster.runtime import Runtime
from jobs.cluster.session import cluster_address
from jobs.planning.paths import find_model
from jobs.saved_models import model_folder
from jobs.spec.schema import Resources
from jobs.store.location import Location
from jobs.tasks.paraphrase.features.pool_size import Pool, feature_pool
from jobs.tasks.paraphrase.features.stage import computing
from jobs.terminal.display import Display
from paraphrase.bulk import in_bulk
from paraphrase.chunks import classify_in_chunks, growing_chunks
from paraphrase.copies import first_copies
from paraphrase.features.extraction import InProcess, Source, extract
from paraphrase.features.prefixes import encoder_prefix
from paraphrase.features.steps import Step, Texts
from paraphrase.identifier import answerable, one_for_each
from paraphrase.mining import Member, Rows, cluster, find_paraphrases
from paraphrase.saved import Answer, SavedModel, read_model, read_record
from paraphrase.settings import SMALL_ENCODER

LARGE = 5000  # pairs; below this, starting Ray and its actors costs more than it saves
_FIRST_CHUNK = 256  # pairs, in this process


def predict(
    model: str, pairs: Sequence[Pair], storage: str, device: str, *, trust_code: bool, exact: bool = True
) -> Generator[Answer, None, None]:
    """An answer for each pair, in order, as its chunk finishes. Close it to end the Ray that it may have started."""
    whole, notes = answerable(pairs)
    with Display() as display, ExitStack() as session:
        saved, source = _open(model, len(whole), Location.parse(storage), device, display, session, trust_code)
        if not exact:
            saved = in_bulk(saved, device, len(whole), display.note)
        for note in notes:
            display.note(note)
        yield from one_for_each(pairs, _predictions(saved, whole, source, display))


def _predictions(saved: SavedModel, pairs: Sequence[Pair], source: Source, display: Display) -> Iterator[Answer]:
    on_ray = not isinstance(source, InProcess)
    # On Ray each chunk starts its actors anew, so there are fewer.
    chunks = growing_chunks(len(pairs), LARGE, 4) if on_ray else growing_chunks(len(pairs), _FIRST_CHUNK, 2)
    done = 0
    shows_progress = len(chunks) > 1 and not sys.stdout.isatty()  # there the answers show it, and would break a bar
    for predictions in classify_in_chunks(saved, pairs, chunks, source, display.note, has_cache=on_ray):
        done += len(predictions)
        if shows_progress:
            display.count("pairs", done, len(pairs))
        yield from predictions


def mine(
    model: str,
    sentences: Sequence[Document],
    neighbours: int,
    encoder: str | None,
    storage: str,
    device: str,
    *,
    trust_code: bool,
    exact: bool = True,
    prefix: str | None = None,
    min_probability: float | None = None,
    wanted: Literal["pairs", "clusters", "kept"] = "pairs",
) -> Iterator[dict[str, Any]]:
    texts = [sentence.sentences[0] for sentence in sentences]
    distinct = len(set(first_copies(texts)))
    most = distinct * min(neighbours, distinct // 2)  # candidate pairs to classify
    with Display() as display, ExitStack() as session:
        saved, source = _open(model, most, Location.parse(storage), device, display, session, trust_code)
        if not exact:
            saved = in_bulk(saved, device, len(texts), display.note)
        embedding = _embedding_step(saved, encoder, prefix)
        if device == "cuda" and saved.inference and not exact:  # fp16 is measured only for alignments
            embedding = replace(embedding, precision="tf32")
        candidates = _candidates(texts, embedding, source, neighbours)
        classify = partial(_classify, saved, source=source, display=display)
        find = partial(find_paraphrases, texts, classify, min_probability)
        if wanted == "pairs":
            found = find(candidates)
            display.note(f"{len(texts)} sentences, {len(candidates)} candidate pairs, {len(found)} paraphrases")
            return _pair_lines(sentences, found)
        members = cluster(texts, candidates, find)
        kept = sorted({member.kept for member in members})
        display.note(f"{len(texts)} sentences, {len(kept)} kept, {len(texts) - len(kept)} paraphrases of those")
        if wanted == "kept" and (reworded := distinct - len(kept)):
            display.note(
                f"{reworded} of the dropped texts are no copies. A model can take a near miss, such as an opposite, "
                "for a paraphrase: check them with --clusters."
            )
    if wanted == "clusters":
        return _cluster_lines(sentences, members)
    return (_line(sentences[row]) for row in kept)


def _candidates(texts: Sequence[str], step: Step, source: Source, neighbours: int) -> list[Rows]:
    from paraphrase.features.candidates import candidate_pairs

    def embed(distinct: list[str]) -> np.ndarray:
        inputs: list[Texts] = [(text,) for text in distinct]
        outputs = source(step, list(dict.fromkeys(inputs)))
        return np.stack([outputs[one].value for one in inputs])

    return [(a, b) for a, b in candidate_pairs(texts, embed, neighbours).tolist()]


def _line(sentence: Document) -> dict[str, Any]:
    return {"id": sentence.id, "text": sentence.sentences[0]}


def _pair_lines(sentences: Sequence[Document], found: Mapping[Rows, float]) -> Iterator[dict[str, Any]]:
    for (a, b), probability in sorted(found.items()):
        ids = {"id1": sentences[a].id, "id2": sentences[b].id}
        texts = {"text1": sentences[a].sentences[0], "text2": sentences[b].sentences[0]}
        yield {**ids, **texts, "probability": probability}


def _cluster_lines(sentences: Sequence[Document], members: Sequence[Member]) -> Iterator[dict[str, Any]]:
    paraphrases = defaultdict(list)
    for row, member in enumerate(members):
        if member.kept != row:
            paraphrases[member.kept].append({**_line(sentences[row]), "probability": member.probability})
    for kept in sorted(paraphrases):
        yield {**_line(sentences[kept]), "paraphrases": paraphrases[kept]}


def _embedding_step(saved: SavedModel, encoder: str | None, prefix: str | None) -> Step:
    if encoder:
        pretrained = find_model(encoder, Path.cwd())
        return Step("source_encoder", pretrained, prefix=encoder_prefix(pretrained, prefix))
    for step in saved.extractor.steps:
        if step.role == "source_encoder":
            return replace(step, aligns=False)
    raise InputError(
        f"The system {saved.system} has no source encoder to find candidates with. "
        f"Give one, such as --encoder {SMALL_ENCODER}"
    )


def _classify(saved: SavedModel, pairs: Sequence[Pair], source: Source, display: Display) -> list[Answer]:
    predictions, notes = saved.answer(pairs, partial(extract, source=source))
    for note in notes:
        display.note(note)
    return predictions


def _open(
    model: str, pairs: int, storage: Location, device: str, display: Display, session: ExitStack, trust_code: bool
) -> tuple[SavedModel, Source]:
    if device == "cuda" and pairs < LARGE:  # more go to Ray's actors, whose cards are checked as Ray starts
        require_card(WITHOUT_CUDA)
    folder = session.enter_context(model_folder(model, storage, "paraphrase", trust_code=trust_code))
    if device == "cuda" and read_record(folder).has_network:  # a fine-tuned network always runs here
        require_card(WITHOUT_CUDA)
    saved = read_model(folder, device, display.note, trust_code=trust_code)
    if pairs < LARGE or not saved.extractor.steps:
        return saved, InProcess(device, display.count)
    return saved, through_ray(storage, device, display, session)


def through_ray(storage: Location, device: str, display: Display, session: ExitStack) -> Source:
    """Ray starts when a feature is first missing from the cache, and lasts as long as `session`."""
    refuse_temporary_storage(storage.uri, "--storage ")
    display.note(f"So many pairs go through Ray Data, and their features are cached in {storage}")

    @cache
    def pool() -> Pool:
        request = Resources(cpu=1 if cluster_address() else None, gpu=int(device == "cuda"))
        runtime = session.enter_context(Runtime(request))
        if request.gpu and not any(nodes.gpu for nodes in runtime.capacity.nodes):
            cause = runtime.capacity.card_fault or ""
            raise InputError(f"--device cuda needs a GPU, and {runtime.capacity.owner} has none. {cause}".strip())
        actors = feature_pool(runtime.capacity, request)
        runtime.start()
        return actors

    return computing(storage, pool, display.count)


def print_submission(pairs: Sequence[Pair], answers: Iterable[Answer]) -> None:
    """The PAR-MEX shared task's file. A pair with no answer has an empty label."""
    out = sys.stdout  # before a Ray session sends it to stderr
    writer = csv.writer(out, delimiter="\t", quoting=csv.QUOTE_ALL, lineterminator="\n")
    for pair, answer in zip(pairs, answers, strict=True):
        writer.writerow(("ParaphraseIdentification", pair.id, {1: "P", 0: "NP", None: ""}[answer.label]))
        out.flush()

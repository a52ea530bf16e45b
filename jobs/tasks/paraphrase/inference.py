"""A saved paraphrase model on a user's texts: in this process or, for many, through Ray Data."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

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
from paraphrase.features.extraction import InProcess, Source, extract
from paraphrase.features.steps import Step, Texts
from paraphrase.saved import Prediction, SavedModel, read_model

LARGE = 5000  # pairs; below this, starting Ray and its actors costs more than it saves
_AT_ONCE = 100_000  # candidate pairs


def predict(model: str, pairs: Sequence[Pair], storage: str, device: str, *, trust_code: bool) -> list[Prediction]:
    with Display() as display, ExitStack() as session:
        saved, source = _open(model, len(pairs), Location.parse(storage), device, display, session, trust_code)
        return _classify(saved, pairs, source, display)


def mine(
    model: str,
    sentences: Sequence[Document],
    neighbours: int,
    encoder: str | None,
    storage: str,
    device: str,
    *,
    trust_code: bool,
) -> Iterator[dict[str, Any]]:
    from paraphrase.features.candidates import candidate_pairs

    texts = [sentence.sentences[0] for sentence in sentences]
    most = len(texts) * min(neighbours, len(texts) // 2)  # candidate pairs
    with Display() as display, ExitStack() as session:
        saved, source = _open(model, most, Location.parse(storage), device, display, session, trust_code)
        step = _embedding_step(saved, encoder)

        def embed(distinct: list[str]) -> np.ndarray:
            inputs: list[Texts] = [(text,) for text in distinct]
            outputs = source(step, inputs)
            return np.stack([outputs[one].value for one in inputs])

        candidates, found = candidate_pairs(texts, embed, neighbours), []
        for start in range(0, len(candidates), _AT_ONCE):
            rows = candidates[start : start + _AT_ONCE].tolist()
            answers = _classify(saved, [Pair("", texts[a], texts[b]) for a, b in rows], source, display)
            found += [(a, b, one.probability) for (a, b), one in zip(rows, answers, strict=True) if one.label]
        display.note(f"{len(texts)} sentences, {len(candidates)} candidate pairs, {len(found)} paraphrases")
    for a, b, probability in found:
        ids = {"id1": sentences[a].id, "id2": sentences[b].id}
        yield {**ids, "text1": texts[a], "text2": texts[b], "probability": probability}


def _embedding_step(saved: SavedModel, encoder: str | None) -> Step:
    if encoder:
        return Step("source_encoder", find_model(encoder, Path.cwd()))
    for step in saved.extractor.steps:
        if step.role == "source_encoder":
            return Step(step.role, step.pretrained, int8=step.int8)
    raise InputError(f"The system {saved.system} has no source encoder to find candidates with. Give one: --encoder.")


def _classify(saved: SavedModel, pairs: Sequence[Pair], source: Source, display: Display) -> list[Prediction]:
    predictions, notes = saved.classify(pairs, partial(extract, source=source))
    for note in notes:
        display.note(note)
    return predictions


def _open(
    model: str, pairs: int, storage: Location, device: str, display: Display, session: ExitStack, trust_code: bool
) -> tuple[SavedModel, Source]:
    if device == "cuda" and pairs < LARGE:  # more go to Ray's actors, whose cards are checked as Ray starts
        require_card(WITHOUT_CUDA)
    folder = session.enter_context(model_folder(model, storage, "paraphrase", trust_code=trust_code))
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


def submission(pairs: Sequence[Pair], predictions: Sequence[Prediction]) -> str:
    """The PAR-MEX shared task's file."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(
        ("ParaphraseIdentification", pair.id, "P" if prediction.label else "NP")
        for pair, prediction in zip(pairs, predictions, strict=True)
    )
    return text.getvalue()

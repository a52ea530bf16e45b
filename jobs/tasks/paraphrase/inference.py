"""A saved paraphrase model on a user's texts: in this process or, for many, through Ray Data."""

import csv
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from corpora import Document, InputError, Pair
from jobs.cluster.gpus import WITHOUT_CUDA, require_gpu
from jobs.cluster.session import Runtime, cluster_address
from jobs.models.lookup import found_model
from jobs.spec.paths import find_model, refuse_temporary_storage
from jobs.spec.schema import Resources
from jobs.store.location import Location
from jobs.task import Description
from jobs.tasks.paraphrase.features import Pool, computing, feature_pool
from jobs.terminal import Display
from paraphrase.features.extraction import InProcess, Source
from paraphrase.inference import answerable, classify_in_chunks, growing_chunks, in_bulk, one_for_each
from paraphrase.mining import Cluster, Match, Miner, MiningSettings, embedding_step, judge_of
from paraphrase.saved import Answer, SavedModel, read_model, read_record

LARGE = 5000  # pairs; below this, starting Ray and its actors costs more than it saves
_FIRST_CHUNK = 256  # pairs, in this process

_LIMITS = (
    "Figures under `cv`, `cv_grouped` or `holdout` come from fits of the same system to parts of the training data. "
    "The first two are medians over folds.",
    "Its threshold and probabilities suit the share of paraphrases in its training data. Among the nearest "
    "neighbours that `mine` compares, expect lower precision.",
    "Texts that are too long for an encoder are trimmed.",
)
_TRANSLATES = "It translates its texts into English, so they must be in the language of `translation.source_language`."


def predict(
    model: str, pairs: Sequence[Pair], storage: str, device: str, *, trust_code: bool, exact: bool = True
) -> Generator[Answer, None, None]:
    """Yields an answer for each pair, in order, as its chunk finishes. Closing it ends any Ray that it started."""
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
    against: Sequence[Document] | None,
    settings: MiningSettings,
    encoder: str | None,
    storage: str,
    device: str,
    *,
    trust_code: bool,
    exact: bool = True,
    prefix: str | None = None,
    wanted: Literal["pairs", "clusters", "kept"] = "pairs",
) -> Iterator[dict[str, Any]]:
    texts = [sentence.sentences[0] for sentence in sentences]
    others = None if against is None else [sentence.sentences[0] for sentence in against]
    work = _work(texts, others, settings.neighbours)
    with Display() as display, ExitStack() as session:
        saved, source = _open(model, work, Location.parse(storage), device, display, session, trust_code)
        if not exact:
            saved = in_bulk(saved, device, len(texts) + len(others or ()), display.note)
        embedding = embedding_step(saved, find_model(encoder, Path.cwd()) if encoder else None, prefix, "--encoder ")
        if device == "cuda" and saved.inference and not exact:  # fp16 is measured only for alignments
            embedding = replace(embedding, precision="tf32")
        miner = Miner(texts, others, judge_of(saved, embedding, source, display.note), settings, display.count)
        given = f"{len(texts)} sentences" + ("" if others is None else f" against {len(others)}")
        if wanted == "pairs":
            matches = miner.pairs()
            display.note(f"{given}, {len(matches)} paraphrases; {miner.classified} pairs classified")
            return (_pair_line(match, sentences, against or sentences) for match in matches)
        if wanted == "clusters":
            clusters = miner.clusters()
            dropped = sum(len(cluster.paraphrases) for cluster in clusters)
            lines = (_cluster_line(cluster, sentences, against or sentences) for cluster in clusters)
        else:
            kept = miner.kept()
            dropped = len(texts) - len(kept)
            lines = ({"id": sentences[index].id, "text": texts[index]} for index in kept)
        display.note(f"{given}, {len(texts) - dropped} kept, {dropped} dropped; {miner.classified} pairs classified")
        if wanted == "kept" and (reworded := miner.reworded):
            display.note(f"{reworded} of the dropped texts are no copies. --clusters shows what each was dropped for.")
    return lines


def _work(texts: Sequence[str], others: Sequence[str] | None, neighbours: int) -> int:
    """Returns the most pairs to classify, or the texts to embed if those are more."""
    distinct = len(set(texts))
    if others is None:
        return distinct * min(neighbours, distinct // 2)
    return max(distinct * min(neighbours, len(set(others))), len({*texts, *others}))


def _pair_line(match: Match, firsts: Sequence[Document], seconds: Sequence[Document]) -> dict[str, Any]:
    ids = {"id1": firsts[match.index1].id, "id2": seconds[match.index2].id}
    return {**ids, "text1": match.text1, "text2": match.text2, "probability": match.probability}


def _cluster_line(cluster: Cluster, members: Sequence[Document], heads: Sequence[Document]) -> dict[str, Any]:
    paraphrases = [
        {"id": members[one.index].id, "text": one.text, "probability": one.probability} for one in cluster.paraphrases
    ]
    return {"id": heads[cluster.index].id, "text": cluster.text, "paraphrases": paraphrases}


def _open(
    model: str, pairs: int, storage: Location, device: str, display: Display, session: ExitStack, trust_code: bool
) -> tuple[SavedModel, Source]:
    if device == "cuda" and pairs < LARGE:  # more go to Ray's actors, whose GPUs are checked as Ray starts
        require_gpu(WITHOUT_CUDA)
    folder = session.enter_context(found_model(model, storage, "paraphrase", trust_code=trust_code)).folder
    if device == "cuda" and read_record(folder).has_network:  # a fine-tuned network always runs here
        require_gpu(WITHOUT_CUDA)
    saved = read_model(folder, device, display.note, trust_code=trust_code)
    if pairs < LARGE or not saved.extractor.steps:
        return saved, InProcess(device, display.count)
    return saved, through_ray(storage, device, display, session)


def through_ray(storage: Location, device: str, display: Display, session: ExitStack) -> Source:
    """Returns a source of features that starts Ray when one is missing from the cache, for as long as `session`."""
    refuse_temporary_storage(storage.uri, "--storage ")
    display.note(f"So many pairs go through Ray Data, and their features are cached in {storage}")

    @cache
    def pool() -> Pool:
        request = Resources(cpu=1 if cluster_address() else None, gpu=int(device == "cuda"))
        runtime = session.enter_context(Runtime(request))
        if request.gpu and not any(nodes.gpu for nodes in runtime.capacity.nodes):
            cause = runtime.capacity.gpu_fault or ""
            raise InputError(f"--device cuda needs a GPU, and {runtime.capacity.owner} has none. {cause}".strip())
        actors = feature_pool(runtime.capacity, request)
        runtime.start()
        return actors

    return computing(storage, pool, display.count)


def print_submission(pairs: Sequence[Pair], answers: Iterable[Answer]) -> None:
    """Prints the PAR-MEX shared task's file. A pair with no answer has an empty label."""
    out = sys.stdout  # before a Ray session sends it to stderr
    writer = csv.writer(out, delimiter="\t", quoting=csv.QUOTE_ALL, lineterminator="\n")
    for pair, answer in zip(pairs, answers, strict=True):
        writer.writerow(("ParaphraseIdentification", pair.id, {1: "P", 0: "NP", None: ""}[answer.label]))
        out.flush()


def describe(folder: Path) -> Description:
    record = read_record(folder)
    settings: dict[str, Any] = {"system": record.system, "threshold": record.threshold}
    if translation := record.extractor.translation:
        settings["translation"] = translation.model_dump(exclude={"max_suspect_rate"})
    return Description(
        purpose="This model says whether two sentences are paraphrases, with a probability.",
        example='print(model.predict([("Ana se fue.", "Ana se marchó.")]))',
        limits=(*_LIMITS, _TRANSLATES) if translation else _LIMITS,
        settings=settings,
        has_own_weights=record.has_network,
    )

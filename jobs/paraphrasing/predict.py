"""`sentlab predict`: a saved model on a file's pairs, in this process or, for a large file, through Ray Data."""

import csv
import io
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial

from corpora import InputError, Pair
from jobs.cluster.runtime import Runtime
from jobs.cluster.session import cluster_address
from jobs.cluster.submitted import refuse_temporary_storage
from jobs.display import Display
from jobs.features.stage import Pool, ensure_features, features_missing, load_features
from jobs.paraphrasing.pool_size import feature_pool
from jobs.spec.schema import Resources
from jobs.storage import Location
from paraphrase.extractor import Extractor
from paraphrase.features import Features, FeatureSource, InProcess, extract
from paraphrase.saved import Prediction, read_model

LARGE = 5000  # pairs; below this, starting Ray and its actors costs more than it saves


def predict(model: Location, pairs: Sequence[Pair], storage: Location, device: str) -> list[Prediction]:
    if not model.exists():
        raise InputError(f"There is no model at {model}. Use a trial's model_path, or best_model, from results.json.")
    with model.reading() as folder:
        saved = read_model(folder)
    with Display() as display, ExitStack() as session:
        saved = replace(saved, extractor=saved.extractor.moved_to(device, display.note))
        source: FeatureSource = partial(extract, source=InProcess(device, display.count))
        if len(pairs) >= LARGE:
            display.note(f"{len(pairs)} pairs go through Ray Data, and their features are cached in {storage}")
            source = _through_ray_data(session, storage, device, display)
        predictions, notes = saved.classify(pairs, source)
        for note in notes:
            display.note(note)
    return predictions


def _through_ray_data(session: ExitStack, storage: Location, device: str, display: Display) -> FeatureSource:
    """Ray starts when a feature is first missing from the cache, and lasts as long as `session`."""
    refuse_temporary_storage(storage.uri)

    @cache
    def pool() -> Pool:
        request = Resources(cpu=1 if cluster_address() else None, gpu=int(device == "cuda"))
        runtime = session.enter_context(Runtime(request))
        if request.gpu and not any(nodes.gpu for nodes in runtime.capacity.nodes):
            raise InputError(f"--device cuda needs a GPU, and {runtime.capacity.owner} has none.")
        actors = feature_pool(runtime.capacity, request)
        runtime.start()
        return actors

    def source(pairs: Sequence[Pair], extractor: Extractor) -> Features:
        if features_missing(pairs, extractor, storage):
            return ensure_features(pairs, extractor, storage, pool(), display.count)
        return load_features(pairs, extractor, storage)

    return source


def submission(pairs: Sequence[Pair], predictions: Sequence[Prediction]) -> str:
    """The PAR-MEX shared task's file."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(
        ("ParaphraseIdentification", pair.id, "P" if prediction.label else "NP")
        for pair, prediction in zip(pairs, predictions, strict=True)
    )
    return text.getvalue()

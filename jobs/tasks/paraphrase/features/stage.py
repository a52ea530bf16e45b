"""Computes the features that the cache lacks, and reads them."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import cycle

from corpora.errors import SentlabError
from corpora.values import Pair
from jobs.cluster.resources import Allocation
from jobs.cluster.shared_models import share
from jobs.plan.preparation import Extrapolation, Preparation
from jobs.store.location import Location
from jobs.tasks.paraphrase.features.cache import StepCache, to_table
from jobs.tasks.paraphrase.features.pool_size import Pool
from jobs.terminal import note
from paraphrase.features.extraction import Features, Progress, Source, extract
from paraphrase.features.extractor import Extractor
from paraphrase.features.steps import AnyStep, Output, Step, SuspectCount, SuspectTranslator, Texts, batches_for

_TIMED_SECONDS = 10.0  # of each step, in an estimate


class NotCached(SentlabError):
    """The cache lacks an output that `ensure_features` would compute."""


def load_features(pairs: Sequence[Pair], extractor: Extractor, storage: Location) -> Features:
    """The pairs' features, row for row, from the cache alone. Needs no Ray and no torch."""
    return extract(pairs, extractor, reading(storage))


def reading(storage: Location) -> Source:
    def cached(step: AnyStep, inputs: list[Texts]) -> dict[Texts, Output]:
        outputs = StepCache(storage, step).read(inputs)
        if lacking := len(inputs) - len(outputs):
            raise NotCached(
                f"{storage / 'features'} lacks {step.title} for {lacking} of {len(inputs)} inputs. "
                "Run the command again to compute them."
            )
        return outputs

    return cached


def ensure_features(
    pairs: Sequence[Pair], extractor: Extractor, storage: Location, pool: Pool, on_progress: Progress | None = None
) -> Features:
    """Computes what the cache lacks, one actor pool at a time, and returns the pairs' features."""
    return extract(pairs, extractor, computing(storage, lambda: pool, on_progress))


def check_translator(extractor: Extractor, preparation: Preparation, pool: Pool) -> None:
    """Refuses CTranslate2 on a card where it can't translate. An actor tries it, as the driver may have no card.

    With translations in the cache it may never be needed, so then it is tried only once one is missing.
    """
    storage = preparation.storage
    for step in extractor.steps:
        if step.translation and step.translation.engine == "ctranslate2" and pool.device != "cpu":
            if not StepCache(storage, step).is_empty():
                continue
            from jobs.tasks.paraphrase.features.pool import run_pool

            preparation.release_workers()
            list(run_pool(step, share(step.pretrained, storage), [("Hola.",)], pool))


def preparing(preparation: Preparation, pool: Pool) -> Source:
    """Returns the source that fills the cache before a run's jobs, or the scratch cache before an estimate's."""
    if preparation.estimate:
        return partial(_sampled, preparation, preparation.estimate, pool)

    def take_resources() -> Pool:
        preparation.release_workers()
        return pool

    return computing(preparation.storage, take_resources, preparation.count)


def _sampled(
    preparation: Preparation, estimate: Extrapolation, pool: Pool, step: AnyStep, inputs: list[Texts]
) -> dict[Texts, Output]:
    """Takes what the run's cache has, computes some of the rest, and repeats those outputs as stand-ins for all."""
    cache = StepCache(preparation.storage, step)
    known = cache.read(inputs)
    new = StepCache(estimate.storage, step).read([texts for texts in inputs if texts not in known])
    if missing := [texts for texts in inputs if texts not in known and texts not in new]:
        computed = _time_step(preparation, estimate, pool, step, missing)
        estimate.disk += to_table(computed).nbytes * len(missing) / len(computed)
        estimate.has_stand_ins |= len(computed) < len(missing)
        for number, (texts, output) in enumerate(zip(missing, cycle(computed.values()))):
            # Translations stay distinct, so that later steps have as much to do as in the run.
            new[texts] = Output(f"{output.value} {number}") if isinstance(output.value, str) else output
        new |= computed
    if new:
        cache.add(new)
    return known | new


def _time_step(
    preparation: Preparation, estimate: Extrapolation, pool: Pool, step: AnyStep, missing: list[Texts]
) -> dict[Texts, Output]:
    """Returns the outputs of some seconds' random batches, and adds what the others would take to `estimate`."""
    from jobs.tasks.paraphrase.features.pool import run_pool

    allocation, batches = Allocation(pool.cpus, pool.gpus, pool.device), batches_for(step, missing, pool.device)
    workers = min(pool.size + pool.spare, len(batches))
    timed = replace(pool, size=min(workers, preparation.capacity.side_by_side(allocation)), spare=0)
    preparation.display.note(f"Timing {step.title} with {step.maker} on {pool.device}, {timed.size} at a time")
    shared = share(step.pretrained, preparation.storage) if isinstance(step, Step) else None
    computed: dict[Texts, Output] = {}
    began = loaded = now = time.monotonic()
    characters = 0  # computed since every worker has loaded its model
    with closing(run_pool(step, shared, missing, timed, shuffled=True)) as results:
        for number, outputs in enumerate(results, 1):
            computed |= outputs
            now = time.monotonic()
            if number <= timed.size:
                loaded = now
                continue
            characters += _characters(outputs)
            if now - loaded > _TIMED_SECONDS and number % timed.size == 0:
                break
    left = _characters(missing) - _characters(computed)
    whole = loaded - began + (now - loaded) * (1 + left / max(1, characters)) * timed.size / workers
    estimate.seconds += whole - (now - began)
    estimate.reserved.append((allocation, workers * whole))
    return computed


def _characters(inputs: Iterable[Texts]) -> int:
    """Returns what a step's time follows."""
    return sum(1 + len(text) for texts in inputs for text in texts)


def computing(storage: Location, pool: Callable[[], Pool], on_progress: Progress | None) -> Source:
    """`pool` is called only if something is missing, and may then start Ray."""

    def computed(step: AnyStep, inputs: list[Texts]) -> dict[Texts, Output]:
        cache = StepCache(storage, step, on_removed=note)
        known = cache.read(inputs)
        if len(known) == len(inputs):
            return known
        suspects = SuspectCount(step, len(inputs))
        suspects.add(known.values())
        missing = [texts for texts in inputs if texts not in known]
        _fill(cache, step, missing, suspects, storage, pool(), on_progress or (lambda *_: None))
        # Read back, so that the next step builds on what trials will read, should another driver have been first.
        return cache.read(inputs)

    return computed


def _fill(
    cache: StepCache,
    step: AnyStep,
    missing: list[Texts],
    suspects: SuspectCount,
    storage: Location,
    pool: Pool,
    on_progress: Progress,
) -> None:
    from jobs.tasks.paraphrase.features.pool import run_pool

    shared = share(step.pretrained, storage) if isinstance(step, Step) else None  # a user's code is in its step
    done = 0
    on_progress(step.title, done, len(missing))
    held: dict[Texts, Output] = {}  # while the suspect rate is high, so that a kill leaves none of it cached
    try:
        with closing(run_pool(step, shared, missing, pool)) as results:
            for outputs in results:
                suspects.add(outputs.values())
                suspects.check()
                held.update(outputs)
                done += len(outputs)
                if not suspects.is_high or done == len(missing):
                    cache.add(held)
                    held = {}
                on_progress(step.title, done, len(missing))
    except SuspectTranslator:
        cache.discard_added()
        raise
    cache.merge_added()

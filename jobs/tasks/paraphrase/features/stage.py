"""Computes the features that the cache lacks, and reads them."""

from collections.abc import Callable, Sequence
from contextlib import closing

from corpora.errors import SentlabError
from corpora.values import Pair
from jobs.cluster.shared_models import share
from jobs.store.location import Location
from jobs.tasks.paraphrase.features.cache import StepCache
from jobs.tasks.paraphrase.features.pool_size import Pool
from jobs.terminal import note
from paraphrase.features.extraction import Features, Progress, Source, extract
from paraphrase.features.extractor import Extractor
from paraphrase.features.steps import AnyStep, Output, Step, SuspectCount, SuspectTranslator, Texts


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


def check_translator(extractor: Extractor, storage: Location, pool: Pool) -> None:
    """Refuses CTranslate2 on a card where it can't translate. An actor tries it, as the driver may have no card.

    With translations in the cache it may never be needed, so then it is tried only once one is missing.
    """
    for step in extractor.steps:
        if step.translation and step.translation.engine == "ctranslate2" and pool.device != "cpu":
            if not StepCache(storage, step).is_empty():
                continue
            from jobs.tasks.paraphrase.features.pool import run_pool

            list(run_pool(step, share(step.pretrained, storage), [("Hola.",)], pool))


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

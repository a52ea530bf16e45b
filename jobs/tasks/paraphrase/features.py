"""Fills the feature cache on Ray Data, one step at a time, or times a sample of that for an estimate.

Ray is imported only by `run_pool`, which has to be called inside a Ray session.
"""

import gc
import logging
import math
import random
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import pyarrow as pa

from corpora.errors import InputError, SentlabError
from jobs.cluster.nodes import cause_of_death
from jobs.cluster.resources import Allocation, Capacity
from jobs.cluster.shared_models import SharedModel, share
from jobs.plan.preparation import Extrapolation, Preparation
from jobs.spec.schema import Resources
from jobs.startup import prepare_process
from jobs.store.location import Location
from jobs.tasks.paraphrase.cache import StepCache, from_table, texts_of, to_table
from jobs.terminal import note
from paraphrase.features.extraction import Progress, Source, load_model
from paraphrase.features.extractor import Extractor
from paraphrase.features.steps import AnyStep, Model, Output, Step, SuspectCount, SuspectTranslator, Texts, batches_for

_ATTEMPTS = 3
_TIMED_SECONDS = 10.0  # of each step, in an estimate
_BATCHES_WORTH_A_WORKER = 4  # its imports and its model take about as long
_WORKER_MEMORY = 3e9  # bytes; the paper's cross-encoder takes about this on a CPU


@dataclass(frozen=True)
class Pool:
    """`size` workers, if there are batches enough, and what each of them reserves and runs on."""

    size: int
    cpus: float = 1
    gpus: float = 0
    device: str = "cpu"
    spare: int = 0  # further workers, for nodes that an autoscaler may add
    fewest_batches: int = 1  # for which a worker is started

    def workers_for(self, batches: int) -> int:
        return min(self.size + self.spare, math.ceil(batches / self.fewest_batches))


def feature_pool(capacity: Capacity, request: Resources) -> Pool:
    """Returns as many workers as fit now. With none, one is asked for, which makes an autoscaler start a node."""
    worker = capacity.allocate(request, workers=sys.maxsize, memory=_WORKER_MEMORY)
    size = max(1, capacity.slots_now(worker))
    spare = max(0, capacity.slots(worker) - size)
    return Pool(size, worker.cpu, worker.gpu, worker.device, spare, _BATCHES_WORTH_A_WORKER)


class StepWorker:
    """Answers a table of texts with their outputs, or with one row that says why not.

    Ray wraps an exception in several tracebacks and drops its type, so failures travel as data.
    """

    def __init__(self, step: AnyStep, shared: SharedModel | None, allocation: Allocation) -> None:
        self.key = type(self), step.key, allocation
        self._step, self._shared, self._allocation = step, shared, allocation
        self._model: Model | None = None
        self._files = ExitStack()  # weights may be mapped from their file, which must then last as long as the actor

    def __call__(self, batch: pa.Table) -> pa.Table:
        try:
            inputs = texts_of(batch)
            return to_table(dict(zip(inputs, self._loaded()(inputs), strict=True)))
        except SentlabError as error:
            return _failure(str(error), bad_input=isinstance(error, InputError))
        except Exception as error:
            logging.getLogger(__name__).exception("A batch failed")  # the traceback stays in Ray's worker log
            what = f"Computing {self._step.title} with {self._step.maker}"
            return _failure(f"{what} failed: {type(error).__name__}: {error}", bad_input=False)

    def _loaded(self) -> Model:
        if self._model is None:
            prepare_process()
            device, step = self._allocation.claim(), self._step
            if isinstance(step, Step) and self._shared:
                step = replace(step, pretrained=self._files.enter_context(self._shared.local()))
            self._model = load_model(step, device)
        return self._model


_loaded_in_this_process: dict[object, StepWorker] = {}


def _in_a_task(batch: pa.Table, worker: StepWorker) -> pa.Table:
    """Returns the batch's outputs. Ray reuses a task's process, which keeps its model until it is given another."""
    if worker.key not in _loaded_in_this_process:
        _loaded_in_this_process.clear()
        gc.collect()
    return _loaded_in_this_process.setdefault(worker.key, worker)(batch)


def _failure(message: str, bad_input: bool) -> pa.Table:
    return pa.table({"failure": [message], "bad_input": [bad_input]})


def run_pool(
    step: AnyStep, shared: SharedModel | None, inputs: Sequence[Texts], pool: Pool, *, shuffled: bool = False
) -> Generator[dict[Texts, Output], None, None]:
    """Yields each batch's outputs as it finishes, in any order. After a worker's death, new ones do the rest."""
    from ray.data.exceptions import ExecutionTimeoutError
    from ray.exceptions import (
        NodeDiedError,
        ObjectLostError,
        OutOfMemoryError,
        RayActorError,
        RayError,
        WorkerCrashedError,
    )

    remaining = set(inputs)
    stuck_at, attempts = None, 0
    while remaining:
        batches = batches_for(step, remaining, pool.device)
        if shuffled:  # the last stays, as only it may be smaller
            batches[:-1] = random.Random(0).sample(batches[:-1], len(batches) - 1)
        try:
            with closing(_run_once(step, shared, batches, pool)) as results:
                for outputs in results:
                    remaining.difference_update(outputs)
                    yield outputs
            assert not remaining, "Ray Data lost a batch"
        except (WorkerCrashedError, NodeDiedError, RayActorError, OutOfMemoryError, ObjectLostError) as error:
            # Batches start in order, so deaths count as one series while the same input heads the queue.
            first = next((texts for batch in batches for texts in batch if texts in remaining), None)
            stuck_at, attempts = first, attempts + 1 if first == stuck_at else 1
            if first and attempts == _ATTEMPTS:
                raise SentlabError(
                    f"Computing {step.title} with {step.maker}, a worker died {_ATTEMPTS} times "
                    f"at or just after the batch that starts with {first[0][:60]!r}: {cause_of_death(str(error))}. "
                    "Finished batches are cached."
                ) from error
        except (RayError, ExecutionTimeoutError) as error:
            raise SentlabError(f"Ray Data failed while computing {step.title}: {error}") from error


def _run_once(
    step: AnyStep, shared: SharedModel | None, batches: list[list[Texts]], pool: Pool
) -> Generator[dict[Texts, Output], None, None]:
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":  # its log files in Ray's session folder stay
            handler.setLevel(logging.CRITICAL)
    # Blocks made on the driver and read back by it need no task, so the workers can have every CPU.
    blocks = [pa.table({"texts": pa.array(batch, pa.list_(pa.string()))}) for batch in batches]
    arguments = step, shared, Allocation(pool.cpus, pool.gpus, pool.device)
    most = pool.workers_for(len(batches))
    # By default, Ray would retry a batch that kills its worker for ever.
    work: dict[str, Any] = {
        "fn": _in_a_task,
        "fn_args": (StepWorker(*arguments),),
        "compute": ray.data.TaskPoolStrategy(most),
        "max_retries": 0,
    }
    if pool.gpus:  # a process that has started CUDA can't be given another GPU
        actors = ray.data.ActorPoolStrategy(min_size=min(pool.size, most), max_size=most)
        work = {"fn": StepWorker, "fn_constructor_args": arguments, "compute": actors, "max_restarts": 0}
    with warnings.catch_warnings():
        # Ray 2.64 is to drop these two limits, and names nothing in their place yet.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        dataset = ray.data.from_blocks(blocks).map_batches(
            **work, batch_size=len(batches[0]), batch_format="pyarrow", num_cpus=pool.cpus, num_gpus=pool.gpus
        )
    # No prefetching: it would hold a finished batch back from the cache until the next one is done.
    tables = iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
    try:
        for table in tables:
            if "failure" in table.column_names:
                raise (InputError if table["bad_input"][0].as_py() else SentlabError)(table["failure"][0].as_py())
            yield from_table(table)
    finally:
        tables.close()  # ends the pool, whose CPUs the next one needs


def computing(storage: Location, pool: Callable[[], Pool], on_progress: Progress | None) -> Source:
    """Returns a source that computes what the cache lacks. Only then is `pool` called, which may start Ray."""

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


def check_translator(extractor: Extractor, preparation: Preparation, pool: Pool) -> None:
    """Refuses CTranslate2 on a GPU where it can't translate. A worker tries it, as the driver may have no GPU.

    With translations in the cache it may never be needed, so then it is tried only once one is missing.
    """
    storage = preparation.storage
    for step in extractor.steps:
        if step.translation and step.translation.engine == "ctranslate2" and pool.device != "cpu":
            if not StepCache(storage, step).is_empty():
                continue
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
    allocation, batches = Allocation(pool.cpus, pool.gpus, pool.device), batches_for(step, missing, pool.device)
    workers = pool.workers_for(len(batches))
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

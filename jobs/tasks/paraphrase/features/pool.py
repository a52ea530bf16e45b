"""Runs one step over its inputs on Ray Data. Import this inside a Ray session."""

import gc
import logging
import random
import warnings
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.data.exceptions import ExecutionTimeoutError

from corpora.errors import InputError, SentlabError
from jobs.cluster.nodes import cause_of_death
from jobs.cluster.resources import Allocation
from jobs.cluster.shared_models import SharedModel
from jobs.startup import LOADED_MODELS, prepare_process
from jobs.tasks.paraphrase.features.cache import from_table, texts_of, to_table
from jobs.tasks.paraphrase.features.pool_size import Pool
from paraphrase.features.extraction import load_model
from paraphrase.features.steps import AnyStep, Model, Output, Step, Texts, batches_for

_ATTEMPTS = 3
_DEATHS = (
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.RayActorError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.ObjectLostError,
)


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


def _in_a_task(batch: pa.Table, worker: StepWorker) -> pa.Table:
    """Ray reuses the processes of tasks, so one keeps its libraries, and its model until it is given another."""
    if worker.key not in LOADED_MODELS:
        LOADED_MODELS.clear()
        gc.collect()
    return LOADED_MODELS.setdefault(worker.key, worker)(batch)


def _failure(message: str, bad_input: bool) -> pa.Table:
    return pa.table({"failure": [message], "bad_input": [bad_input]})


def run_pool(
    step: AnyStep, shared: SharedModel | None, inputs: Sequence[Texts], pool: Pool, *, shuffled: bool = False
) -> Generator[dict[Texts, Output], None, None]:
    """Yields each batch's outputs as it finishes, in any order. After a worker's death, new ones do the rest."""
    _silence_ray_data()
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
        except _DEATHS as error:
            # Batches start in order, so deaths count as one series while the same input heads the queue.
            first = next((texts for batch in batches for texts in batch if texts in remaining), None)
            stuck_at, attempts = first, attempts + 1 if first == stuck_at else 1
            if first and attempts == _ATTEMPTS:
                raise SentlabError(
                    f"Computing {step.title} with {step.maker}, a worker died {_ATTEMPTS} times "
                    f"at or just after the batch that starts with {first[0][:60]!r}: {cause_of_death(str(error))}. "
                    "Finished batches are cached."
                ) from error
        except (ray.exceptions.RayError, ExecutionTimeoutError) as error:
            raise SentlabError(f"Ray Data failed while computing {step.title}: {error}") from error


def _run_once(
    step: AnyStep, shared: SharedModel | None, batches: list[list[Texts]], pool: Pool
) -> Generator[dict[Texts, Output], None, None]:
    # Blocks made on the driver and read back by it need no task, so the workers can have every CPU.
    blocks = [pa.table({"texts": pa.array(batch, pa.list_(pa.string()))}) for batch in batches]
    arguments = step, shared, Allocation(pool.cpus, pool.gpus, pool.device)
    most = min(pool.size + pool.spare, len(batches))
    # By default, Ray would retry a batch that kills its worker for ever.
    work: dict[str, Any] = {
        "fn": _in_a_task,
        "fn_args": (StepWorker(*arguments),),
        "compute": ray.data.TaskPoolStrategy(most),
        "max_retries": 0,
    }
    if pool.gpus:  # a process that has started CUDA can't be given another GPU
        actors = ray.data.ActorPoolStrategy(min_size=min(pool.size, len(batches)), max_size=most)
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


def _silence_ray_data() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":  # its log files in Ray's session folder stay
            handler.setLevel(logging.CRITICAL)

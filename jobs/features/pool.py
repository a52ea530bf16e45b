"""Runs one step over its inputs on a Ray Data actor pool. Import this inside a Ray session."""

import logging
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
import ray
import ray.data
from ray.data.exceptions import ExecutionTimeoutError

from corpora.errors import InputError, SentlabError
from jobs.features.cache import from_table, texts_of, to_table
from jobs.inputs import SharedModel
from paraphrase.steps import Model, Output, Step, Texts, batch_size, batches_by_length, load_model

if TYPE_CHECKING:
    from jobs.features.stage import Pool

_ATTEMPTS = 3


class _ActorDied(Exception):
    pass


class StepActor:
    """Answers a table of texts with their outputs, or with one row that says why not.

    Ray wraps an exception in several tracebacks and drops its type, so failures travel as data.
    """

    def __init__(self, step: Step, shared: SharedModel, device: str, threads: int) -> None:
        self._step, self._shared, self._device, self._threads = step, shared, device, threads
        self._model: Model | None = None
        self._files = ExitStack()  # weights may be mapped from their file, which must then last as long as the actor
        # Ray Data restarts a dead actor and retries its batch without limit. Owning up lets the driver set one.
        self._restarted = ray.get_runtime_context().was_current_actor_reconstructed

    def __call__(self, batch: pa.Table) -> pa.Table:
        if self._restarted:
            return _failure("died", "its process ended")
        try:
            inputs = texts_of(batch)
            return to_table(dict(zip(inputs, self._loaded()(inputs), strict=True)))
        except InputError as error:
            return _failure("input", str(error))
        except Exception as error:
            logging.getLogger(__name__).exception("A batch failed")  # the traceback stays in Ray's worker log
            what = f"Computing {self._step.title} with {self._step.pretrained.name}"
            return _failure("error", f"{what} failed: {type(error).__name__}: {error}")

    def _loaded(self) -> Model:
        if self._model is None:
            import torch

            torch.set_num_threads(self._threads)
            pretrained = self._files.enter_context(self._shared.local())
            self._model = load_model(replace(self._step, pretrained=pretrained), self._device)
        return self._model


def _failure(kind: str, message: str) -> pa.Table:
    return pa.table({"failure": [kind], "message": [message]})


def run_pool(
    step: Step, shared: SharedModel, inputs: Sequence[Texts], pool: "Pool"
) -> Generator[dict[Texts, Output], None, None]:
    """Yields each batch's outputs as it finishes, in any order. After an actor's death a new pool does the rest."""
    _silence_ray_data()
    remaining = set(inputs)
    stuck_at, attempts = None, 0
    while remaining:
        batches = batches_by_length(remaining, batch_size(step, pool.device))
        try:
            with closing(_run_once(step, shared, batches, pool)) as results:
                for outputs in results:
                    remaining.difference_update(outputs)
                    yield outputs
            assert not remaining, "Ray Data lost a batch"
        except _ActorDied as error:
            # Batches start in order, so deaths count as one series while the same input heads the queue.
            first = next((texts for batch in batches for texts in batch if texts in remaining), None)
            stuck_at, attempts = first, attempts + 1 if first == stuck_at else 1
            if first and attempts == _ATTEMPTS:
                raise SentlabError(
                    f"Computing {step.title} with {step.pretrained.name}, an actor died {_ATTEMPTS} times ({error}) "
                    f"at or just after the batch that starts with {first[0][:60]!r}. The usual cause is too little "
                    "memory: try fewer actors or a larger machine. Finished batches are cached."
                ) from error


def _run_once(
    step: Step, shared: SharedModel, batches: list[list[Texts]], pool: "Pool"
) -> Generator[dict[Texts, Output], None, None]:
    # Blocks made on the driver and read back by it need no task, so the actors can have every CPU.
    blocks = [pa.table({"texts": pa.array(batch, pa.list_(pa.string()))}) for batch in batches]
    dataset = ray.data.from_blocks(blocks).map_batches(
        StepActor,
        fn_constructor_args=(step, shared, pool.device, max(1, int(pool.cpus))),
        compute=ray.data.ActorPoolStrategy(size=min(pool.size, len(batches))),
        batch_size=len(batches[0]),
        batch_format="pyarrow",
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
    )
    # No prefetching: it would hold a finished batch back from the cache until the next one is done.
    tables = iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
    try:
        for table in tables:
            if "failure" in table.column_names:
                kind, message = table["failure"][0].as_py(), table["message"][0].as_py()
                raise {"died": _ActorDied, "input": InputError, "error": SentlabError}[kind](message)
            yield from_table(table)
    except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError, ray.exceptions.ObjectLostError) as error:
        raise _ActorDied(type(error).__name__) from error
    except (ray.exceptions.RayError, ExecutionTimeoutError) as error:
        raise SentlabError(f"Ray Data failed while computing {step.title}: {error}") from error
    finally:
        tables.close()  # ends the pool, whose CPUs the next one needs


def _silence_ray_data() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":  # its log files in Ray's session folder stay
            handler.setLevel(logging.CRITICAL)

"""Runs jobs on Ray Tune, each once those that it needs have ended. Import it inside a Ray session.

Each Tune trial starts empty and asks the driver for a job. So the driver chooses knowing the worker's GPU, and a worker
stays, with its libraries loaded, for jobs that do not exist yet, such as those of a search's next round.

Tune only schedules. Results and checkpoints are ours, under each job's id, so that any later run resumes them.
"""

import gc
import logging
import os
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import ray
from greenlet import getcurrent, greenlet
from ray import cloudpickle, tune
from ray.tune.search import BasicVariantGenerator
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from jobs.cluster.job import Checkpointed, Context, Ended, Event, Halt, Job, Note, Progress, Retried, run_job
from jobs.cluster.nodes import cause_of_death
from jobs.cluster.resources import Allocation, Budget, Capacity
from jobs.cluster.sharing import Placement
from jobs.provenance import code_version
from jobs.startup import prepare_process
from jobs.store.job_files import Failure, JobFiles
from jobs.store.location import Location

_RETRIES = 3  # since the last checkpoint, so that a long trial outlives any number of spot nodes
_MOST_KEPT = 10**9  # bytes of a GPU between jobs; cuBLAS keeps some of its own
_IDLE_SECONDS = 60  # that a worker waits for another job. Then it gives its share of the node back
_LONGEST_PAUSE_SECONDS = 1.0  # between the questions of a worker that has no job

Listener = Callable[[Job, Event], None]


class Scheduler:
    """Keeps its workers from one `run` to the next, for as long as the jobs take the same resources."""

    def __init__(self, storage: Location, capacity: Capacity, budget: Budget, listener: Listener) -> None:
        """`listener` is called in this thread, and the job waits for it."""
        self._storage, self._capacity, self._budget, self._listener = storage, capacity, budget, listener
        self._pool: _WorkerPool | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Leaves the workers to end with the Ray session, which is faster than asking them."""
        if self._pool:
            self._pool.abandon()

    def run(self, jobs: Sequence[Job]) -> None:
        """Returns when all have ended, or the budget is spent. One that the budget halts or keeps back has no Ended."""
        left = {job.id: job for job in jobs}
        while left and not self._budget.reached:
            allocation = next(job.allocation for job in left.values() if left.keys().isdisjoint(job.needs))
            count = sum(job.allocation == allocation for job in left.values())
            gpus = self._capacity.gpus(allocation) if count > 1 else 1
            if self._pool and not self._pool.serves(allocation, gpus):
                self.release_workers()
            if not self._pool:
                slots = self._capacity.slots(allocation)
                placement = Placement({}, gpus, self._has_one_kind_of_gpu)
                self._pool = _WorkerPool(self._storage, allocation, slots, placement, self._budget, self._listener)
            self._pool.run(left)

    def release_workers(self) -> None:
        """Gives their resources back, for work that does not go through this scheduler."""
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _has_one_kind_of_gpu(self) -> bool:
        """On another kind, a trial's precision may differ, and it would start over."""
        resources = {name for node in ray.nodes() for name in node["Resources"]}
        in_cluster = {name for name in resources if name.startswith("accelerator_type:")}
        in_machine = {gpu.name for gpu in self._capacity.machine_gpus if not gpu.fault}
        return len(in_cluster) < 2 and len(in_machine) < 2


@dataclass(frozen=True)
class _Reply:
    """The driver's answer to a worker's report."""

    job: str | None = None  # the id of a new one
    runner: bytes = b""  # pickled, so that only the worker imports its task
    should_leave: bool = False  # for a worker without a job
    should_halt: bool = False
    gpu_share: float = 0.0  # the mean part of its GPU that the job has had


def _work(
    _: object, storage: Location, allocation: Allocation, code: dict[str, Any], price: float | None, mailbox: Any
) -> None:
    """Is a Tune trial: it waits for a job, and runs it."""
    prepare_process()
    gc.collect()  # whatever an earlier job in this process left in cycles
    if allocation.device == "cuda":
        _clear_gpu()
    address = uuid.uuid4().hex
    gpu = f"{ray.get_runtime_context().get_node_id()}:{ray.get_gpu_ids()}"

    def report(*events: Event) -> _Reply:
        tune.report({"events": events, "address": address, "gpu": gpu})  # it returns once the driver has dealt with it
        return _Reply(**ray.get(mailbox.take.remote(address)))

    pause = _LONGEST_PAUSE_SECONDS / 16
    while not (reply := report()).job:
        if reply.should_leave:
            return
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def send(event: Event) -> None:
        context.should_halt |= report(event).should_halt

    context = Context(JobFiles(storage, reply.job), allocation, send, price, lambda: report().gpu_share)
    report(Progress(0.0))
    run_job(cloudpickle.loads(reply.runner), context, code)


def _clear_gpu() -> None:
    """Raises if an earlier job broke CUDA or kept memory, as a failed recording can. Tune then starts a new process."""
    import torch

    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        if (kept := torch.cuda.memory_reserved()) > _MOST_KEPT:
            raise RuntimeError(f"An earlier trial in this process still holds {kept / 1e9:.1f} GB of the GPU")


def _new_mailbox() -> Any:
    """Returns an actor that holds the driver's replies, since Tune carries messages only the other way."""

    class Mailbox:  # a local class travels by value, so its process imports nothing of ours
        def __init__(self) -> None:
            self._replies: dict[str, dict[str, Any]] = {}

        def put(self, address: str, reply: dict[str, Any]) -> None:
            self._replies[address] = reply

        def take(self, address: str) -> dict[str, Any]:
            return self._replies.pop(address, {})

    # A worker's node may go at any time.
    beside_the_driver = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=beside_the_driver)(Mailbox).remote()


class _WorkerPool(tune.Callback):
    """One Tuner, and the jobs that its trials run. A worker is known by the id of its present Tune trial.

    `Tuner.fit` keeps control until its last trial ends. So it runs as a coroutine, which pauses when nothing is to do.
    """

    def __init__(
        self,
        storage: Location,
        allocation: Allocation,
        slots: int,
        placement: Placement,
        budget: Budget,
        listener: Listener,
    ) -> None:
        self._storage, self._allocation, self._slots = storage, allocation, slots
        self._placement, self._budget, self._listener = placement, budget, listener
        self._left: dict[str, Job] = {}  # those that have not ended, of any allocation
        self._blocked: list[Job] = []  # by jobs that they need
        self._runners: dict[str, bytes] = {}
        self._failures: Counter[str] = Counter()  # by job, as Tune counts them by its own trials
        self._idle: set[str] = set()  # workers that wait for a job
        self._end_times: list[float] = []  # of jobs whose workers have had no other job since
        self._is_budget_spent = self.is_closing = False
        self._mailbox = _new_mailbox()
        self._tuner = greenlet(self._fit)

    def __getstate__(self) -> dict[str, Any]:
        return {}  # the Tuner pickles its callbacks, for a restore that we don't use

    def serves(self, allocation: Allocation, gpus: int) -> bool:
        return (allocation, gpus) == (self._allocation, self._placement.gpus) and not self._tuner.dead

    def run(self, left: dict[str, Job]) -> None:
        """Runs those of its allocation that are or become ready. It takes each job out of `left` as that ends."""
        self._left = left
        self._blocked = [job for job in left.values() if job.allocation == self._allocation]
        self._runners = {job.id: cloudpickle.dumps(job.runner) for job in self._blocked}
        self._queue_ready_jobs()
        self._tuner.switch()

    def close(self) -> None:
        self.is_closing = True
        self._tuner.switch()
        ray.kill(self._mailbox)

    def abandon(self) -> None:
        self._tuner.throw()

    def _fit(self) -> None:
        os.environ.update(
            TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
            TUNE_DISABLE_SIGINT_HANDLER="1",  # it would make Ctrl-C look like success
            TUNE_GLOBAL_CHECKPOINT_S=str(10**9),  # its snapshots are never restored
            TUNE_MAX_PENDING_TRIALS_PG=str(min(self._slots, 200)),  # enough for an autoscaler to see the demand
        )
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        allocation, price = self._allocation, self._budget.price
        work = partial(_work, storage=self._storage, allocation=allocation, code=code_version(), price=price)
        with tempfile.TemporaryDirectory(prefix="sentlab-tune-", ignore_cleanup_errors=True) as scratch:
            tune.Tuner(
                tune.with_resources(
                    tune.with_parameters(work, mailbox=self._mailbox), {"cpu": allocation.cpu, "gpu": allocation.gpu}
                ),
                tune_config=tune.TuneConfig(
                    reuse_actors=True,  # imports take a worker ten seconds, and CUDA's start some more
                    search_alg=_OnDemand(self),
                    num_samples=-1,
                ),
                run_config=tune.RunConfig(
                    name=Path(scratch).name,
                    storage_path=scratch,
                    verbose=0,
                    failure_config=tune.FailureConfig(max_failures=_RETRIES),
                    callbacks=[self],
                    stop=_WhenClosing(self),
                ),
            ).fit()

    @property
    def workers_wanted(self) -> int:
        """Counts those with a job, those that stay, and new ones for the jobs that wait. An autoscaler sees this."""
        waiting, running = len(self._placement.waiting), len(self._placement.running)
        if self._is_budget_spent:
            return running
        staying = sum(time.monotonic() - ended < _IDLE_SECONDS for ended in self._end_times)
        # Ray packs workers onto few GPUs, so it takes this many to reach a GPU for each job.
        for_each = self._allocation.on_a_gpu if waiting and self._placement.gpus > 1 else 1
        return min(self._slots, max((waiting + running) * for_each, running + staying))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        placement = self._placement
        if not self._is_budget_spent and (limit := self._budget.reached):
            self._is_budget_spent = True
            for key in placement.running.values():
                self._tell(key, Note(f"{limit} is reached. It stops at a checkpoint, or without any at its end"))
        if not self._is_budget_spent and (worker := placement.next_to_move()):
            self._tell(placement.running[worker], Note("moving to a GPU that has come free"))
        if not self.is_closing and not placement.running and (self._is_budget_spent or not placement.waiting):
            getcurrent().parent.switch()

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        worker = trial.trial_id
        if worker not in self._placement.running:
            reply = self._assign(trial, result["gpu"]) if not result["events"] else _Reply()
        else:
            share = self._placement.mean_share(worker, time.monotonic()) or self._allocation.gpu
            for event in result["events"]:
                self._take(trial, event)
            reply = _Reply(should_halt=self._is_budget_spent or worker in self._placement.moving, gpu_share=share)
        ray.get(self._mailbox.put.remote(result["address"], vars(reply)))

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._idle.discard(trial.trial_id)
        if key := self._put_back(trial):
            self._tell(key, Retried())

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if key := self._release(trial):
            self._end_times.append(time.monotonic())
            self._end(key)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        key = self._release(trial)
        if not key and self._placement.waiting:  # or workers that can't even start would be asked for without end
            key = self._placement.waiting.pop(0)
        if key:
            # `get_error` reads a copy of this file, which Tune may not have made yet.
            reports = Path(trial.error_file).read_text(errors="replace")
            cause = cause_of_death(reports.rpartition("Failure # ")[2])
            self._tell(key, Failure(f"Gave up after {_RETRIES} retries: {cause}", reports))
            self._end(key)

    def _assign(self, trial: Any, gpu: str) -> _Reply:
        worker, placement = trial.trial_id, self._placement
        self._idle.add(worker)
        if self._is_budget_spent or not placement.waiting:
            placement.offer(gpu)
            if is_spare := len(self._idle) + len(placement.running) > self.workers_wanted:
                self._idle.remove(worker)
            return _Reply(should_leave=is_spare)
        if not (key := placement.assign(worker, gpu, time.monotonic())):
            return _Reply()
        self._idle.remove(worker)
        del self._end_times[-1:]
        trial.run_metadata.num_failures = self._failures.pop(key, 0)
        self._charge_anew()
        return _Reply(key, self._runners[key])

    def _take(self, trial: Any, event: Event) -> None:
        key = self._placement.running[trial.trial_id]
        self._tell(key, event)
        if isinstance(event, Checkpointed):
            trial.run_metadata.num_failures = 0
        elif isinstance(event, Progress):
            self._placement.advance(key, event.fraction, time.monotonic())
        elif isinstance(event, Halt):
            self._put_back(trial)

    def _tell(self, key: str, event: Event) -> None:
        self._listener(self._left[key], event)

    def _end(self, key: str) -> None:
        self._tell(key, Ended())
        del self._left[key]
        self._queue_ready_jobs()

    def _queue_ready_jobs(self) -> None:
        """A job is ready even if one that it needs has failed. It then fails too, and says why."""
        ready = {job.id: job.cost for job in self._blocked if self._left.keys().isdisjoint(job.needs)}
        self._blocked = [job for job in self._blocked if job.id not in ready]
        self._placement.add(ready)

    def _put_back(self, trial: Any) -> str | None:
        if key := self._placement.put_back(trial.trial_id, time.monotonic()):
            self._charge_anew(key)
            self._failures[key], trial.run_metadata.num_failures = trial.run_metadata.num_failures, 0
        return key

    def _release(self, trial: Any) -> str | None:
        self._idle.discard(trial.trial_id)
        if key := self._placement.release(trial.trial_id, time.monotonic()):
            self._charge_anew(key)
        return key

    def _charge_anew(self, *ended: str) -> None:
        """Jobs that are spread over GPUs pay for all of theirs between them, and any other for what it reserves."""
        shares = self._placement.shares()
        for key in (*ended, *self._placement.running.values()):
            self._budget.release(key)
        for worker, key in self._placement.running.items():
            self._budget.hold(key, replace(self._allocation, gpu=shares.get(worker, self._allocation.gpu)))


class _OnDemand(BasicVariantGenerator):
    """Makes as many Tune trials as a pool wants workers."""

    def __init__(self, pool: _WorkerPool) -> None:
        super().__init__()
        self._pool = pool

    def next_trial(self) -> Any:
        self.max_concurrent = self._pool.workers_wanted
        return super().next_trial()

    def is_finished(self) -> bool:
        return super().is_finished() or not self._pool.workers_wanted


class _WhenClosing(tune.Stopper):
    def __init__(self, pool: _WorkerPool) -> None:
        self._pool = pool

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._pool.is_closing

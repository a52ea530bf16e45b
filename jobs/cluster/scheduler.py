"""Runs trials on Ray Tune. Import it inside a Ray session.

Tune only schedules. Results and checkpoints are ours, under each trial's id, so that a fresh Tuner resumes them.
"""

import gc
import logging
import os
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import ray
from ray import tune
from ray.tune.search import BasicVariantGenerator
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from jobs.cluster.job import Checkpointed, Context, Event, Halt, Note, Progress, Runner, run_job
from jobs.cluster.nodes import cause_of_death
from jobs.cluster.resources import Allocation, Budget
from jobs.cluster.sharing import Placement
from jobs.provenance import code_version
from jobs.spec.schema import Resources
from jobs.startup import prepare_process
from jobs.store.job_files import Failure, JobFiles
from jobs.store.location import Location

_RETRIES = 3  # since the last checkpoint, so that a long trial outlives any number of spot nodes
_MOST_KEPT = 10**9  # bytes of a card between trials; cuBLAS keeps some of its own
_ASKING_SECONDS = 1.0  # between the questions of a worker that has no trial
_MOVE = "move"


def run_trials(
    runners: Mapping[str, Runner],
    storage: Location,
    allocation: Allocation,
    slots: int,
    on_event: Callable[[str, Event], None],
    on_retry: Callable[[str], None],
    on_end: Callable[[str], None],
    budget: Budget | None = None,
    placement: Placement | None = None,
) -> None:
    """Runs `runners`, by trial id, in their order. The callbacks run in this thread, and trials wait for them.

    With a `placement`, each Tune trial learns from it which of them to run, once Ray has given it a GPU.
    Once the budget is spent no trial starts. One that it halts, or keeps from starting, never comes to `on_end`.
    """
    budget = budget or Budget(Resources())
    brake = _Brake(budget, allocation, on_event)
    if placement:
        relay: _Relay = _Dispatcher(on_event, on_retry, on_end, brake, placement, allocation, slots)
    else:
        relay = _Relay(on_event, on_retry, on_end, brake)
    os.environ.update(
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",  # it would make Ctrl-C look like success
        TUNE_GLOBAL_CHECKPOINT_S=str(10**9),  # its snapshots are never restored
        TUNE_MAX_PENDING_TRIALS_PG=str(min(slots, 200)),  # enough for an autoscaler to see the demand
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    trainable = tune.with_parameters(
        partial(_trainable, storage=storage, allocation=allocation, code=code_version(), price=budget.price),
        runners=dict(runners),
        signal=brake.signal,
        answers=relay.answers,
    )
    with tempfile.TemporaryDirectory(prefix="sentlab-tune-") as scratch:
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": allocation.cpu, "gpu": allocation.gpu}),
            param_space={} if placement else {"trial": tune.grid_search(list(runners))},
            tune_config=tune.TuneConfig(
                reuse_actors=True,  # imports take a worker ten seconds, and CUDA's start some more
                search_alg=_OnDemand(relay) if isinstance(relay, _Dispatcher) else None,
                num_samples=-1 if placement else 1,
                trial_name_creator=_name,
                trial_dirname_creator=_name,
            ),
            run_config=tune.RunConfig(
                name=scratch.rpartition("/")[2],
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                callbacks=[relay],
                stop=brake,
            ),
        ).fit()


def _name(trial: Any) -> str:
    return str(trial.config.get("trial", trial.trial_id))


def _trainable(
    config: dict[str, str],
    runners: Mapping[str, Runner],
    storage: Location,
    allocation: Allocation,
    code: dict[str, Any],
    price: float | None,
    signal: Queue | None,
    answers: Any,
) -> None:
    def is_budget_spent() -> bool:
        return signal is not None and not signal.empty()

    question = uuid.uuid4().hex  # under which the driver answers this attempt

    def is_told_to_halt() -> bool:
        return is_budget_spent() or (answers is not None and ray.get(answers.pop.remote(question)) == _MOVE)

    def send(event: Event) -> None:
        tune.report({"events": [event]})

    if is_budget_spent():
        send(Halt())
        return
    key = config.get("trial") or _ask_for_trial(answers, question)
    if not key:
        return
    prepare_process()
    gc.collect()  # whatever an earlier trial in this process left in cycles
    if allocation.device == "cuda":
        _clear_gpu()
    send(Progress(0.0))
    gpu_share = None if answers is None else lambda: ray.get(answers.mean_share.remote(question))
    context = Context(JobFiles(storage, key), allocation, send, price, is_told_to_halt, gpu_share)
    run_job(runners[key], context, code)


def _ask_for_trial(answers: Any, question: str) -> str:
    """Waits until the driver has a trial for this worker's GPU. Empty if none is left."""
    gpu = f"{ray.get_runtime_context().get_node_id()}:{ray.get_gpu_ids()[0]}"
    while True:
        tune.report({"events": [], "question": question, "gpu": gpu})  # it returns once the driver has dealt with it
        if (key := ray.get(answers.pop.remote(question))) is not None:
            return str(key)
        time.sleep(_ASKING_SECONDS)


def _is_one_kind_of_gpu() -> bool:
    """As far as Ray tells the nodes apart. On another kind, a trial's precision may differ, and it would start over."""
    return len({name for node in ray.nodes() for name in node["Resources"] if name.startswith("accelerator_type:")}) < 2


def _beside_the_driver() -> dict[str, Any]:
    """An actor's options. A worker's node may go at any time."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return {"num_cpus": 0, "scheduling_strategy": here}


def _clear_gpu() -> None:
    """Raises if an earlier trial broke CUDA or kept memory, as a failed recording can. Tune then starts afresh."""
    import torch

    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        if (kept := torch.cuda.memory_reserved()) > _MOST_KEPT:
            raise RuntimeError(f"An earlier trial in this process still holds {kept / 1e9:.1f} GB of the card")


class _Brake(tune.Stopper):
    """Charges running trials to the budget. When that is spent it tells them so, and ends the Tuner after the last."""

    def __init__(self, budget: Budget, allocation: Allocation, on_event: Callable[[str, Event], None]) -> None:
        self.budget, self._allocation, self._on_event = budget, allocation, on_event
        self._running: set[str] = set()
        self.has_signalled = False
        self.is_all_done = False  # though Tune may still wait for workers
        self.signal: Queue | None = None  # empty until the budget is spent
        if budget.has_limit:
            self.signal = Queue(actor_options=_beside_the_driver())

    def __getstate__(self) -> dict[str, Any]:
        return {}  # the Tuner pickles its stopper too

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def began(self, key: str) -> None:
        self._running.add(key)
        self.budget.hold(key, self._allocation)

    def ended(self, key: str) -> bool:
        """Returns whether the trial was running."""
        was_running = key in self._running
        self._running.discard(key)
        self.budget.release(key)
        return was_running

    def stop_all(self) -> bool:
        if self.signal is not None and not self.has_signalled and (limit := self.budget.reached):
            self.signal.put(limit)
            self.has_signalled = True
            for key in self._running:
                self._on_event(key, Note(f"{limit} is reached. It stops at a checkpoint, or without any at its end"))
        return (self.has_signalled or self.is_all_done) and not self._running


class _Relay(tune.Callback):
    answers: Any = None

    def __init__(
        self,
        on_event: Callable[[str, Event], None],
        on_retry: Callable[[str], None],
        on_end: Callable[[str], None],
        brake: _Brake,
    ) -> None:
        self._on_event, self._on_retry, self._on_end, self._brake = on_event, on_retry, on_end, brake

    def __getstate__(self) -> dict[str, Any]:
        return {}  # the Tuner pickles its callbacks, for a restore that we don't use

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        self._pass_on(trial.config["trial"], trial, result["events"])

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._retry(trial.config["trial"])

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._end(trial.config["trial"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._give_up(trial.config["trial"], trial)

    def _pass_on(self, key: str, trial: Any, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Checkpointed):
                trial.run_metadata.num_failures = 0
            if not isinstance(event, Halt):
                self._brake.began(key)
                self._on_event(key, event)
            elif self._brake.ended(key):
                self._on_event(key, event)

    def _retry(self, key: str) -> None:
        self._brake.ended(key)
        self._on_retry(key)

    def _end(self, key: str) -> None:
        if self._brake.ended(key):
            self._on_end(key)

    def _give_up(self, key: str, trial: Any) -> None:
        self._brake.ended(key)
        # `get_error` reads a copy of this file, which Tune may not have made yet.
        reports = Path(trial.error_file).read_text(errors="replace")
        cause = cause_of_death(reports.rpartition("Failure # ")[2])
        self._on_event(key, Failure(f"Gave up after {_RETRIES} retries: {cause}", reports))
        self._on_end(key)


class _Answers:
    """An actor through which the driver answers workers, since Tune carries messages only the other way."""

    def __init__(self) -> None:
        self._answers: dict[str, str] = {}
        self._shares: dict[str, list[tuple[float, float]]] = defaultdict(list)  # by question: a time, and a share

    def put(self, question: str, answer: str) -> None:
        self._answers[question] = answer

    def pop(self, question: str) -> str | None:
        return self._answers.pop(question, None)

    def put_shares(self, shares: dict[str, float]) -> None:
        """By question, the part of its GPU that an attempt has from now on."""
        for question, share in shares.items():
            self._shares[question].append((time.monotonic(), share))

    def mean_share(self, question: str) -> float:
        times, shares = zip(*self._shares[question], strict=True)
        return fmean(shares, [later - earlier for earlier, later in pairwise([*times, time.monotonic()])])


class _Dispatcher(_Relay):
    """For Tune trials that start without a trial of ours. It is their `Placement`'s line to Tune."""

    def __init__(
        self,
        on_event: Callable[[str, Event], None],
        on_retry: Callable[[str], None],
        on_end: Callable[[str], None],
        brake: _Brake,
        placement: Placement,
        allocation: Allocation,
        slots: int,
    ) -> None:
        super().__init__(on_event, on_retry, on_end, brake)
        self._placement, self._allocation, self._slots = placement, allocation, slots
        self._failures: Counter[str] = Counter()  # Tune counts them by its own trials
        self._questions: dict[Hashable, str] = {}  # by Tune's trial
        self.answers = ray.remote(**_beside_the_driver())(_Answers).remote()

    @property
    def workers_wanted(self) -> int:
        """So many that they reach a GPU for each trial, however Ray packs them. An autoscaler sees this demand."""
        if not self._placement.waiting or self._brake.has_signalled:
            return 0
        trials = len(self._placement.waiting) + len(self._placement.running)
        return min(self._slots, trials * self._allocation.on_a_gpu)

    def on_experiment_end(self, trials: Any, **info: Any) -> None:
        for trial in trials:  # those that Tune stopped as they waited
            self._release(trial)
        ray.kill(self.answers)

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self._brake.is_all_done = not self._placement.waiting and not self._placement.running
        if not self._brake.has_signalled and (worker := self._placement.next_to_move()) and _is_one_kind_of_gpu():
            self._on_event(self._placement.running[worker], Note("moving to a GPU that has come free"))
            self.answers.put.remote(self._questions[worker], _MOVE)

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        if "question" in result:
            self._questions[trial.trial_id] = result["question"]
            if (answer := self._answer(trial, result["gpu"])) is not None:
                ray.get(self.answers.put.remote(result["question"], answer))
        elif key := self._placement.running.get(trial.trial_id):
            self._pass_on(key, trial, result["events"])
            for event in result["events"]:
                if isinstance(event, Progress):
                    self._placement.advance(key, event.fraction, time.monotonic())
                elif isinstance(event, Halt):
                    self._put_back(trial)

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if key := self._put_back(trial):
            self._retry(key)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if key := self._release(trial):
            self._end(key)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        key = self._release(trial)
        if not key and self._placement.waiting:  # or workers that can't even start would be asked for without end
            key = self._placement.waiting.pop(0)
        if key:
            self._give_up(key, trial)

    def _answer(self, trial: Any, gpu: str) -> str | None:
        """A trial's id, an empty one to let the worker go, or None to have it ask again."""
        if not self.workers_wanted:
            self._placement.offer(gpu)
            return ""
        key = self._placement.assign(trial.trial_id, gpu, time.monotonic())
        trial.run_metadata.num_failures = self._failures[key] if key else 0
        if key:
            self._charge_anew()
        return key

    def _put_back(self, trial: Any) -> str | None:
        if key := self._placement.put_back(trial.trial_id, time.monotonic()):
            self._charge_anew(key)
            self._failures[key], trial.run_metadata.num_failures = trial.run_metadata.num_failures, 0
        return key

    def _release(self, trial: Any) -> str | None:
        if key := self._placement.release(trial.trial_id):
            self._charge_anew(key)
        return key

    def _charge_anew(self, *ended: str) -> None:
        """A GPU's trials pay for all of it between them, so one that is kept alone pays for more than it reserved."""
        shares, budget = self._placement.shares(), self._brake.budget
        for key in (*ended, *self._placement.running.values()):
            budget.release(key)
        for worker, share in shares.items():
            budget.hold(self._placement.running[worker], replace(self._allocation, gpu=share))
        self.answers.put_shares.remote({self._questions[worker]: share for worker, share in shares.items()})


class _OnDemand(BasicVariantGenerator):
    """Makes Tune trials while a dispatcher wants workers, and again when a retry makes it want more."""

    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def next_trial(self) -> Any:
        self.max_concurrent = self._dispatcher.workers_wanted
        return super().next_trial()

    def is_finished(self) -> bool:
        return super().is_finished() or not self._dispatcher.workers_wanted

"""Runs trials on Ray Tune. Import it inside a Ray session.

Tune only schedules. Results and checkpoints are ours, under each trial's id, so that a fresh Tuner resumes them.
"""

import gc
import logging
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayTaskError
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from jobs.cluster.attempt import Attempt, Checkpointed, Event, Halt, Note, Progress, Runner, attempt_trial
from jobs.cluster.budget import Budget
from jobs.cluster.capacity import Allocation
from jobs.provenance import code_version
from jobs.spec.schema import Resources
from jobs.startup import prepare_process
from jobs.store.location import Location
from jobs.store.trial_files import Failure, TrialFiles

_RETRIES = 3  # since the last checkpoint, so that a long trial outlives any number of spot nodes
_MOST_KEPT = 10**9  # bytes of a card between trials; cuBLAS keeps some of its own


def run_trials(
    runners: Mapping[str, Runner],
    storage: Location,
    allocation: Allocation,
    slots: int,
    on_event: Callable[[str, Event], None],
    on_retry: Callable[[str], None],
    on_end: Callable[[str], None],
    budget: Budget | None = None,
) -> None:
    """Runs `runners`, by trial id, in their order. The callbacks run in this thread, and trials wait for them.

    Once the budget is spent no trial starts. One that it halts, or keeps from starting, never comes to `on_end`.
    """
    budget = budget or Budget(Resources())
    brake = _Brake(budget, allocation, on_event)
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
    )
    with tempfile.TemporaryDirectory(prefix="sentlab-tune-") as scratch:
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": allocation.cpu, "gpu": allocation.gpu}),
            param_space={"trial": tune.grid_search(list(runners))},
            tune_config=tune.TuneConfig(
                reuse_actors=True,  # imports take a worker ten seconds, and CUDA's start some more
                trial_name_creator=lambda trial: trial.config["trial"],
                trial_dirname_creator=lambda trial: trial.config["trial"],
            ),
            run_config=tune.RunConfig(
                name=scratch.rpartition("/")[2],
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                callbacks=[_Relay(on_event, on_retry, on_end, brake)],
                stop=brake,
            ),
        ).fit()


def _trainable(
    config: dict[str, str],
    runners: Mapping[str, Runner],
    storage: Location,
    allocation: Allocation,
    code: dict[str, Any],
    price: float | None,
    signal: Queue | None,
) -> None:
    def is_budget_spent() -> bool:
        return signal is not None and not signal.empty()

    def send(event: Event) -> None:
        tune.report({"events": [event]})

    if is_budget_spent():
        send(Halt())
        return
    prepare_process()
    gc.collect()  # whatever an earlier trial in this process left in cycles
    if allocation.device == "cuda":
        _clear_card()
    send(Progress(0.0))
    attempt = Attempt(TrialFiles(storage, config["trial"]), allocation, send, price, is_budget_spent)
    attempt_trial(runners[config["trial"]], attempt, code)


def _clear_card() -> None:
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
        self._budget, self._allocation, self._on_event = budget, allocation, on_event
        self._running: set[str] = set()
        self._has_signalled = False
        self.signal: Queue | None = None  # empty until the budget is spent
        if budget.has_limit:
            # Beside the driver, as a worker's node may go at any time.
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            self.signal = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})

    def __getstate__(self) -> dict[str, Any]:
        return {}  # the Tuner pickles its stopper too

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def began(self, key: str) -> None:
        self._running.add(key)
        self._budget.hold(key, self._allocation)

    def ended(self, key: str) -> bool:
        """Returns whether the trial was running."""
        was_running = key in self._running
        self._running.discard(key)
        self._budget.release(key)
        return was_running

    def stop_all(self) -> bool:
        if self.signal is not None and not self._has_signalled and (limit := self._budget.reached):
            self.signal.put(limit)
            self._has_signalled = True
            for key in self._running:
                self._on_event(key, Note(f"{limit} is reached. It stops at a checkpoint, or without any at its end"))
        return self._has_signalled and not self._running


class _Relay(tune.Callback):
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
        key = trial.config["trial"]
        for event in result["events"]:
            if isinstance(event, Checkpointed):
                trial.run_metadata.num_failures = 0
            if not isinstance(event, Halt):
                self._brake.began(key)
                self._on_event(key, event)
            elif self._brake.ended(key):
                self._on_event(key, event)

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._brake.ended(trial.config["trial"])
        self._on_retry(trial.config["trial"])

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if self._brake.ended(trial.config["trial"]):
            self._on_end(trial.config["trial"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._brake.ended(trial.config["trial"])
        error = trial.get_error()
        cause = "its worker or node died; too little memory is the usual cause"
        if isinstance(error, RayTaskError):
            cause = f"{type(error.cause).__name__}: {error.cause}"
        self._on_event(trial.config["trial"], Failure(f"Gave up after {_RETRIES} retries: {cause}", str(error)))
        self._on_end(trial.config["trial"])

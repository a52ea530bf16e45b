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

from ray import tune
from ray.exceptions import RayTaskError

from jobs.cluster.attempt import Attempt, Checkpointed, Event, Progress, Runner, attempt_trial
from jobs.cluster.capacity import Allocation
from jobs.provenance import code_version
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
) -> None:
    """Runs `runners`, by trial id, in their order. The callbacks run in this thread, and trials wait for them."""
    os.environ.update(
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",  # it would make Ctrl-C look like success
        TUNE_GLOBAL_CHECKPOINT_S=str(10**9),  # its snapshots are never restored
        TUNE_MAX_PENDING_TRIALS_PG=str(min(slots, 200)),  # enough for an autoscaler to see the demand
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    trainable = tune.with_parameters(
        partial(_trainable, storage=storage, allocation=allocation, code=code_version()), runners=dict(runners)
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
                callbacks=[_Relay(on_event, on_retry, on_end)],
            ),
        ).fit()


def _trainable(
    config: dict[str, str],
    runners: Mapping[str, Runner],
    storage: Location,
    allocation: Allocation,
    code: dict[str, Any],
) -> None:
    def send(event: Event) -> None:
        tune.report({"events": [event]})

    prepare_process()
    gc.collect()  # whatever an earlier trial in this process left in cycles
    if allocation.device == "cuda":
        _clear_card()
    send(Progress(0.0))
    attempt_trial(runners[config["trial"]], Attempt(TrialFiles(storage, config["trial"]), allocation, send), code)


def _clear_card() -> None:
    """Raises if an earlier trial broke CUDA or kept memory, as a failed recording can. Tune then starts afresh."""
    import torch

    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        if (kept := torch.cuda.memory_reserved()) > _MOST_KEPT:
            raise RuntimeError(f"An earlier trial in this process still holds {kept / 1e9:.1f} GB of the card")


class _Relay(tune.Callback):
    def __init__(
        self, on_event: Callable[[str, Event], None], on_retry: Callable[[str], None], on_end: Callable[[str], None]
    ) -> None:
        self._on_event, self._on_retry, self._on_end = on_event, on_retry, on_end

    def __getstate__(self) -> dict[str, Any]:
        return {}  # the Tuner pickles its callbacks, for a restore that we don't use

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        for event in result["events"]:
            if isinstance(event, Checkpointed):
                trial.run_metadata.num_failures = 0
            self._on_event(trial.config["trial"], event)

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._on_retry(trial.config["trial"])

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._on_end(trial.config["trial"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        error = trial.get_error()
        cause = "its worker or node died; too little memory is the usual cause"
        if isinstance(error, RayTaskError):
            cause = f"{type(error.cause).__name__}: {error.cause}"
        self._on_event(trial.config["trial"], Failure(f"Gave up after {_RETRIES} retries: {cause}", str(error)))
        self._on_end(trial.config["trial"])

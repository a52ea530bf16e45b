"""Tells where experiments stand, from the trials' files and the drivers' heartbeats."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from corpora.errors import InputError
from jobs.results.best import untested
from jobs.results.plans import is_partly_removed, known_name, known_names, stored_plan
from jobs.store.drivers import Beat, Driver, Running, read_drivers, share_to_stop
from jobs.store.experiment import Experiment
from jobs.store.job_files import JobFiles
from jobs.store.location import Damaged, Location
from jobs.store.records import TrialRecord
from jobs.store.trials import Trial
from jobs.terminal import columns, duration

_FORMAT = 1
_READERS = 32  # a bucket answers slowly, but many at once
_FAULTS = (InputError, OSError, LookupError, TypeError, ValueError, AttributeError, StopIteration)  # of a strange file

_ADVICE = {
    "dead": "Run its spec again to go on.",
    "stopped": "Run its spec again to go on.",
    "failed": "Run its spec again to retry the trials that failed.",
    "partly removed": "Run `sentlab remove` again to finish.",
}
_OWN_CLOCK = "The storage's time can't be had, so drivers are judged alive or dead by this machine's clock."


TrialState = Literal["finished", "running", "queued", "paused", "pruned", "failed", "unfinished", "unreadable"]
State = Literal["running", "dead", "stopped", "finished", "failed", "removing", "partly removed", "unreadable"]


@dataclass(frozen=True)
class TrialStatus:
    trial: Trial
    state: TrialState
    progress: float = 0.0
    step: int | None = None
    loss: float | None = None
    seconds_left: float | None = None
    score: float | None = None
    error: str | None = None

    def as_json(self) -> dict[str, Any]:
        listed = {key: getattr(self.trial, key) for key in ("id", "model", "variant", "dataset", "point", "seed")}
        progress = {key: value for key, value in vars(self).items() if key not in ("trial", "state")}
        return {**listed, "status": self.state, **progress, "planned_steps": self.trial.steps or None}


@dataclass(frozen=True)
class ExperimentStatus:
    name: str
    drivers: list[Driver]
    plan: Experiment | None = None
    trials: list[TrialStatus] = field(default_factory=list)
    is_partly_removed: bool = False
    error: str | None = None
    lacks_scorings: bool = False  # on extra test sets

    @property
    def state(self) -> State:
        if alive := [driver for driver in self.drivers if driver.is_alive]:
            return "removing" if all(driver.is_removing for driver in alive) else "running"
        if self.is_partly_removed:
            return "partly removed"
        if self.error or self.counts["unreadable"]:
            return "unreadable"
        if any(not driver.is_removing for driver in self.drivers):
            return "dead"
        if not self.trials or self.counts["unfinished"] or self.counts["paused"] or self.lacks_scorings:
            return "stopped"
        return "failed" if self.counts["failed"] else "finished"

    @property
    def counts(self) -> dict[str, int]:
        found: Counter[str] = Counter(own.state for own in self.trials)
        return {state: found[state] for state in get_args(TrialState)}

    @property
    def progress(self) -> float:
        """Returns the share of the work that is behind, in which a long trial counts for more."""
        total = sum(own.trial.cost for own in self.trials)
        return sum(own.trial.cost * own.progress for own in self.trials) / total if total else 0.0

    @property
    def seconds_left(self) -> float | None:
        known = [beat.seconds_left for beat in _live_beats(self.drivers) if beat.seconds_left is not None]
        return max(known, default=None)

    def as_json(self, *, with_trials: bool) -> dict[str, Any]:
        listed = {
            "format": _FORMAT,
            "name": self.name,
            "task": self.plan.task if self.plan else None,
            "status": self.state,
            "counts": self.counts,
            "progress": self.progress,
            "seconds_left": self.seconds_left,
            "drivers": list(map(_driver_json, self.drivers)),
            "error": self.error,
        }
        return {**listed, "trials": [own.as_json() for own in self.trials]} if with_trials else listed


def status_of(storage: Location, name: str) -> ExperimentStatus:
    drivers = read_drivers(storage)
    return _status(storage, known_name(storage, name, drivers), drivers)


def statuses(storage: Location) -> list[ExperimentStatus]:
    drivers = read_drivers(storage)

    def read(name: str) -> ExperimentStatus:
        try:
            return _status(storage, name, drivers)
        except _FAULTS as error:
            return ExperimentStatus(name, [own for own in drivers if own.experiment == name], error=_cause(error))

    with ThreadPoolExecutor(4) as readers:
        return list(readers.map(read, known_names(storage, drivers)))


def _status(storage: Location, name: str, all_drivers: Sequence[Driver]) -> ExperimentStatus:
    drivers = [driver for driver in all_drivers if driver.experiment == name]
    plan, beats = stored_plan(storage, name), _live_beats(drivers)
    # A driver stores a changed plan only when its trials start, and two drivers may have different ones.
    trials = [trial for beat in beats for trial in beat.trials] or (plan.trials if plan else [])
    distinct: dict[str, Trial] = {}
    for trial in trials:
        distinct.setdefault(trial.id, trial)
    running = {key: own for beat in beats for key, own in beat.running.items()}
    wanted = {key for beat in beats for key in {trial.id for trial in beat.trials} - set(beat.failed)}
    failed = {key for beat in beats for key in beat.failed}

    def read(trial: Trial) -> TrialStatus:
        try:
            stored = _as_stored(trial, JobFiles(storage, trial.id), plan)
        except _FAULTS as error:
            return TrialStatus(trial, "unreadable", error=_cause(error))
        return _with_drivers(stored, running.get(trial.id), trial.id in wanted, trial.id in failed)

    with ThreadPoolExecutor(_READERS) as readers:
        found = list(readers.map(read, distinct.values()))
    is_done = plan and plan.tests and all(own.state in ("finished", "pruned") for own in found)
    lacks_scorings = bool(plan and is_done and untested(plan.records()))
    return ExperimentStatus(name, drivers, plan, found, is_partly_removed(storage, name), lacks_scorings=lacks_scorings)


def _as_stored(trial: Trial, files: JobFiles, plan: Experiment | None) -> TrialStatus:
    if result := files.result():
        score = (
            TrialRecord(trial, plan.name, plan.primary_metric, result).score if plan and not trial.is_answers else None
        )
        return TrialStatus(trial, "finished", 1.0, result.metrics.get("steps"), score=score)
    if plan and trial.stop and (pause := files.pause(trial.stop, plan.primary_metric)):
        if trial.pruned:
            return TrialStatus(trial, "pruned", 1.0, pause.steps, score=pause.score)
        return TrialStatus(trial, "paused", share_to_stop(trial), pause.steps, score=pause.score)
    if failure := files.failure():
        return TrialStatus(trial, "failed", 1.0, error=failure.error)
    step = files.halted_at()
    return TrialStatus(trial, "unfinished", step / max(trial.steps, step, 1), step or None)


def _with_drivers(stored: TrialStatus, running: Running | None, is_wanted: bool, has_failed: bool) -> TrialStatus:
    """A result or a pause is final, and may be newer than the heartbeat. A failure may be from an earlier run."""
    if stored.state not in ("failed", "unfinished"):
        return stored
    if running:
        progress = running.fraction * share_to_stop(stored.trial)
        return TrialStatus(stored.trial, "running", progress, running.step, running.loss, running.seconds_left)
    if is_wanted:
        return TrialStatus(stored.trial, "queued", stored.progress if stored.step else 0.0, stored.step)
    return replace(stored, state="failed", progress=1.0) if has_failed else stored


def _live_beats(drivers: Sequence[Driver]) -> list[Beat]:
    return [driver.beat for driver in drivers if driver.is_alive and driver.beat]


def _driver_json(driver: Driver) -> dict[str, Any]:
    said = {
        key: getattr(driver.beat, "phase" if key == "stage" else key, None)
        for key in ("host", "stage", "activity", "seconds")
    }
    clock = "storage" if driver.by_storage_clock else "local"
    return {"alive": driver.is_alive, **said, "silent_seconds": round(driver.silent_seconds, 1), "clock": clock}


def _cause(error: Exception) -> str:
    if isinstance(error, Damaged):
        return error.finding
    return str(error) if isinstance(error, InputError | OSError) else f"A stored file is damaged ({error!r})."


def list_text(experiments: Sequence[ExperimentStatus]) -> str:
    rows = [
        (
            own.name,
            own.plan.task if own.plan else "",
            own.state,
            _counts(own),
            _percent(own.progress) if own.trials else "",
            _left(own.seconds_left),
        )
        for own in experiments
    ]
    notes = [f"{own.name}: {own.error}" for own in experiments if own.error]
    if any(not driver.by_storage_clock for own in experiments for driver in own.drivers):
        notes.append(_OWN_CLOCK)
    table = columns(("name", "task", "status", "trials", "done", "left"), rows)
    return "\n\n".join(filter(None, [table, "\n".join(notes)]))


def status_text(experiment: ExperimentStatus) -> str:
    plan, first = experiment.plan, f"{experiment.name}: {experiment.state}"
    if experiment.trials:
        first += f", {_percent(experiment.progress)} done"
    if experiment.seconds_left is not None:
        first += f", {duration(experiment.seconds_left)} left" + (" in this round" if plan and plan.has_search else "")
    lines = [f"{first}. {_ADVICE.get(experiment.state, '')}".strip(), *map(_driver_line, experiment.drivers)]
    if any(not driver.by_storage_clock for driver in experiment.drivers):
        lines.append(_OWN_CLOCK)
    if not experiment.trials:
        return "\n".join(lines)
    header = ("id", "trial", "status", "done", "step", "loss", "left", plan.primary_metric.label if plan else "score")
    errors = [f"{own.trial.label}: {own.error}" for own in experiment.trials if own.error]
    table = columns(header, list(map(_row, experiment.trials)))
    return "\n\n".join(filter(None, [table, "\n".join(errors), "\n".join([*lines, f"Trials: {_counts(experiment)}."])]))


def _row(own: TrialStatus) -> tuple[str, ...]:
    step = "" if own.step is None else str(own.step)
    if step and own.trial.steps and own.state != "finished":
        step += f"/{own.trial.steps}"
    done = _percent(own.progress) if own.state in ("running", "paused") else ""
    loss, score = ("" if value is None else f"{value:.4g}" for value in (own.loss, own.score))
    return own.trial.id, own.trial.label, own.state, done, step, loss, _left(own.seconds_left), score


def _driver_line(driver: Driver) -> str:
    beat, silence = driver.beat, duration(driver.silent_seconds)
    if not beat:
        return f"A driver wrote {driver.file} {silence} ago. That file is damaged, or needs a newer sentlab."
    phase = f"{beat.phase} ({beat.activity})" if beat.activity else beat.phase
    if driver.is_alive:
        return f"The driver on {beat.host} is {phase}. It started {duration(beat.seconds)} ago."
    return f"The driver on {beat.host} is dead, or cut off from the storage. It was {phase} {silence} ago."


def _counts(experiment: ExperimentStatus) -> str:
    return ", ".join(f"{count} {state}" for state, count in experiment.counts.items() if count)


def _percent(share: float) -> str:
    """Rounds down, so that 100% means all."""
    return f"{int(100 * share + 1e-9)}%"


def _left(seconds: float | None) -> str:
    return "" if seconds is None else duration(seconds)

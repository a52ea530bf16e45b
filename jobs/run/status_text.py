"""What `list` and `status` print for a person."""

from collections.abc import Sequence

from jobs.results.status import ExperimentStatus, TrialStatus
from jobs.store.drivers import Driver
from jobs.terminal.columns import columns
from jobs.terminal.duration import duration

_ADVICE = {
    "dead": "Run its spec again to go on.",
    "stopped": "Run its spec again to go on.",
    "failed": "Run its spec again to retry the trials that failed.",
    "partly removed": "Run `sentlab remove` again to finish.",
}
_OWN_CLOCK = "The storage's time can't be had, so drivers are judged alive or dead by this machine's clock."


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
    stage = f"{beat.stage} ({beat.activity})" if beat.activity else beat.stage
    if driver.is_alive:
        return f"The driver on {beat.host} is {stage}. It started {duration(beat.seconds)} ago."
    return f"The driver on {beat.host} is dead, or cut off from the storage. It was {stage} {silence} ago."


def _counts(experiment: ExperimentStatus) -> str:
    return ", ".join(f"{count} {state}" for state, count in experiment.counts.items() if count)


def _percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(100 * share + 1e-9)}%"


def _left(seconds: float | None) -> str:
    return "" if seconds is None else duration(seconds)

"""A job's files in `STORAGE/trials/ID`, and what each of them holds."""

import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from jobs.store.location import Damaged, Location
from jobs.store.trials import PrimaryMetric

HOUR = 3600

_METRICS_FORMAT = 2  # 1 has no faults, and a jackknife over unrelated items in place of replicates, which is not read
CUSTOM_REPLICATES = 200  # each costs one more call of the metric
_MOST_UNDEFINED = 0.05  # of the replicates

_FORMAT = 1
SCORED_TRIAL = "scored_trial"  # in the result of a scoring on an extra test set: whose model it was


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    gpu_hours: float = 0.0
    cpu_hours: float = 0.0
    money: float | None = 0.0  # None if any part of the time had no price

    def __add__(self, other: "Cost") -> "Cost":
        money = None if self.money is None or other.money is None else self.money + other.money
        return Cost(
            self.seconds + other.seconds, self.gpu_hours + other.gpu_hours, self.cpu_hours + other.cpu_hours, money
        )


@dataclass(frozen=True)
class CustomMetric:
    """With its value on resamples of the items, so that a report can test it and never runs the user's code."""

    value: float
    draws: str = ""  # the digest of the resamples; empty if there are none
    replicates: list[float | None] = field(default_factory=list)  # None where the metric gave no number
    crossing_replicates: list[float | None] = field(default_factory=list)

    @property
    def has_interval(self) -> bool:
        undefined = max(self.replicates.count(None), self.crossing_replicates.count(None))
        return bool(self.replicates) and undefined <= _MOST_UNDEFINED * len(self.replicates)


SplitMetrics = dict[str, dict[str, CustomMetric]]  # by split and then by name


def read_custom_metrics(outputs: Location, digest: str) -> tuple[SplitMetrics, list[str]]:
    """Returns them with a sentence on each metric that failed. Both are empty if all are yet to be computed."""
    try:
        stored = _metrics_file(outputs, digest).read_json(_METRICS_FORMAT)
    except (FileNotFoundError, Damaged):
        return {}, []
    metrics = {
        split: {
            name: CustomMetric(found["value"]) if stored["format"] == 1 else CustomMetric(**found)
            for name, found in own.items()
        }
        for split, own in stored["splits"].items()
    }
    return metrics, stored.get("faults", [])


def write_custom_metrics(outputs: Location, digest: str, metrics: SplitMetrics, faults: Sequence[str] = ()) -> None:
    splits = {split: {name: asdict(found) for name, found in own.items()} for split, own in metrics.items()}
    _metrics_file(outputs, digest).write_json({"splits": splits, "faults": list(faults)}, _METRICS_FORMAT)


def _metrics_file(outputs: Location, digest: str) -> Location:
    return outputs / f"metrics-{digest}.json"


@dataclass(frozen=True)
class Environment:
    """The code and the machine that gave a result."""

    sentlab: str | None = None
    commit: str | None = None
    source: str | None = None
    device: str | None = None
    hardware: str | None = None
    threads: int | None = None
    gpus: list[str] = field(default_factory=list)
    host: str | None = None
    node: str | None = None
    process: int | None = None
    platform: str | None = None
    python: str | None = None
    libraries: dict[str, str] = field(default_factory=dict)
    started: float | None = None
    ended: float | None = None


@dataclass(frozen=True)
class Result:
    """result.json."""

    metrics: dict[str, Any]  # the task's own, as JSON values
    environment: Environment
    outputs: Location  # the folder of its model and predictions
    model_kept: bool = True
    custom_metrics: SplitMetrics = field(default_factory=dict)  # from a file of their own
    cost: Cost | None = None  # None in the results of earlier releases
    metric_faults: tuple[str, ...] = ()  # a sentence on each of the user's metrics that failed

    @property
    def model(self) -> Location:
        return self.outputs / "model"

    def with_custom_metrics(self, digest: str) -> "Result":
        """Returns the result with the user's metrics of that digest among those of each split."""
        found, faults = read_custom_metrics(self.outputs, digest) if digest else ({}, [])
        merged = dict(self.metrics)
        for split, metrics in found.items():
            merged[split] = merged[split] | {name: metric.value for name, metric in metrics.items()}
        return replace(self, metrics=merged, custom_metrics=found, metric_faults=tuple(faults))


@dataclass(frozen=True)
class CurvePoint:
    epoch: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class Pause:
    """step-N.json: the trial has saved at the step where a search wants to compare it. This is never a result."""

    steps: int
    score: float
    train_seconds: float
    curve: list[CurvePoint]
    cost: Cost | None = None  # up to here


@dataclass(frozen=True)
class Failure:
    """failure.json."""

    error: str
    details: str


def _cost(stored: dict[str, Any] | None) -> Cost | None:
    return Cost(**stored) if stored else None


def stored_job_ids(storage: Location) -> set[str]:
    """Returns the trials of which the storage has anything: a result, a checkpoint, a pause or a failure."""
    return {folder.name for folder in (storage / "trials").children()}


@dataclass(frozen=True)
class JobFiles:
    """A trial is finished once its result.json exists, which is written last.

    Each attempt writes its model and predictions to a folder of its own, which the result names. So two drivers that
    run one trial never mix their files, even in a bucket, which has neither locks nor renames.
    """

    storage: Location
    id: str

    @property
    def folder(self) -> Location:
        return self.storage / "trials" / self.id

    @property
    def checkpoint(self) -> Location:
        return self.folder / "checkpoint.pt"

    def new_outputs(self) -> Location:
        return self.folder / f"outputs-{uuid.uuid4().hex[:8]}"

    def result(self) -> Result | None:
        if not (stored := self._read("result.json")):
            return None
        environment, outputs, kept = (stored.pop(key) for key in ("environment", "outputs", "model_kept"))
        known = {own.name: environment[own.name] for own in fields(Environment) if own.name in environment}
        cost = _cost(stored.pop("cost", None))
        return Result(stored, Environment(**known), self.folder / outputs, kept, cost=cost)

    def finish(self, result: Result) -> None:
        """Records the result, unless another driver's attempt was first, and drops what only resuming needs."""
        if self.result():
            result.outputs.remove()
        else:
            self._write_result(result)
        self.checkpoint.remove()
        self.checkpoint.remove_unfinished()
        (self.folder / "halt.json").remove()
        self.forget_cost()
        self.forget_failure()

    def halted_at(self) -> int:
        """Returns the step at which a budget last stopped it, or 0."""
        return int((self._read("halt.json") or {}).get("step", 0))

    def record_halt(self, step: int) -> None:
        (self.folder / "halt.json").write_json({"step": step}, _FORMAT)

    def cost_so_far(self) -> Cost:
        """Returns the cost of the attempts that left no result.

        One that was killed counts up to its last checkpoint.
        """
        return _cost(self._read("cost.json")) or Cost()

    def record_cost(self, cost: Cost) -> None:
        (self.folder / "cost.json").write_json(asdict(cost), _FORMAT)

    def forget_cost(self) -> None:
        (self.folder / "cost.json").remove()

    def remove_model(self) -> None:
        if result := self.result():
            self._write_result(replace(result, model_kept=False))  # first, so that nothing names a half-removed folder
            result.model.remove()

    def pause(self, step: int, primary_metric: PrimaryMetric) -> Pause | None:
        if not (stored := self._read(f"step-{step}.json")):
            return None
        curve = [CurvePoint(**point) for point in stored["curve"]]
        return Pause(
            stored["steps"], stored[primary_metric.key], stored["train_seconds"], curve, _cost(stored.get("cost"))
        )

    def record_pause(self, pause: Pause, primary_metric: PrimaryMetric) -> None:
        stored = {primary_metric.key if key == "score" else key: value for key, value in asdict(pause).items()}
        (self.folder / f"step-{pause.steps}.json").write_json(stored, _FORMAT)

    def failure(self) -> Failure | None:
        stored = self._read("failure.json")
        return Failure(**stored) if stored else None

    def fail(self, failure: Failure) -> None:
        (self.folder / "failure.json").write_json(asdict(failure), _FORMAT)

    def forget_failure(self) -> None:
        (self.folder / "failure.json").remove()

    def _write_result(self, result: Result) -> None:
        ours = {"environment": asdict(result.environment), "outputs": result.outputs.name}
        if result.cost:
            ours["cost"] = asdict(result.cost)
        (self.folder / "result.json").write_json({**result.metrics, **ours, "model_kept": result.model_kept}, _FORMAT)

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            stored = (self.folder / name).read_json(_FORMAT)
        except FileNotFoundError:
            return None
        del stored["format"]
        return stored

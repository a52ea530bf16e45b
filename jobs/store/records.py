"""A trial together with what the storage has of it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from jobs.store.job_files import Cost, CurvePoint, CustomMetric, Environment, Failure, Pause, Result
from jobs.store.location import Location
from jobs.store.tables import predictions_name
from jobs.store.trials import PrimaryMetric, Trial

Status = Literal["finished", "failed", "pruned", "unfinished"]
TESTS = "tests."  # before the name of an extra test set, where a split is expected


@dataclass(frozen=True)
class TrialRecord:
    trial: Trial
    experiment: str
    primary_metric: PrimaryMetric
    result: Result | None = None
    model_path: str | None = None  # None unless the saved model is still there
    pause: Pause | None = None  # at the trial's stop
    failure: Failure | None = None
    damage: tuple[str, ...] = ()  # a sentence on each damaged file
    model_damaged: bool = False
    tests: dict[str, Result | None] = field(default_factory=dict)  # its model on each extra test set

    @property
    def status(self) -> Status:
        if self.result:
            return "finished"
        if self.failure:
            return "failed"
        return "pruned" if self.pause and self.trial.pruned else "unfinished"

    @property
    def has_arrived(self) -> bool:
        """Returns whether the trial has gone as far as it may for now."""
        return bool(self.result or self.pause)

    @property
    def has_model(self) -> bool:
        return bool(self.model_path) and not self.model_damaged

    @property
    def metrics(self) -> Mapping[str, Any]:
        """Returns what the task found, by its own keys. Of a paused trial, what is known so far."""
        if self.result:
            return self.result.metrics
        if not self.pause:
            return {}
        so_far = {key: value for key, value in asdict(self.pause).items() if key not in ("score", "cost")}
        return {
            **so_far,
            f"{self.primary_metric.key}_at_stop": self.pause.score,
            self.primary_metric.splits[0]: None,
            "test": None,
        }

    def metrics_on(self, split: str) -> Mapping[str, Any]:
        """Returns no metrics if the trial was not scored on that split."""
        result, split = self._scored_on(split)
        return (result.metrics.get(split) if result else None) or {}

    def custom_metrics(self, split: str) -> Mapping[str, CustomMetric]:
        result, split = self._scored_on(split)
        return result.custom_metrics.get(split, {}) if result else {}

    def _scored_on(self, split: str) -> tuple[Result | None, str]:
        return (self.tests.get(split.removeprefix(TESTS)), "test") if split.startswith(TESTS) else (self.result, split)

    @property
    def scored_splits(self) -> list[str]:
        """Returns the splits that have the primary metric, and so predictions, the preferred first. Folds count too."""
        sections = {name: section for name, section in self.metrics.items() if isinstance(section, dict)}
        scored = [name for name in sections if isinstance(sections[name].get(self.primary_metric.metric), int | float)]
        return sorted(scored, key=lambda name: name != self.primary_metric.preferred)

    @property
    def judged_on(self) -> str:
        splits = (self.primary_metric.preferred, *self.primary_metric.splits)
        if self.trial.is_answers:
            return self.primary_metric.splits[-1]  # the one that ranks lowest
        return next(split for split in splits if split and self.metrics_on(split))

    @property
    def score(self) -> float:
        """Returns the primary metric of a finished trial. Answers have no validation, so they rank below all."""
        if self.trial.is_answers:
            return -math.inf
        return float(self.metrics_on(self.judged_on)[self.primary_metric.metric])

    @property
    def steps(self) -> int:
        return int(self.metrics.get("steps", 0))

    @property
    def curve(self) -> list[CurvePoint]:
        return [CurvePoint(**point) for point in self.metrics.get("curve", ())]

    @property
    def notes(self) -> list[str]:
        tested = [f"On {name}: {note}" for name, own in self.tests.items() if own for note in own.metrics["notes"]]
        return [*self.metrics.get("notes", ()), *tested, *self.metric_faults, *self.damage]

    @property
    def metric_faults(self) -> list[str]:
        """Returns a sentence on each of the user's metrics that failed."""
        tested = [f"On {name}: {fault}" for name, own in self.tests.items() if own for fault in own.metric_faults]
        return [*(self.result.metric_faults if self.result else ()), *tested]

    @property
    def environment(self) -> Environment:
        return self.result.environment if self.result else Environment()

    @property
    def cost(self) -> Cost | None:
        """Returns the cost up to its result or pause, or None if it has neither or an earlier release ran it."""
        arrival = self.result or self.pause
        return arrival.cost if arrival else None

    def predictions(self, split: str) -> Location:
        result, split = self._scored_on(split)
        assert result, "only a finished trial has predictions"
        return result.outputs / predictions_name(split)

    def as_json(self) -> dict[str, Any]:
        """Returns the trial as results.json lists it."""
        trial = self.trial
        listed: dict[str, Any] = {"id": trial.id, "model": trial.model, "variant": trial.variant}
        listed |= {"dataset": trial.dataset, "seed": trial.seed}
        listed |= {"status": self.status, "model_path": self.model_path, **trial.settings}
        if trial.point:
            listed |= {"point": trial.point, "planned_steps": trial.steps}
        listed |= self.metrics
        listed["cost"] = asdict(self.cost) if self.cost else None
        listed["tests"] = {name: self.metrics_on(TESTS + name) or None for name in self.tests}
        if self.result:
            listed |= {"environment": asdict(self.environment), "outputs": str(self.result.outputs)}
        elif self.failure:
            listed |= asdict(self.failure)
        if self.metric_faults:
            listed["notes"] = self.notes
        if self.damage:
            listed |= {"damage": list(self.damage), "notes": self.notes}
        if self.model_damaged:
            listed["model_damaged"] = True
        return listed


def finished(records: Iterable[TrialRecord]) -> list[TrialRecord]:
    return [record for record in records if record.result]


def by_row_and_dataset(records: Iterable[TrialRecord]) -> dict[tuple[str, str], list[TrialRecord]]:
    """Returns the seeds of each row × data set, finished or not."""
    groups = defaultdict(list)
    for record in records:
        groups[record.trial.row, record.trial.dataset].append(record)
    return dict(groups)


def judged_alike(records: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Returns them for comparing on one data set: the preferred split counts only if all that could have it do."""

    def lacks_it(record: TrialRecord) -> bool:
        preferred, usual = record.primary_metric.preferred, record.primary_metric.splits[0]
        return bool(preferred and record.metrics_on(usual) and not record.metrics_on(preferred))

    records = list(records)
    if not any(map(lacks_it, records)):
        return records
    return [replace(record, primary_metric=replace(record.primary_metric, preferred=None)) for record in records]


def best_seed(records: Iterable[TrialRecord]) -> TrialRecord | None:
    """Returns the best of those that still have their model, if any has. Answers are never the best."""
    trained = [record for record in finished(records) if not record.trial.is_answers]
    return max(judged_alike(trained), key=lambda record: (record.has_model, record.score), default=None)


def mean_score(seeds: Iterable[TrialRecord]) -> float:
    return fmean(record.score for record in seeds)


def merit(seeds: Sequence[TrialRecord]) -> tuple[int, float]:
    """Ranks a model by its finished seeds. Scores on different splits can't be set against each other."""
    primary_metric = seeds[0].primary_metric
    return -(primary_metric.preferred, *primary_metric.splits).index(seeds[0].judged_on), mean_score(seeds)

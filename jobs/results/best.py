"""Chooses the best point of a search, and the best row and seed on each data set. It reads no test metric."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from jobs.spec.search import Point
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord, best_seed, by_row_and_dataset, finished, judged_alike, mean_score, merit


@dataclass(frozen=True)
class Standing:
    """One row, which is a model in one variant, at one point."""

    row: str
    point: Point
    records: tuple[TrialRecord, ...]

    @property
    def status(self) -> str:
        statuses = {record.status for record in self.records}
        return next(status for status in ("failed", "unfinished", "pruned", "finished") if status in statuses)

    @property
    def score(self) -> float | None:
        """Returns the mean over all data sets and seeds. There is none while one of them is missing."""
        return self.partial_score if self.status == "finished" else None

    @property
    def judged_on(self) -> str:
        """Returns the split that its score is from. Data sets may differ in that, but the points of a row don't."""
        splits = dict.fromkeys(record.judged_on for record in finished(self.records))
        return " and ".join(splits) or self.records[0].primary_metric.splits[0]

    @property
    def partial_score(self) -> float | None:
        """Returns the mean over the trials that have finished."""
        return mean_score(finished(self.records)) if finished(self.records) else None


@dataclass(frozen=True)
class StepCounts:
    taken: int  # the optimiser steps that the trials stand at
    pruned: int  # those that pruning cut from their schedules


def standings(records: Iterable[TrialRecord]) -> dict[str, list[Standing]]:
    """Returns each row's points in the order tried. Outside a search there are none."""
    groups = defaultdict(list)
    for record in records:
        if record.trial.point:
            groups[record.trial.row, tuple(record.trial.point.items())].append(record)
    by_row = defaultdict(list)
    for (row, point), trials in groups.items():
        by_row[row].append(Standing(row, dict(point), tuple(trials)))
    return dict(by_row)


def all_standings(records: Iterable[TrialRecord]) -> list[Standing]:
    return [standing for points in standings(records).values() for standing in points]


def winners(records: Iterable[TrialRecord]) -> dict[str, Standing]:
    """Returns each row's finished point with the best score; of equal ones, the first."""
    return {
        row: max(scored, key=lambda standing: standing.score or 0.0)
        for row, points in standings(records).items()
        if (scored := [standing for standing in points if standing.score is not None])
    }


def chosen(records: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Returns the trials that stand for their row: in a search those of its best point, and otherwise all."""
    best = {row: standing.point for row, standing in winners(records).items()}
    return [record for record in records if record.trial.point == best.get(record.trial.row, {})]


def step_counts(records: Iterable[TrialRecord]) -> StepCounts:
    """Counts the steps of the points with no failed trial, as the others were not pruned for their score."""
    sound = [standing for standing in all_standings(records) if standing.status != "failed"]
    distinct = {record.trial.id: record for standing in sound for record in standing.records}.values()
    cut = [record.trial.steps - record.steps for record in distinct if record.status == "pruned"]
    return StepCounts(sum(record.steps for record in distinct), sum(cut))


def search_summary(records: Sequence[TrialRecord]) -> dict[str, Any]:
    """Returns the `search` key of results.json."""
    best = winners(records)
    models = {
        row: {
            "best": best[row].point if row in best else None,
            "score": best[row].score if row in best else None,
            "points": [
                {
                    "point": standing.point,
                    "status": standing.status,
                    "score": standing.score,
                    "trials": [record.trial.id for record in standing.records],
                }
                for standing in points
            ],
        }
        for row, points in standings(records).items()
    }
    return {"models": models, "steps": asdict(step_counts(records))}


@dataclass(frozen=True)
class Best:
    """The row with the best mean over its finished seeds, and its best seed."""

    model: str
    variant: str | None
    chosen_on: str
    score: float
    seeds: list[int | None]
    missing_seeds: list[int | None]
    trial: str
    model_path: str | None


def best_by_dataset(experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, Best]:
    """Returns the best row and seed on each data set on which a trial has finished."""
    standing, best = chosen(records), {}
    for dataset in experiment.datasets:
        cells = by_row_and_dataset(judged_alike(record for record in standing if record.trial.dataset == dataset))
        models = [seeds for seeds in cells.values() if finished(seeds)]
        seeds = max(models, key=lambda seeds: merit(finished(seeds)), default=[])
        if winner := best_seed(seeds):
            best[dataset] = Best(
                model=winner.trial.model,
                variant=winner.trial.variant,
                chosen_on=f"{winner.judged_on} {winner.primary_metric.metric}",
                score=mean_score(finished(seeds)),
                seeds=[trial.seed for trial in winner.trial.members or (own.trial for own in finished(seeds))],
                missing_seeds=[record.trial.seed for record in seeds if not record.result],
                trial=winner.trial.id,
                model_path=winner.model_path if winner.has_model else None,
            )
    return best


def untested(records: Sequence[TrialRecord]) -> list[tuple[TrialRecord, str]]:
    """Returns each model that stands for its row, with each extra test set that it has yet to be scored on."""
    with_models = [record for record in chosen(records) if record.has_model]
    return [(record, name) for record in with_models for name, result in record.tests.items() if not result]

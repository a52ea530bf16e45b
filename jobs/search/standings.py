"""How a search's points compare, from its trials as results.json lists them. No test figure is read here."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from jobs.spec.points import Point
from jobs.store.trials import Entry


@dataclass(frozen=True)
class Standing:
    """One model at one point."""

    model: str
    point: Point
    entries: tuple[Entry, ...]

    @property
    def status(self) -> str:
        statuses = {entry["status"] for entry in self.entries}
        return next(status for status in ("failed", "unfinished", "pruned", "finished") if status in statuses)

    @property
    def score(self) -> float | None:
        """The mean validation accuracy over all data sets and seeds. There is none while one of them is missing."""
        return self.partial_score if self.status == "finished" else None

    @property
    def partial_score(self) -> float | None:
        """The same over the trials that have finished."""
        scores = [entry["dev"]["acc"] for entry in self.entries if entry["status"] == "finished"]
        return fmean(scores) if scores else None


def standings(entries: Iterable[Entry]) -> dict[str, list[Standing]]:
    """By model, in the order tried. Outside a search there are none."""
    groups = defaultdict(list)
    for entry in entries:
        if entry.get("point"):
            groups[entry["model"], tuple(entry["point"].items())].append(entry)
    by_model = defaultdict(list)
    for (model, point), own in groups.items():
        by_model[model].append(Standing(model, dict(point), tuple(own)))
    return dict(by_model)


def winners(entries: Iterable[Entry]) -> dict[str, Standing]:
    """Each model's finished point with the best score; of equal ones, the first."""
    return {
        model: max(scored, key=lambda standing: standing.score or 0.0)
        for model, points in standings(entries).items()
        if (scored := [standing for standing in points if standing.score is not None])
    }


def chosen(entries: Sequence[Entry]) -> list[Entry]:
    """The trials that stand for their model: in a search those of its best point, and otherwise all."""
    best = {model: standing.point for model, standing in winners(entries).items()}
    return [entry for entry in entries if not entry.get("point") or entry["point"] == best.get(entry["model"])]


def step_counts(entries: Iterable[Entry]) -> dict[str, int]:
    """The optimiser steps that the trials stand at, and those that pruning cut from their schedules.

    Points with a failed trial are left out: those were not pruned for their score.
    """
    sound = (standing for points in standings(entries).values() for standing in points if standing.status != "failed")
    distinct = {entry["id"]: entry for standing in sound for entry in standing.entries}.values()
    return {
        "taken": sum(entry.get("steps", 0) for entry in distinct),
        "pruned": sum(entry["planned_steps"] - entry["steps"] for entry in distinct if entry["status"] == "pruned"),
    }


def summary(entries: Sequence[Entry]) -> dict[str, Any]:
    """The `search` key of results.json."""
    best = winners(entries)
    models = {
        model: {
            "best": best[model].point if model in best else None,
            "score": best[model].score if model in best else None,
            "points": [
                {
                    "point": standing.point,
                    "status": standing.status,
                    "score": standing.score,
                    "trials": [entry["id"] for entry in standing.entries],
                }
                for standing in points
            ],
        }
        for model, points in standings(entries).items()
    }
    return {"models": models, "steps": step_counts(entries)}

"""A trial: its identity, and its files in the storage."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jobs.spec.points import Point, point_label
from jobs.store.location import Location

_FORMAT = 1

Entry = dict[str, Any]  # a trial as results.json lists it


@dataclass(frozen=True)
class Trial:
    id: str
    model: str  # as the spec names it
    dataset: str
    seed: int
    settings: dict[str, Any]  # those that decide its result, by section, and its pretrained models
    cost: float  # proportional to its running time, within an experiment
    disk: int  # bytes that it keeps, roughly
    steps: int = 0  # the optimiser steps of its whole schedule
    problem: str = ""  # like the id, but the same for every seed
    point: Point = field(default_factory=dict)  # empty outside a search
    stop: int | None = None  # the step at which a search compares it next, or pruned it
    pruned: bool = False

    @property
    def label(self) -> str:
        return trial_label(self.model, self.dataset, self.seed, self.point)


def trial_label(model: str, dataset: str, seed: int, point: Point | None) -> str:
    return " / ".join([short_name(model), dataset, *([point_label(point)] if point else []), f"seed {seed}"])


def short_name(model: str) -> str:
    return model.rstrip("/").rpartition("/")[2]


def trial_id(decisive: Mapping[str, Any]) -> str:
    """A hash of everything that decides a result. 100 and 100.0 are one value."""
    canonical = json.loads(json.dumps(decisive), parse_float=lambda text: _whole_if_possible(float(text)))
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()[:16]


def _whole_if_possible(number: float) -> float:
    return int(number) if number.is_integer() else number


def stored_trial_ids(storage: Location) -> set[str]:
    """The trials of which the storage has anything: a result, a checkpoint, a pause or a failure."""
    return {folder.name for folder in (storage / "trials").children()}


def dotted(values: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """Nested mappings as one."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}{separator}{inner}": leaf for inner, leaf in dotted(value, separator).items()}
        else:
            flat[key] = value
    return flat


@dataclass(frozen=True)
class TrialFiles:
    """`STORAGE/trials/ID`. A trial is finished once its result.json exists, which is written last.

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

    def result(self) -> dict[str, Any] | None:
        return self._read("result.json")

    def failure(self) -> dict[str, Any] | None:
        return self._read("failure.json")

    def pause(self, step: int) -> dict[str, Any] | None:
        """Its validation accuracy when it paused at `step`. This is never a result."""
        return self._read(f"step-{step}.json")

    def record_pause(self, record: Mapping[str, Any]) -> None:
        (self.folder / f"step-{record['steps']}.json").write_json(dict(record), _FORMAT)

    def model(self, result: Mapping[str, Any]) -> Location | None:
        """The saved model, unless it has been removed."""
        model = self.folder / result["outputs"] / "model"
        return model if result["model_kept"] and model.exists() else None

    def finish(self, result: Mapping[str, Any], outputs: Location) -> None:
        """Records the result, unless another driver's attempt was first, and drops what only resuming needs."""
        if self.result():
            outputs.remove()
        else:
            (self.folder / "result.json").write_json({**result, "outputs": outputs.name, "model_kept": True}, _FORMAT)
        self.checkpoint.remove()
        self.checkpoint.remove_unfinished()
        self.forget_failure()

    def fail(self, error: str, details: str) -> None:
        (self.folder / "failure.json").write_json({"error": error, "details": details}, _FORMAT)

    def forget_failure(self) -> None:
        (self.folder / "failure.json").remove()

    def remove_model(self, result: Mapping[str, Any]) -> None:
        # The record goes first, so that nothing points to a half-removed folder.
        (self.folder / "result.json").write_json({**result, "model_kept": False}, _FORMAT)
        (self.folder / result["outputs"] / "model").remove()

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            return (self.folder / name).read_json(_FORMAT)
        except FileNotFoundError:
            return None

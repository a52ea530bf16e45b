"""A trial as it is planned, its id, and the metric by which it is judged."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jobs.spec.search import Point

ANSWERS = "answers"  # among the settings of a row of predictions that were made elsewhere
EXTRA_TRAIN = "extra_train"  # among the settings of a variant that adds files to the spec's `train`
# Among a trial's settings, if it starts from a model that sentlab trained, and if that one had extra data.
TRAINED_START = {"start": "trained model"}
START_HAD_EXTRA_DATA = {"start_had_extra_data": True}


@dataclass(frozen=True)
class PrimaryMetric:
    """It picks the best model, seed and point, so it never comes from test data. Higher is better."""

    metric: str
    splits: tuple[str, ...]  # a trial is judged on the first that it has. A later one always ranks below an earlier
    heading: str  # the metric in a table
    noun: str  # and in a sentence
    digits: int
    preferred: str | None = None  # a stricter split, which takes the place of the first where a trial has it

    @property
    def key(self) -> str:
        """Returns its name in stored files and in MLflow, such as dev_acc."""
        return f"{self.splits[0]}_{self.metric}"

    @property
    def label(self) -> str:
        return f"{'validation' if self.preferred else self.splits[0]} {self.metric}"


class Revision(NamedTuple):
    name: str
    revision: str


@dataclass(frozen=True)
class Trial:
    id: str
    model: str  # as the spec names it
    dataset: str
    seed: int | None  # None for an ensemble, and for answers
    settings: dict[str, Any]  # those that decide its result, by section, and its pretrained models
    cost: float  # proportional to its running time, within an experiment
    disk: int  # bytes that it keeps, roughly
    steps: int = 0  # the optimiser steps of its whole schedule
    problem: str = ""  # like the id, but the same for every seed
    point: "Point" = field(default_factory=dict)  # empty outside a search
    stop: int | None = None  # the step at which a search compares it next, or pruned it
    pruned: bool = False
    variant: str | None = None
    parent: "Trial | None" = None  # its pretraining, which runs before it, has no row, and may serve other trials too
    members: "list[Trial]" = field(default_factory=list)  # the seeds that an ensemble joins

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Trial":
        parent = stored.get("parent") and cls.from_json(stored["parent"])
        return cls(**{**stored, "parent": parent, "members": [cls.from_json(own) for own in stored.get("members", ())]})

    @property
    def needs(self) -> "list[Trial]":
        """Returns the trials whose models it builds on."""
        return [self.parent] if self.parent else self.members

    @property
    def is_answers(self) -> bool:
        """Returns whether it stands for predictions made elsewhere, with no model and no validation score."""
        return ANSWERS in self.settings

    @property
    def own_seed(self) -> int:
        assert self.seed is not None, "an ensemble has none"
        return self.seed

    @property
    def base_model(self) -> str:
        """Returns the spec's model, of which an ensemble's name is made."""
        return self.members[0].model if self.members else self.model

    @property
    def row(self) -> str:
        """Returns what a table has a row for, and a search a best point: a model, in one variant."""
        return f"{self.model} / {self.variant}" if self.variant else self.model

    @property
    def short_row(self) -> str:
        return f"{short_name(self.model)} / {self.variant}" if self.variant else short_name(self.model)

    @property
    def had_extra_data(self) -> bool:
        """Returns whether it had, itself or through the model that it starts from."""
        return "pretrain" in self.settings or START_HAD_EXTRA_DATA.keys() <= self.settings.keys()

    @property
    def label_of_seeds(self) -> str:
        """Returns what its seeds' labels have in common."""
        from jobs.spec.search import point_label  # pydantic would slow the start of every command

        point = [point_label(self.point)] if self.point else []
        return " / ".join([self.short_row + head_start([self]), self.dataset, *point])

    @property
    def label(self) -> str:
        if self.is_answers:
            return f"{self.label_of_seeds} / test"
        return f"{self.label_of_seeds} / {'all seeds' if self.seed is None else f'seed {self.seed}'}"

    @property
    def pretrained(self) -> dict[str, Revision]:
        """Returns its pretrained models by role, such as encoder."""
        return {role: Revision(**model) for role, model in self.settings.get("pretrained", {}).items()}


def head_start(trials: Sequence[Trial]) -> str:
    """Returns what ends the label of a row whose trials learned from more than their training split.

    A row of answers ends on how many it lacks. Otherwise it is empty.
    """
    said = []
    if answers := [trial.settings[ANSWERS] for trial in trials if trial.is_answers]:
        missing, invalid = (sum(own[key] for own in answers) for key in ("missing", "invalid"))
        said.append(f"answers: {missing} missing, {invalid} invalid" if missing or invalid else "answers")
    with_more = (trial for trial in trials if "pretrain" in trial.settings or EXTRA_TRAIN in trial.settings)
    if pretrained := dict.fromkeys(trial.dataset for trial in with_more):
        is_everywhere = all(trial.dataset in pretrained for trial in trials)
        said.append("extra data" if is_everywhere else f"extra data on {', '.join(pretrained)}")
    if any(START_HAD_EXTRA_DATA.keys() <= trial.settings.keys() for trial in trials):
        said.append("from a trained model with extra data")
    elif any(TRAINED_START.keys() <= trial.settings.keys() for trial in trials):
        said.append("from a trained model")
    return f" ({'; '.join(said)})" if said else ""


def short_name(model: str) -> str:
    return model.rstrip("/").rpartition("/")[2]


def trial_id(cache_key: Mapping[str, Any]) -> str:
    """Returns a hash of everything that decides a result. 100 and 100.0 are one value."""
    canonical = json.loads(json.dumps(cache_key), parse_float=lambda text: _whole_if_possible(float(text)))
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()[:16]


def _whole_if_possible(number: float) -> float:
    return int(number) if number.is_integer() else number


def dotted(values: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """Returns nested mappings as one."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}{separator}{inner}": leaf for inner, leaf in dotted(value, separator).items()}
        else:
            flat[key] = value
    return flat

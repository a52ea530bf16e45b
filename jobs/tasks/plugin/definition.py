"""`sentlab.Task`, in which a user declares a task."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corpora.errors import InputError
from corpora.user_code import Code
from corpora.values import Example

if TYPE_CHECKING:
    from jobs.tasks.plugin.trial import Trial


@dataclass(frozen=True, kw_only=True)
class Task:
    """All that is particular to a task. A spec names it as `task: module:NAME`.

    name            the title of its reports
    settings        a dataclass whose fields have defaults. A spec sets them under `train`, and a search varies them
    train           train(trial) leaves a model in `trial.folder`
    predict         predict(model, texts) returns a prediction for each text
    metrics         by name, metric(predictions, gold) returns a number
    primary_metric  the metric that chooses epochs, seeds and points on dev. Higher must be better
    schedule        schedule(settings, number of training examples) returns the epochs, and the steps of each. With
                    it, `train` goes through `trial.steps`, and so can be resumed and pruned
    load            load(folder, device) returns the model that `predict` takes. By default, that is a pipeline
                    around a classifier that transformers saved with its tokenizer
    read            read(row) returns an Example, or None to leave the row out. By default, a table's columns of text
                    and label are read
    pretrained      whether a spec's `models` are hub ids or model folders. If not, they are names that `train` knows
    """

    name: str
    settings: type
    train: Callable[[Trial], object]
    predict: Callable[[Any, list[Any]], Sequence[Any]]
    metrics: Mapping[str, Callable[[list[Any], list[Any]], float]]
    primary_metric: str
    schedule: Callable[[Any, int], tuple[int, int]] | None = None
    load: Callable[[Path, str], Any] | None = None
    read: Callable[[dict[str, Any]], Example | None] | None = None
    pretrained: bool = True

    def __post_init__(self) -> None:
        """Raises Python's own errors, which `Code.calling` gives the user's line."""
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w-]*", self.name):
            raise ValueError(f"a task's name has only letters, digits, _ and -, unlike {self.name!r}")
        if not isinstance(self.settings, type) or not is_dataclass(self.settings):
            raise TypeError(f"settings must be a dataclass, not {self.settings!r:.80}")
        for field in fields(self.settings):
            if field.default is MISSING and field.default_factory is MISSING:
                raise TypeError(f"the setting {field.name} needs a default")
        if not isinstance(self.metrics, Mapping) or not all(isinstance(name, str) for name in self.metrics):
            raise TypeError("metrics must map names to functions")
        if self.primary_metric not in self.metrics:
            raise ValueError(f"primary_metric is {self.primary_metric!r}, which is not in metrics")
        optional = {"schedule": self.schedule, "load": self.load, "read": self.read}
        functions = [("train", self.train), ("predict", self.predict), *self.metrics.items()]
        for name, function in [*functions, *((name, own) for name, own in optional.items() if own is not None)]:
            if not callable(function):
                raise TypeError(f"{name} must be a function, not {function!r:.80}")

    @property
    def summary(self) -> dict[str, str]:
        """Returns what a plan and a model's manifest hold of the task, so that they open without its code."""
        return {"name": self.name, "primary_metric": self.primary_metric}


def defined_by(code: Code) -> Task:
    """Imports the code, and returns the task that it names."""
    if not isinstance(task := code.load(), Task):
        raise InputError(f"{code.defined_at} must be a sentlab.Task, and is {task!r:.80}.")
    return task

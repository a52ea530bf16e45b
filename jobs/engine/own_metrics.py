"""Computes a user's metrics from stored predictions, so that adding or editing one trains nothing."""

import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any

from corpora.errors import InputError
from corpora.user_code import Code
from jobs.planning.paths import find_user_code
from jobs.store.location import Location
from jobs.store.own_metrics import OwnMetric, write_own_metrics
from jobs.store.parquet import UnreadableTable, read_table
from jobs.store.predictions import predictions_name
from jobs.store.records import TrialRecord
from jobs.store.trial_files import Result
from jobs.store.trials import trial_id
from jobs.task import Task

_GROUPS = 100  # each costs one more call of the metric


class Metrics:
    def __init__(self, names: Sequence[str], folder: Path, task: Task, code_files: Mapping[str, list[str]]) -> None:
        """Calls each on made-up answers, so that a mistake shows before any trial."""
        self._task, self._codes = task, [find_user_code(name, folder, code_files) for name in names]
        self.digest = trial_id({"metrics": [code.digest for code in self._codes]}) if names else ""
        for code in self._codes:
            if code.short_name in task.scorer().metric_names:
                raise InputError(f"evaluate.metrics has {code.name}, but {code.short_name} is built in. Rename it.")
            measure(code, *task.scorer().example_answers())

    def store(self, storage: Location) -> None:
        """Keeps the source, for `evaluate`."""
        with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
            for code in self._codes:
                code.save(Path(scratch))
            for name in Location(scratch).files():
                (metrics_folder(storage, self.digest) / name).write_bytes(Path(scratch, name).read_bytes())

    def compute_missing(self, records: Sequence[TrialRecord], note: Callable[[str], None]) -> None:
        for record in records if self._codes else ():
            wanted = [(record.result, record.scored_splits), *((own, ["test"]) for own in record.tests.values())]
            for result, splits in wanted:
                try:
                    if result and not result.own_metrics:
                        self._compute(result, [split for split in splits if result.figures[split]])
                except UnreadableTable as error:
                    note(f"{record.trial.label} lacks your metrics: {error}")

    def _compute(self, result: Result, splits: Sequence[str]) -> None:
        found = {}
        for split in splits:
            answers = self._task.scorer().answers(read_table(result.outputs / predictions_name(split)))
            found[split] = {code.short_name: with_groups(code, *answers) for code in self._codes}
        write_own_metrics(result.outputs, self.digest, found)


def metrics_folder(storage: Location, digest: str) -> Location:
    return storage / "inputs" / "metrics" / digest


def measure(code: Code, predictions: Sequence[Any], gold: Sequence[Any]) -> float:
    function = code.load()
    with code.calling():
        value = function(list(map(copy, predictions)), list(map(copy, gold)))  # it may sort or pop them
        value = value.item() if hasattr(value, "item") else value  # of numpy or torch
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"The metric {code.name} must return one finite number, and gave {value!r:.80}.")
    return float(value)


def with_groups(code: Code, predictions: Sequence[Any], gold: Sequence[Any]) -> OwnMetric:
    """A metric may be any function of all items, such as an F1. Leaving out each group in turn shows its share."""
    value, count = measure(code, predictions, gold), min(_GROUPS, len(gold))
    if count < 2:
        return OwnMetric(value, [value])
    without = []
    for group in range(count):
        kept = [index for index in range(len(gold)) if index % count != group]
        without.append(measure(code, [predictions[index] for index in kept], [gold[index] for index in kept]))
    centre = fmean(without)
    return OwnMetric(value, [value + (count - 1) * (centre - own) for own in without])

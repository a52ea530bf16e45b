"""Computes a user's metrics from stored predictions, so that adding or editing one trains nothing."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from corpora.errors import InputError
from corpora.user_code import Code
from jobs.results.best import chosen
from jobs.results.bootstrap import Groups, Resampled, seeded_by
from jobs.results.reporter import reporter_of
from jobs.spec.paths import find_user_code
from jobs.store.experiment import Experiment
from jobs.store.job_files import CUSTOM_REPLICATES, CustomMetric, Result, SplitMetrics, write_custom_metrics
from jobs.store.location import Location
from jobs.store.records import TrialRecord, finished
from jobs.store.tables import UnreadableTable, item_rows, predictions_name, read_table, split_file
from jobs.store.trials import trial_id
from jobs.task import Task


class CustomMetrics:
    def __init__(self, names: Sequence[str], folder: Path, task: Task, code_files: Mapping[str, list[str]]) -> None:
        """Calls each on made-up answers, so that a mistake shows before any trial."""
        self._task, self._codes = task, [find_user_code(name, folder, code_files) for name in names]
        self.digest = trial_id({"metrics": [code.digest for code in self._codes]}) if names else ""
        for code in self._codes:
            if code.short_name in task.scorer().metric_names:
                raise InputError(f"evaluate.metrics has {code.name}, but {code.short_name} is built in. Rename it.")
            code.load()
            if answers := task.scorer().example_answers():
                measure(code, *answers)

    def store(self, storage: Location) -> None:
        """Keeps the source, for `evaluate`."""
        with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
            for code in self._codes:
                code.save(Path(scratch))
            for name in Location(scratch).files():
                (metrics_folder(storage, self.digest) / name).write_bytes(Path(scratch, name).read_bytes())

    def compute_missing(
        self, experiment: Experiment, records: Sequence[TrialRecord], note: Callable[[str], None]
    ) -> None:
        """A metric that fails is recorded so, and is tried again by the next run. The others are not held up."""
        if not self._codes:
            return
        groups_of = cache(lambda data: Groups.of_split(read_table(split_file(experiment.storage, data))))
        compared, seen = {record.trial.id for record in chosen(records)}, set()
        for record in finished(records):
            for result, splits in self._results(experiment, record):
                if result.outputs in seen:
                    continue
                seen.add(result.outputs)
                wanted = splits if record.trial.id in compared else dict.fromkeys(splits)
                try:
                    self._compute(result, wanted, groups_of)
                except UnreadableTable as error:
                    note(f"{record.trial.label} lacks your metrics: {error}")

    def _results(self, experiment: Experiment, record: TrialRecord) -> Iterator[tuple[Result, dict[str, str | None]]]:
        """Yields each with its labelled splits, and the fingerprint of their items if differences are tested there."""
        assert record.result
        data = experiment.datasets[record.trial.dataset]
        tested = (*data.sizes, *reporter_of(self._task).folds)
        yield record.result, {one: data.fingerprint_of(one) if one in tested else None for one in record.scored_splits}
        for name, fingerprint in experiment.test_sets(record.trial.dataset).items():
            if (result := record.tests.get(name)) and result.metrics["test"]:
                yield result, {"test": fingerprint}

    def _compute(self, result: Result, splits: Mapping[str, str | None], groups_of: Callable[[str], Groups]) -> None:
        found: SplitMetrics = {split: dict(result.custom_metrics.get(split, {})) for split in splits}
        failed_on = defaultdict(list)
        for split, fingerprint in splits.items():
            drawn = (groups_of(fingerprint), fingerprint) if fingerprint else None
            digest = drawn[0].digest(drawn[1]) if drawn else None
            known = {name for name, metric in found[split].items() if digest in (None, metric.draws)}
            if not (codes := [code for code in self._codes if code.short_name not in known]):
                continue
            table = read_table(result.outputs / predictions_name(split))
            answers = self._task.scorer().answers(table)
            for code in codes:
                try:
                    if drawn:
                        found[split][code.short_name] = resampled(code, *answers, item_rows(table), *drawn)
                    else:
                        found[split][code.short_name] = CustomMetric(measure(code, *answers))
                except InputError as error:
                    failed_on[code.name, str(error)].append(split)
        faults = tuple(f"The metric {name} failed on {', '.join(on)}: {why}" for (name, why), on in failed_on.items())
        if (found, faults) != (result.custom_metrics, result.metric_faults):
            write_custom_metrics(result.outputs, self.digest, found, faults)


def metrics_folder(storage: Location, digest: str) -> Location:
    return storage / "inputs" / "metrics" / digest


def measure(code: Code, predictions: Sequence[Any], gold: Sequence[Any]) -> float:
    return call_metric(code, code.load(), predictions, gold)


def call_metric(
    code: Code, function: Callable[..., Any], predictions: Iterable[Any], gold: Iterable[Any], name: str = ""
) -> float:
    """Returns the value of a function of the code's. `name` is the metric's, if the code's is not."""
    with code.calling():
        value = function(list(map(copy, predictions)), list(map(copy, gold)))  # it may sort or pop them
        value = value.item() if hasattr(value, "item") else value  # of numpy or torch
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"The metric {name or code.name} must return one finite number, and gave {value!r:.80}.")
    return float(value)


def resampled(
    code: Code, predictions: Sequence[Any], gold: Sequence[Any], rows: np.ndarray, groups: Groups, fingerprint: str
) -> CustomMetric:
    function = code.load()

    def score(drawn: Sequence[int]) -> Mapping[str, float]:
        return {code.name: call_metric(code, function, (predictions[i] for i in drawn), (gold[i] for i in drawn))}

    return resample_calls(score, [code.name], rows, groups, fingerprint)[code.name]


def resample_calls(
    score: Callable[[Sequence[int]], Mapping[str, float]],
    names: Sequence[str],
    rows: np.ndarray,
    groups: Groups,
    fingerprint: str,
) -> dict[str, CustomMetric]:
    """Returns metrics that may be any function of all items, such as a median, by calling `score` on each resample.

    `score` takes places among the predictions, and `rows` has each prediction's place among the items of `groups`.
    All trials on these items get the same draws.
    """
    rng, cells = seeded_by(fingerprint), groups.cell_of[rows]

    def on(weights: np.ndarray) -> Mapping[str, float]:
        try:
            scores = score(np.repeat(np.arange(len(cells)), weights[cells].astype(int)).tolist())
        except Exception:  # a resample may lack what the metric needs, such as one of the classes
            return {}
        return {name: value for name in names if (value := scores.get(name)) is not None and math.isfinite(value)}

    whole, digest = score(range(len(cells))), groups.digest(fingerprint)
    drawn = [on(weights) for batch in groups.draws(rng, CUSTOM_REPLICATES) for weights in batch]
    crossing = [on(weights) for batch in groups.crossing_draws(rng, CUSTOM_REPLICATES) for weights in batch]
    return {
        name: CustomMetric(whole[name], digest, [one.get(name) for one in drawn], [one.get(name) for one in crossing])
        for name in names
    }


def stored_draws(runs: str, seeds: Sequence[CustomMetric | None], groups: Groups, fingerprint: str) -> Resampled | None:
    """Joins the seeds' resamples. Returns None unless every seed's are from these groups, and nearly whole."""
    digest = groups.digest(fingerprint)
    stored = [seed for seed in seeds if seed and seed.draws == digest and seed.has_interval]
    if len(stored) < len(seeds):
        return None
    drawn = np.array([seed.replicates for seed in stored], float).T
    crossing = np.array([seed.crossing_replicates for seed in stored], float).T
    return Resampled(runs, np.array([seed.value for seed in stored]), drawn, crossing, groups)

"""An experiment's trials as a DataFrame."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from jobs.registry import task_named
from jobs.report.study import row_labels
from jobs.store.experiment import Experiment
from jobs.store.records import TESTS, TrialRecord


def trial_table(experiment: Experiment, records: Sequence[TrialRecord]) -> pd.DataFrame:
    identities = [
        (own.trial.id, own.trial.model, own.trial.variant, own.trial.dataset, own.trial.seed, own.status)
        for own in records
    ]
    figures = [_figures(record) for record in records]
    columns = dict.fromkeys([*_expected_columns(experiment, records), *(name for own in figures for name in own)])
    labels = row_labels(records)
    outcomes = [(own.model_path, own.failure.error if own.failure else None, labels[own.trial.row]) for own in records]
    parts = [
        pd.DataFrame(identities, columns=["id", "model", "variant", "dataset", "seed", "status"]),
        pd.DataFrame([record.trial.point for record in records]),
        pd.DataFrame(figures, columns=list(columns), dtype=float),
        pd.DataFrame(outcomes, columns=["model_path", "error", "label"]),
    ]
    if any(record.trial.seed is None for record in records):  # an ensemble's, which would make the others floats
        parts[0]["seed"] = pd.array([record.trial.seed for record in records], dtype="Int64")
    return pd.concat(parts, axis="columns")


def _figures(record: TrialRecord) -> dict[str, Any]:
    splits = [*record.scored_splits, *(TESTS + name for name in record.tests)]
    return {
        _column(split, metric): value
        for split in splits
        for metric, value in record.metrics(split).items()
        if value is None or isinstance(value, int | float)
    }


def _expected_columns(experiment: Experiment, records: Sequence[TrialRecord]) -> list[str]:
    """These are there even if no trial has finished, so that code which reads them goes on working."""
    preferred = task_named(experiment.task).primary_metric.preferred
    splits = [preferred] if preferred and any(record.metrics(preferred) for record in records) else []
    splits.append(experiment.primary_metric.splits[0])
    splits += [split for data in experiment.datasets.values() for split in data.sizes if split != "train"]
    splits += [TESTS + name for data in experiment.tests.values() for name in data.sizes]
    metrics = task_named(experiment.task).scorer().metric_names
    return [_column(split, metric) for split in splits for metric in metrics]


def _column(split: str, metric: str) -> str:
    """A further test set may have any name, so its columns are set apart by dots."""
    return f"{split}.{metric}" if split.startswith(TESTS) else f"{split}_{metric}"

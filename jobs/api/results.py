"""Gives an experiment's trials, tables and predictions as DataFrames, for `sentlab.run` and `sentlab.results`."""

import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from corpora.errors import InputError
from jobs.api.values import as_name, find_storage
from jobs.models.lookup import find_experiment
from jobs.registry import task_of
from jobs.report.page import report_tables
from jobs.report.table import Cell, Number, Table
from jobs.results.best import best_by_dataset
from jobs.results.damage import how_to_train_again, with_checked_models
from jobs.results.reporter import reporter_of
from jobs.results.results import judged_splits, metric_table, row_labels
from jobs.spec.schema import suggestion
from jobs.startup import explaining_os_errors
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.records import TESTS, TrialRecord
from jobs.store.tables import UnreadableTable, read_table, split_file

_Row = dict[str, Any]

_MOST_LISTED = 20
_USERS_LINE = 3  # calls up the stack from `predictions_with_texts`


class Results:
    """An experiment's trials, as the storage had them when this was made."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._records = experiment.records()

    def __repr__(self) -> str:
        counts = self.trials["status"].value_counts()
        return f"<Results of {self.name}: {', '.join(f'{count} {status}' for status, count in counts.items())}>"

    @property
    def name(self) -> str:
        return self._experiment.name

    @property
    def report(self) -> str:
        """Returns the path or URI of report.html."""
        return str(self._experiment.folder / "report.html")

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Returns a row for each trial. Variants with the same settings share a trial, and have a row each."""
        return trial_table(self._experiment, self._records)

    @cached_property
    def best(self) -> pd.DataFrame:
        """Returns the row of `trials` for each data set's best trial, as results.json has it."""

        def best_ids(records: Sequence[TrialRecord]) -> Iterable[str]:
            return [best.trial for best in best_by_dataset(self._experiment, records).values()]

        records = with_checked_models(self._experiment, self._records, best_ids)
        keys = [(own.trial.dataset, own.trial.model, own.trial.variant, own.trial.id) for own in records]
        places = [
            keys.index((dataset, best.model, best.variant, best.trial))
            for dataset, best in best_by_dataset(self._experiment, records).items()
        ]
        return trial_table(self._experiment, records).iloc[places]

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Returns every table of the report, by the name of its files."""
        return {table.name: data_frame(table) for table in report_tables([(self._experiment, self._records)])}

    def predictions(self, trial_id: str, split: str = "test") -> pd.DataFrame:
        """Returns a row for each document or pair, with its texts. `split` may also be an extra test set."""
        ids = list(dict.fromkeys(record.trial.id for record in self._records))
        if not isinstance(trial_id, str) or trial_id not in ids:
            more = f" and {len(ids) - _MOST_LISTED} more in trials.id" if len(ids) > _MOST_LISTED else ""
            raise InputError(
                f"{self.name} has no trial {trial_id!r:.80}. "
                f"It has {', '.join(ids[:_MOST_LISTED])}{more}.{suggestion(str(trial_id), ids)}"
            )
        records = [record for record in self._records if record.trial.id == trial_id]
        return predictions_with_texts(self._experiment, records, split)


def open_results(name: Any, storage: Any) -> Results:
    with explaining_os_errors():
        return Results(find_experiment(as_name(name), find_storage(storage)))


def data_frame(table: Table) -> pd.DataFrame:
    """A column of numbers holds nothing else. Its deviations and any words get columns of their own."""
    columns = []
    for place, heading in enumerate(table.flat_header):
        cells = [row[place] for row in table.rows]
        if table.header[place] in table.numerals:
            cells = list(map(_as_number, cells))
        elif any(cells) and not any(isinstance(cell, Number) for cell in cells):
            columns.append(pd.Series([cell or None for cell in cells], name=heading))
            continue
        numbers = [cell if isinstance(cell, Number) else None for cell in cells]
        columns.append(pd.Series([one and one.value for one in numbers], name=heading, dtype=float))
        if any(one and one.sd is not None for one in numbers):
            columns.append(pd.Series([one and one.sd for one in numbers], name=f"{heading} sd", dtype=float))
        if any(words := [cell if cell and isinstance(cell, str) else None for cell in cells]):
            columns.append(pd.Series(words, name=f"{heading} note"))
    frame = pd.concat(columns, axis="columns")
    frame.attrs = {"title": table.title, "notes": list(table.notes)}
    return frame


def _as_number(cell: Cell) -> Cell:
    try:
        return Number(float(cell), 0) if isinstance(cell, str) else cell
    except ValueError:
        return cell


def trial_table(experiment: Experiment, records: Sequence[TrialRecord]) -> pd.DataFrame:
    identities = [
        (own.trial.id, own.trial.model, own.trial.variant, own.trial.dataset, own.trial.seed, own.status)
        for own in records
    ]
    metrics = [_metrics(record) for record in records]
    columns = dict.fromkeys([*_expected_columns(experiment, records), *(name for one in metrics for name in one)])
    labels = row_labels(records)
    outcomes = [(own.model_path, own.failure.error if own.failure else None, labels[own.trial.row]) for own in records]
    parts = [
        pd.DataFrame(identities, columns=["id", "model", "variant", "dataset", "seed", "status"]),
        pd.DataFrame([record.trial.point for record in records]),
        pd.DataFrame(metrics, columns=list(columns), dtype=float),
        pd.DataFrame(outcomes, columns=["model_path", "error", "label"]),
    ]
    if any(record.trial.seed is None for record in records):  # an ensemble's, which would make the others floats
        parts[0]["seed"] = pd.array([record.trial.seed for record in records], dtype="Int64")
    return pd.concat(parts, axis="columns")


def _metrics(record: TrialRecord) -> dict[str, float | None]:
    splits = judged_splits(record)
    return {_column(row.split, row.metric): row.value for row in metric_table([record]) if row.split in splits}


def _expected_columns(experiment: Experiment, records: Sequence[TrialRecord]) -> list[str]:
    """These are there even if no trial has finished, so that code which reads them goes on working."""
    task = task_of(experiment)
    preferred = task.primary_metric.preferred
    splits = [preferred] if preferred and any(record.metrics_on(preferred) for record in records) else []
    splits.append(experiment.primary_metric.splits[0])
    splits += [split for data in experiment.datasets.values() for split in data.sizes if split != "train"]
    splits += [TESTS + name for data in experiment.tests.values() for name in data.sizes]
    metrics = reporter_of(task).metric_names
    return [_column(split, metric) for split in splits for metric in metrics]


def _column(split: str, metric: str) -> str:
    """An extra test set may have any name, so its columns are set apart by dots."""
    return f"{split}.{metric}" if split.startswith(TESTS) else f"{split}_{metric}"


def predictions_with_texts(experiment: Experiment, records: Sequence[TrialRecord], name: str) -> pd.DataFrame:
    """`records` are those of one trial, which may stand under several variants or data sets."""
    record, split = _chosen(experiment, records, name)
    is_scoring = split.startswith(TESTS)
    advice = (
        "Running the experiment scores it again." if is_scoring else how_to_train_again(experiment, record.trial.id)
    )
    predictions = _rows(record.predictions(split), advice)
    file = _items_file(experiment, record, split)
    items = _rows(file, "Running the experiment writes it again.")
    columns = [column for column in items[0] if column not in predictions[0]]
    if "row" in predictions[0]:  # then no id is in doubt
        items = [items[row["row"]] for row in predictions]
    texts = _matched([row["id"] for row in predictions], items, columns)
    if texts is None:
        raise InputError(f"The predictions in {record.predictions(split)} are not about the items in {file}.")
    if unknown := texts.count(None):
        warnings.warn(
            f"{unknown} of {len(texts)} rows have no texts: {name} is a part of the training data, "
            "in which their ids stand for several items. Give each item an id of its own.",
            stacklevel=_USERS_LINE,
        )
    rows = [
        {"id": row["id"], **(own or dict.fromkeys(columns)), **row} for row, own in zip(predictions, texts, strict=True)
    ]
    return pd.DataFrame(rows)


def _chosen(experiment: Experiment, records: Sequence[TrialRecord], name: str) -> tuple[TrialRecord, str]:
    first = records[0]
    if not first.result:
        raise InputError(f"The trial {first.trial.id} has no predictions, as its status is {first.status}.")
    held_out = [split for split in experiment.datasets[first.trial.dataset].sizes if split != "train"]
    own = list(dict.fromkeys([*first.scored_splits, *held_out]))
    if name in own:
        return first, name
    test = str(name).removeprefix(TESTS)
    tested = {record.predictions(TESTS + test): record for record in records if record.tests.get(test)}
    if len(tested) > 1:
        raise InputError(
            f"The trial {first.trial.id} serves several data sets, whose test sets {test} differ. "
            f'Choose one, as in sentlab.results("{experiment.name}/{first.trial.dataset}").'
        )
    if tested:
        return next(iter(tested.values())), TESTS + test
    tests = [key for record in records for key, result in record.tests.items() if result]
    choices = list(dict.fromkeys([*own, *(TESTS + key if key in own else key for key in tests)]))
    raise InputError(
        f"The trial {first.trial.id} has no predictions on {name!r:.80}. "
        f"It has them on {', '.join(choices)}.{suggestion(str(name), choices)}"
    )


def _items_file(experiment: Experiment, record: TrialRecord, split: str) -> Location:
    """A split that the data set lacks, such as `cv`, is drawn from training data that all variants share."""
    trial, storage = record.trial, experiment.storage
    if split.startswith(TESTS):
        return split_file(storage, experiment.test_sets(trial.dataset)[split.removeprefix(TESTS)])
    return split_file(storage, experiment.datasets[trial.dataset].fingerprint_of(split))


def _rows(file: Location, advice: str) -> list[_Row]:
    try:
        return read_table(file).to_pylist()
    except UnreadableTable as error:
        raise InputError(f"{error} {advice}") from error


def _matched(ids: Sequence[str], items: Sequence[_Row], columns: Sequence[str]) -> list[_Row | None] | None:
    """Returns the texts for each id, or None unless `ids` are those of all or some of the items, in their order.

    An id's item lies between its earliest and its latest possible place. If several do that differ, it gets None.
    """
    earliest = _first_places(ids, enumerate(item["id"] for item in items))
    if len(earliest) < len(ids):
        return None
    latest = _first_places(ids[::-1], ((place, items[place]["id"]) for place in reversed(range(len(items)))))[::-1]
    matched: list[_Row | None] = []
    for identifier, low, high in zip(ids, earliest, latest, strict=True):
        texts = {column: items[low][column] for column in columns}
        rivals = (items[place] for place in range(low + 1, high + 1) if items[place]["id"] == identifier)
        is_certain = all(rival[column] == texts[column] for rival in rivals for column in columns)
        matched.append(texts if is_certain else None)
    return matched


def _first_places(ids: Sequence[str], candidates: Iterable[tuple[int, str]]) -> list[int]:
    """Returns, for one id after another, the place of the next candidate that has it, for as long as there is one."""
    places: list[int] = []
    for place, identifier in candidates:
        if len(places) < len(ids) and identifier == ids[len(places)]:
            places.append(place)
    return places

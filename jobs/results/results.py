"""Gives trials' metrics as one long table, and their predictions, arranged by the rows and data sets of a report.

The Python API, results.json, the report and MLflow all take their numbers from here.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import pyarrow as pa

from jobs.registry import task_of
from jobs.results.best import chosen, standings, winners
from jobs.results.bootstrap import Groups
from jobs.results.reporter import Measure, reporter_of
from jobs.spec.search import point_label
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.records import TESTS, TrialRecord, by_row_and_dataset, finished, judged_alike, merit
from jobs.store.tables import DataRecord, UnreadableTable, item_rows, read_table, split_file
from jobs.store.trials import Trial, dotted, head_start, short_name

Outcome = tuple[Experiment, Sequence[TrialRecord]]
Seeds = dict[str, list[TrialRecord]]  # by row

_CUSTOM_DIGITS = 4


class MetricRow(NamedTuple):
    trial: Trial
    split: str  # a split, an extra test set or another section of a result; empty for a number of the whole trial
    metric: str  # the keys of a nested one are joined by _
    value: float | None


def metric_table(records: Iterable[TrialRecord]) -> list[MetricRow]:
    """Returns a row for each number in the trials' results. A trial's scored splits come first."""
    rows = []
    for record in records:
        sections = {split: record.metrics_on(split) for split in judged_splits(record)}
        sections |= {key: value for key, value in record.metrics.items() if isinstance(value, Mapping)}
        sections[""] = {key: value for key, value in record.metrics.items() if key not in sections}
        rows += [
            MetricRow(record.trial, split, metric, value)
            for split, section in sections.items()
            for metric, value in dotted(section, "_").items()
            if value is None or isinstance(value, int | float)
        ]
    return rows


def judged_splits(record: TrialRecord) -> list[str]:
    """Returns the trial's scored splits, and then its extra test sets."""
    return [*record.scored_splits, *(TESTS + name for name in record.tests)]


class Results:
    """The trials of one task, from one experiment or several. A search is present by its best points alone.

    Its records have the report's names: a trial's `model` is its row's label, whatever its variant.
    """

    def __init__(self, outcomes: Sequence[Outcome], prefix: str = "") -> None:
        self.prefix = prefix  # for the file names that every task has, in a report on several tasks
        self.storage = outcomes[0][0].storage
        self.reporter = reporter_of(task_of(outcomes[0][0]))
        self.records: list[TrialRecord] = []
        self.datasets: dict[str, DataRecord] = {}
        self.published: dict[str, str | bool] = {}  # which published data each data set is, where that is known
        self.unreadable: set[str] = set()  # a sentence on each file that was wanted and can't be read
        self.references: set[str] = set()  # the rows that the others are compared with
        self.tests: dict[str, dict[str, str]] = {}  # by data set, the fingerprint of each extra test set
        self.variants: dict[str, str | None] = {}  # by row
        self.dataset_names: dict[str, dict[str, str]] = {}  # the report's, by experiment and then by the spec's
        self._outcomes = {f"{one[0].name}: " if len(outcomes) > 1 else "": one for one in outcomes}  # by labels' start
        self._groups: dict[str, Groups] = {}  # by fingerprint
        self._base_models: dict[str, str] = {}  # by row
        self._tables: dict[Location, pa.Table | None] = {}
        for owner, (experiment, records) in self._outcomes.items():
            self._add(experiment, records, owner)

        done = finished(self.records)
        self.models = list(dict.fromkeys(record.trial.model for record in done))
        self.rows = list(dict.fromkeys(one.trial.model for one in self.records if one.result or one.failure))
        self.experiments = list(dict.fromkeys(record.experiment for record in self.records))
        self._seeds = {name: _by_row(judged_alike(_on_dataset(done, name))) for name in self.datasets}
        self.scored = [name for name, seeds in self._seeds.items() if seeds]  # the data sets with a finished trial
        self.measures = self.reporter.measures(done)
        custom = (name for record in done for split in record.scored_splits for name in record.custom_metrics(split))
        self.custom_measures = [
            Measure(name, name, _CUSTOM_DIGITS, higher_is_better=False) for name in dict.fromkeys(custom)
        ]

    def _add(self, experiment: Experiment, records: Sequence[TrialRecord], owner: str) -> None:
        names = self.dataset_names[experiment.name] = _joined(
            self.datasets, experiment.datasets, experiment.name, lambda data: data.fingerprints
        )
        test_names = {
            name: _joined(self.tests.setdefault(names[name], {}), tests, experiment.name, str)
            for name in names
            if (tests := experiment.test_sets(name))
        }
        published = experiment.spec.get("published", True)
        for name in names:
            if (said := published.get(name, True) if isinstance(published, dict) else published) is not True:
                self.published.setdefault(names[name], said)
        labels = row_labels(records)
        for record in _standing_for_their_row(records):
            trial, label = record.trial, owner + labels[record.trial.row]
            self._base_models[label], self.variants[label] = trial.base_model, trial.variant
            if experiment.spec.get("reference") == (trial.variant or trial.model) and not trial.members:
                self.references.add(label)
            renamed = replace(trial, model=label, variant=None, dataset=names[trial.dataset])
            scorings = {test_names[trial.dataset][name]: result for name, result in record.tests.items()}
            self.records.append(replace(record, trial=renamed, tests=scorings))

    # Rows and their metrics

    def seeds(self, dataset: str) -> Seeds:
        """Returns the finished trials on a data set."""
        return self._seeds[dataset]

    def scored_on(self, dataset: str, split: str) -> Seeds:
        """Returns the rows of which every finished seed has metrics on the split."""
        rows = self.seeds(dataset).items()
        return {row: seeds for row, seeds in rows if all(record.metrics_on(split) for record in seeds)}

    def failed(self, dataset: str) -> Seeds:
        """Returns the trials of the rows that have failures on a data set, and no finished seed."""
        return {row: seeds for row, seeds in _by_row(_on_dataset(self.records, dataset)).items() if has_failed(seeds)}

    def values(self, row: str, dataset: str, split: str, metric: str) -> list[float]:
        """Returns the metric for each of the row's finished seeds that has a finite one."""
        return self._values.get((row, dataset, split, metric), [])

    @cached_property
    def _values(self) -> Mapping[tuple[str, str, str, str], list[float]]:
        values = defaultdict(list)
        for trial, split, metric, value in metric_table(finished(self.records)):
            if value is not None and math.isfinite(value):
                values[trial.model, trial.dataset, split, metric].append(value)
        return values

    def leader(self, dataset: str) -> TrialRecord:
        """Returns the best seed of the best row, by validation."""
        return max(max(self.seeds(dataset).values(), key=merit), key=lambda record: record.score)

    def pairs(self, rows: Sequence[str]) -> list[tuple[str, str]]:
        """Returns the comparisons among `rows`. With a reference, a row meets only that, in its own model if it can."""
        if not self.references:
            return list(combinations(rows, 2))
        references, pairs = [row for row in self._base_models if row in self.references], []
        for row in (row for row in rows if row not in self.references):
            alike = [other for other in references if self._base_models[other] == self._base_models[row]]
            pairs += [(row, reference) for reference in alike or references if reference in rows]
        return pairs

    def chosen_on(self, dataset: str, split: str) -> list[str]:
        """Returns the rows whose point or epoch was chosen on the split's items, under whatever name."""
        return [row for row in self.models if (row, self.fingerprint(dataset, split)) in self._choices]

    @cached_property
    def _choices(self) -> set[tuple[str, str]]:
        choices = set()
        for owner, (experiment, records) in self._outcomes.items():
            labels = row_labels(records)
            choices |= {(owner + labels[row], data) for row, data in _choosing_data(experiment, records)}
        return choices

    # Splits

    def extra_splits(self, dataset: str) -> list[str]:
        return [TESTS + name for name in self.tests.get(dataset, ())]

    def shown_splits(self, dataset: str) -> list[str]:
        """Returns the splits of the main table."""
        return [*self.reporter.main_splits(self, dataset), *self.extra_splits(dataset)]

    def all_splits(self, dataset: str) -> list[str]:
        records = (record for seeds in self.seeds(dataset).values() for record in seeds)
        scored = dict.fromkeys(split for record in records for split in record.scored_splits)
        return [*scored, *self.extra_splits(dataset)]

    def fingerprint(self, dataset: str, split: str) -> str:
        if split.startswith(TESTS):
            return self.tests[dataset][split.removeprefix(TESTS)]
        return self.datasets[dataset].fingerprint_of(split)

    def stem(self, dataset: str) -> str:
        return file_stem(dataset, list(self.datasets))

    def split_stem(self, dataset: str, split: str) -> str:
        if split.startswith(TESTS):
            return f"{self.stem(dataset)}-on-{file_stem(split.removeprefix(TESTS), list(self.tests[dataset]))}"
        return f"{self.stem(dataset)}-{split}"

    # Predictions and items. Each file is read once, and one that is missing or damaged gives None.

    def predictions(self, records: Sequence[TrialRecord], split: str) -> list[pa.Table] | None:
        """Returns a table for each of the trials that were scored on the split."""
        files = [record.predictions(split) for record in records if record.metrics_on(split)]
        if unread := [file for file in files if file not in self._tables]:
            with ThreadPoolExecutor(16) as readers:  # a bucket answers slowly, but many at once
                list(readers.map(self._read, unread))
        tables = [self._tables[file] for file in files]
        return None if any(table is None for table in tables) else tables

    def predictions_by_row(self, dataset: str, split: str) -> dict[str, list[pa.Table]]:
        """Returns each seed's predictions, for the rows of which all can be read."""
        rows = self.scored_on(dataset, split).items()
        return {row: tables for row, seeds in rows if (tables := self.predictions(seeds, split))}

    def texts(self, dataset: str, split: str) -> pa.Table | None:
        """Returns a split's items, in the order of its predictions. Those on the training data may lack some."""
        return self._read(split_file(self.storage, self.fingerprint(dataset, split)))

    def groups(self, dataset: str, split: str) -> Groups | None:
        fingerprint = self.fingerprint(dataset, split)
        if fingerprint not in self._groups and (texts := self.texts(dataset, split)) is not None:
            self._groups[fingerprint] = Groups.of_split(texts)
        return self._groups.get(fingerprint)

    def mixed_splits(self, data: DataRecord) -> dict[str, dict[str, int]]:
        """Returns each source's count of items, for the splits that the spec gives as lists."""
        counts = dict.fromkeys(self.reporter.folds, data.sources.get("train", {}))
        counts |= {split: sources for split, sources in data.sources.items() if split != "train"}
        return {split: sources for split, sources in counts.items() if sources}

    def by_source(self, predictions: pa.Table, counts: Mapping[str, int]) -> dict[str, dict[str, Any]]:
        """Returns the task's metrics on each source's predictions, with the count of `items`."""
        found, first, rows = {}, 0, item_rows(predictions)
        for source, count in counts.items():
            part = predictions.filter((first <= rows) & (rows < first + count))
            found[source] = {**(self.reporter.metrics_of(part) if len(part) else {}), "items": len(part)}
            first += count
        return found

    def _read(self, file: Location) -> pa.Table | None:
        if file not in self._tables:
            try:
                self._tables[file] = read_table(file)
            except UnreadableTable as error:
                self._tables[file] = None
                self.unreadable.add(str(error))
        return self._tables[file]

    # What a table or a plot says of the rows that it lacks

    def failed_labels(self, dataset: str) -> list[str]:
        return [f"{row}: {seed_count(seeds)}" for row, seeds in self.failed(dataset).items()]

    def left_out(self, dataset: str, splits: Sequence[str]) -> list[str]:
        """Returns a note on each row that has failed, and one on those whose predictions can't be read."""
        failed = [f"There are no figures on {dataset} for {label}." for label in self.failed_labels(dataset)]
        return [*failed, *self.unread(dataset, splits)]

    def unread(self, dataset: str, splits: Sequence[str]) -> list[str]:
        rows = [
            row
            for row, seeds in self.seeds(dataset).items()
            if any(self.predictions(seeds, split) is None for split in splits)
        ]
        return [f"Predictions on {dataset} can't be read, and are left out, for {', '.join(rows)}."] if rows else []


def _joined(
    known: dict[str, Any], new: Mapping[str, Any], experiment: str, content: Callable[[Any], Any]
) -> dict[str, str]:
    """Adds an experiment's data to `known`, and returns the report's name for each.

    Those of the same `content` are one, whatever each spec calls them.
    """
    unclaimed, names = dict(known), {}
    for name, data in new.items():
        if same := next((other for other in unclaimed if content(unclaimed[other]) == content(data)), None):
            del unclaimed[same]
        names[name] = same or (f"{name} ({experiment})" if name in known else name)
        known.setdefault(names[name], data)
    return names


def _on_dataset(records: Iterable[TrialRecord], dataset: str) -> list[TrialRecord]:
    return [record for record in records if record.trial.dataset == dataset]


def _by_row(records: Iterable[TrialRecord]) -> Seeds:
    return {row: seeds for (row, _), seeds in by_row_and_dataset(records).items()}


def _standing_for_their_row(records: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Returns the trials of each row's best point. Where a search has ended with none, its failed trials stand in."""
    best = {row: standing.point for row, standing in winners(records).items()}
    going_on = {record.trial.row for record in records if record.status == "unfinished"}

    def stands(record: TrialRecord) -> bool:
        row, point = record.trial.row, record.trial.point
        if point and row not in best:
            return bool(record.failure) and row not in going_on
        return point == best.get(row, {})

    return list(filter(stands, records))


def _choosing_data(experiment: Experiment, records: Sequence[TrialRecord]) -> Iterator[tuple[str, str]]:
    """Yields each row that is the best of several points or epochs, with the fingerprint of the data that chose it."""
    validation = experiment.primary_metric.splits[0]
    searched = {
        row for row, points in standings(records).items() if len({one.records[0].trial.id for one in points}) > 1
    }
    with_epochs = {record.trial.id for record in records if len(record.metrics.get("curve", ())) > 1}
    for trial in (record.trial for record in finished(chosen(records))):
        data = experiment.datasets[trial.dataset]
        chose_the_epoch = validation in data.sizes and any(one.id in with_epochs for one in trial.members or [trial])
        if trial.row in searched or chose_the_epoch:
            yield trial.row, data.fingerprint_of(validation)
        yield from ((trial.row, fingerprint) for fingerprint in experiment.spec.get("tuned_on", ()))


def row_names(records: Sequence[TrialRecord]) -> Mapping[str, str]:
    """Returns the shortest names that tell all rows apart. A variant's name always stays."""
    trials = {record.trial.row: record.trial for record in records}
    for name_of in (_shortest_label, lambda trial: trial.short_row):
        names = {row: name_of(trial) for row, trial in trials.items()}
        if len(set(names.values())) == len(names):
            return names
    return {row: row for row in trials}


def _shortest_label(trial: Trial) -> str:
    if not trial.variant:
        return short_name(trial.model)
    return f"{trial.variant} ensemble" if trial.members else trial.variant


def head_starts(records: Sequence[TrialRecord]) -> Mapping[str, str]:
    """Returns what ends each row's label if it had extra data or a trained model. A search goes by its best point."""
    best = _by_row_alone(chosen(records))
    return {row: head_start(best.get(row, trials)) for row, trials in _by_row_alone(records).items()}


def _by_row_alone(records: Iterable[TrialRecord]) -> dict[str, list[Trial]]:
    trials = defaultdict(list)
    for record in records:
        trials[record.trial.row].append(record.trial)
    return trials


def row_labels(records: Sequence[TrialRecord]) -> Mapping[str, str]:
    endings = head_starts(records)
    return {row: name + endings[row] for row, name in row_names(records).items()}


def has_failed(seeds: Sequence[TrialRecord]) -> bool:
    return any(record.failure for record in seeds) and not finished(seeds)


def seed_count(seeds: Sequence[TrialRecord]) -> str:
    if seeds and all(record.failure for record in seeds):
        points = {point_label(record.trial.point) for record in seeds}
        return f"failed, 0 of {len(points)} points" if len(points) > 1 else f"failed, 0 of {len(seeds)}"
    done = len(finished(seeds))
    if done and (members := seeds[0].trial.members):
        return f"{len(members)} joined"
    return f"{done} of {len(seeds)}" if done < len(seeds) else str(done)


def split_heading(dataset: str, split: str) -> str:
    return f"{dataset} → {split.removeprefix(TESTS)}" if split.startswith(TESTS) else f"{dataset} {split}"


def runs_name(seeds: Sequence[TrialRecord], *, on_folds: bool = False) -> str:
    """Names one system's seeds for the bootstrap. A seed makes the folds, so there all systems' seeds go together."""
    system = "folds" if on_folds else f"{seeds[0].trial.model} {seeds[0].trial.point or None}"
    return f"{system} {[record.trial.seed for record in seeds]}"


def file_stem(name: str, among: Sequence[str]) -> str:
    """Returns the name if it is safe in a LaTeX label and on any file system, and otherwise its place in the list."""
    alike = [other for other in among if other.lower() == name.lower()]
    is_safe = re.fullmatch(r"[A-Za-z][\w-]{0,60}", name, re.ASCII) and len(alike) == 1
    return name if is_safe else str(among.index(name) + 1)

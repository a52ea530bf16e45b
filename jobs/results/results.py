"""The trials of one task that a report covers, from one experiment or several, and the files that they left."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from jobs.results.best import chosen, standings, winners
from jobs.results.bootstrap import Groups
from jobs.spec.search import point_label
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.records import TESTS, TrialRecord, by_row_and_dataset, finished, judged_alike, merit
from jobs.store.tables import DataRecord, UnreadableTable, item_rows, read_table, split_file
from jobs.store.trials import Trial, head_start, short_name

if TYPE_CHECKING:
    from jobs.report.reporter import Reporter

BySource = dict[str, dict[str, Any]]
Outcome = tuple[Experiment, Sequence[TrialRecord]]


class Results:
    """Records here have the report's names: `model` is the row's, whatever its variant.

    A search is present by its best points alone.
    """

    def __init__(self, outcomes: Sequence[Outcome], prefix: str = "") -> None:
        self.prefix = prefix  # for the file names that every task has, in a report on several tasks
        self.storage = outcomes[0][0].storage
        self.records: list[TrialRecord] = []
        self.datasets: dict[str, DataRecord] = {}
        self.published: dict[str, str | bool] = {}  # which published data each data set is, where that is known
        self.unreadable: set[str] = set()  # a sentence on each file that was wanted and can't be read
        self.references: set[str] = set()  # the rows that the others are compared with
        self.tests: dict[str, dict[str, str]] = {}  # by data set, the fingerprint of each further test set
        self.variants: dict[str, str | None] = {}  # by row
        self.dataset_names: dict[str, dict[str, str]] = {}  # the report's, by experiment and then by its own
        self._chosen_on: dict[str, set[str]] = defaultdict(set)  # by row, the fingerprints of the data that chose it
        self._groups: dict[str, Groups] = {}  # by fingerprint
        self._given_models: dict[str, str] = {}
        self._tables: dict[Location, pa.Table | None] = {}
        for experiment, records in outcomes:
            names = self.dataset_names[experiment.name] = self._add_datasets(experiment)
            test_names = {name: self._add_tests(experiment, name, names[name]) for name in names}
            owner = f"{experiment.name}: " if len(outcomes) > 1 else ""
            labels, reference = row_labels(records), experiment.spec.get("reference")
            for row, fingerprint in _choosing_data(experiment, records):
                self._chosen_on[owner + labels[row]].add(fingerprint)
            for record in _with_failed_searches(records):
                trial, label = record.trial, owner + labels[record.trial.row]
                self._given_models[label], self.variants[label] = trial.base_model, trial.variant
                if reference == (trial.variant or trial.model) and not trial.members:
                    self.references.add(label)
                own = replace(trial, model=label, variant=None, dataset=names[trial.dataset])
                tests = {test_names[trial.dataset][name]: result for name, result in record.tests.items()}
                self.records.append(replace(record, trial=own, tests=tests))

    def _add_datasets(self, experiment: Experiment) -> dict[str, str]:
        """Returns the report's name for each. Those with the same contents are one, whatever each spec calls them."""
        unclaimed, names = dict(self.datasets), {}
        for name, data in experiment.datasets.items():
            if same := next((label for label in unclaimed if unclaimed[label].fingerprints == data.fingerprints), None):
                del unclaimed[same]
            names[name] = same or (f"{name} ({experiment.name})" if name in self.datasets else name)
            self.datasets.setdefault(names[name], data)
            said = experiment.spec.get("published", True)
            if (said := said.get(name, True) if isinstance(said, dict) else said) is not True:
                self.published.setdefault(names[name], said)
        return names

    def _add_tests(self, experiment: Experiment, dataset: str, label: str) -> dict[str, str]:
        """Returns the report's name for each further test set of a data set, which the report calls `label`."""
        unclaimed, names = dict(self.tests.get(label, {})), {}
        for name, fingerprint in experiment.test_sets(dataset).items():
            known = self.tests.setdefault(label, {})
            if same := next((other for other in unclaimed if unclaimed[other] == fingerprint), None):
                del unclaimed[same]
            names[name] = same or (f"{name} ({experiment.name})" if name in known else name)
            known[names[name]] = fingerprint
        return names

    def seeds(self, dataset: str) -> dict[str, list[TrialRecord]]:
        """The finished trials on a data set, by model."""
        own = judged_alike(record for record in finished(self.records) if record.trial.dataset == dataset)
        return {model: seeds for (model, _), seeds in by_row_and_dataset(own).items()}

    def failed(self, dataset: str) -> dict[str, list[TrialRecord]]:
        """The trials of the rows that have failures on a data set, and no finished seed."""
        rows = by_row_and_dataset(record for record in self.records if record.trial.dataset == dataset)
        return {model: seeds for (model, _), seeds in rows.items() if has_failed(seeds)}

    def failed_labels(self, dataset: str) -> list[str]:
        """Those rows, for a table that has no column of seeds."""
        return [f"{model}: {seed_count(seeds)}" for model, seeds in self.failed(dataset).items()]

    @property
    def rows(self) -> list[str]:
        """Those of a table: the models, and the rows that have only failed."""
        return list(dict.fromkeys(record.trial.model for record in self.records if record.result or record.failure))

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(record.trial.model for record in finished(self.records)))

    @property
    def experiments(self) -> list[str]:
        return list(dict.fromkeys(record.experiment for record in self.records))

    @property
    def scored(self) -> list[str]:
        """The data sets that have a finished trial."""
        return [dataset for dataset in self.datasets if self.seeds(dataset)]

    def pairs(self, rows: Sequence[str]) -> list[tuple[str, str]]:
        """The comparisons among `rows`. With a reference, each row meets only that: in the same model, if it can."""
        if not self.references:
            return list(combinations(rows, 2))
        references, pairs = [row for row in self._given_models if row in self.references], []
        for row in (row for row in rows if row not in self.references):
            alike = [other for other in references if self._given_models[other] == self._given_models[row]]
            pairs += [(row, reference) for reference in alike or references if reference in rows]
        return pairs

    def chosen_on(self, dataset: str, split: str) -> list[str]:
        """The rows whose point or epoch was chosen on the split's items, under whatever name."""
        return [row for row in self.models if self.fingerprint(dataset, split) in self._chosen_on[row]]

    def groups(self, dataset: str, split: str) -> Groups | None:
        """None if the split's items can't be read."""
        fingerprint = self.fingerprint(dataset, split)
        if fingerprint not in self._groups and (texts := self.texts(dataset, split)) is not None:
            self._groups[fingerprint] = Groups.of_split(texts)
        return self._groups.get(fingerprint)

    def fingerprint(self, dataset: str, split: str) -> str:
        if split.startswith(TESTS):
            return self.tests[dataset][split.removeprefix(TESTS)]
        return self.datasets[dataset].fingerprint_of(split)

    def split(self, dataset: str) -> str:
        """The held-out split to show: dev stands in where there is no test."""
        return "test" if "test" in self.datasets[dataset].sizes else "dev"

    def extra_splits(self, dataset: str) -> list[str]:
        """The further test sets, as splits."""
        return [TESTS + name for name in self.tests.get(dataset, ())]

    def scored_on(self, dataset: str, split: str) -> dict[str, list[TrialRecord]]:
        """The rows of which every finished seed has figures on the split."""
        rows = self.seeds(dataset).items()
        return {row: seeds for row, seeds in rows if all(record.metrics_on(split) for record in seeds)}

    def left_out(self, dataset: str, splits: Sequence[str]) -> list[str]:
        """Notes for a figure, or a table without a row for each model: whom it lacks, and why."""
        failed = [f"There are no figures on {dataset} for {label}." for label in self.failed_labels(dataset)]
        return [*failed, *self.unread(dataset, splits)]

    def unread(self, dataset: str, splits: Sequence[str]) -> list[str]:
        """A note for a table that lacks some models, as their predictions can't be read."""
        models = [
            model
            for model, seeds in self.seeds(dataset).items()
            if any(self.predictions(seeds, split) is None for split in splits)
        ]
        return [f"Predictions on {dataset} can't be read, and are left out, for {', '.join(models)}."] if models else []

    def leader(self, dataset: str) -> TrialRecord:
        """The best seed of the best model, by validation."""
        return max(max(self.seeds(dataset).values(), key=merit), key=lambda record: record.score)

    def stem(self, dataset: str) -> str:
        return file_stem(dataset, list(self.datasets))

    def split_stem(self, dataset: str, split: str) -> str:
        if split.startswith(TESTS):
            return f"{self.stem(dataset)}-on-{file_stem(split.removeprefix(TESTS), list(self.tests[dataset]))}"
        return f"{self.stem(dataset)}-{split}"

    def predictions(self, records: Sequence[TrialRecord], split: str) -> list[pa.Table] | None:
        """Of those that were scored on the split. None if a file is gone or damaged."""
        files = [record.predictions(split) for record in records if record.metrics_on(split)]
        with ThreadPoolExecutor(16) as readers:
            list(readers.map(self._read, [file for file in files if file not in self._tables]))
        tables = [self._tables[file] for file in files]
        return None if any(table is None for table in tables) else tables

    def texts(self, dataset: str, split: str) -> pa.Table | None:
        """A split's items, in the order of its predictions. Those on the training data may lack some."""
        return self._read(split_file(self.storage, self.fingerprint(dataset, split)))

    def _read(self, file: Location) -> pa.Table | None:
        if file not in self._tables:
            try:
                self._tables[file] = read_table(file)
            except UnreadableTable as error:
                self._tables[file] = None
                self.unreadable.add(str(error))
        return self._tables[file]


def _choosing_data(experiment: Experiment, records: Sequence[TrialRecord]) -> Iterator[tuple[str, str]]:
    """Each row that is the best of several points or epochs, with the fingerprint of the data on which it is."""
    validation = experiment.primary_metric.splits[0]
    searched = {
        row for row, points in standings(records).items() if len({own.records[0].trial.id for own in points}) > 1
    }
    with_epochs = {record.trial.id for record in records if len(record.metrics.get("curve", ())) > 1}
    for trial in (record.trial for record in finished(chosen(records))):
        data = experiment.datasets[trial.dataset]
        chose_the_epoch = validation in data.sizes and any(own.id in with_epochs for own in trial.members or [trial])
        if trial.row in searched or chose_the_epoch:
            yield trial.row, data.fingerprint_of(validation)
        yield from ((trial.row, fingerprint) for fingerprint in experiment.spec.get("tuned_on", ()))


def split_heading(dataset: str, split: str) -> str:
    return f"{dataset} → {split.removeprefix(TESTS)}" if split.startswith(TESTS) else f"{dataset} {split}"


def runs_name(seeds: Sequence[TrialRecord], *, on_folds: bool = False) -> str:
    """Names one system's seeds for the bootstrap. A seed makes the folds, so there all systems' seeds go together."""
    system = "folds" if on_folds else f"{seeds[0].trial.model} {seeds[0].trial.point or None}"
    return f"{system} {[record.trial.seed for record in seeds]}"


def row_names(records: Sequence[TrialRecord]) -> Mapping[str, str]:
    """By row: the shortest names that tell all apart. A variant's name always stays."""
    trials = {record.trial.row: record.trial for record in records}
    for name_of in (_shortest_label, lambda own: own.short_row):
        names = {row: name_of(trial) for row, trial in trials.items()}
        if len(set(names.values())) == len(names):
            return names
    return {row: row for row in trials}


def head_starts(records: Sequence[TrialRecord]) -> Mapping[str, str]:
    """By row. In a search, that of the best point, if there is one."""
    trials, best = defaultdict(list), defaultdict(list)
    for record in records:
        trials[record.trial.row].append(record.trial)
    for record in chosen(records):
        best[record.trial.row].append(record.trial)
    return {row: head_start(best[row] or own) for row, own in trials.items()}


def row_labels(records: Sequence[TrialRecord]) -> Mapping[str, str]:
    """By row: its name, and whether it had extra data or a trained model to start from."""
    endings = head_starts(records)
    return {row: name + endings[row] for row, name in row_names(records).items()}


def _with_failed_searches(records: Sequence[TrialRecord]) -> list[TrialRecord]:
    """The trials that stand for their row. Where a search has ended with no best point, its failed trials do."""
    best = {row: standing.point for row, standing in winners(records).items()}
    going_on = {record.trial.row for record in records if record.status == "unfinished"}

    def stands(record: TrialRecord) -> bool:
        row, point = record.trial.row, record.trial.point
        if point and row not in best:
            return bool(record.failure) and row not in going_on
        return point == best.get(row, {})

    return list(filter(stands, records))


def _shortest_label(trial: Trial) -> str:
    if not trial.variant:
        return short_name(trial.model)
    return f"{trial.variant} ensemble" if trial.members else trial.variant


def with_short_names(records: Sequence[TrialRecord]) -> list[TrialRecord]:
    """The trials that stand for their row, with its label as their model."""
    labels = row_labels(records)
    return [
        replace(own, trial=replace(own.trial, model=labels[own.trial.row], variant=None))
        for own in _with_failed_searches(records)
    ]


def file_stem(name: str, among: Sequence[str]) -> str:
    """The name if it is safe in a file name and a LaTeX label, on any file system. Otherwise its place in the list."""
    alike = [other for other in among if other.lower() == name.lower()]
    is_safe = re.fullmatch(r"[A-Za-z][\w-]{0,60}", name, re.ASCII) and len(alike) == 1
    return name if is_safe else str(among.index(name) + 1)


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


def source_metrics(record: TrialRecord, data: DataRecord, reporter: "Reporter") -> dict[str, BySource]:
    """By split and then by source: the task's metrics, and the count of `items`. `data` is the trial's data set.

    A split that is not a list, or has no labels or unreadable predictions is left out.
    """
    found = {}
    for split, counts in mixed_splits(data, reporter).items():
        if record.metrics_on(split):
            try:
                found[split] = by_source(read_table(record.predictions(split)), counts, reporter)
            except UnreadableTable:
                continue
    return found


def mixed_splits(data: DataRecord, reporter: "Reporter") -> dict[str, dict[str, int]]:
    counts = dict.fromkeys(reporter.folds, data.sources.get("train", {}))
    counts |= {split: own for split, own in data.sources.items() if split != "train"}
    return {split: own for split, own in counts.items() if own}


def by_source(predictions: pa.Table, counts: Mapping[str, int], reporter: "Reporter") -> BySource:
    found, first, rows = {}, 0, item_rows(predictions)
    for source, count in counts.items():
        own = predictions.filter((first <= rows) & (rows < first + count))
        found[source] = {**(reporter.metrics_of(own) if len(own) else {}), "items": len(own)}
        first += count
    return found

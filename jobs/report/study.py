"""The trials of one task that a report covers, from one experiment or several, and the files that they left."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from jobs.report.recognition import recognise
from jobs.report.stored_tables import Unreadable, predictions_file, read_table
from jobs.search.standings import chosen
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.records import finished, merit, score
from jobs.store.splits import split_file
from jobs.store.trials import Entry, short_name

Outcome = tuple[Experiment, Sequence[Entry]]


@dataclass
class Study:
    """Entries here name their model and data set as the report does. A search is present by its best points alone."""

    task: str
    storage: Location
    entries: list[Entry]
    datasets: dict[str, dict[str, Any]]
    unreadable: set[str] = field(default_factory=set)  # a sentence on each file that was wanted and can't be read
    _recognised: dict[str, str | None] = field(default_factory=dict)
    _tables: dict[Location, pa.Table | None] = field(default_factory=dict)

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> "Study":
        """Data sets are the same where their contents are, whatever each experiment calls them."""
        datasets: dict[str, dict[str, Any]] = {}
        entries = []
        for experiment, own in outcomes:
            names: dict[str, str] = {}
            for name, data in experiment.datasets.items():
                elsewhere = (label for label in datasets if datasets[label]["experiment"] != experiment.name)
                same = [label for label in elsewhere if datasets[label]["fingerprints"] == data["fingerprints"]]
                same = [label for label in same if label not in names.values()]
                names[name] = same[0] if same else f"{name} ({experiment.name})" if name in datasets else name
                datasets.setdefault(names[name], {**data, "name": name, "experiment": experiment.name})
                if (said := _said_to_be(experiment, name)) is not True:
                    datasets[names[name]].setdefault("published", said)
            models = model_labels(own)
            prefix = f"{experiment.name}: " if len(outcomes) > 1 else ""
            entries += [
                {
                    **entry,
                    "experiment": experiment.name,
                    "given_model": entry["model"],
                    "model": prefix + models[entry["model"]],
                    "dataset": names[entry["dataset"]],
                }
                for entry in chosen(own)
            ]
        return cls(outcomes[0][0].task, outcomes[0][0].storage, entries, datasets)

    def seeds(self, dataset: str) -> dict[str, list[Entry]]:
        """The finished trials on a data set, by model."""
        by_model = defaultdict(list)
        for entry in finished(self.entries):
            if entry["dataset"] == dataset:
                by_model[entry["model"]].append(entry)
        return dict(by_model)

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(entry["model"] for entry in finished(self.entries)))

    @property
    def scored(self) -> list[str]:
        """The data sets that have a finished trial."""
        return [dataset for dataset in self.datasets if self.seeds(dataset)]

    def split(self, dataset: str) -> str:
        """The split that an ordering report shows: dev stands in where there is no test."""
        return "test" if "test" in self.datasets[dataset]["sizes"] else "dev"

    def published_data(self, dataset: str) -> str | None:
        """Which of the papers' data sets this is, by the spec or else by the content that their figures are from."""
        data, split = self.datasets[dataset], "test" if self.task == "ordering" else "train"
        if split not in data["sizes"]:
            return None
        if "published" in data:
            return data["published"] or None
        if dataset not in self._recognised:
            texts = self.texts(dataset, split)
            self._recognised[dataset] = None if texts is None else recognise(texts)
        return self._recognised[dataset]

    def left_out(self, dataset: str, splits: Sequence[str]) -> tuple[str, ...]:
        """A note for a table or figure that lacks some models, as their predictions can't be read."""
        models = [
            model
            for model, seeds in self.seeds(dataset).items()
            if any(self.predictions([entry for entry in seeds if entry.get(split)], split) is None for split in splits)
        ]
        return (f"Predictions on {dataset} can't be read, and are left out, for {', '.join(models)}.",) * bool(models)

    def leader(self, dataset: str) -> Entry:
        """The best seed of the best model, by validation."""
        return max(max(self.seeds(dataset).values(), key=merit), key=score)

    def stem(self, dataset: str) -> str:
        return file_stem(dataset, list(self.datasets))

    def predictions(self, entries: Sequence[Entry], split: str) -> list[pa.Table] | None:
        """None if a file is gone or damaged."""
        files = [predictions_file(entry, split) for entry in entries]
        with ThreadPoolExecutor(16) as readers:
            tables = list(readers.map(self._read, files))
        return None if any(table is None for table in tables) else tables

    def texts(self, dataset: str, split: str) -> pa.Table | None:
        """A split's documents or pairs, in the order of its predictions."""
        return self._read(split_file(self.storage, self.datasets[dataset]["fingerprints"][split]))

    def _read(self, file: Location) -> pa.Table | None:
        if file not in self._tables:
            try:
                self._tables[file] = read_table(file)
            except Unreadable as error:
                self._tables[file] = None
                self.unreadable.add(str(error))
        return self._tables[file]


def _said_to_be(experiment: Experiment, dataset: str) -> str | bool:
    """The spec's word on published rows. True leaves it to the content, as for a spec from before that key."""
    said = experiment.spec.get("published", True)
    return said.get(dataset, True) if isinstance(said, dict) else said


def runs_name(seeds: Sequence[Entry]) -> str:
    """Names one system's seeds for the bootstrap."""
    return f"{seeds[0]['model']} {seeds[0].get('point')} {[entry['seed'] for entry in seeds]}"


def model_labels(entries: Sequence[Entry]) -> Mapping[str, str]:
    """Models without their owner or folder, unless two would then look alike."""
    models = dict.fromkeys(entry["model"] for entry in entries)
    shorten = short_name if len(set(map(short_name, models))) == len(models) else str
    return {model: shorten(model) for model in models}


def file_stem(name: str, among: Sequence[str]) -> str:
    """The name if it is safe in a file name and a LaTeX label, on any file system. Otherwise its place in the list."""
    alike = [other for other in among if other.lower() == name.lower()]
    is_safe = re.fullmatch(r"[A-Za-z][\w-]{0,60}", name, re.ASCII) and len(alike) == 1
    return name if is_safe else str(among.index(name) + 1)

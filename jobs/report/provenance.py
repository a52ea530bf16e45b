"""Says where an experiment's numbers come from: its settings, models, code and hardware, and which data it used."""

import csv
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from corpora import Document, Pair
from corpora.splits import sample
from jobs.report.table import Table
from jobs.results.best import chosen
from jobs.results.results import Results
from jobs.spec.search import point_label
from jobs.store.experiment import Experiment
from jobs.store.records import TESTS, TrialRecord, finished
from jobs.store.trials import Trial, dotted, head_start

PathCell = Callable[[Sequence[TrialRecord]], str]  # gives the cell of a row's trials

GRAPHS, PRECISION = "CUDA graphs", "training precision"
GRAPHS_NOTE = "CUDA graphs shorten a training step on a GPU, so rows with and without them differ by more than method."

_Text = TypeVar("_Text", Document, Pair)
_KNOWN = 32  # marks of each kind that a known data set has
_PROBED = 16  # fewer, so that they are all known even if half of the data is gone


def provenance_tables(experiment: Experiment, records: Sequence[TrialRecord], prefix: str) -> list[Table]:
    """`prefix` starts each file's name."""
    trials = [record.trial for record in chosen(records)]
    settings = [(trial.row + head_start([trial]), text) for trial in trials if (text := _settings_text(trial))]
    data = [
        (name, split, size, data.fingerprints[split])
        for name, data in experiment.datasets.items()
        for split, size in data.sizes.items()
    ]
    data += [
        (name, TESTS + test, size, tests.fingerprints[test])
        for name, tests in experiment.tests.items()
        for test, size in tests.sizes.items()
    ]
    models = [(role, *model) for record in records for role, model in record.trial.pretrained.items()]
    code, machines = [], []
    machine_header: tuple[str, ...] = ("device", "hardware", "threads", "platform")
    if any(_asked_precision(record.trial) == "auto" for record in records):  # the hardware chose
        machine_header += ("precision",)
    for record in (record for record in finished(records) if not record.trial.is_answers):
        ran = record.environment
        libraries = ", ".join(f"{name} {version}" for name, version in ran.libraries.items())
        code.append((ran.sentlab, ran.commit, ran.source, ran.python, libraries))
        machines.append(
            (ran.device, ran.hardware, ran.threads, ran.platform, _precision_of(record))[: len(machine_header)]
        )
    tables = [
        _table(f"{prefix}settings", "Settings as resolved", ("model", "settings"), settings),
        _table(f"{prefix}data", "Data", ("data set", "split", "items", "content hash"), data),
        _table(f"{prefix}models", "Pretrained models", ("role", "model", "revision"), models),
        _table(f"{prefix}code", "Code", ("sentlab", "commit", "source hash", "Python", "libraries"), code),
        _table(f"{prefix}hardware", "Hardware", machine_header, machines),
    ]
    return [table for table in tables if table.rows]


def _precision_of(record: TrialRecord) -> str | None:
    """Returns that of training. A result that does not record it has the spec's, if any."""
    return record.metrics.get("precision") or _asked_precision(record.trial)


def _settings_text(trial: Trial) -> str:
    """How the model is made comes before how it is evaluated."""
    sections = sorted((name for name in trial.settings if name != "pretrained"), key=lambda name: name == "evaluate")
    return point_label(dotted({name: trial.settings[name] for name in sections}))


def _asked_precision(trial: Trial) -> str | None:
    return next((value for key, value in dotted(trial.settings).items() if key.endswith(".precision")), None)


def _table(name: str, title: str, header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> Table:
    distinct = dict.fromkeys(tuple("unknown" if cell is None else str(cell) for cell in row) for row in rows)
    return Table(title, header, tuple(distinct), len(header), name, numerals=("items", "threads"))


def path_columns(results: Results, records: Sequence[TrialRecord]) -> dict[str, PathCell]:
    """Returns the columns that say what sets these trials' times apart besides their methods: none for fp32 on CPUs."""
    by_id = {record.trial.id: record for record in results.records if record.result}

    def trained(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
        """An ensemble's time is that of its seeds."""
        return [by_id.get(seed.id, record) for record in trials for seed in record.trial.members or [record.trial]]

    def graphs(trials: Sequence[TrialRecord]) -> str:
        had = [record.metrics.get("forward_path") == "graphed" for record in trained(trials)]
        return "yes" if all(had) else f"{sum(had)} of {len(had)} trials" if any(had) else "no"

    def precisions(trials: Sequence[TrialRecord]) -> str:
        return ", ".join(sorted(set(filter(None, map(_precision_of, trained(trials))))))

    columns: dict[str, PathCell] = {}
    if any(record.environment.device == "cuda" for record in trained(records)):
        columns[GRAPHS] = graphs
    if precisions(records) not in ("", "fp32"):
        columns[PRECISION] = precisions
    return columns


def path_label(row: str, trials: Sequence[TrialRecord], columns: dict[str, PathCell]) -> str:
    """Returns the row's name with its cells in `columns`, for a legend, as a plot's file has no caption."""
    parts = []
    if GRAPHS in columns:
        had = columns[GRAPHS](trials)
        parts.append({"yes": GRAPHS, "no": f"no {GRAPHS}"}.get(had, f"{GRAPHS} in {had}"))
    if PRECISION in columns and (precisions := columns[PRECISION](trials)):
        parts.append(precisions)
    return f"{row} ({', '.join(parts)})" if parts else row


def published_data(results: Results, dataset: str, split: str, known: Path) -> str | None:
    """Returns which of a paper's data sets this is, by the spec or else by the content of the paper's split.

    `known` is a CSV file with hashes of a few items of each.
    """
    if split not in results.datasets[dataset].sizes:
        return None
    if dataset not in results.published:
        texts = results.texts(dataset, split)
        results.published[dataset] = texts is not None and (recognise(texts, known) or False)
    return str(results.published[dataset]) if results.published[dataset] else None


def recognise(texts: pa.Table, known: Path) -> str | None:
    """Returns the published data set that most of this stored split is from."""
    probes = _probes(texts, _PROBED)
    for name, marks in _known_marks(known).items():
        if any(2 * len(probe & marks) > len(probe) for probe in probes):
            return name
    return None


def marks_of(texts: pa.Table) -> list[str]:
    """Returns what `known_data.csv` lists for a split."""
    return sorted(set.union(*_probes(texts, _KNOWN)))


def _probes(texts: pa.Table, count: int) -> list[set[str]]:
    if "sentences" in texts.column_names:
        return _sampled_marks([Document("", tuple(one)) for one in texts["sentences"].to_pylist()], count)
    sides = zip(texts["text1"].to_pylist(), texts["text2"].to_pylist(), strict=True)
    return _sampled_marks([Pair("", first, second, None) for first, second in sides], count)


def _sampled_marks(items: Sequence[_Text], count: int) -> list[set[str]]:
    """Returns the lowest marks, which another tokenisation leaves alone, and those that any `limit` keeps."""
    return [set(sorted(set(map(_mark, items)))[:count]), set(map(_mark, sample(items, count)))]


def _mark(item: Document | Pair) -> str:
    """Hashes the letters alone, so that case, spacing and sentence boundaries play no part."""
    text = "".join(item.sentences) if isinstance(item, Document) else item.text1 + item.text2
    return hashlib.sha256(re.sub("[^a-z]", "", text.lower()).encode()).hexdigest()[:12]


@cache
def _known_marks(known: Path) -> Mapping[str, set[str]]:
    marks: dict[str, set[str]] = defaultdict(set)
    with known.open(newline="") as file:
        for row in csv.DictReader(file):
            marks[row["dataset"]].update(row["marks"].split())
    return marks

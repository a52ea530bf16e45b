"""Where an experiment's figures come from: data, pretrained models, code and hardware."""

from collections.abc import Iterable, Sequence

from jobs.report.table import Table
from jobs.results.best import chosen
from jobs.spec.search import point_label
from jobs.store.experiment import Experiment
from jobs.store.records import TESTS, TrialRecord, finished
from jobs.store.trials import Trial, dotted, head_start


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
    for record in finished(records):
        ran = record.environment
        libraries = ", ".join(f"{name} {version}" for name, version in ran.libraries.items())
        code.append((ran.sentlab, ran.commit, ran.source, ran.python, libraries))
        precision = precision_of(record)
        machines.append((ran.device, ran.hardware, ran.threads, ran.platform, precision)[: len(machine_header)])
    tables = [
        _table(f"{prefix}settings", "Settings as resolved", ("model", "settings"), settings),
        _table(f"{prefix}data", "Data", ("data set", "split", "items", "content hash"), data),
        _table(f"{prefix}models", "Pretrained models", ("role", "model", "revision"), models),
        _table(f"{prefix}code", "Code", ("sentlab", "commit", "source hash", "Python", "libraries"), code),
        _table(f"{prefix}hardware", "Hardware", machine_header, machines),
    ]
    return [table for table in tables if table.rows]


def precision_of(record: TrialRecord) -> str | None:
    """That of training. A result that does not record it has the spec's, if any."""
    return record.metrics.get("precision") or _asked_precision(record.trial)


def _settings_text(trial: Trial) -> str:
    """How the model is made comes before how it is evaluated."""
    sections = sorted((name for name in trial.settings if name != "pretrained"), key=lambda name: name == "evaluate")
    return point_label(dotted({name: trial.settings[name] for name in sections}))


def _asked_precision(trial: Trial) -> str | None:
    return next((value for key, value in dotted(trial.settings).items() if key.endswith(".precision")), None)


def _table(name: str, title: str, header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> Table:
    distinct = dict.fromkeys(tuple("unknown" if cell is None else str(cell) for cell in row) for row in rows)
    return Table(title, header, tuple(distinct), len(header), name)

"""Where an experiment's figures come from: data, pretrained models, code and hardware."""

from collections.abc import Iterable, Sequence

from jobs.report.table import Table
from jobs.results import Experiment, finished
from jobs.trials import Entry


def provenance_tables(experiment: Experiment, entries: Sequence[Entry], prefix: str) -> list[Table]:
    """`prefix` starts each file's name."""
    data = [
        (name, split, size, data["fingerprints"][split])
        for name, data in experiment.datasets.items()
        for split, size in data["sizes"].items()
    ]
    models = [
        (role, model["name"], model["revision"]) for entry in entries for role, model in entry["pretrained"].items()
    ]
    environments = [entry["environment"] for entry in finished(entries)]
    code = [
        (
            *(environment.get(key) for key in ("sentlab", "commit", "source", "python")),
            ", ".join(f"{name} {version}" for name, version in environment["libraries"].items()),
        )
        for environment in environments
    ]
    machine = ("device", "hardware", "threads", "platform")
    tables = [
        _table(f"{prefix}data", "Data", ("data set", "split", "items", "content hash"), data),
        _table(f"{prefix}models", "Pretrained models", ("role", "model", "revision"), models),
        _table(f"{prefix}code", "Code", ("sentlab", "commit", "source hash", "Python", "libraries"), code),
        _table(f"{prefix}hardware", "Hardware", machine, (map(found.get, machine) for found in environments)),
    ]
    return [table for table in tables if table.rows]


def _table(name: str, title: str, header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> Table:
    distinct = dict.fromkeys(tuple("unknown" if cell is None else str(cell) for cell in row) for row in rows)
    return Table(title, header, tuple(distinct), len(header), name)

"""Where an experiment's figures come from: data, pretrained models, code and hardware."""

from collections.abc import Iterable, Sequence

from jobs.report.table import Table
from jobs.search.standings import chosen
from jobs.spec.points import value_text
from jobs.store.experiment import Experiment
from jobs.store.records import finished
from jobs.store.trials import Entry, dotted

_SECTIONS = ("network", "train", "augment", "translation", "int8", "fp16", "cascade", "fine_tuning", "evaluate")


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
    settings = [
        (entry["model"], ", ".join(f"{name} {value_text(value)}" for name, value in dotted(own).items()))
        for entry in chosen(entries)
        if (own := {key: entry[key] for key in _SECTIONS if key in entry})
    ]
    machine: tuple[str, ...] = ("device", "hardware", "threads", "platform")
    if any(entry.get("train", {}).get("precision") == "auto" for entry in entries):  # the card chose
        machine += ("precision",)
    used = [{**entry["environment"], "precision": _precision(entry)} for entry in finished(entries)]
    tables = [
        _table(f"{prefix}settings", "Settings as resolved", ("model", "settings"), settings),
        _table(f"{prefix}data", "Data", ("data set", "split", "items", "content hash"), data),
        _table(f"{prefix}models", "Pretrained models", ("role", "model", "revision"), models),
        _table(f"{prefix}code", "Code", ("sentlab", "commit", "source hash", "Python", "libraries"), code),
        _table(f"{prefix}hardware", "Hardware", machine, (map(found.get, machine) for found in used)),
    ]
    return [table for table in tables if table.rows]


def _precision(entry: Entry) -> str | None:
    return entry.get("precision") or entry.get("train", {}).get("precision")


def _table(name: str, title: str, header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> Table:
    distinct = dict.fromkeys(tuple("unknown" if cell is None else str(cell) for cell in row) for row in rows)
    return Table(title, header, tuple(distinct), len(header), name)

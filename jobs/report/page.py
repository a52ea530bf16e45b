"""report.html: one file that needs nothing else."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import yaml

from jobs.report.remarks import remarks
from jobs.report.tables import Table, tables
from jobs.results import Entry, Experiment, finished


@dataclass(frozen=True)
class Section:
    """One experiment's part of a page."""

    experiment: Experiment
    entries: Sequence[Entry]
    figures: Mapping[str, bytes]  # SVG, by file name


def page(sections: Sequence[Section]) -> bytes:
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    parts = [
        {
            "name": section.experiment.name,
            "remarks": remarks(section.experiment, section.entries),
            "tables": tables(section.experiment.task, section.entries),
            "figures": {name: base64.b64encode(svg).decode() for name, svg in section.figures.items()},
            "provenance": [_data(section.experiment), _models(section.entries), _machines(section.entries)],
            "spec": yaml.safe_dump(section.experiment.spec, sort_keys=False, allow_unicode=True),
        }
        for section in sections
    ]
    return template.render(parts=parts).encode()


def _text_table(title: str, header: tuple[str, ...], rows: Sequence[Sequence[object]]) -> Table:
    return Table(title, header, tuple(dict.fromkeys(tuple(map(str, row)) for row in rows)), labels=len(header))


def _data(experiment: Experiment) -> Table:
    rows = [
        (
            name,
            ", ".join(f"{split} {size} ({data['fingerprints'][split][:8]})" for split, size in data["sizes"].items()),
            "; ".join(data["notes"]),
        )
        for name, data in experiment.datasets.items()
    ]
    return _text_table("Data", ("dataset", "sizes and content hashes", "notes"), rows)


def _models(entries: Sequence[Entry]) -> Table:
    rows = [
        (role, model["name"], model["revision"]) for entry in entries for role, model in entry["pretrained"].items()
    ]
    return _text_table("Pretrained models", ("role", "model", "revision"), rows)


def _machines(entries: Sequence[Entry]) -> Table:
    keys = ("commit", "source", "device", "threads", "platform")
    rows = [
        (
            *(entry["environment"][key] or "unknown" for key in keys),
            ", ".join(f"{name} {version}" for name, version in entry["environment"]["libraries"].items()),
        )
        for entry in finished(entries)
    ]
    return _text_table("Code and machines", (*keys, "libraries"), rows)

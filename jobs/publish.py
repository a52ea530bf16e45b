"""Rebuilds all that follows from the trials' files: results.json, the report and MLflow."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corpora.errors import InputError
from jobs.report.figures import figures
from jobs.report.page import Section, page
from jobs.results import Entry, Experiment
from jobs.storage import Location
from jobs.tracking.store import Store
from jobs.tracking.tracker import Tracker


@dataclass(frozen=True)
class Published:
    section: Section
    results: dict[str, Any]
    files: dict[str, bytes]  # by their path in the experiment's folder


def publish(experiment: Experiment, entries: Sequence[Entry]) -> Published:
    results = experiment.save_results(entries)
    section = Section(experiment, entries, figures(experiment, entries))
    files = {"report.html": page([section]), **{f"figures/{name}": svg for name, svg in section.figures.items()}}
    for name, content in files.items():
        (experiment.folder / name).write_bytes(content)
    for old in (experiment.folder / "figures").children():
        if old.name not in section.figures:
            old.remove()
    return Published(section, results, {**files, "results.json": (experiment.folder / "results.json").read_bytes()})


def track(published: Published, tracker: Tracker) -> None:
    with tempfile.TemporaryDirectory(prefix="sentlab-") as attachments:
        for name, content in published.files.items():
            (Location(attachments) / name).write_bytes(content)
        tracker.close(published.section.entries, Path(attachments))


def rebuild(storage: Location, names: Sequence[str], note: Callable[[str], None]) -> Location:
    """`sentlab report`. Returns the report: the experiment's own, or one over all those named."""
    experiments = [Experiment.load(storage, name) for name in dict.fromkeys(names)]
    sections = []
    for experiment in experiments:
        published = publish(experiment, experiment.entries())
        sections.append(published.section)
        try:
            track(published, Tracker(Store.of(storage), experiment, note))
        except InputError as error:
            note(f"{error} The report on {experiment.name} is written all the same.")
    if len(experiments) == 1:
        return experiments[0].folder / "report.html"
    joint = storage / "reports" / "+".join(experiment.name for experiment in experiments)[:200] / "report.html"
    joint.write_bytes(page(sections))
    return joint

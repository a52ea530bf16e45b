"""Rebuilds all that follows from the trials' files: results.json, the report and MLflow."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corpora.errors import InputError
from jobs.results.damage import checked, damaged_splits
from jobs.search.final_spec import FINAL_SPEC, final_spec
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.trials import Entry
from jobs.tracking.store import Store
from jobs.tracking.tracker import Tracker


@dataclass(frozen=True)
class Published:
    experiment: Experiment
    entries: Sequence[Entry]
    results: dict[str, Any]
    files: dict[str, bytes]  # by their path in the experiment's folder


def publish(experiment: Experiment, entries: Sequence[Entry]) -> Published:
    entries = checked(experiment, entries)
    results = experiment.save_results(entries)
    experiment.forget_earlier_plan(entries)
    from jobs.report.contents import report_files  # matplotlib takes a second, which a refused spec shouldn't wait

    files = report_files([(experiment, entries)])
    if spec := final_spec(experiment, entries):
        files[FINAL_SPEC] = spec
    else:
        (experiment.folder / FINAL_SPEC).remove()
    _replace(experiment.folder, files)
    files["results.json"] = (experiment.folder / "results.json").read_bytes()
    return Published(experiment, entries, results, files)


def _replace(folder: Location, files: Mapping[str, bytes]) -> None:
    """Also removes the tables and figures that the report no longer has, which would be taken for current."""
    for name, content in files.items():
        (folder / name).write_bytes(content)
    for kind in ("tables", "figures"):
        for old in (folder / kind).children():
            if f"{kind}/{old.name}" not in files and old.name.endswith((".md", ".tex", ".csv", ".svg", ".pdf")):
                old.remove()


def track(published: Published, tracker: Tracker) -> None:
    with tempfile.TemporaryDirectory(prefix="sentlab-") as attachments:
        for name, content in published.files.items():
            Path(attachments, name).parent.mkdir(exist_ok=True)
            Path(attachments, name).write_bytes(content)
        tracker.close(published.experiment, published.entries, Path(attachments))


def rebuild(storage: Location, names: Sequence[str], note: Callable[[str], None]) -> Location:
    """`sentlab report`. Returns the report: the experiment's own, or one over all those named."""
    experiments = [Experiment.load(storage, name) for name in dict.fromkeys(names)]
    outcomes = []
    for experiment in experiments:
        published = publish(experiment, experiment.entries())
        outcomes.append((experiment, published.entries))
        for damage in dict.fromkeys(text for entry in published.entries for text in entry.get("damage", ())):
            note(damage)
        for _, fault in damaged_splits(experiment):
            note(f"{fault} `sentlab run` writes it again.")
        try:
            track(published, Tracker(Store.of(storage), experiment, note))
        except InputError as error:
            note(f"{error} The report on {experiment.name} is written all the same.")
    if len(experiments) == 1:
        return experiments[0].folder / "report.html"
    from jobs.report.contents import report_files

    joint = storage / "reports" / "+".join(experiment.name for experiment in experiments)[:200]
    _replace(joint, report_files(outcomes))
    return joint / "report.html"

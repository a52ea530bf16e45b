"""Rebuilds all that follows from the trials' files: results.json, the report and MLflow."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from corpora.errors import InputError
from jobs.registry import task_of
from jobs.report import page
from jobs.results.damage import checked, damaged_splits
from jobs.results.files import FINAL_SPEC, final_spec, save_results
from jobs.results.plans import forget_earlier_plan, open_experiment
from jobs.store.experiment import RESULTS, Experiment
from jobs.store.location import Damaged, Location
from jobs.store.records import TrialRecord
from jobs.tracking.backend import TrackingBackend
from jobs.tracking.tracker import Tracker

_WRITTEN, _WRITTEN_FORMAT = "report-files.json", 1


@dataclass(frozen=True)
class Published:
    experiment: Experiment
    records: Sequence[TrialRecord]
    files: dict[str, bytes]  # by their path in the experiment's folder


def publish(
    experiment: Experiment, records: Sequence[TrialRecord], note: Callable[[str], None] = lambda _: None
) -> Published:
    records = checked(experiment, records)
    save_results(experiment, records)
    forget_earlier_plan(experiment, records)
    files = page.report_files([(experiment, records)])
    tunable = task_of(experiment).tunable(experiment.spec)
    if tunable and (spec := final_spec(experiment, records, tunable)):
        files[FINAL_SPEC] = spec
    _replace(experiment.folder, files, note)
    files[RESULTS] = (experiment.folder / RESULTS).read_bytes()
    return Published(experiment, records, files)


def _replace(folder: Location, files: Mapping[str, bytes], note: Callable[[str], None]) -> None:
    """Also removes the tables and plots that the report no longer has, which would be taken for current.

    Those are the files that are still as an earlier report wrote them. All others are the user's.
    """
    try:
        earlier = (folder / _WRITTEN).read_json(_WRITTEN_FORMAT)["sha256"]
    except (FileNotFoundError, Damaged):
        earlier = {}
    for name in dict.fromkeys([*files, FINAL_SPEC]) if earlier else ():
        if kept := _keep_edit(folder, name, earlier.get(name), files.get(name)):
            note(f"{folder / name} was edited, and the report replaces it. Your version is now {kept}.")
    if FINAL_SPEC not in files:
        (folder / FINAL_SPEC).remove()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    for kind in ("tables", "figures"):
        for old in (folder / kind).children():
            if (name := f"{kind}/{old.name}") not in files and name in earlier:
                with suppress(FileNotFoundError):  # another driver was first
                    if sha256(old.read_bytes()).hexdigest() == earlier[name]:
                        old.remove()
    digests = {name: sha256(content).hexdigest() for name, content in files.items()}
    (folder / _WRITTEN).write_json({"sha256": digests}, _WRITTEN_FORMAT)


def _keep_edit(folder: Location, name: str, written: str | None, new: bytes | None) -> Location | None:
    """Copies a file that lacks the hash it was `written` with. Returns the copy, which replaces no other."""
    try:
        content = (folder / name).read_bytes()
    except FileNotFoundError:
        return None
    if content == new or (digest := sha256(content).hexdigest()) == written:
        return None
    stem, _, suffix = name.rpartition(".")
    kept = folder / f"{stem}.edited-{digest[:8]}.{suffix}"
    while kept.exists() and kept.read_bytes() != content:  # the copy was edited in its turn
        digest = sha256(digest.encode()).hexdigest()
        kept = folder / f"{stem}.edited-{digest[:8]}.{suffix}"
    kept.write_bytes(content)
    return kept


def track(published: Published, tracker: Tracker) -> None:
    with tempfile.TemporaryDirectory(prefix="sentlab-") as attachments:
        for name, content in published.files.items():
            Path(attachments, name).parent.mkdir(exist_ok=True)
            Path(attachments, name).write_bytes(content)
        tracker.close(published.experiment, published.records, Path(attachments))


def rebuild(storage: Location, names: Sequence[str], note: Callable[[str], None]) -> Location:
    """`sentlab report`. Returns the report: the experiment's own, or one over all those named."""
    experiments = [open_experiment(storage, name) for name in dict.fromkeys(names)]
    outcomes = []
    for experiment in experiments:
        published = publish(experiment, experiment.records(), note)
        outcomes.append((experiment, published.records))
        for damage in dict.fromkeys(text for record in published.records for text in record.damage):
            note(damage)
        for _, fault in damaged_splits(storage, [*experiment.datasets.values(), *experiment.tests.values()]):
            note(f"{fault} `sentlab run` writes it again.")
        try:
            track(published, Tracker(TrackingBackend.of(storage), experiment, note))
        except InputError as error:
            note(f"{error} The report on {experiment.name} is written all the same.")
    if len(experiments) == 1:
        return experiments[0].folder / "report.html"
    joint = storage / "reports" / "+".join(experiment.name for experiment in experiments)[:200]
    _replace(joint, page.report_files(outcomes), note)
    return joint / "report.html"

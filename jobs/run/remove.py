"""`sentlab remove`: an experiment goes with all that it uses or has used, and that nothing else needs.

Only what a listing of the storage shows is ever taken, so no name or id can lead outside it.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rich.filesize import decimal

from corpora.errors import InputError
from jobs.results.files import FINAL_SPEC, final_name
from jobs.results.plans import EARLIER_PLAN, REMOVING, known_name, mark_as_partly_removed
from jobs.run.garbage import Marks, UnknownNeeds, mark, unmarked
from jobs.run.heartbeat import Heartbeat
from jobs.store.drivers import DEAD_SECONDS, EVALUATION, Driver, read_drivers
from jobs.store.experiment import PLAN, RESULTS, experiment_names, scoring_id
from jobs.store.job_files import SCORED_TRIAL, JobFiles, stored_job_ids
from jobs.store.location import Location
from jobs.store.references import HISTORY, Kind, Ref, References, add_to_history, together
from jobs.terminal import Display, columns
from jobs.tracking.backend import TrackingBackend
from jobs.tracking.removal import Tracked

_LONGEST_REPORT_NAME = 200
# The kind of what each folder of STORAGE/inputs holds.
_INPUTS: dict[str, Kind] = {
    "data": "data",
    "tokens": "data",
    "models": "pretrained",
    "metrics": "metrics",
    "given": "given",
}
_LAST = (HISTORY, EARLIER_PLAN, PLAN, REMOVING)  # of the experiment's folder, in this order


@dataclass(frozen=True)
class Removal:
    storage: Location
    name: str
    own: References  # with the scorings that go, and the trials that only MLflow knew of
    trials: list[Location]
    scorings: list[Location]
    inputs: list[Location]
    reports: list[Location]
    heartbeats: list[Location]
    tracked: list[Tracked]
    kept: dict[str, set[str]]  # the trials that stay, by the experiment that needs them
    notes: list[str]

    @property
    def folder(self) -> Location:
        return self.storage / "experiments" / self.name

    @property
    def places(self) -> set[Location]:
        return {*self.trials, *self.scorings, *self.inputs, *self.reports}


def plan_removal(storage: Location, name: str) -> Removal:
    """Returns what would go. It raises an InputError if the experiment is in use, or what others need is unknown."""
    drivers = read_drivers(storage)
    if "/" not in name and name.strip(".") and (storage / "experiments" / name / PLAN).exists():
        _require_listed(storage / "experiments", name, experiment_names(storage))
    name = known_name(storage, name, drivers)
    _refuse_while_running(name, drivers)
    try:
        marks = mark(storage, drivers)
    except UnknownNeeds as error:
        raise InputError(f"Nothing is removed, as {error}") from error
    _refuse_if_in_use(storage, name, marks)
    own, others, stored = marks.experiments[name], marks.beside(name), stored_job_ids(storage)

    tracked = [Tracked(backend, name, others, stored | own.trials | others.trials) for backend in _backends(storage)]
    own |= References.to("trial", (key for one in tracked for key in one.trials))
    registered = together(one.registered for one in tracked)
    others |= registered

    for key in own.trials - stored:
        if key.isalnum() and (JobFiles(storage, key).folder / "result.json").exists():
            _require_listed(storage / "trials", key, stored)
    ours = set(own.trials & stored)
    going = unmarked("trial", ours, others)
    known_scorings, unknown = _scorings(storage, stored, going, own, others)
    scorings = {key for key, goes in known_scorings.items() if goes and not others.names(f"trials/{key}")}
    other_names = [other for other in marks.experiments if other != name]
    kept = {other: ids for other in other_names if (ids := ours - unmarked("trial", ours, marks.experiments[other]))}

    notes = [f"Trials that stay, as {other} uses or has used them: {len(ids)}." for other, ids in kept.items()]
    with_registered_model = ours - unmarked("trial", ours, registered)
    notes += [f"The trial {key} stays, as its model is registered." for key in sorted(with_registered_model)]
    notes += [text for one in tracked for text in one.notes]
    if unknown:
        notes.append(f"Folders in {storage / 'trials'} that stay, as no experiment is known to own them: {unknown}.")
    if not tracked and (storage / "mlflow-artifacts" / name).exists():
        notes.append(f"{storage / 'mlflow-artifacts' / name} stays, as no database is there to say what is registered.")
    return Removal(
        storage,
        name,
        own | References.to("trial", scorings),
        trials=[storage / "trials" / key for key in sorted(going - known_scorings.keys())],
        scorings=[storage / "trials" / key for key in sorted(scorings)],
        inputs=list(_inputs(storage, own, others)),
        reports=[report for report in (storage / "reports").children() if _covers(report.name, name, other_names)],
        heartbeats=[
            driver.file
            for driver in drivers
            if driver.experiment == name or (driver.experiment == EVALUATION and not driver.is_alive)
        ],
        tracked=tracked,
        kept=kept,
        notes=notes,
    )


def _require_listed(folder: Location, name: str, listing: Collection[str]) -> None:
    if name.casefold() not in map(str.casefold, listing):  # a file system may ignore case
        raise InputError(f"Nothing is removed, as the listing of {folder} is incomplete: it lacks {name}.")


def _refuse_while_running(name: str, drivers: Sequence[Driver]) -> None:
    for driver in (own for own in drivers if own.is_alive and not own.is_removing):
        if driver.experiment == name:
            where = f" on {driver.beat.host}" if driver.beat else ""
            raise InputError(
                f"{name} is running{where}, so nothing is removed. Stop it first. "
                f"A driver that was killed counts as dead after {DEAD_SECONDS:.0f} seconds."
            )
        if driver.beat and not driver.beat.references:
            raise InputError(
                f"Nothing is removed, as {driver.experiment} has just started, and has yet to say what it needs. "
                "Try again once it has read its data."
            )


def _refuse_if_in_use(storage: Location, name: str, marks: Marks) -> None:
    """Refuses if `evaluate` reads one of the experiment's models, or another experiment a file in its folder."""
    trials = marks.experiments[name].trials
    if evaluated := trials - unmarked("model", trials, marks.evaluated):
        raise InputError(
            f"Nothing is removed, as `evaluate` is running on the model of {name}'s trial {min(evaluated)}. "
            f"Wait for it to end. One that was killed counts as dead after {DEAD_SECONDS:.0f} seconds."
        )
    for other in sorted(marks.experiments.keys() - {name}):
        for path in marks.experiments[other].paths:
            is_inside = path.startswith(f"{storage / 'experiments' / name}/")
            if is_inside or References.to("path", [path]).names(f"experiments/{name}"):
                raise InputError(f"Nothing is removed, as {other} uses {path}.")


def _backends(storage: Location) -> list[TrackingBackend]:
    if storage.is_remote and not os.environ.get("MLFLOW_TRACKING_URI"):
        raise InputError(f"Nothing is removed. Set MLFLOW_TRACKING_URI as it was for the runs in {storage}.")
    return TrackingBackend.all_of(storage)


def _scorings(
    storage: Location, stored: set[str], going: Collection[str], own: References, others: References
) -> tuple[dict[str, bool], int]:
    """Returns whether each known scoring goes, by id, and the number of folders that are nobody's.

    One goes with its model, or with an extra test set that only this experiment has.
    """

    def outputs(trial_id: str) -> list[str]:
        return [inner.name for inner in JobFiles(storage, trial_id).folder.children() if "outputs" in inner.name]

    def scored_trial(key: str) -> str | None:
        try:
            result = JobFiles(storage, key).result()
        except (InputError, OSError, KeyError):
            return None
        return result.metrics.get(SCORED_TRIAL) if result else None

    found, known, only_ours = {}, own.trials | others.trials, (own - others).digests("data")
    splits = {file.name.partition(".")[0] for file in (storage / "inputs" / "data").children()}
    trials, fingerprints = sorted(known & stored), (own | others).digests("data") | splits
    with ThreadPoolExecutor(16) as readers:
        for trial_id, names in zip(trials, readers.map(outputs, trials), strict=True):
            for key, data in ((scoring_id(trial_id, name, data), data) for name in names for data in fingerprints):
                if key in stored:
                    found[key] = trial_id in going or (trial_id in own.trials and data in only_ours)
        rest = sorted(key for key in stored - found.keys() - set(trials) if not key.startswith("."))
        for key, scored in zip(rest, readers.map(scored_trial, rest), strict=True):
            if scored in known:
                found[key] = scored in going or (scored not in stored and scored not in others.trials)
    return found, len(set(rest) - found.keys())


def _inputs(storage: Location, own: References, others: References) -> Iterator[Location]:
    """Yields the files and folders under inputs/ that only this experiment needs."""
    for folder, kind in _INPUTS.items():
        # A model copy's record goes before the folder that it names.
        for file in sorted((storage / "inputs" / folder).children(), key=lambda file: not file.name.endswith(".json")):
            ref = Ref(kind, re.split(r"[.-]", file.name)[0] if kind == "pretrained" else file.name)
            if own.holds(ref) and not others.holds(ref) and not others.names(f"inputs/{folder}/{file.name}"):
                yield file


def _covers(report: str, name: str, others: Collection[str]) -> bool:
    """Returns whether a joint report, named A+B, includes the experiment.

    A name may hold a + too, and a report whose name can be read without this one stays.
    """
    if report == name or ("+" in name and all(part in others for part in name.split("+"))):
        return False
    names = f"+{report}" if len(report) >= _LONGEST_REPORT_NAME else f"+{report}+"  # its last name may be cut
    for other in sorted(others, key=len, reverse=True):
        if f"+{name}+" in f"+{other}+":
            names = names.replace(f"+{other}+", "+")
    return f"+{name}+" in names


def removal_text(removal: Removal) -> str:
    kinds = {
        "experiment": [removal.folder],
        "trial": removal.trials,
        "scoring": removal.scorings,
        "input": removal.inputs,
        "joint report": removal.reports,
    }
    rows = []
    with ThreadPoolExecutor(16) as readers:
        for kind, places in kinds.items():
            for place, size in zip(places, readers.map(Location.size, places), strict=True):
                rows.append((kind, place.uri.removeprefix(f"{removal.storage}/"), size))
    for own in removal.tracked:
        if own.run_count or own.model_count or own.size:
            rows.append(("MLflow", f"runs: {own.run_count}, models: {own.model_count}, in {own.backend}", own.size))
    table = columns(("kind", "size", "place"), [(kind, decimal(size), place) for kind, place, size in rows])
    lines = [f"Removing {removal.name} from {removal.storage} frees {decimal(sum(size for *_, size in rows))}."]
    lines += removal.notes
    if features := (removal.storage / "features").size():
        lines.append(
            f"{removal.storage / 'features'} ({decimal(features)}) stays, as all experiments share that cache."
        )
    return "\n".join([table, "", *lines])


def carry_out(shown: Removal) -> None:
    with Heartbeat(shown.storage, shown.name, Display(), "removing") as heartbeat:
        if heartbeat.file not in (shown.storage / "drivers").children():
            raise InputError(f"Nothing is removed, as {shown.storage / 'drivers'} can't be written to or listed.")
        # The question may have stood for hours. From now on, a run that starts waits for this command.
        removal = plan_removal(shown.storage, shown.name)
        if not removal.places <= shown.places:
            raise InputError("Nothing is removed, as the storage has changed since that list. Run the command again.")
        try:
            _remove(removal, heartbeat.file)
        except (OSError, InputError) as error:
            raise InputError(
                f"{removal.name} is partly removed, and the same command finishes that. {error}"
            ) from error


def _remove(removal: Removal, own_heartbeat: Location) -> None:
    folder = removal.folder
    if not folder.is_link:
        (folder / RESULTS).remove()  # first, as on a full disk that makes room for the next two
        # MLflow and the scorings' results are about to go, and only they know of some of these.
        add_to_history(folder, removal.own)
        mark_as_partly_removed(folder)
    for other, trials in removal.kept.items():
        if (heir := removal.storage / "experiments" / other).exists():  # so that they go when that one does
            add_to_history(heir, References.to("trial", trials))
    final = removal.storage / "experiments" / final_name(removal.name)
    if (folder / FINAL_SPEC).exists() and (final / PLAN).exists():  # it is that experiment's only spec
        (final / "spec.yaml").write_bytes((folder / FINAL_SPEC).read_bytes())
    for place in (*_inside(folder, but=_LAST), *removal.reports):
        place.remove()
    for tracked in removal.tracked:
        tracked.remove()
    with ThreadPoolExecutor(16 if removal.storage.is_remote else 1) as removers:
        list(removers.map(_remove_trial, [*removal.scorings, *removal.trials]))
    for place in (*removal.inputs, *(file for file in removal.heartbeats if file != own_heartbeat)):
        place.remove()
    for name in () if folder.is_link else _LAST:
        (folder / name).remove()
    folder.remove()


def _remove_trial(folder: Location) -> None:
    """Removes the records first, as a result or a pause promises other files."""
    for record in _inside(folder):
        if record.name.endswith(".json"):
            record.remove()
    folder.remove()


def _inside(folder: Location, but: Sequence[str] = ()) -> Iterator[Location]:
    """Yields what a folder holds, and nothing of a link, which may lead into another storage."""
    return (inner for inner in (() if folder.is_link else folder.children()) if inner.name not in but)

"""What goes with an experiment: all that it uses or has used, and that no other does.

Only what a listing of the storage shows is ever taken, so no name or id can lead outside it.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from rich.filesize import decimal

from corpora.errors import InputError
from jobs.results.files import FINAL_SPEC, final_name
from jobs.results.plans import (
    EARLIER_PLAN,
    REMOVING,
    known_name,
    known_names,
    mark_as_partly_removed,
    stored_references,
)
from jobs.run.heartbeat import Heartbeat
from jobs.store.drivers import DEAD_SECONDS, Driver, read_drivers
from jobs.store.experiment import PLAN, RESULTS, experiment_names, scoring_id
from jobs.store.job_files import SCORED_TRIAL, JobFiles, stored_job_ids
from jobs.store.location import Damaged, Location
from jobs.store.references import HISTORY, References, add_to_history, read_history, together
from jobs.terminal import Display, columns
from jobs.tracking.backend import TrackingBackend
from jobs.tracking.removal import Tracked

_OF_A_FINGERPRINT = 32  # characters that start the name of each file made from a split
_LONGEST_REPORT_NAME = 200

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
    kept: dict[str, frozenset[str]]  # the trials that stay, by the experiment that needs them
    notes: list[str]

    @property
    def folder(self) -> Location:
        return self.storage / "experiments" / self.name

    @property
    def places(self) -> set[Location]:
        return {*self.trials, *self.scorings, *self.inputs, *self.reports}


def plan_removal(storage: Location, name: str) -> Removal:
    """Removes nothing. It raises an InputError if the experiment runs, or if what others need is unknown."""
    # Heartbeats first: a driver that ends after this has stored its plan by the time that the plans are read.
    drivers = read_drivers(storage)
    if "/" not in name and name.strip(".") and (storage / "experiments" / name / PLAN).exists():
        _require_listed(storage / "experiments", name, experiment_names(storage))
    name = known_name(storage, name, drivers)
    _refuse_while_running(name, drivers)
    by_name = {other: _references(storage, other, drivers) for other in known_names(storage, drivers)}
    own, others = by_name.pop(name), together(by_name.values())
    _refuse_if_named(storage / "experiments" / name, by_name)

    stored = stored_job_ids(storage)
    tracked = [Tracked(backend, name, others, stored | own.trials | others.trials) for backend in _stores(storage)]
    own |= together(References(trials=one.trials) for one in tracked)
    registered = together(References(paths=one.registered_paths) for one in tracked)
    others |= registered

    for trial_id in own.trials - stored:
        if trial_id.isalnum() and (JobFiles(storage, trial_id).folder / "result.json").exists():
            _require_listed(storage / "trials", trial_id, stored)
    ours = own.trials & stored
    kept = {other: _needed(ours, references) for other, references in by_name.items()}
    going = ours - _needed(ours, others)
    scorings, unknown = _scorings(storage, stored, going, own, others)
    going -= scorings.keys()
    scorings = {key: goes for key, goes in scorings.items() if goes and not others.names(f"trials/{key}")}

    notes = [f"Trials that stay, as {other} uses or has used them: {len(ids)}." for other, ids in kept.items() if ids]
    notes += [f"The trial {key} stays, as its model is registered." for key in sorted(_needed(ours, registered))]
    notes += [text for one in tracked for text in one.notes]
    if unknown:
        notes.append(f"Folders in {storage / 'trials'} that stay, as no experiment is known to own them: {unknown}.")
    if not tracked and (storage / "mlflow-artifacts" / name).exists():
        notes.append(f"{storage / 'mlflow-artifacts' / name} stays, as no database is there to say what is registered.")
    return Removal(
        storage,
        name,
        replace(own, trials=own.trials | scorings.keys()),
        trials=[storage / "trials" / key for key in sorted(going)],
        scorings=[storage / "trials" / key for key in sorted(scorings)],
        inputs=list(_inputs(storage, own, others)),
        reports=[report for report in (storage / "reports").children() if _covers(report.name, name, by_name)],
        heartbeats=[driver.file for driver in drivers if driver.experiment == name],
        tracked=tracked,
        kept={other: ids for other, ids in kept.items() if ids},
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
        if not driver.beat:
            raise InputError(f"Nothing is removed, as {driver.experiment} is running and {driver.file} can't be read.")
        if not driver.beat.references:
            raise InputError(
                f"Nothing is removed, as {driver.experiment} has just started, and has yet to say what it needs. "
                "Try again once it has read its data."
            )


def _references(storage: Location, name: str, drivers: Sequence[Driver]) -> References:
    """A dead driver's needs count too, as it may only be cut off for a while."""
    claims = [own.beat.references for own in drivers if own.experiment == name and own.beat and own.beat.references]
    folder = storage / "experiments" / name
    try:
        return together([stored_references(storage, name), read_history(folder), *claims])
    except Damaged as damage:
        cause = f"{damage.finding} Delete that file and run {name} again, or delete {folder}."
    except (InputError, OSError) as error:
        cause = str(error)
    raise InputError(f"Nothing is removed, as what {name} uses is unknown. {cause}")


def _refuse_if_named(folder: Location, others: Mapping[str, References]) -> None:
    for other, references in others.items():
        for path in references.paths:
            if path.startswith(f"{folder}/") or References(paths=frozenset([path])).names(f"experiments/{folder.name}"):
                raise InputError(f"Nothing is removed, as {other} uses {path}.")


def _stores(storage: Location) -> list[TrackingBackend]:
    if storage.is_remote and not os.environ.get("MLFLOW_TRACKING_URI"):
        raise InputError(f"Nothing is removed. Set MLFLOW_TRACKING_URI as it was for the runs in {storage}.")
    return TrackingBackend.all_of(storage)


def _needed(trials: Collection[str], references: References) -> frozenset[str]:
    return frozenset(key for key in trials if key in references.trials or references.names(f"trials/{key}"))


def _scorings(
    storage: Location, stored: set[str], going: Collection[str], own: References, others: References
) -> tuple[dict[str, bool], int]:
    """Whether each known scoring goes, by id, and the number of folders that are nobody's.

    One goes with its model, or with a further test set that only this experiment has.
    """

    def outputs(trial_id: str) -> list[str]:
        return [inner.name for inner in JobFiles(storage, trial_id).folder.children() if "outputs" in inner.name]

    def scored_trial(key: str) -> str | None:
        try:
            result = JobFiles(storage, key).result()
        except (InputError, OSError, KeyError):
            return None
        return result.metrics.get(SCORED_TRIAL) if result else None

    found, known, only_ours = {}, own.trials | others.trials, own.data - others.data
    splits = {file.name.partition(".")[0] for file in (storage / "inputs" / "data").children()}
    trials, fingerprints = sorted(known & stored), own.data | others.data | splits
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
    def is_used(kind: str, name: str, references: References) -> bool:
        match kind:
            case "data" | "tokens":
                return name.startswith(tuple(data[:_OF_A_FINGERPRINT] for data in references.data if data))
            case "models":
                return name.startswith(tuple(revision + mark for revision in references.revisions for mark in ".-"))
            case "metrics":
                return name in references.metrics
        return any(path.endswith(f"inputs/{kind}/{name}") for path in references.paths)

    for kind in ("data", "tokens", "models", "metrics", "given"):
        # A model copy's record goes before the folder that it names.
        for file in sorted((storage / "inputs" / kind).children(), key=lambda file: not file.name.endswith(".json")):
            is_needed = is_used(kind, file.name, others) or others.names(f"inputs/{kind}/{file.name}")
            if is_used(kind, file.name, own) and not is_needed:
                yield file


def _covers(report: str, name: str, others: Collection[str]) -> bool:
    """A joint report is named A+B. A name may hold a + too, and a report that can be read without this one stays."""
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
            add_to_history(heir, References(trials=trials))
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
    """A result or a pause promises other files, so it goes first."""
    for record in _inside(folder):
        if record.name.endswith(".json"):
            record.remove()
    folder.remove()


def _inside(folder: Location, but: Sequence[str] = ()) -> Iterator[Location]:
    """Nothing of a link, as what that leads to may be another storage's."""
    return (inner for inner in (() if folder.is_link else folder.children()) if inner.name not in but)

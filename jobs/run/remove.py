"""`sentlab remove`: shows a removal, and carries it out in an order that a kill can't harm.

What points goes before what it points to, and the plan goes last, so that the same command finds what is left.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from rich.filesize import decimal

from corpora.errors import InputError
from jobs.results.final_spec import FINAL_SPEC, final_name
from jobs.results.plans import EARLIER_PLAN, REMOVING, mark_as_partly_removed
from jobs.run.heartbeat import Heartbeat
from jobs.run.removal_plan import Removal, plan_removal
from jobs.store.experiment import PLAN, RESULTS
from jobs.store.location import Location
from jobs.store.uses import HISTORY, Uses, add_to_history
from jobs.terminal.columns import columns
from jobs.terminal.display import Display

_LAST = (HISTORY, EARLIER_PLAN, PLAN, REMOVING)  # of the experiment's folder, in this order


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
            rows.append(("MLflow", f"runs: {own.run_count}, models: {own.model_count}, in {own.store}", own.size))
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
            add_to_history(heir, Uses(trials=trials))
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

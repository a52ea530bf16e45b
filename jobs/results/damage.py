"""Finds damage to what finished trials left, so that it is named, and no damaged model is chosen as the best."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from coherence.model.saved import check_model as check_ordering_model
from corpora.errors import InputError, Unreadable
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.parquet import parquet_fault
from jobs.store.records import has_model
from jobs.store.splits import split_file
from jobs.store.trials import Entry
from paraphrase.saved import check_model as check_paraphrase_model

_HELD_OUT_OF_TRAIN = ("cv", "cv_grouped", "holdout")


def checked(experiment: Experiment, entries: Sequence[Entry]) -> list[Entry]:
    """The entries, with `damage` on those whose predictions are damaged, or whose model would be best and is."""

    def best_trials(known: Sequence[Entry]) -> list[str]:
        return [choice["trial"] for choice in experiment.best(known).values()]

    with ThreadPoolExecutor(16) as readers:
        entries = list(readers.map(lambda entry: _with_checked_predictions(experiment, entry), entries))
    return with_checked_models(experiment, entries, best_trials)


def with_checked_models(
    experiment: Experiment, entries: Sequence[Entry], choose: Callable[[Sequence[Entry]], Iterable[str]]
) -> list[Entry]:
    """Checks the models of the trials that `choose` names, and again until it names no damaged one.

    The others are checked when they are loaded, as reading every model of a grid would take minutes.
    """
    seen: set[str] = set()
    while unseen := set(choose(entries)) - seen:
        seen |= unseen
        models = {entry["id"]: entry["model_path"] for entry in entries if entry["id"] in unseen and has_model(entry)}
        for trial_id, model in models.items():
            with Location(model).reading() as folder:
                fault = model_fault(experiment.task, folder, model)
            if fault:
                entries = with_damaged_model(experiment, entries, trial_id, fault)
    return list(entries)


def model_fault(task: str, folder: Path, name: str) -> str | None:
    """A sentence on what is wrong with the model. `name` is where it is stored, as `folder` may be a download."""
    try:
        (check_ordering_model if task == "ordering" else check_paraphrase_model)(folder)
    except (Unreadable, PermissionError):
        return None  # nothing is known to be wrong with it, and loading it says what stands in the way
    except InputError as error:
        return str(error).replace(str(folder), name)
    return None


def with_damaged_model(experiment: Experiment, entries: Sequence[Entry], trial_id: str, fault: str) -> list[Entry]:
    return [
        {**_with_damage(experiment, entry, fault), "model_damaged": True} if entry["id"] == trial_id else entry
        for entry in entries
    ]


def damaged_splits(experiment: Experiment) -> Iterator[tuple[Location, str]]:
    """Each stored split that can't be read, with a sentence that names it."""
    fingerprints = {own for data in experiment.datasets.values() for own in data["fingerprints"].values()}
    for fingerprint in sorted(fingerprints):
        file = split_file(experiment.storage, fingerprint)
        if file.exists() and (fault := parquet_fault(file)):
            yield file, fault


def how_to_train_again(experiment: Experiment, trial_id: str) -> str:
    return f"To train it again, delete {experiment.storage / 'trials' / trial_id} and run the experiment."


def _with_checked_predictions(experiment: Experiment, entry: Entry) -> Entry:
    if entry["status"] != "finished":
        return entry
    splits = [split for split in experiment.datasets[entry["dataset"]]["sizes"] if split != "train"]
    splits += [split for split in _HELD_OUT_OF_TRAIN if entry.get(split)]
    faults = [parquet_fault(Location(entry["outputs"]) / f"predictions-{split}.parquet") for split in splits]
    return _with_damage(experiment, entry, " ".join(filter(None, faults))) if any(faults) else entry


def _with_damage(experiment: Experiment, entry: Entry, fault: str) -> Entry:
    text = f"{fault} The trial's figures stand. {how_to_train_again(experiment, entry['id'])}"
    return {**entry, "damage": [*entry.get("damage", ()), text], "notes": [*entry.get("notes", ()), text]}

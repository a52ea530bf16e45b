"""Finds damage to what finished trials left, so that it is named, and no damaged model is chosen as the best."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from corpora.errors import InputError, Unreadable
from jobs.registry import task_of
from jobs.results.best import best_by_dataset
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.records import TrialRecord
from jobs.store.tables import DataRecord, parquet_fault, split_file

Records = Sequence[TrialRecord]


def checked(experiment: Experiment, records: Records) -> list[TrialRecord]:
    """Returns the records, with `damage` on those with damaged predictions or a damaged best model."""

    def best_trials(known: Records) -> list[str]:
        return [best.trial for best in best_by_dataset(experiment, known).values()]

    with ThreadPoolExecutor(16) as readers:
        records = list(readers.map(lambda record: _with_checked_predictions(experiment, record), records))
    return with_checked_models(experiment, records, best_trials)


def with_checked_models(
    experiment: Experiment, records: Records, choose: Callable[[Records], Iterable[str]]
) -> list[TrialRecord]:
    """Checks the models of the trials that `choose` names, and again until it names no damaged one.

    The others are checked when they are loaded, as reading every model of a grid would take minutes.
    """
    seen: set[str] = set()
    while unseen := set(choose(records)) - seen:
        seen |= unseen
        models = {own.trial.id: str(own.model_path) for own in records if own.trial.id in unseen and own.has_model}
        for trial_id, model in models.items():
            with Location(model).reading() as folder:
                fault = model_fault(experiment, folder, model)
            if fault:
                records = with_damaged_model(experiment, records, trial_id, fault)
    return list(records)


def model_fault(experiment: Experiment, folder: Path, name: str) -> str | None:
    """Returns a sentence on any damage. `name` is where the model is stored, as `folder` may be a download."""
    try:
        task_of(experiment).manifest(folder).check()
    except (Unreadable, PermissionError):
        return None  # nothing is known to be wrong with it, and loading it says what stands in the way
    except InputError as error:
        return str(error).replace(str(folder), name)
    return None


def with_damaged_model(experiment: Experiment, records: Records, trial_id: str, fault: str) -> list[TrialRecord]:
    return [
        replace(_with_damage(experiment, record, fault), model_damaged=True) if record.trial.id == trial_id else record
        for record in records
    ]


def damaged_splits(storage: Location, datasets: Iterable[DataRecord]) -> Iterator[tuple[Location, str]]:
    """Yields each stored split that can't be read, with a sentence that names it."""
    for fingerprint in sorted({own for data in datasets for own in data.fingerprints.values()}):
        file = split_file(storage, fingerprint)
        if file.exists() and (fault := parquet_fault(file)):
            yield file, fault


def how_to_train_again(experiment: Experiment, trial_id: str) -> str:
    return f"To train it again, delete {experiment.storage / 'trials' / trial_id} and run the experiment."


def _with_checked_predictions(experiment: Experiment, record: TrialRecord) -> TrialRecord:
    if not record.result:
        return record
    held_out = [split for split in experiment.datasets[record.trial.dataset].sizes if split != "train"]
    splits = record.scored_splits if record.trial.is_answers else [*held_out, *record.scored_splits]
    files = [record.predictions(split) for split in dict.fromkeys(splits)]
    faults = [fault for file in files if (fault := parquet_fault(file))]
    return _with_damage(experiment, record, " ".join(faults)) if faults else record


def _with_damage(experiment: Experiment, record: TrialRecord, fault: str) -> TrialRecord:
    text = f"{fault} The trial's figures stand. {how_to_train_again(experiment, record.trial.id)}"
    return replace(record, damage=(*record.damage, text))

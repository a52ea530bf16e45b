"""The part of a model's folder that can run: a user's source under `code/`, and a pickled estimator."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from corpora.errors import InputError, Unreadable
from corpora.pretrained import folder_hash
from corpora.saved_model import copy_files
from corpora.user_code import CODE_FOLDER, copy_needed_code, stored_code
from paraphrase.features.steps import OwnStep
from paraphrase.systems.classifiers import Classifier
from paraphrase.systems.estimator import Estimator

_PICKLE = "estimator.pickle"


@dataclass(frozen=True)
class CodeRecord:
    features: tuple[tuple[str, int], ...]  # each function's name and width, in the order of their columns
    code_hash: str
    estimator: str | None = None
    estimator_sha256: str | None = None


def save_code(folder: Path, features: Sequence[OwnStep], estimator: Estimator | None) -> CodeRecord:
    for step in features:
        step.code.save(folder)
    widths = tuple((step.code.name, step.width) for step in features)
    if estimator is None:
        return CodeRecord(widths, folder_hash(folder / CODE_FOLDER))
    estimator.code.save(folder)
    content = estimator.pickled()
    (folder / _PICKLE).write_bytes(content)
    checksum = hashlib.sha256(content).hexdigest()
    return CodeRecord(widths, folder_hash(folder / CODE_FOLDER), estimator.code.name, checksum)


def copy_code(folder: Path, record: CodeRecord, target: Path) -> str:
    """Copies what the features and the estimator need, and returns the copy's `code_hash`."""
    names = [name for name, _ in record.features]
    if record.estimator:
        names.append(record.estimator)
        copy_files(folder, [_PICKLE], target)
    copy_needed_code(folder, names, target)
    return folder_hash(target / CODE_FOLDER)


def check_code(folder: Path, record: CodeRecord) -> None:
    """It runs nothing."""
    damaged = f"The model in {folder} is damaged"
    if folder_hash(folder / CODE_FOLDER) != record.code_hash:
        raise InputError(f"{damaged}: {CODE_FOLDER}/ does not hold the files that were saved.")
    file = folder / _PICKLE
    if record.estimator and (
        not file.is_file() or hashlib.sha256(file.read_bytes()).hexdigest() != record.estimator_sha256
    ):
        raise InputError(f"{damaged}: {_PICKLE} is not the file that was saved.")


def read_features(folder: Path, record: CodeRecord, *, trust_code: bool) -> tuple[OwnStep, ...]:
    return tuple(OwnStep(stored_code(name, folder, trust_code=trust_code), width) for name, width in record.features)


def read_estimator(
    folder: Path, name: str, scaling: Classifier, on_note: Callable[[str], object], *, trust_code: bool
) -> Estimator:
    try:
        code = stored_code(name, folder, trust_code=trust_code)
    except Unreadable as refusal:
        raise Unreadable(f"{refusal} It also holds {_PICKLE}, and loading a pickle can run any code.") from None
    return Estimator.unpickled(code, (folder / _PICKLE).read_bytes(), scaling, on_note)

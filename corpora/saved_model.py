"""Copies a model's files for another machine."""

import json
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from corpora.pretrained import model_files

_TRAINER_SETTINGS = "training_args.bin"  # a pickle that no loader reads, with the paths of the run that wrote it
_LEGAL_NAMES = ("license", "licence", "notice", "copying")


def copy_files(folder: Path, names: Iterable[str], target: Path) -> None:
    """Their content alone: the hub's cache holds links, and a storage may be read-only."""
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, target / name)


def copy_model_files(folder: Path, target: Path, without: Collection[str] = ()) -> None:
    """Those that a loader reads, less the paths of this machine that transformers has noted in them."""
    names = [name for name in model_files(folder) if not _is_left_by_a_trainer(PurePosixPath(name))]
    names = [name for name in names if name not in without]
    copy_files(folder, names, target)
    for file in (target / name for name in names if name.endswith("config.json")):
        _remove_paths(file)


def copy_licences(folder: Path, target: Path) -> None:
    files = [file for file in folder.iterdir() if file.is_file() and file.stem.lower() in _LEGAL_NAMES]
    copy_files(folder, [file.name for file in files], target)


def _is_left_by_a_trainer(path: PurePosixPath) -> bool:
    return path.name == _TRAINER_SETTINGS or any(part.startswith("checkpoint-") for part in path.parts[:-1])


def _remove_paths(file: Path) -> None:
    """A file without any keeps its bytes, and so its checksum."""
    try:
        config = json.loads(file.read_bytes())
    except ValueError:
        return  # the model was used as it is, so no loader reads this file
    cleaned = _without_paths(config)
    if json.dumps(cleaned) != json.dumps(config):  # as text, since NaN differs from itself
        file.write_text(json.dumps(cleaned, indent=2) + "\n", encoding="utf-8")


def _without_paths(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: _without_paths(value) for key, value in config.items() if not _is_a_noted_path(key, value)}


def _is_a_noted_path(key: str, value: Any) -> bool:
    """Loaders set these keys anew, from the folder that they are given."""
    if not isinstance(value, str):
        return False
    return key.endswith("name_or_path") or (key.endswith(("_file", "_dir")) and "/" in value)

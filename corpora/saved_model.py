"""The manifest of a saved model, and the check and the export that it gives to the models of every task.

A manifest is a JSON file in the model's folder. Beside the task's own fields, it has:

    format, task
    sha256       the checksum of each file, and a hash of all files in each folder whose name ends in /
    code         the `module:name` of each function or class of a user's that the model runs, from `code/`
    pretrained   by role, the models that it loads beside its own weights
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from corpora.errors import InputError, Unreadable, first_line
from corpora.files import copy_files, file_hash, folder_hash, visible_files
from corpora.pretrained import Pretrained, has_revision, model_files
from corpora.user_code import CODE_FOLDER, code_files, copy_needed_code

CARD = "README.md"
PLAIN_MANIFEST = "sentlab.json"  # of a plug-in task, whose models are any folder of files
_CARRIED = "pretrained"  # the folder in which an export has its pretrained models, each under its role
_TRAINER_SETTINGS = "training_args.bin"  # a pickle that no loader reads, with the paths of the run that wrote it
_LEGAL_NAMES = ("license", "licence", "notice", "copying")
_MAY_BE_EMPTY = ("merges.txt",)

Fields = dict[str, Any]


@dataclass(frozen=True)
class ModelFormat:
    """How the manifests of one task are stored."""

    task: str
    file: str = PLAIN_MANIFEST
    version: int = 1
    upgrade: Callable[[Fields, Path], Fields] = lambda fields, folder: fields  # from any older version to this one

    def read(self, folder: Path) -> "Manifest":
        """Returns the manifest of the model in `folder`. It reads no other file."""
        file = folder / self.file
        if not file.is_file():
            raise InputError(f"{folder} is not a saved {self.task} model: it has no {self.file}.")
        with parsing(file):
            fields = self.upgraded(json.loads(file.read_bytes()), folder)
            checksums, code = dict(fields.pop("sha256")), tuple(fields.pop("code"))
            pretrained = {role: Pretrained(**model) for role, model in fields.pop("pretrained").items()}
            own = {key: value for key, value in fields.items() if key not in ("format", "task")}
            manifest = Manifest(self, folder, own, code, pretrained, checksums)
            manifest.refuse_outside_paths()
        return manifest

    def upgraded(self, stored: Fields, folder: Path) -> Fields:
        """Returns the stored fields in the newest version."""
        if (task := stored.get("task", self.task)) != self.task:
            raise InputError(f"{folder} is not a {self.task} model: its task is {task!r}.")
        if (found := int(stored["format"])) not in range(1, self.version + 1):
            raise Unreadable(
                f"{folder} has format {found}, and this sentlab reads up to {self.version}. Upgrade sentlab."
            )
        return stored if found == self.version else self.upgrade(stored, folder)


@contextmanager
def parsing(file: Path) -> Iterator[None]:
    """Turns a failure to read or validate a manifest into one message."""
    from pydantic import ValidationError

    try:
        yield
    except OSError as error:
        raise Unreadable(f"{file} can't be read: {error.strerror}.") from error
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc']))} is {fault['input']!r:.80}: {fault['msg'].lower()}"
            for fault in error.errors()
        )
        raise InputError(f"{file} is damaged: {'; '.join(faults)}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is damaged: {type(error).__name__}: {first_line(error)}.") from error


@dataclass(frozen=True)
class Manifest:
    format: ModelFormat
    folder: Path
    fields: Fields = field(default_factory=dict)  # the task's own
    code: tuple[str, ...] = ()
    pretrained: Mapping[str, Pretrained] = field(default_factory=dict)  # one that it carries has a relative path
    checksums: Mapping[str, str | None] = field(default_factory=dict)  # None where an old format had none

    @property
    def file(self) -> Path:
        return self.folder / self.format.file

    def write(self, names: Iterable[str]) -> None:
        """Writes it with the checksums of these files and folders. It comes last, so that half a model never loads."""
        stored = {
            "format": self.format.version,
            "task": self.format.task,
            **self.fields,
            "code": self.code,
            "pretrained": {role: asdict(model) for role, model in self.pretrained.items()},
            "sha256": {name: _checksum(self.folder, name) for name in sorted(names) if name != self.format.file},
        }
        self.file.write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")

    def carries(self, role: str) -> bool:
        """Returns whether the pretrained model of that role lies within this model's folder."""
        return self.pretrained[role].folder and not Path(self.pretrained[role].name).is_absolute()

    def located(self, role: str) -> Pretrained:
        """Returns the pretrained model of that role, by its hub id or its absolute path."""
        model = self.pretrained[role]
        return replace(model, name=str(self.folder.absolute() / model.name)) if self.carries(role) else model

    def refuse_outside_paths(self) -> None:
        """Raises an InputError if a relative path leads out of the folder, from where an export would copy files."""
        carried = [model.name for role, model in self.pretrained.items() if self.carries(role)]
        for name in (*self.checksums, *carried, *(f"{_CARRIED}/{role}" for role in self.pretrained)):
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                raise self._damage(f"{self.format.file} names {name}, which is no part of it")

    def check(self) -> None:
        """Raises an InputError that names the first missing or damaged file. It runs none of the model's code.

        Added files are no damage, but for code, which could be imported in place of what was saved.
        """
        if self.code and f"{CODE_FOLDER}/" not in self.checksums:
            for name in code_files(self.folder):
                if name.endswith(".py") and name not in self.checksums:
                    raise self._damage(f"{name} was not saved with it")
        carried = {f"{own.name}/": own.revision for role, own in self.pretrained.items() if self.carries(role)}
        for name, checksum in {**self.checksums, **carried}.items():
            if fault := _fault(self.folder, name, checksum):
                raise self._damage(f"{name} {fault}")

    def _damage(self, finding: str) -> InputError:
        return InputError(f"The model in {self.folder} is damaged: {finding}.")

    def export(self, target: Path, *, with_pretrained: bool = True) -> None:
        """Fills an empty folder with the model, less the code that it does not need. It runs none of that code.

        Pretrained folders go along, and without `with_pretrained` stay named where they are. Those from the hub stay
        there, pinned to their commits.
        """
        self.check()  # the copy may get checksums of its own, which would hide any damage
        apart = [f"{own.name}/" for role, own in self.pretrained.items() if self.carries(role)]
        apart += [f"{CODE_FOLDER}/"] if self.code else []
        names = dict.fromkeys([*self.checksums, *model_files(self.folder), self.format.file])
        _copy_without_paths(
            self.folder,
            [name for name in names if not name.endswith("/") and not name.startswith(tuple(apart))],
            target,
            is_plain=self.format.file == PLAIN_MANIFEST,
        )
        if self.code:
            copy_needed_code(self.folder, self.code, target)
        pretrained = dict(self.pretrained)
        copies: dict[Pretrained, Pretrained] = {}  # several roles may have one model
        for role, model in self.pretrained.items():
            if self.carries(role) or (model.folder and with_pretrained):
                if model not in copies:
                    copies[model] = self._carry(role, target)
                pretrained[role] = copies[model]
        # Where the manifest still holds, it keeps its bytes, so that a trial hashes the model and its export alike.
        if pretrained != self.pretrained or any(_fault(target, *entry) for entry in self.checksums.items()):
            copied = [name for name in self.checksums if name.endswith("/") or (target / name).exists()]
            replace(self, folder=target, pretrained=pretrained).write(copied)

    def _carry(self, role: str, target: Path) -> Pretrained:
        model, name = self.located(role), f"{_CARRIED}/{role}"
        check_pretrained(model, role, self.file)
        _copy_without_paths(Path(model.name), model_files(Path(model.name)), target / name)
        revision = folder_hash(target / name)  # of the model's files alone, so before the licence joins them
        copy_licences(Path(model.name), target / name)
        return Pretrained(name, revision, folder=True)


def write_plain_manifest(folder: Path, task: str, fields: Fields, code: tuple[str, ...]) -> None:
    """Makes a folder of files a model of the task. Its card is left out, as an export writes one."""
    Manifest(ModelFormat(task), folder, fields, code).write(name for name in visible_files(folder) if name != CARD)


def plain_task(folder: Path) -> str | None:
    """Returns the task that the folder's plain manifest names, if it has one."""
    if not (file := folder / PLAIN_MANIFEST).is_file():
        return None
    with parsing(file):
        return str(json.loads(file.read_bytes())["task"])


def check_pretrained(model: Pretrained, role: str, manifest_file: Path) -> None:
    """Raises an InputError unless a pretrained folder that the manifest names is as it was in training."""
    if not model.folder:
        return
    needs = f"The model in {manifest_file.parent} needs the {role} in {model.name}"
    if not Path(model.name).is_dir():
        raise InputError(f"{needs}, which is gone. Put it back, or write its absolute path into {manifest_file.name}.")
    if not has_revision(Path(model.name), model.revision):
        raise InputError(f"{needs}, whose files have changed since training. Restore them, or train again.")


def copy_licences(folder: Path, target: Path) -> None:
    files = [file for file in folder.iterdir() if file.is_file() and file.stem.lower() in _LEGAL_NAMES]
    copy_files(folder, [file.name for file in files], target)


def _checksum(folder: Path, name: str) -> str:
    return folder_hash(folder / name) if name.endswith("/") else file_hash(folder / name).hex()


def _fault(folder: Path, name: str, checksum: str | None) -> str | None:
    """Returns what is wrong with a file or folder of a model, as the end of a sentence."""
    try:
        if not name.endswith("/"):
            return _file_fault(folder / name, checksum)
        if name == f"{CODE_FOLDER}/":  # here an added file counts too
            is_whole = checksum == folder_hash(folder / name)
        else:
            is_whole = (folder / name).is_dir() and (checksum is None or has_revision(folder / name, checksum))
        return None if is_whole else "does not hold the files that were saved"
    except OSError as error:
        raise Unreadable(f"{folder / name} can't be read: {error.strerror or first_line(error)}.") from error


def _file_fault(file: Path, checksum: str | None) -> str | None:
    from safetensors import SafetensorError, safe_open

    if not file.is_file():
        return "is missing"
    if checksum is not None and checksum == file_hash(file).hex():
        return None
    if file.stat().st_size == 0 and file.name not in _MAY_BE_EMPTY:
        return "is empty"
    if checksum is not None:
        return "is not the file that was saved"
    try:  # without a checksum, only its structure can be checked
        if file.suffix == ".json":
            json.loads(file.read_bytes())
        elif file.suffix == ".safetensors":
            file.open("rb").close()  # safetensors would call a file that we may not read missing
            with safe_open(file, "numpy"):  # opening checks the header against the file's length
                pass
    except (ValueError, SafetensorError) as error:
        return f"can't be read ({first_line(error)})"
    return None


def _copy_without_paths(folder: Path, names: Iterable[str], target: Path, *, is_plain: bool = False) -> None:
    """Copies a model's files, less those of a trainer and the paths of this machine that transformers has noted.

    A plug-in's own `load` may read any file or key. So a plain model keeps its checkpoints and relative paths.
    """
    names = [name for name in names if not _is_left_by_a_trainer(PurePosixPath(name), is_plain)]
    copy_files(folder, names, target)
    for file in (target / name for name in names if name.endswith("config.json")):
        try:
            config = json.loads(file.read_bytes())
        except ValueError:
            continue  # the model was used as it is, so no loader reads this file
        cleaned = _without_paths(config, is_plain)
        # A file without paths keeps its bytes. They are compared as text, since NaN differs from itself.
        if json.dumps(cleaned) != json.dumps(config):
            file.write_text(json.dumps(cleaned, indent=2) + "\n", encoding="utf-8")


def _is_left_by_a_trainer(path: PurePosixPath, is_plain: bool) -> bool:
    is_checkpoint = any(part.startswith("checkpoint-") for part in path.parts[:-1])
    return path.name == _TRAINER_SETTINGS or (is_checkpoint and not is_plain)


def _without_paths(config: Any, is_plain: bool) -> Any:
    if not isinstance(config, dict):
        return config
    kept = {key: value for key, value in config.items() if not _is_a_noted_path(key, value, is_plain)}
    return {key: _without_paths(value, is_plain) for key, value in kept.items()}


def _is_a_noted_path(key: str, value: Any, is_plain: bool) -> bool:
    """Returns whether loaders set this key anew, from the folder that they are given."""
    if not isinstance(value, str):
        return False
    is_path = Path(value).is_absolute() if is_plain else "/" in value
    return key.endswith("name_or_path") or (key.endswith(("_file", "_dir")) and is_path)

"""Local files: writing one so that a reader sees all of it or none, and listing, hashing and copying a folder's."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

UNFINISHED = ".unfinished-"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path beside `target` to write a file or a folder to. It becomes `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    unfinished = target.with_name(f"{target.name}{UNFINISHED}{uuid.uuid4().hex[:8]}")
    try:
        yield unfinished
        flush(unfinished)
        unfinished.replace(target)
    finally:
        if unfinished.is_dir():
            shutil.rmtree(unfinished, ignore_errors=True)
        else:
            unfinished.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Waits for a file, or all in a folder, to reach the disk. A network file system may report a failure only now."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if not file.is_dir():
            with file.open("rb+") as opened:
                os.fsync(opened.fileno())


def visible_files(folder: Path) -> list[str]:
    """Returns the sorted paths of the files within a folder, less hidden ones such as those in .git."""
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return [path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts)]


def file_hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def folder_hash(folder: Path) -> str:
    """Returns a hash of the names and contents of a folder's visible files."""
    return joint_hash({name: file_hash(folder / name) for name in visible_files(folder)})


def joint_hash(hashes: Mapping[str, bytes]) -> str:
    """Returns one hash, as long as a commit's, of files' hashes by their names."""
    digest = hashlib.sha256()
    for name, content in hashes.items():
        digest.update(name.encode() + b"\0" + content)
    return digest.hexdigest()[:40]


def copy_files(folder: Path, names: Iterable[str], target: Path) -> None:
    """Copies the files' content alone: the hub's cache holds links, and a storage may be read-only."""
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, target / name)

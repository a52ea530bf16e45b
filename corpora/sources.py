"""From what a user names to the bytes of its files: a file, a folder, a glob, hf://… or - for standard input."""

import glob
import gzip
import io
import re
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

from corpora import hub, limits
from corpora.errors import InputError

STDIN = "-"
_GZIP = b"\x1f\x8b"
_CHUNK = 2**24
_CLUTTER = re.compile(r"(\.|~\$|__MACOSX$|(thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.\w+)?)$)", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    name: str  # for messages
    path: Path | None  # None: standard input
    member: str | None = None  # in a folder that was named: its path there, less the ending

    def read(self) -> bytes:
        try:
            data = sys.stdin.buffer.read() if self.path is None else self.path.read_bytes()
        except FileNotFoundError:
            raise InputError(f"{self.name}: no such file.") from None
        except OSError as error:
            raise InputError(f"{self.name}: cannot be read: {error.strerror}.") from error
        return _unpacked(self.name, data) if data.startswith(_GZIP) else data


def files_of(source: str | Path) -> tuple[list[File], int]:
    """The files in order, and how many of a folder's were left out for not being data, such as a README."""
    if source == STDIN:
        return [File("standard input", None)], 0
    if isinstance(source, str) and source.startswith(hub.SCHEME):
        return [File(name, path) for name, path in hub.download(source).items()], 0
    path = Path(source).expanduser()
    if path.is_dir():
        return _folder(path)
    if not path.exists() and glob.has_magic(str(path)):
        names = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not (files := [File(name, Path(name)) for name in names if Path(name).is_file()]):
            raise InputError(f"{source}: no file matches.")
        return files, 0
    return [File(str(source), path)], 0


def _folder(folder: Path) -> tuple[list[File], int]:
    if (folder / "split").is_dir() and (folder / "txt_tokenized").is_dir():
        raise InputError(f"{folder}: holds several splits. Name one of the lists in {folder / 'split'}.")
    found = sorted((path.relative_to(folder) for path in folder.rglob("*") if path.is_file()), key=_by_number)
    kept = [path for path in found if not any(map(_CLUTTER.match, path.parts))]
    if not kept:
        raise InputError(f"{folder}: the folder holds no data file.")
    names = [re.sub(r"(\.[a-zA-Z]+)?(\.gz)?$", "", path.as_posix(), count=1) for path in kept]
    if len(set(names)) < len(names):
        names = [path.as_posix() for path in kept]
    files = [File(str(folder / path), folder / path, name) for path, name in zip(kept, names, strict=True)]
    return files, len(found) - len(kept)


def _by_number(path: Path) -> list[str]:
    """So that 2.txt comes before 10.txt."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()), path.as_posix()]


def _unpacked(name: str, data: bytes) -> bytes:
    try:
        # Measured first, as the size that a gzip file states is only its last part's, and wraps at 4 GiB.
        size = 0
        with gzip.open(io.BytesIO(data)) as stream:
            while chunk := stream.read(_CHUNK):
                size += len(chunk)
                limits.check_growth(name, size, len(data))
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: is a damaged gzip file: {error}.") from error

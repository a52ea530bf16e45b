"""Files in a folder or a bucket, written so that a reader sees a whole file or none.

A bucket has only files. Arrow lists a folder of `gs://` only if it has a marker object, so nothing here relies on one.
"""

import errno
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pyarrow import NativeFile, fs

from corpora.errors import InputError
from corpora.files import UNFINISHED, flush, replacing

_SCHEMES = ("s3", "gs")
_LARGEST_MOVE = 5 * 10**9  # bytes that S3 copies in one request
_COPIED_AT_ONCE = 2**24  # bytes
# Arrow gives S3 three seconds of silence. It may need longer to finish an upload, and is silent for all of a copy.
_SILENT_SECONDS = 30
_SILENT_SECONDS_OF_A_MOVE = 900
_READ_ATTEMPTS = 10

T = TypeVar("T")


class Damaged(InputError):
    """A stored file that can't be read."""

    def __init__(self, file: "Location", cause: str) -> None:
        super().__init__(file, cause)
        self.finding = f"{file} is damaged ({cause})."

    def __str__(self) -> str:
        return f"{self.finding} Delete it, and the next run makes it again."


@dataclass(frozen=True)
class Location:
    """A file or folder, by absolute path or `s3://` or `gs://` URI. It pickles, so workers can be handed one."""

    uri: str

    @classmethod
    def parse(cls, text: str) -> "Location":
        scheme, separator, rest = text.partition("://")
        if not separator or scheme == "file":
            return cls(str(Path(rest if separator else text).expanduser().resolve()))
        if scheme not in _SCHEMES or not rest.strip("/"):
            raise InputError(f"{text} is not a folder, an s3://bucket/… URI or a gs://bucket/… URI")
        return cls(text.rstrip("/"))

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def is_remote(self) -> bool:
        return "://" in self.uri

    @property
    def path(self) -> str:
        """Returns the name that `filesystem` knows this by."""
        return self.uri.split("://", 1)[-1]

    @property
    def filesystem(self) -> fs.FileSystem:
        if not self.is_remote:
            return fs.LocalFileSystem()
        return self._bucket(_SILENT_SECONDS)

    def _bucket(self, silent_seconds: int) -> fs.FileSystem:
        return _bucket_filesystem(self.uri.partition("://")[0], self.path.partition("/")[0], silent_seconds)

    @property
    def is_link(self) -> bool:
        return not self.is_remote and Path(self.path).is_symlink()

    def is_file(self) -> bool:
        return bool(self._type() == fs.FileType.File)

    def modified(self) -> float | None:
        """Returns when this file was written, by the storage's clock.

        None if it is gone, or the storage keeps no times.
        """
        nanoseconds = self.filesystem.get_file_info(self.path).mtime_ns
        return nanoseconds / 1e9 if nanoseconds else None

    def size(self) -> int:
        """Returns the bytes of this file or folder. A link counts for none."""
        if self.is_link:
            return 0
        info = self.filesystem.get_file_info(self.path)
        return int(info.size) if info.is_file else sum(self.files().values())

    def exists(self) -> bool:
        return self._type() != fs.FileType.NotFound or (self.is_remote and bool(self.files()))

    def files(self) -> dict[str, int]:
        """Returns the size of each file under this folder, by its relative path. A missing folder has none."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=True))
        return {entry.path.removeprefix(self.path).lstrip("/"): entry.size for entry in entries if entry.is_file}

    def children(self) -> list["Location"]:
        """Returns what a folder holds, by name, less the files still being written. A missing folder holds nothing."""
        if self.is_remote:
            names = {name.partition("/")[0] for name in self.files()}
        else:
            entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
            names = {entry.base_name for entry in entries}
        return [self / name for name in sorted(names) if UNFINISHED not in name]

    def _type(self) -> fs.FileType:
        return self.filesystem.get_file_info(self.path).type

    def read_bytes(self) -> bytes:
        return self.read_with(lambda file: bytes(file.read()))

    def read_with(self, read: Callable[[NativeFile], T]) -> T:
        """Returns what `read` makes of one version of this file. It is called again if the file is replaced meanwhile.

        A bucket is asked for the size and then for ranges, and each answer may be of another version.
        """
        for _ in range(_READ_ATTEMPTS):
            with self.filesystem.open_input_file(self.path) as file:
                if not self.is_remote:
                    return read(file)
                version = _version(file)
                try:
                    found = read(file)
                except Exception:
                    if self._has_version(version):
                        raise
                else:
                    if self._has_version(version):
                        return found
        raise OSError(f"{self} was replaced during each of {_READ_ATTEMPTS} attempts to read it")

    def _has_version(self, version: object) -> bool:
        with self.filesystem.open_input_file(self.path) as file:
            return _version(file) == version

    def write_bytes(self, content: bytes) -> None:
        with self.writing() as path:
            path.write_bytes(content)

    def read_json(self, version: int) -> dict[str, Any]:
        """Returns a record that `write_json` stored in format `version` or an earlier one."""
        try:
            record = json.loads(self.read_bytes())
            found = record["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise Damaged(self, str(error)) from error
        if found not in range(1, version + 1):
            raise InputError(f"{self} has format {found} and this sentlab reads format {version}. Upgrade sentlab.")
        return dict(record)

    def write_json(self, record: dict[str, Any], version: int) -> None:
        self.write_bytes(json.dumps({"format": version, **record}, indent=1, allow_nan=False).encode())

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a local path to write one file to. The file appears here, whole, if the block succeeds."""
        if self.is_remote:
            with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
                yield Path(scratch, self.name)
                self._upload(Path(scratch, self.name))
            return
        with replacing(Path(self.path)) as unfinished:
            yield unfinished

    def _upload(self, file: Path) -> None:
        """A stream that breaks off still replaces an object, so one that exists is replaced within the bucket."""
        if self._type() != fs.FileType.File or file.stat().st_size > _LARGEST_MOVE:
            Location(str(file)).copy_to(self)
            return
        staged = Location(f"{self.uri.removesuffix(self.name)}{UNFINISHED}{uuid.uuid4().hex[:8]}-{self.name}")
        try:
            Location(str(file)).copy_to(staged)
            self._bucket(_SILENT_SECONDS_OF_A_MOVE).move(staged.path, self.path)
        except BaseException:
            with suppress(OSError):  # the upload's own error says more
                staged.remove()
            raise

    @contextmanager
    def filling(self) -> Iterator[Path]:
        """Yields a local folder whose files become this new folder's, or are removed if the block fails.

        A bucket has no atomic folders, so the caller writes a record that points here afterwards.
        """
        if self.is_remote:
            with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
                yield Path(scratch)
                try:
                    Location(scratch).copy_to(self)
                except BaseException:
                    with suppress(OSError):  # the upload's own error says more
                        self.remove()
                    raise
            return
        Path(self.path).mkdir(parents=True)
        try:
            yield Path(self.path)
            flush(Path(self.path))
        except BaseException:
            shutil.rmtree(self.path, ignore_errors=True)
            raise

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """Yields this file or folder as a local path: itself, or a download that lasts for the block."""
        if not self.is_remote:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
            self.copy_to(Location(scratch) / self.name)
            yield Path(scratch, self.name)

    def copy_to(self, target: "Location") -> None:
        """Copies this file or folder, less hidden files. It raises unless all of it has arrived."""
        if self._type() == fs.FileType.File:
            self._copy_file(target)
            return
        sizes = {name: size for name, size in self.files().items() if "/." not in f"/{name}"}
        if not sizes:
            raise FileNotFoundError(errno.ENOENT, "No such file", self.uri)
        for name in sizes:
            (self / name)._copy_file(target / name)
        arrived = target.files()
        for name, size in sizes.items():
            if arrived.get(name) != size:
                raise OSError(f"Only {arrived.get(name, 0)} of the {size} bytes of {target / name} have arrived")

    def _copy_file(self, target: "Location") -> None:
        """S3 reports a failed upload when its stream closes, which `pyarrow.fs.copy_files` would not pass on."""
        if not target.is_remote:
            Path(target.path).parent.mkdir(parents=True, exist_ok=True)

        def copy(source: NativeFile) -> None:
            sink = target.filesystem.open_output_stream(target.path, compression=None)
            try:
                shutil.copyfileobj(source, sink, _COPIED_AT_ONCE)
            except BaseException:
                # Arrow can't abort a stream. If closing stores the part that was written, that has to go.
                with suppress(OSError):
                    sink.close()
                    target.remove()
                raise
            sink.close()

        self.read_with(copy)

    def remove(self) -> None:
        """Deletes this file or folder, if it is there. Of a link, only the link goes."""
        with suppress(FileNotFoundError):
            if self.is_link:
                Path(self.path).unlink()
                return
            kind = self._type()
            if kind == fs.FileType.File:
                self.filesystem.delete_file(self.path)
                return
            if self.is_remote:
                for name in self.files():
                    (self / name).remove()
            if kind == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)

    def remove_unfinished(self) -> None:
        """Deletes what killed writers of this file left behind. In a bucket, that is rare, and stays."""
        if not self.is_remote:
            for path in Path(self.path).parent.glob(f"{self.name}{UNFINISHED}*"):
                path.unlink(missing_ok=True)


def _version(file: NativeFile) -> object:
    """S3 has an ETag for each content, and Google's storage a generation."""
    metadata = file.metadata()
    return file.size(), metadata.get("ETag"), metadata.get("generation")


@cache
def _bucket_filesystem(scheme: str, bucket: str, silent_seconds: int) -> fs.FileSystem:
    if scheme != "s3":
        return fs.FileSystem.from_uri(f"{scheme}://{bucket}")[0]
    if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
        # Without a region, pyarrow would ask AWS for the bucket's, though the bucket is elsewhere.
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        return fs.S3FileSystem(endpoint_override=endpoint, region=region, request_timeout=silent_seconds)
    return fs.S3FileSystem(region=fs.resolve_s3_region(bucket), request_timeout=silent_seconds)

"""Files in a folder or a bucket, written so that a reader sees a whole file or none."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pyarrow import fs

from corpora.errors import InputError

_SCHEMES = ("s3", "gs")
_UNFINISHED = ".unfinished-"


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
        """The name that `filesystem` knows this by."""
        return self.uri.split("://", 1)[-1]

    @property
    def filesystem(self) -> fs.FileSystem:
        if not self.is_remote:
            return fs.LocalFileSystem()
        return _bucket_filesystem(self.uri.partition("://")[0], self.path.partition("/")[0])

    def exists(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound)

    def children(self) -> list["Location"]:
        """What a folder holds, by name, less the files still being written. A missing folder holds nothing."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self / name for name in sorted(entry.base_name for entry in entries) if _UNFINISHED not in name]

    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_file(self.path) as file:
            return bytes(file.read())

    def write_bytes(self, content: bytes) -> None:
        with self.writing() as path:
            path.write_bytes(content)

    def read_json(self, version: int) -> dict[str, Any]:
        """A record that `write_json` stored in format `version`."""
        try:
            record = json.loads(self.read_bytes())
            found = record["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self} is damaged ({error}). Delete it, and the next run makes it again.") from error
        if found != version:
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
                (Location(scratch) / self.name).copy_to(self)
            return
        target = Path(self.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_name(f"{target.name}{_UNFINISHED}{uuid.uuid4().hex[:8]}")
        try:
            yield unfinished
            with unfinished.open("rb+") as file:
                os.fsync(file.fileno())
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)

    @contextmanager
    def filling(self) -> Iterator[Path]:
        """Yields a local folder whose files become this new folder's, or are removed if the block fails.

        A bucket has no atomic folders, so the caller writes a record that points here afterwards.
        """
        if self.is_remote:
            with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
                yield Path(scratch)
                Location(scratch).copy_to(self)
            return
        Path(self.path).mkdir(parents=True)
        try:
            yield Path(self.path)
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
        """Copies this file or folder, less hidden files."""
        if self.filesystem.get_file_info(self.path).type == fs.FileType.Directory:
            for child in self.children():
                if not child.name.startswith("."):
                    child.copy_to(target / child.name)
            return
        if not target.is_remote:
            Path(target.path).parent.mkdir(parents=True, exist_ok=True)
        fs.copy_files(
            self.path, target.path, source_filesystem=self.filesystem, destination_filesystem=target.filesystem
        )

    def remove(self) -> None:
        """Deletes this file or folder, if it is there."""
        try:
            if self.filesystem.get_file_info(self.path).type == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            else:
                self.filesystem.delete_file(self.path)
        except FileNotFoundError:
            pass

    def remove_unfinished(self) -> None:
        """Deletes what killed writers of this file left behind. A bucket shows no such files."""
        if not self.is_remote:
            for path in Path(self.path).parent.glob(f"{self.name}{_UNFINISHED}*"):
                path.unlink(missing_ok=True)


@cache
def _bucket_filesystem(scheme: str, bucket: str) -> fs.FileSystem:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if scheme == "s3" and endpoint:
        # Without a region, pyarrow would ask AWS for the bucket's, though the bucket is elsewhere.
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        return fs.S3FileSystem(endpoint_override=endpoint, region=region)
    return fs.FileSystem.from_uri(f"{scheme}://{bucket}")[0]

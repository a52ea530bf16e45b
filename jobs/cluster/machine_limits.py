"""Fits a private Ray to what a batch system such as Slurm sets: a long TMPDIR, and a limit on the size of files."""

import math
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from corpora.errors import SentlabError

# A socket's path holds 103 bytes on macOS and 107 on Linux, and Ray adds up to 64 to its folder's.
_LONGEST_FOLDER = 39
_OBJECT_STORE_SHARE = 0.3  # of the memory, as Ray takes by default
_SMALLEST_LIMIT = 200 * 10**6  # Ray refuses an object store under 75 MiB


@contextmanager
def short_ray_folder() -> Iterator[str | None]:
    """None if Ray's own choice is short enough. Otherwise a link to it, so that logs still go where the user said."""
    base = os.environ.get("RAY_TMPDIR") or (os.environ.get("TMPDIR") if sys.platform == "linux" else None)
    if not base or len(os.fsencode(folder := Path(base, "ray").absolute())) <= _LONGEST_FOLDER:
        yield None
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sentlab-", dir="/tmp") as short:
        Path(short, "ray").symlink_to(folder)
        yield str(Path(short, "ray"))


def check_file_size_limit() -> None:
    if (limit := _file_size_limit()) < _SMALLEST_LIMIT:
        raise SentlabError(
            f"Files may be {limit:,} bytes at most here, and Ray needs a limit of {_SMALLEST_LIMIT:,} or more. "
            "Raise it with `ulimit -f`."
        )


def object_store_bytes() -> int | None:
    """None for Ray's default. Its object store is one file, and it dies without a word if that is over the limit."""
    check_file_size_limit()
    half = _file_size_limit() / 2
    return int(half) if half < _OBJECT_STORE_SHARE * psutil.virtual_memory().total else None


def _file_size_limit() -> float:
    if sys.platform == "win32":
        return math.inf
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return math.inf if limit == resource.RLIM_INFINITY else limit

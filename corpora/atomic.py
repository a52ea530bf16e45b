"""Writes a file or a folder so that a reader sees all of it or none."""

import os
import shutil
import uuid
from collections.abc import Iterator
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

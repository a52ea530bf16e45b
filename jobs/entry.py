"""What the command line and the Python API's child process share: how they start, and which failures they explain."""

import atexit
import errno
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from corpora.errors import InputError, SentlabError
from jobs.startup import keep_freed_memory, prepare_process

_QUIET_LIBRARIES = {"HF_HUB_VERBOSITY": "error", "TRANSFORMERS_VERBOSITY": "error"}


def prepare_driver() -> None:
    """Only for a process of our own, as it changes the variables, the streams and a signal's handler."""
    prepare_process()
    keep_freed_memory()
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    os.environ.pop("MPLBACKEND", None)  # matplotlib fails to import if it lacks a notebook's, and we only write files
    atexit.register(gc.freeze)  # or the exit would spend a second in collecting all that torch has made
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, _interrupt)  # `ray job stop` then ends a run as Ctrl-C does


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        from jobs.store.location import is_disk_full  # pyarrow would slow every command's start

        if is_disk_full(error):
            raise SentlabError(
                f"The disk is full ({error}). Finished trials are whole: make room and run the command again."
            ) from error
        if error.errno == errno.EFBIG:
            raise SentlabError(
                f"A file is over the limit on size ({error}). Raise it with `ulimit -f`, and run again."
            ) from error
        raise InputError(str(error)) from error

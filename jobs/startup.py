"""Sets up a process of sentlab's: the driver, the Python API's subprocess or a worker."""

import atexit
import ctypes
import errno
import gc
import os
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from corpora.errors import InputError, SentlabError, is_disk_full

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_LIBRARY_DEFAULTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # For a hub model with .bin weights, transformers would ask a conversion service to open a pull request on it.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
    # OpenMP's threads would spin for milliseconds while they wait for each other. Beside a busy process, the spinning
    # one then keeps the core from the one that it waits for. OpenMP reads these as torch is imported.
    "OMP_WAIT_POLICY": "PASSIVE",
    "GOMP_SPINCOUNT": "3000",  # bridges the gap between two operators, as waking a thread is slow on virtual machines
    # oneDNN keeps a plan for each batch's shape. At its default of 1,024, the heap between them grows by gigabytes.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
}
# By their numbers in glibc's malloc.h: M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, which can't be higher.
_MALLOC_OPTIONS = {-1: 2**30, -2: 2**27, -3: 2**25}

_QUIET_LIBRARIES = {"HF_HUB_VERBOSITY": "error", "TRANSFORMERS_VERBOSITY": "error"}


def prepare_process() -> None:
    """Sets the libraries' defaults. A cluster's workers don't inherit the driver's variables, so each does this."""
    collect_garbage_less_often()
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)


def keep_freed_memory() -> None:
    """Keeps glibc from handing each step's tensors back to the system, as getting them again is a tenth of a step."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def collect_garbage_less_often() -> None:
    """Slows the collector, which otherwise takes a quarter of the time of importing torch and transformers."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)


def prepare_driver() -> None:
    """Prepares a process that is ours alone, as it changes the variables, the streams and a signal's handler."""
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
    """Turns an OSError of the block into one message, with advice where there is any."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise SentlabError(
                f"The disk is full ({error}). Finished trials are whole: make room and run the command again."
            ) from error
        if error.errno == errno.EFBIG:
            raise SentlabError(
                f"A file is over the limit on size ({error}). Raise it with `ulimit -f`, and run again."
            ) from error
        raise InputError(str(error)) from error

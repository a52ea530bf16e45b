"""What the driver and each worker do first."""

import ctypes
import gc
import os
import platform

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


def prepare_process() -> None:
    """A cluster's workers don't inherit the driver's variables, so each sets its own."""
    collect_garbage_less_often()
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)


def keep_freed_memory() -> None:
    """glibc would hand each step's tensors back to the system, and fetching them again takes a tenth of a step."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def collect_garbage_less_often() -> None:
    """At Python's default pace, a quarter of the time that importing torch and transformers takes is collection."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)

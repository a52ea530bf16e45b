"""A stand-in for CUDA: a CPU build of torch gets a device `cuda:0`, which computes on the CPU.

    python -m tests.cuda_stand_in python -m pytest -m gpu
    python -m tests.cuda_stand_in --gpu T4 sentlab doctor

Real on it are every branch on `cuda`, the libraries' own included, CUDA's autocast, the errors for mixed devices, a
generator apart from the CPU's, the count of bytes in use, and the limits of a graph. Not real are the kernels and their
rounding, concurrency, the caching allocator, running out of memory, cuDNN, a second GPU and any timing.

This file is imported as each process starts, so it imports no torch.
"""

import os
from typing import NamedTuple

LIBRARY_VARIABLE = "CUDA_STAND_IN"  # the path of device.cpp, compiled
GPU_VARIABLE = "CUDA_STAND_IN_GPU"


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    memory: int  # bytes


GPUS = {"A100": Gpu("Stand-in A100", (8, 0), 40 * 2**30), "T4": Gpu("Stand-in T4", (7, 5), 15 * 2**30)}


def is_in_use() -> bool:
    return LIBRARY_VARIABLE in os.environ


def current_gpu() -> Gpu:
    """Read at each call, so that a test can change it."""
    return GPUS[os.environ[GPU_VARIABLE]]

"""Keeps a user's loss or head from being recorded as a CUDA graph if it counts or draws in Python.

A replay runs no Python, so a schedule or a random draw would stay at its recorded value for the rest of the training.
"""

import itertools
import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Number
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from corpora.user_code import Code
from corpora.user_modules import PREFIX


@contextmanager
def refusing_to_record_changes(code: Code, part: Any, values: torch.Tensor) -> Iterator[None]:
    """Around a call of `part` on `values`. The step answers the error by going on without graphs."""
    if not values.is_cuda or not torch.cuda.is_current_stream_capturing():
        yield
        return
    before = _snapshot(part)
    yield
    if _snapshot(part) != before:
        raise RuntimeError(f"{code.defined_at} counts or draws random numbers in Python, which a replay would not")


def _snapshot(part: Any) -> list[Any]:
    return [random.getstate(), pickle.dumps(np.random.get_state()), *_values(part, set())]


def _values(value: Any, seen: set[int]) -> Iterator[Any]:
    """The numbers and generators' states that it holds, however deep."""
    if isinstance(value, Number | itertools.count):
        yield repr(value)  # NaN differs from itself
    elif isinstance(value, random.Random):
        yield value.getstate()
    elif isinstance(value, np.ndarray | np.random.Generator | np.random.RandomState):
        yield pickle.dumps(value)
    elif id(value) not in seen:
        seen.add(id(value))
        for part in _parts(value):
            yield from _values(part, seen)


def _parts(value: Any) -> list[Any]:
    """It looks into containers, torch's modules and what the user's code defines, and into no library."""
    if isinstance(value, dict):
        return [part for name, part in value.items() if name != "__builtins__"]
    if isinstance(value, list | tuple):
        return list(value)
    origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    if not str(origin).startswith(PREFIX) and not isinstance(value, torch.nn.Module):
        return []
    if isinstance(value, ModuleType):
        return [vars(value)]
    parts = [type(value), *getattr(value, "__dict__", {}).values()]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [*parts, value.__globals__, value.__defaults__, *cells]
    return parts

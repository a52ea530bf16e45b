"""Turns what a caller passes, be it Python's, numpy's or pandas', into JSON's values, a name or a storage."""

import math
import os
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from corpora.errors import InputError
from jobs.spec.loading import default_storage
from jobs.store.location import Location


def find_storage(given: Any) -> Location:
    if given is None:
        return Location.parse(default_storage())
    if not (text := os.fsdecode(as_name(given))):
        raise InputError(f"storage is a folder, or an s3:// or gs:// URI, and not {given!r:.80}.")
    return Location.parse(text)


def as_name(given: Any) -> str | os.PathLike[str]:
    """Returns a text or a path as it is, and for anything else the empty name, which nothing has."""
    return given if isinstance(given, str | os.PathLike) else ""


def is_missing(value: Any) -> bool:
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return is_nan or value is None or value is pd.NA or value is pd.NaT


def is_sequence(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, list | tuple | range | pd.Series | pd.Index)


def plain(value: Any, where: str, *, nan_is_null: bool = False) -> Any:
    """Returns it as JSON's values. `where` names it in a message. NaN is missing in data, and a slip in a setting."""
    if value is None or (nan_is_null and is_missing(value)):
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating | Decimal) and math.isfinite(value):
        return float(str(value))  # a float32 of 0.003 would otherwise become 0.003000000026
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, date) and not is_missing(value):
        return value.isoformat()
    if isinstance(value, Mapping):
        return {
            key: plain(inner, f"{where}.{key}", nan_is_null=nan_is_null)
            for key, inner in with_text_keys(value, where).items()
        }
    if is_sequence(value):
        return [plain(inner, where, nan_is_null=nan_is_null) for inner in value]
    if callable(value):
        raise InputError(f'{where} is code, which workers can\'t be sent. Save it in a file, and give "module:name".')
    raise InputError(f"{where} can't be {value!r:.80}. Give a text, a finite number, a list, a dict or None.")


def with_text_keys(values: Mapping[Any, Any], where: str) -> dict[str, Any]:
    renamed = {str(key): value for key, value in values.items()}
    if len(renamed) < len(values):
        raise InputError(f"{where} has a key twice, once as text and once as a number.")
    return renamed

"""Turns a DataFrame or a Series into a list of records."""

from collections import Counter
from typing import Any

import pandas as pd

from corpora.errors import InputError
from jobs.api.values import is_missing, is_sequence


def frame_records(frame: pd.DataFrame, where: str) -> list[Any]:
    """Returns each row as a dict. A named index counts as a column, after the others."""
    names = list(frame.columns)
    if names == [0]:
        return series_records(frame[0], where)
    if unnamed := [name for name in names if not isinstance(name, str)]:
        raise InputError(
            f"{where} has a column called {unnamed[0]!r}, which doesn't say what it holds. "
            "Name the columns, as in frame.columns = ['text1', 'text2', 'label']."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{where} has two columns called {repeated[0]!r}. Rename or drop one.")
    # Column by column, as a row of mixed numbers would turn whole ones into floats.
    columns = {name: frame[name].tolist() for name in names}
    for name, values in _index_columns(frame.index, where).items():
        if columns.setdefault(name, values) != values:
            raise InputError(f"{where} has an index and a column called {name!r}, which differ. Rename or drop one.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def series_records(series: pd.Series, where: str) -> list[Any]:
    """Returns the records of a Series of running texts, or of what a list of data may hold."""
    given = [value for value in series if not is_missing(value)]
    if all(isinstance(value, str) for value in given):
        return frame_records(series.to_frame(series.name if isinstance(series.name, str) else "text"), where)
    if not _index_columns(series.index, where):
        return series.tolist()
    if not all(map(is_sequence, given)):
        raise InputError(f"{where} has a named index beside its records. Drop it with .reset_index(drop=True).")
    return frame_records(series.to_frame("sentences"), where)


def _index_columns(index: pd.Index, where: str) -> dict[str, list[Any]]:
    """An unnamed index of whole numbers only counts the rows, and is left out."""
    columns = {}
    for place, name in enumerate(index.names):
        level = index.get_level_values(place)
        if name is not None:
            columns[str(name)] = level.tolist()
        elif level.inferred_type not in ("integer", "empty"):
            raise InputError(
                f"{where} has an unnamed index with values such as {level[0]!r:.40}. "
                "If these are ids, add .rename_axis('id'). If not, add .reset_index(drop=True)."
            )
    return columns

"""Writes documents and pairs from memory as JSON files, which the readers then take as they take any other."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from corpora import Corpus, Document, InputError, Pair
from corpora.columns import SENTENCES, fold
from corpora.files import replacing
from corpora.values import Example
from jobs.api.values import is_missing, is_sequence, plain
from jobs.spec.paths import find_files

_FORMS = "Give a path, a DataFrame, a Corpus, or a list of documents or pairs, each a list, a tuple or a dict."
_FILE_ENDING = re.compile(r"\.[A-Za-z]\w{0,7}$|[/*]$")
_PROSE = re.compile(r"\S\s+\S|[。！？]")
_PRINTED_LIST = re.compile(r"""\s*\[['"].*['"]\]\s*""", re.DOTALL)


@dataclass(frozen=True)
class InMemory:
    where: str  # such as datasets.stories.train
    content: bytes

    @property
    def file_name(self) -> str:
        return f"{hashlib.sha256(self.content).hexdigest()[:16]}.json"

    def write(self, folder: Path) -> Path:
        file = folder / self.file_name
        if not file.is_file() or file.read_bytes() != self.content:
            with replacing(file) as unfinished:
                unfinished.write_bytes(self.content)
        return file


def sources_of(data: Any, where: str) -> list[str | InMemory]:
    """Returns the paths and the collections that a split is given as. A list may hold several of either."""
    if _is_path(data):
        return [_checked_path(data, where)]
    if isinstance(data, pd.DataFrame | pd.Series | Corpus):
        return [_in_memory(data, where)]
    if not isinstance(data, Iterable) or isinstance(data, Mapping | Set | bytes):
        raise InputError(f"{where} can't be of the type {type(data).__name__}. {_FORMS}")
    entries = list(data)
    if entries and all(_is_path(entry) or _is_collection(entry) for entry in entries):
        return [
            _checked_path(entry, where) if _is_path(entry) else _in_memory(entry, f"{where}[{place}]")
            for place, entry in enumerate(entries)
        ]
    return [_in_memory(entries, where)]


@contextmanager
def naming_origins(files: Mapping[Path, str]) -> Iterator[None]:
    """Makes an error of the block name what the user gave, and not the file that it was written to."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for file, origin in files.items():
            message = message.replace(str(file), origin).replace(file.name, origin)
        raise InputError(message) from None


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_record(value: Any) -> bool:
    return is_sequence(value) or isinstance(value, Mapping | Document | Pair | Example)


def _is_collection(value: Any) -> bool:
    """Returns whether it is several documents or pairs, which unlike a single one hold no bare text."""
    if isinstance(value, pd.DataFrame | Corpus):
        return True
    return is_sequence(value) and len(value) > 0 and all(map(_is_record, value))


def _checked_path(value: str | os.PathLike[str], where: str) -> str:
    path = os.fsdecode(value)
    if isinstance(value, str) and _PROSE.search(path) and not _FILE_ENDING.search(path):
        try:
            find_files(path, Path.cwd())
        except (InputError, OSError, ValueError):  # the last two, for what no path could be
            raise InputError(
                f"{where} has {path[:60]!r}, which is no file, and a string here is a path. For texts, give "
                '[{"text": text}, …] to have them split into sentences, a list of sentences for each document, '
                "or a tuple for each pair."
            ) from None
    return path


def _in_memory(data: Any, where: str) -> InMemory:
    if isinstance(data, pd.DataFrame):
        items = frame_records(data, where)
    elif isinstance(data, pd.Series):
        items = series_records(data, where)
    else:
        items = list(data.items if isinstance(data, Corpus) else data)
    if not items:
        raise InputError(f"{where} is empty.")
    records = [_record(item, f"{where}, record {number}") for number, item in enumerate(items, 1)]
    # One JSON list, as JSON Lines with a single line could be taken for several documents.
    lines = ",\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    try:
        return InMemory(where, f"[\n{lines}\n]\n".encode())
    except UnicodeEncodeError:
        raise InputError(f"{where} has a text with half a character (a lone surrogate).") from None


def _record(item: Any, where: str) -> Any:
    if not _is_record(item):
        raise InputError(f"{where} is {item!r:.60}, which is neither a document nor a pair. {_FORMS}")
    if isinstance(item, Document | Pair | Example):
        item = asdict(item)
    elif isinstance(item, tuple) and hasattr(item, "_asdict"):
        item = item._asdict()
    elif isinstance(item, pd.Series) and item.index.inferred_type == "string":  # a DataFrame's row
        item = item.to_dict()
    record = plain(item, where, nan_is_null=True)
    if isinstance(record, dict):
        _check_fields(record, where)
    return record


def _check_fields(record: dict[str, Any], where: str) -> None:
    """Refuses fields that the readers would silently take in another sense."""
    seen: dict[str, str] = {}
    for name, value in record.items():
        folded = fold(name)
        if (other := seen.setdefault(folded, name)) != name and "id" not in (other, name):
            raise InputError(f"{where} has both {other!r} and {name!r}, which count as one name. Rename or drop one.")
        if folded in SENTENCES and isinstance(value, str) and _PRINTED_LIST.fullmatch(value):
            raise InputError(
                f"{where} has a list printed as text under {name!r}, as pandas reads one from CSV. "
                "Give the CSV file itself, or make it a list again."
            )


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

"""The storage's Parquet files: the splits, stored once under their fingerprints, and the trials' predictions."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Generic

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpora.errors import first_line
from corpora.values import Example, Item
from jobs.store.location import Damaged, Location

_BATCH_ROWS = 20_000

_PREDICTIONS_FORMAT = 1

_SPLIT_FORMAT = 1
_CHUNK = 20_000  # items that are copied at a time


class UnreadableTable(Exception):
    """The message is a sentence that names the file."""


def checked_batches(file: Location, rows: int = _BATCH_ROWS) -> Iterator[pa.RecordBatch]:
    """Files of earlier releases have no checksums, so only their structure is checked."""
    content = pa.BufferReader(file.read_bytes())
    try:
        parquet, count = pq.ParquetFile(content, page_checksum_verification=True), 0
        for batch in parquet.iter_batches(rows, use_threads=False):
            batch.validate(full=True)
            count += len(batch)
            yield batch
    except (pa.ArrowException, OSError, ValueError) as error:
        raise Damaged(file, first_line(error)) from error
    if count != parquet.metadata.num_rows:
        raise Damaged(file, f"it gives {count} of its {parquet.metadata.num_rows} rows")


def read_table(file: Location) -> pa.Table:
    with _naming_faults(file):
        batches = list(checked_batches(file))
    if not batches:
        raise UnreadableTable(f"{file} has no rows.")
    return pa.Table.from_batches(batches)


def parquet_fault(file: Location) -> str | None:
    """Returns a sentence that names the file, unless it reads to its end. It holds one batch at a time."""
    try:
        with _naming_faults(file):
            for _ in checked_batches(file):
                pass
    except UnreadableTable as fault:
        return str(fault)
    return None


@contextmanager
def _naming_faults(file: Location) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise UnreadableTable(f"{file} is missing.") from error
    except Damaged as damage:
        raise UnreadableTable(damage.finding) from damage


def predictions_name(split: str) -> str:
    return f"predictions-{split}.parquet"


def item_rows(predictions: pa.Table) -> np.ndarray:
    """Returns each prediction's place in its split. A file that may lack some items has them in the column `row`."""
    return predictions["row"].to_numpy() if "row" in predictions.column_names else np.arange(len(predictions))


@dataclass(frozen=True)
class StoredScores:
    """What a plug-in's metrics give on parts of a split. It is stored with the predictions."""

    resampled: dict[str, dict[str, Any]] = field(default_factory=dict)  # by metric, the fields of a CustomMetric
    parts: dict[str, dict[str, float]] = field(default_factory=dict)  # the metrics of the rows FIRST:END

    @classmethod
    def of(cls, predictions: pa.Table) -> "StoredScores":
        return cls(**json.loads((predictions.schema.metadata or {}).get(b"scores", b"{}")))


def write_predictions(
    outputs: Path, split: str, rows: Iterable[Mapping[str, Any]], scores: StoredScores | None = None
) -> None:
    metadata = {"format": str(_PREDICTIONS_FORMAT), **({"scores": json.dumps(asdict(scores))} if scores else {})}
    table = pa.Table.from_pylist(list(rows), metadata=metadata)
    pq.write_table(table, outputs / predictions_name(split), write_page_checksum=True)


@dataclass(frozen=True)
class DataRecord:
    """What an experiment's files say of a data set. The mappings are by split."""

    sizes: dict[str, int]
    fingerprints: dict[str, str]
    notes: list[str]  # what was left out, and what the splits share
    # Of a split that the spec gives as a list: how many items each entry has. They stand in this order.
    sources: dict[str, dict[str, int]] = field(default_factory=dict)

    def fingerprint_of(self, split: str) -> str:
        """Returns that of the items that a split's predictions are about.

        Folds and a hold-out are parts of the training data.
        """
        return self.fingerprints.get(split) or self.fingerprints["train"]

    def summary(self, split: str) -> str:
        """Returns how a trial's parameters name the split."""
        return f"{self.sizes[split]} items, {self.fingerprints[split][:8]}"


@dataclass(frozen=True)
class Splits(Generic[Item]):
    items: dict[str, tuple[Item, ...]]
    fingerprints: dict[str, str]
    notes: tuple[str, ...]
    sources: dict[str, dict[str, int]] = field(default_factory=dict)
    # Runs of training items: how many, and their weight. Empty if all are 1.
    weights: tuple[tuple[int, float], ...] = ()
    # Its only split is called train. It is no part of the record, as rows that differ in it are judged on one data set.
    pretrain: "Splits[Item] | None" = None

    @property
    def record(self) -> DataRecord:
        sizes = {name: len(items) for name, items in self.items.items()}
        return DataRecord(sizes, self.fingerprints, list(self.notes), self.sources)


@dataclass(frozen=True)
class SharedSplit(Generic[Item]):
    """Items that any worker can read."""

    file: Location
    kind: type[Item]

    def read(self) -> list[Item]:
        return [item for chunk in self.chunks() for item in chunk]

    def chunks(self) -> Iterator[list[Item]]:
        for batch in checked_batches(self.file, _CHUNK):
            yield items_of(batch, self.kind)


def items_of(stored: pa.Table | pa.RecordBatch, kind: type[Item]) -> list[Item]:
    return [kind(*map(_frozen, row)) for row in zip(*stored.to_pydict().values(), strict=True)]


def split_file(storage: Location, fingerprint: str) -> Location:
    return storage / "inputs" / "data" / f"{fingerprint}.v{_SPLIT_FORMAT}.parquet"


def share_splits(splits: Splits[Item], storage: Location) -> dict[str, SharedSplit[Item]]:
    """Stores each split once, under its fingerprint."""
    shared = {}
    for name, items in splits.items.items():
        file = split_file(storage, splits.fingerprints[name])
        if not file.exists():
            # A split is labelled throughout or not at all, but an example's label may be an empty list.
            schema = _table(items if isinstance(items[0], Example) else items[:1]).schema
            with file.writing() as path, pq.ParquetWriter(path, schema, write_page_checksum=True) as writer:
                for start in range(0, len(items), _CHUNK):
                    writer.write_table(_table(items[start : start + _CHUNK], schema))
        shared[name] = SharedSplit(file, type(items[0]))
    return shared


def _table(items: Sequence[Item], schema: pa.Schema | None = None) -> pa.Table:
    return pa.table({own.name: [getattr(item, own.name) for item in items] for own in fields(items[0])}, schema)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value

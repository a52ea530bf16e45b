"""Brings what only the driver can see, data and model folders, to the workers by way of the storage."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, Generic

import pyarrow as pa
import pyarrow.parquet as pq

from corpora.corpus import Item
from corpora.pretrained import Pretrained
from jobs.cluster.session import cluster_address
from jobs.datasets import Splits
from jobs.storage import Location

_FORMAT = 1
_CHUNK = 20_000  # items that are copied at a time


@dataclass(frozen=True)
class SharedModel:
    """A pretrained model that any worker can load."""

    model: Pretrained
    copy: Location | None

    @contextmanager
    def local(self) -> Iterator[Pretrained]:
        """Yields the model under a name that this machine can load for the length of the block."""
        if self.copy is None:
            yield self.model
            return
        with self.copy.reading() as folder:
            yield replace(self.model, name=str(folder))


def share(model: Pretrained, storage: Location) -> SharedModel:
    """Copies a model folder to the storage, once, if the workers may be on other machines."""
    if not model.folder or not cluster_address():
        return SharedModel(model, None)
    models = storage / "inputs" / "models"
    record = models / f"{model.revision}.json"
    if not record.exists():
        copy = models / f"{model.revision}-{uuid.uuid4().hex[:8]}"
        Location(model.name).copy_to(copy)
        record.write_json({"folder": copy.name}, _FORMAT)
    return SharedModel(model, models / record.read_json(_FORMAT)["folder"])


@dataclass(frozen=True)
class SharedSplit(Generic[Item]):
    """Documents or pairs that any worker can read."""

    file: Location
    kind: type[Item]

    def read(self) -> list[Item]:
        return [item for chunk in self.chunks() for item in chunk]

    def chunks(self) -> Iterator[list[Item]]:
        for batch in pq.ParquetFile(pa.BufferReader(self.file.read_bytes())).iter_batches(_CHUNK):
            yield [self.kind(*map(_frozen, row)) for row in zip(*batch.to_pydict().values(), strict=True)]


def split_file(storage: Location, fingerprint: str) -> Location:
    return storage / "inputs" / "data" / f"{fingerprint}.v{_FORMAT}.parquet"


def share_splits(splits: Splits[Item], storage: Location) -> dict[str, SharedSplit[Item]]:
    """Stores each split once, under its fingerprint."""
    shared = {}
    for name, items in splits.items.items():
        file = split_file(storage, splits.fingerprints[name])
        if not file.exists():
            schema = _table(items[:1]).schema  # a split is labelled throughout or not at all
            with file.writing() as path, pq.ParquetWriter(path, schema) as writer:
                for start in range(0, len(items), _CHUNK):
                    writer.write_table(_table(items[start : start + _CHUNK]))
        shared[name] = SharedSplit(file, type(items[0]))
    return shared


def _table(items: Sequence[Item]) -> pa.Table:
    return pa.table({field.name: [getattr(item, field.name) for item in items] for field in fields(items[0])})


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value

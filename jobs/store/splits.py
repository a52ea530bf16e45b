"""Brings what only the driver can see, data and model folders, to the workers by way of the storage."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Generic

import pyarrow as pa
import pyarrow.parquet as pq

from corpora.corpus import Item
from corpora.pretrained import Pretrained, folder_hash
from jobs.cluster.hub_access import check_nodes_get_model, check_this_node_gets_model
from jobs.cluster.session import cluster_address
from jobs.planning.datasets import Splits
from jobs.store.location import Damaged, Location
from jobs.store.parquet import checked_batches

_FORMAT = 1
_CHUNK = 20_000  # items that are copied at a time


@dataclass(frozen=True)
class SharedModel:
    """A pretrained model that any worker can load."""

    model: Pretrained
    copy: Location | None
    on_a_cluster: bool = False

    @contextmanager
    def local(self) -> Iterator[Pretrained]:
        """Yields the model under a name that this machine can load for the length of the block."""
        if self.copy is None:
            if not self.model.folder and self.on_a_cluster:
                check_this_node_gets_model(self.model)  # it may have started after the run's check
            yield self.model
            return
        with self.copy.reading() as folder:
            yield replace(self.model, name=str(folder))


def share(model: Pretrained, storage: Location) -> SharedModel:
    """Sees to it that workers on other machines can load the model. A folder is copied to the storage, once."""
    if not cluster_address():
        return SharedModel(model, None)
    if not model.folder:
        check_nodes_get_model(model)
        return SharedModel(model, None, on_a_cluster=True)
    models = storage / "inputs" / "models"
    record = models / f"{model.revision}.json"
    if not (copy := _whole_copy(model, models, record)):
        copy = models / f"{model.revision}-{uuid.uuid4().hex[:8]}"
        Location(model.name).copy_to(copy)
        record.write_json({"folder": copy.name}, _FORMAT)
    return SharedModel(model, copy, on_a_cluster=True)


def _whole_copy(model: Pretrained, models: Location, record: Location) -> Location | None:
    try:
        copy = models / str(record.read_json(_FORMAT)["folder"])
        with copy.reading() as folder:
            found = folder_hash(folder)
    except (FileNotFoundError, Damaged):
        return None
    return copy if found == model.revision or found == folder_hash(Path(model.name)) else None


@dataclass(frozen=True)
class SharedSplit(Generic[Item]):
    """Documents or pairs that any worker can read."""

    file: Location
    kind: type[Item]

    def read(self) -> list[Item]:
        return [item for chunk in self.chunks() for item in chunk]

    def chunks(self) -> Iterator[list[Item]]:
        for batch in checked_batches(self.file, _CHUNK):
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
            with file.writing() as path, pq.ParquetWriter(path, schema, write_page_checksum=True) as writer:
                for start in range(0, len(items), _CHUNK):
                    writer.write_table(_table(items[start : start + _CHUNK]))
        shared[name] = SharedSplit(file, type(items[0]))
    return shared


def _table(items: Sequence[Item]) -> pa.Table:
    return pa.table({field.name: [getattr(item, field.name) for item in items] for field in fields(items[0])})


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value

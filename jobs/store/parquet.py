"""Reads the storage's Parquet files with their checksums, and names one that is damaged."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from corpora.errors import first_line
from jobs.store.location import Damaged, Location

_BATCH_ROWS = 20_000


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
    """A sentence that names the file, unless it reads to its end. It holds one batch at a time."""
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

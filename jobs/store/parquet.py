"""Reads the storage's Parquet files with their checksums, and names one that is damaged."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from corpora.errors import first_line
from jobs.store.location import Damaged, Location

_BATCH_ROWS = 20_000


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


def parquet_fault(file: Location) -> str | None:
    """A sentence that names the file, unless it reads to its end."""
    try:
        for _ in checked_batches(file):
            pass
    except FileNotFoundError:
        return f"{file} is missing."
    except Damaged as damage:
        return damage.finding
    return None

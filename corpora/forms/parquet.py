"""Parquet: a record a row."""

from collections import Counter
from pathlib import Path

from corpora.errors import InputError
from corpora.table import Row, Table

MAGIC = b"PAR1"


def parse(path: Path, data: bytes) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        stored = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read(use_threads=False)
        columns = [column.to_pylist() for column in stored.columns]
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path}: is a damaged Parquet file: {error}") from error
    rows = [Row(number, cells) for number, cells in enumerate(zip(*columns, strict=True), 1)]
    return Table(path, "parquet", tuple(stored.column_names), rows, Counter())

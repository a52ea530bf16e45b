"""Parquet: a record a row."""

from collections import Counter

from corpora import limits
from corpora.errors import InputError
from corpora.table import Row, Table

MAGIC = b"PAR1"
_BATCH_ROWS = 256


def parse(path: str, data: bytes) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        groups = [file.metadata.row_group(number) for number in range(file.metadata.num_row_groups)]
        limits.check_growth(path, sum(group.total_byte_size for group in groups), len(data))
        values = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
        if values > (most := min(limits.CELLS, max(limits.SMALL_CELLS, limits.GROWTH * len(data)))):
            raise InputError(f"{path}: holds more than {most:,} values, which is the limit at its size. Divide it.")
        size = 0
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):  # a text that repeats is stored only once
            for column in batch.columns:
                size += (column.dictionary_decode() if pyarrow.types.is_dictionary(column.type) else column).nbytes
            limits.check_unpacked(path, size)
        stored = file.read(use_threads=False)
        columns = [column.to_pylist() for column in stored.columns]
    except MemoryError:  # Arrow's is an ArrowException too
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path}: is a damaged Parquet file: {error}") from error
    rows = [Row(number, cells) for number, cells in enumerate(zip(*columns, strict=True), 1)]
    return Table(path, "parquet", tuple(stored.column_names), rows, Counter())

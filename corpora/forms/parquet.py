"""Parquet: a record a row."""

from collections import Counter

from corpora import limits
from corpora.errors import InputError
from corpora.table import Row, Table

MAGIC = b"PAR1"


def parse(path: str, data: bytes) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        groups = [file.metadata.row_group(number) for number in range(file.metadata.num_row_groups)]
        limits.check_unpacked(path, sum(group.total_byte_size for group in groups))
        if sum(group.column(at).num_values for group in groups for at in range(group.num_columns)) > limits.CELLS:
            raise InputError(f"{path}: holds more than {limits.CELLS:,} values, which is the limit. Divide it.")
        stored = file.read(use_threads=False)
        columns = [column.to_pylist() for column in stored.columns]
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path}: is a damaged Parquet file: {error}") from error
    rows = [Row(number, cells) for number, cells in enumerate(zip(*columns, strict=True), 1)]
    return Table(path, "parquet", tuple(stored.column_names), rows, Counter())

"""A trial's answers, item by item, as Parquet files beside its model."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_FORMAT = 1


def predictions_name(split: str) -> str:
    return f"predictions-{split}.parquet"


def write_predictions(outputs: Path, split: str, rows: Iterable[Mapping[str, Any]]) -> None:
    table = pa.Table.from_pylist(list(rows), metadata={"format": str(_FORMAT)})
    pq.write_table(table, outputs / predictions_name(split), write_page_checksum=True)

"""A trial's answers, item by item, as Parquet files beside its model."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_FORMAT = 1


def predictions_name(split: str) -> str:
    return f"predictions-{split}.parquet"


def item_rows(predictions: pa.Table) -> np.ndarray:
    """Each prediction's place in its split. A file that may lack some items has them in the column `row`."""
    return predictions["row"].to_numpy() if "row" in predictions.column_names else np.arange(len(predictions))


def write_predictions(outputs: Path, split: str, rows: Iterable[Mapping[str, Any]]) -> None:
    table = pa.Table.from_pylist(list(rows), metadata={"format": str(_FORMAT)})
    pq.write_table(table, outputs / predictions_name(split), write_page_checksum=True)

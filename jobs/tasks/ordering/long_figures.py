"""The `long_` figures of a stored result that has no `long_from`, in which a long document was one sentence longer."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import pyarrow.compute as pc

from coherence.metrics import summarize_long
from jobs.store.job_files import Result
from jobs.store.location import Location
from jobs.store.tables import UnreadableTable, predictions_name, read_table
from jobs.store.trials import Trial


def with_current_long_figures(trial: Trial, result: Result) -> Result:
    """They follow from the stored predictions, so nothing is trained or scored again, and no file changes."""
    figures = dict(result.metrics)
    for split in ("dev", "test"):
        metrics = figures.get(split) or {}
        if "long_documents" in metrics and "long_from" not in metrics:
            fewest = trial.settings["evaluate"]["long_document"]
            try:
                figures[split] = metrics | _long_figures(result.outputs / predictions_name(split), fewest)
            except UnreadableTable:  # the report names the file; the stored figures would pass for current ones
                figures[split] = metrics | dict.fromkeys(summarize_long([], fewest)) | {"long_from": fewest}
    return replace(result, metrics=figures)


@lru_cache(maxsize=4096)  # a run reads its records many times, and a result's predictions never change
def _long_figures(predictions: Location, fewest: int) -> dict[str, Any]:
    orders = read_table(predictions)["order"]
    return summarize_long(orders.filter(pc.greater_equal(pc.list_value_length(orders), fewest)).to_pylist(), fewest)

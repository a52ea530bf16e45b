"""What needs no training: leaving the sentences as they were shown, and a random order."""

from collections.abc import Mapping
from functools import lru_cache

import pyarrow as pa

from coherence.metrics import summarize
from jobs.results.results import Results
from jobs.tasks.ordering.report.chance import chance

AS_SHOWN, CHANCE = "order as shown", "chance"
Orders = tuple[tuple[int, ...], ...]


def baselines(
    results: Results, dataset: str, split: str, longer_than: int = 0
) -> dict[str, Mapping[str, float | None]]:
    if (predictions := _any_predictions(results, dataset, split)) is None:
        return {}
    fewest = max(2, longer_than + 1)
    found: dict[str, Mapping[str, float | None]] = {}
    if shown := shown_orders(results, dataset, split):
        found[AS_SHOWN] = _summary(tuple(order for order in shown if len(order) >= fewest))
    found[CHANCE] = chance([len(order) for order in predictions["order"].to_pylist() if len(order) >= fewest])
    return found


def shown_orders(results: Results, dataset: str, split: str) -> Orders:
    """A document is shuffled in the same way for every model and seed."""
    predictions = _any_predictions(results, dataset, split)
    if predictions is None or "shown" not in predictions.column_names:
        return ()
    return tuple(map(tuple, predictions["shown"].to_pylist()))


@lru_cache(maxsize=8)  # most tables ask for the same
def _summary(orders: Orders) -> Mapping[str, float | None]:
    return summarize(orders)


def _any_predictions(results: Results, dataset: str, split: str) -> pa.Table | None:
    """The first that can be read."""
    found = (results.predictions([record], split) for seeds in results.seeds(dataset).values() for record in seeds)
    return next((tables[0] for tables in found if tables), None)

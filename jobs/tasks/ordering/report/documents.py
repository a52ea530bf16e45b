"""Ordering trials' predictions, document by document."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jobs.results.bootstrap import Scores
from jobs.results.results import Results, runs_name
from jobs.store.records import TrialRecord


@dataclass(frozen=True)
class Judged:
    """Several seeds of a model on one split."""

    runs: str
    lengths: np.ndarray  # [documents], in sentences
    acc: np.ndarray  # [seeds, documents], as are the next two
    tau: np.ndarray
    exact: np.ndarray

    def scores(self, metric: str) -> Scores:
        """Sums whose ratio is the metric as a trial reports it."""
        ones = np.ones_like(self.acc)
        if metric == "acc":
            return Scores(self.runs, self.acc * self.lengths, ones * self.lengths)
        return Scores(self.runs, {"tau": self.tau, "pmr": 100 * self.exact}[metric], ones)


def main_figures(predictions: pa.Table) -> dict[str, float]:
    """From each document's stored figures, as going through every trial's orders again would take minutes."""
    lengths = pc.list_value_length(predictions["order"]).to_numpy()
    kept = lengths > 1
    if not kept.any():
        return {}
    acc, tau, exact = (predictions[name].to_numpy()[kept].astype(float) for name in ("acc", "tau", "exact"))
    pooled = np.average(acc, weights=lengths[kept])
    return {"acc": float(pooled), "tau": float(tau.mean()), "pmr": float(100 * exact.mean())}


def judged(results: Results, seeds: Sequence[TrialRecord], split: str) -> Judged | None:
    if not (tables := results.predictions(seeds, split)):
        return None
    columns = (np.array([table[name].to_numpy() for table in tables], float) for name in ("acc", "tau", "exact"))
    return Judged(runs_name(seeds), pc.list_value_length(tables[0]["order"]).to_numpy(), *columns)


def judged_models(results: Results, dataset: str, split: str) -> dict[str, Judged]:
    found = {model: judged(results, seeds, split) for model, seeds in results.scored_on(dataset, split).items()}
    return {model: documents for model, documents in found.items() if documents}

"""Which of a paraphrase data set's splits a report shows, and which pairs their predictions are about."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jobs.results.results import Results
from jobs.store.tables import item_rows

FOLDS = {"cv_grouped": "grouped", "cv": "stratified"}
PARTIAL = ("cv_grouped", "holdout")  # these may have only some of the training pairs, and others for each seed


def main_splits(results: Results, dataset: str) -> list[str]:
    """Test, or else dev, if it has labels. Otherwise the parts of the training data on which systems were judged."""
    for split in ("test", "dev"):
        if results.scored_on(dataset, split):
            return [split]
    grouped, stratified, held_out = (results.scored_on(dataset, split).keys() for split in (*FOLDS, "holdout"))
    return [
        split for split, rows in (("cv_grouped", grouped), ("cv", stratified - grouped), ("holdout", held_out)) if rows
    ]


def leading_folds(results: Results, dataset: str) -> str:
    return "cv_grouped" if results.scored_on(dataset, "cv_grouped") else "cv"


def analysed_splits(results: Results, dataset: str) -> list[str]:
    return [*main_splits(results, dataset), *results.extra_splits(dataset)]


def has_leaky_groups(predictions: pa.Table, split: str) -> bool:
    """Whether an earlier release made these folds or this hold-out. It wrote no `row`."""
    return split in PARTIAL and "row" not in predictions.column_names


def text_rows(predictions: pa.Table, texts: pa.Table) -> np.ndarray:
    """Each prediction's place in `texts`. An earlier release's hold-out tells it by the ids alone."""
    if "row" not in predictions.column_names and len(predictions) < len(texts):
        return pc.index_in(predictions["id"], texts["id"]).to_numpy()
    return item_rows(predictions)

"""Differences between systems: on the folds, and on dev and every test set, where `fine-tuned` is among them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from jobs.report.bootstrap import Scores
from jobs.report.comparisons import comparison_table
from jobs.report.differences import Differences
from jobs.report.study import Study, runs_name
from jobs.report.table import Table
from jobs.store.records import TrialRecord
from jobs.tasks.paraphrase.report.splits import FOLDS, texts_of


def difference_tables(differences: Differences) -> Iterator[Table]:
    study = differences.study
    for dataset in study.scored:
        for split in ("test", *study.further(dataset), "dev"):
            yield from differences.tables(dataset, split)
        yield from _fold_tables(differences, dataset)


def _fold_tables(differences: Differences, dataset: str) -> Iterator[Table]:
    study = differences.study
    for measure in differences.reporter.measures:
        if comparisons := differences.labelled(dataset, FOLDS, measure):
            groups = _groups(study.texts(dataset, "train"))
            yield comparison_table(
                f"{study.stem(dataset)}-{measure.metric}-comparisons",
                f"Differences in {measure.heading} between systems on {dataset}",
                comparisons,
                items=f"the {groups.max() + 1:,} groups of pairs that share a first sentence",
                labels=("folds",),
                notes=(
                    f"{measure.heading} is over all out-of-fold predictions together, "
                    "so it differs a little from the median.",
                    *study.left_out(dataset, list(FOLDS)),
                ),
                covers=differences.covers,
            )
    for split in FOLDS:
        yield from differences.own_tables(dataset, split)


def group_scores(study: Study, seeds: Sequence[TrialRecord], split: str) -> dict[str, Scores]:
    """Pairs that share their first sentence succeed and fail together, so they are drawn together."""
    tables, texts = study.predictions(seeds, split), texts_of(study, seeds[0].trial.dataset, split)
    if not tables or texts is None:
        return {}
    gold, label = (np.array([table[name].to_numpy() for table in tables]) for name in ("gold", "label"))
    groups = _groups(texts)

    def summed(values: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(groups, row) for row in values])

    return {
        "f1": Scores(runs_name(seeds), summed(2 * gold * label), summed(gold + label)),
        "accuracy": Scores(runs_name(seeds), summed(gold == label), summed(np.ones_like(gold))),
    }


def _groups(texts: pa.Table) -> np.ndarray:
    return texts["text1"].combine_chunks().dictionary_encode().indices.to_numpy()

"""Each system's confusion matrix, with the area under its ROC curve and Matthews' correlation."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from jobs.report.further import judged_splits
from jobs.report.table import Cell, Table, over_seeds
from jobs.results.results import Results
from jobs.store.records import TESTS

_COUNTS = ("true positives", "false negatives", "false positives", "true negatives")
_GOLD, _ANSWERED = np.array([1, 1, 0, 0]), np.array([1, 0, 1, 0])  # of each count


def confusion_tables(results: Results) -> Iterator[Table]:
    for dataset in results.scored:
        rows: list[tuple[Cell, ...]] = []
        breaks, splits = [], judged_splits(results, dataset)
        for split in splits:
            breaks.append(len(rows))
            for system, seeds in results.scored_on(dataset, split).items():
                if tables := results.predictions(seeds, split):
                    rows.append((split.removeprefix(TESTS), system, *_cells(tables)))
        if rows:
            rows += [("", label, *("" for _ in _COUNTS), "", "") for label in results.failed_labels(dataset)]
            yield Table(
                f"Confusion matrices, AUC and MCC on {dataset}",
                ("split", "model", *_COUNTS, "AUC", "MCC"),
                tuple(rows),
                name=f"{results.stem(dataset)}-confusion",
                breaks=tuple(breaks),
                notes=(
                    "A positive is a paraphrase. Counts are means over seeds, and AUC and MCC have their sample "
                    "standard deviation. On folds, all out-of-fold predictions count together. "
                    "A constant answer has an AUC of 0.5 and an MCC of 0. Pairs of one class have neither.",
                    *results.unread(dataset, splits),
                ),
            )


def _cells(seeds: list[pa.Table]) -> list[Cell]:
    counts, areas, correlations = [], [], []
    for table in seeds:
        gold, label = table["gold"].to_numpy(), table["label"].to_numpy()
        counts.append(np.bincount(2 * gold + label, minlength=4)[::-1].tolist())
        if gold.min() < gold.max():
            areas.append(float(roc_auc_score(gold, table["probability"].to_numpy())))
            correlations.append(float(matthews_corrcoef(_GOLD, _ANSWERED, sample_weight=counts[-1])))
    means = [over_seeds(by_seed, 0) for by_seed in zip(*counts, strict=True)]
    return [*means, over_seeds(areas, 3), over_seeds(correlations, 3)]

"""Accuracy by a document's number of sentences."""

from collections.abc import Iterator

import numpy as np

from coherence.metrics import accuracy
from jobs.report.lengths import Series, length_table
from jobs.report.table import Table
from jobs.results.results import Results
from jobs.tasks.ordering.report.baselines import AS_SHOWN, CHANCE, shown_orders
from jobs.tasks.ordering.report.documents import judged_models


def by_length(acc: np.ndarray, lengths: np.ndarray) -> Series:
    """`acc` is [seeds, documents]."""
    return {float(size): acc[:, lengths == size].mean(1).tolist() for size in np.unique(lengths)}


def length_tables(results: Results) -> Iterator[Table]:
    for dataset in results.scored:
        for split in (results.split(dataset), *results.extra_splits(dataset)):
            if not (models := judged_models(results, dataset, split)):
                continue
            lengths = next(iter(models.values())).lengths
            columns = [(model, by_length(documents.acc, lengths)) for model, documents in models.items()]
            if shown := shown_orders(results, dataset, split):
                columns.append((AS_SHOWN, by_length(np.array([list(map(accuracy, shown))]), lengths)))
            columns.append((CHANCE, by_length(100 / lengths[None], lengths)))
            sizes = zip(*np.unique(lengths, return_counts=True), strict=True)
            labels = {float(size): (str(size), int(count)) for size, count in sizes}
            headings = ("sentences", "documents")
            yield length_table(results, dataset, split, headings=headings, lengths=labels, columns=columns, digits=2)

"""The documents that the best model orders worst, and those on which other rows fall furthest behind."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from jobs.report.table import Cell, Number, Table
from jobs.report.worst_cases import worst_case_tables
from jobs.results.results import Results
from jobs.tasks.ordering.report.documents import judged

_DOCUMENTS = 3


def worst_cases(results: Results) -> Iterator[Table]:
    header = ("document", "its order", "tau", "sentences in gold order")
    for dataset in results.scored:
        for split in (results.split(dataset), *results.extra_splits(dataset)):
            yield from worst_case_tables(results, dataset, split, results.texts(dataset, split), header, _cases)


def _cases(wrong: pa.Table, right: pa.Table, texts: pa.Table, most: int) -> tuple[int, list[tuple[Cell, ...]]]:
    tau, orders = wrong["tau"].to_numpy(), wrong["order"].to_pylist()
    found = np.flatnonzero((right["tau"].to_numpy() == 1) & (tau < 1)).tolist()
    rows: list[tuple[Cell, ...]] = []
    for index in sorted(found, key=lambda own: (tau[own], -len(orders[own])))[:most]:
        order = " ".join(str(gold + 1) for gold in orders[index])
        text = " ".join(f"({place}) {own}" for place, own in enumerate(texts["sentences"][index].as_py(), 1))
        rows.append((texts["id"][index].as_py(), order, Number(float(tau[index]), 2), text))
    return len(found), rows


def worst_documents(results: Results) -> Iterator[Table]:
    for dataset in results.scored:
        record, split = results.leader(dataset), results.split(dataset)
        documents, texts = judged(results, [record], split), results.texts(dataset, split)
        if not documents or texts is None or not (predictions := results.predictions([record], split)):
            continue
        tau, lengths = documents.tau[0], documents.lengths
        # Of equally bad ones the longer, since two sentences can only be right or wholly wrong.
        worst = sorted((index for index in range(len(tau)) if tau[index] < 1), key=lambda i: (tau[i], -lengths[i]))
        rows: list[tuple[Cell, ...]] = []
        breaks = []
        for index in worst[:_DOCUMENTS]:
            gold, order = texts["sentences"][index].as_py(), predictions[0]["order"][index].as_py()
            breaks.append(len(rows))
            for place, chosen in enumerate(order):
                name = f"{texts['id'][index].as_py()} (tau {tau[index]:.2f})" if place == 0 else ""
                rows.append((name, f"({chosen + 1}) {gold[chosen]}", f"({place + 1}) {gold[place]}"))
        if rows:
            seed = "" if record.trial.seed is None else f" with seed {record.trial.seed}"
            yield Table(
                f"The worst-ordered documents of {dataset} {split}",
                ("document", "predicted order", "gold order"),
                tuple(rows),
                labels=3,
                name=f"{results.stem(dataset)}-worst-documents",
                breaks=tuple(breaks),
                notes=(f"As ordered by {record.trial.model}{seed}, the best on validation data.",),
            )

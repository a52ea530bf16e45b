"""The best system's most confident mistakes, and the pairs on which other systems fall furthest behind."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from jobs.report.table import Cell, Number, Table
from jobs.report.worst_cases import worst_case_tables
from jobs.results.results import Results
from jobs.tasks.paraphrase.report.splits import FOLDS, analysed_splits, text_rows

_MISTAKES = 5  # of each kind
_HEADER = ("pair", "first text", "second text", "labelled", "probability")


def worst_cases(results: Results) -> Iterator[Table]:
    for dataset in results.scored:
        for split in analysed_splits(results, dataset):
            if split != "holdout":  # it has other pairs for each seed
                yield from worst_case_tables(results, dataset, split, results.texts(dataset, split), _HEADER, _cases)


def _cases(wrong: pa.Table, right: pa.Table, texts: pa.Table, most: int) -> tuple[int, list[tuple[Cell, ...]]]:
    """Among the pairs that both have a prediction for."""
    gold, label, probability = (wrong[name].to_numpy() for name in ("gold", "label", "probability"))
    rows, solved = (
        text_rows(wrong, texts),
        text_rows(right, texts)[right["label"].to_numpy() == right["gold"].to_numpy()],
    )
    found = np.flatnonzero(np.isin(rows, solved) & (label != gold)).tolist()
    worst = sorted(found, key=lambda index: -abs(probability[index] - gold[index]))[:most]
    return len(found), [_cells(texts, rows[index], gold[index], probability[index]) for index in worst]


def _cells(texts: pa.Table, row: int, gold: int, probability: float) -> tuple[Cell, ...]:
    pair = (texts[name][row].as_py() for name in ("id", "text1", "text2"))
    return (*pair, "paraphrase" if gold else "not one", Number(float(probability), 3))


def mistake_tables(results: Results) -> Iterator[Table]:
    for dataset in results.scored:
        record = results.leader(dataset)
        folds = "cv_grouped" if record.metrics_on("cv_grouped") else "cv"
        predictions, texts = results.predictions([record], folds), results.texts(dataset, "train")
        if not predictions or texts is None:
            continue
        gold, label, probability = (predictions[0][name].to_numpy() for name in ("gold", "label", "probability"))
        wrong = [index for index in np.argsort(-abs(probability - gold), kind="stable") if gold[index] != label[index]]
        kinds = [[index for index in wrong if gold[index] == truth][:_MISTAKES] for truth in (0, 1)]
        places = text_rows(predictions[0], texts)
        rows = tuple(_cells(texts, places[index], gold[index], probability[index]) for kind in kinds for index in kind)
        if rows:
            source = f"On {FOLDS[folds]} folds, by {record.trial.model} with seed {record.trial.seed}."
            yield Table(
                f"The most confident mistakes on {dataset}",
                _HEADER,
                rows,
                labels=4,
                name=f"{results.stem(dataset)}-mistakes",
                breaks=(len(kinds[0]),),
                notes=(f"{source} The label may be what is wrong.",),
            )

"""Tables from the out-of-fold predictions: differences between systems, and the most confident mistakes."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from jobs.report.bootstrap import Scores
from jobs.report.comparisons import all_pairs, comparison_table, resampled
from jobs.report.study import Study, runs_name
from jobs.report.table import Number, Table

_FOLDS = {"cv": "stratified", "cv_grouped": "grouped"}
_MISTAKES = 5  # of each kind


def difference_tables(study: Study) -> Iterator[Table]:
    for dataset in study.scored:
        systems = study.seeds(dataset)
        if len(systems) < 2 or (texts := study.texts(dataset, "train")) is None:
            continue
        # Pairs that share their first sentence succeed and fail together, so they are drawn together.
        groups = texts["text1"].combine_chunks().dictionary_encode().indices.to_numpy()
        comparisons = []
        for section, folds in _FOLDS.items():
            scores = {
                system: _f1(runs_name(seeds), tables, groups)
                for system, seeds in systems.items()
                if (tables := study.predictions(seeds, section))
            }
            comparisons += all_pairs(resampled(scores, study.datasets[dataset].fingerprints["train"]), (folds,), 3)
        if comparisons:
            yield comparison_table(
                f"{study.stem(dataset)}-f1-comparisons",
                f"Differences in F1 between systems on {dataset}",
                comparisons,
                items=f"the {groups.max() + 1:,} groups of pairs that share a first sentence",
                labels=("folds",),
                notes=(
                    "F1 is over all out-of-fold predictions together, so it differs a little from the median.",
                    *study.left_out(dataset, list(_FOLDS)),
                ),
            )


def _f1(runs: str, seeds: list[pa.Table], groups: np.ndarray) -> Scores:
    gold, label = (np.array([table[name].to_numpy() for table in seeds]) for name in ("gold", "label"))
    sums = (np.array([np.bincount(groups, row) for row in values]) for values in (2 * gold * label, gold + label))
    return Scores(runs, *sums)


def mistake_tables(study: Study) -> Iterator[Table]:
    for dataset in study.scored:
        record = study.leader(dataset)
        predictions, texts = study.predictions([record], "cv"), study.texts(dataset, "train")
        if not predictions or texts is None:
            continue
        gold, label, probability = (predictions[0][name].to_numpy() for name in ("gold", "label", "probability"))
        wrong = [index for index in np.argsort(-abs(probability - gold), kind="stable") if gold[index] != label[index]]
        kinds = [[index for index in wrong if gold[index] == truth][:_MISTAKES] for truth in (0, 1)]
        rows = tuple(
            (
                *(texts[name][index].as_py() for name in ("id", "text1", "text2")),
                "paraphrase" if gold[index] else "not one",
                Number(float(probability[index]), 3),
            )
            for kind in kinds
            for index in kind
        )
        if rows:
            trial = record.trial
            yield Table(
                f"The most confident mistakes on {dataset}",
                ("pair", "first text", "second text", "labelled", "probability"),
                rows,
                labels=4,
                name=f"{study.stem(dataset)}-mistakes",
                breaks=(len(kinds[0]),),
                notes=(f"Out of fold, by {trial.model} with seed {trial.seed}. The label may be what is wrong.",),
            )

"""Differences between systems: on the folds, on dev and every test set, and from the better constant answer."""

from collections.abc import Iterator, Sequence

import numpy as np

from jobs.report.comparisons import Comparison, comparison_table, resampled
from jobs.report.differences import Differences
from jobs.report.table import Table
from jobs.results.bootstrap import Scores, difference
from jobs.results.results import Results, runs_name, split_heading
from jobs.store.records import TrialRecord
from jobs.tasks.paraphrase.report.baselines import ALWAYS, better_answer
from jobs.tasks.paraphrase.report.splits import FOLDS, analysed_splits, has_leaky_groups, text_rows


def difference_tables(differences: Differences) -> Iterator[Table]:
    results = differences.results
    for dataset in results.scored:
        for split in ("test", *results.extra_splits(dataset), "dev"):
            yield from differences.tables(dataset, split)
        yield from _fold_tables(differences, dataset)
        for split in analysed_splits(results, dataset):
            yield from _against_constant_answers(differences, dataset, split)


def _fold_tables(differences: Differences, dataset: str) -> Iterator[Table]:
    results = differences.results
    for measure in differences.reporter.measures:
        if comparisons := differences.labelled(dataset, FOLDS, measure):
            yield comparison_table(
                f"{results.stem(dataset)}-{measure.metric}-comparisons",
                f"Differences in {measure.heading} between systems on {dataset}",
                comparisons,
                items=f"the {len(results.groups(dataset, 'train') or ()):,} {differences.reporter.drawn}",
                labels=("folds",),
                notes=(
                    f"{measure.heading} is over all out-of-fold predictions together, "
                    "so it differs a little from the median.",
                    *results.left_out(dataset, list(FOLDS)),
                ),
                covers=differences.covers,
            )
    for split in FOLDS:
        yield from differences.own_tables(dataset, split)


def _against_constant_answers(differences: Differences, dataset: str, split: str) -> Iterator[Table]:
    results, measures = differences.results, differences.reporter.measures
    if not (groups := differences.groups(dataset, split)):
        return
    scores, rivals = {}, {}
    for row, seeds in results.scored_on(dataset, split).items():
        if ours := pair_scores(results, seeds, split):
            gold = np.concatenate([table["gold"].to_numpy() for table in results.predictions(seeds, split) or ()])
            for metric in ours:
                rivals[row, metric] = answer = better_answer(gold, metric)
                scores[row, metric, "ours"] = ours[metric]
                scores[row, metric, "constant"] = pair_scores(results, seeds, split, always=answer)[metric]
    draws, chosen = resampled(scores, groups, results.fingerprint(dataset, split)), results.chosen_on(dataset, split)
    comparisons = [
        Comparison(
            (measure.heading,),
            row,
            ALWAYS[answer],
            difference([(draws[row, metric, "ours"], draws[row, metric, "constant"])]),
            measure.digits,
            family=metric,
            chosen_here=row in chosen,
        )
        for measure in measures
        for (row, metric), answer in rivals.items()
        if metric == measure.metric
    ]
    if comparisons:
        yield comparison_table(
            f"{results.split_stem(dataset, split)}-baseline-comparisons",
            f"Each system against the better constant answer on {split_heading(dataset, split)}",
            comparisons,
            items=differences.reporter.drawn,
            labels=("metric",),
            notes=tuple(results.left_out(dataset, [split])),
            covers="for each metric on its own",
        )


def pair_scores(
    results: Results, seeds: Sequence[TrialRecord], split: str, always: int | None = None
) -> dict[str, Scores]:
    """A pair that a seed's folds leave out adds nothing to its sums. `always` stands in for the system's answers."""
    tables, texts = results.predictions(seeds, split), results.texts(seeds[0].trial.dataset, split)
    if not tables or texts is None or any(has_leaky_groups(table, split) for table in tables):
        return {}
    gold, label, is_judged = np.zeros((3, len(tables), len(texts)), int)
    for seed, table in enumerate(tables):
        rows = text_rows(table, texts)
        gold[seed, rows], is_judged[seed, rows] = table["gold"].to_numpy(), 1
        label[seed, rows] = table["label"].to_numpy() if always is None else always
    runs = runs_name(seeds, on_folds=split in FOLDS)
    return {
        "f1": Scores(runs, 2 * gold * label, gold + label),
        "accuracy": Scores(runs, is_judged * (gold == label), is_judged),
    }

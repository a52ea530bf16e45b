"""Sets systems beside the PAR-MEX paper's results and beside constant answers, and flags those that beat neither."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa

from jobs.report.metric_tables import seed_table
from jobs.report.provenance import published_data
from jobs.report.table import Cell, Number, Table
from jobs.results.reporter import Column
from jobs.results.results import Results
from paraphrase.metrics import measure
from paraphrase.settings import AugmentSettings

PARTIAL = ("cv_grouped", "holdout")  # these may have only some of the training pairs, and others for each seed
LEAKY = "was judged on pairs grouped by their first sentence alone, which may flatter it. Run the experiment again"
_CLASSES = ("not a paraphrase", "paraphrase")
_MAJORITY = "majority class"
ALWAYS = ("always no", "always yes")  # by the label
BASELINE_NOTE = (
    "Each baseline gives all pairs one answer. The majority class is the commoner label of the training pairs, "
    'and "always yes" has the highest F1 that such an answer can have.'
)

KNOWN_DATA = Path(__file__).with_name("known_data.csv")
_METRICS = ("f1", "accuracy", "precision", "recall")
_TABLE_1 = {
    "en-concat-mlp": (0.93, 0.98, 0.93, 0.95),
    "es-concat-mlp": (0.94, 0.98, 0.93, 0.96),
    "en-cosine": (0.89, 0.96, 0.84, 0.92),
    "es-cosine": (0.94, 0.98, 0.91, 0.96),
    "cross-encoder": (0.95, 0.98, 0.92, 0.97),
    "ensemble-logreg": (0.95, 0.98, 0.93, 0.97),
}
_WEIGHTS = {"english_cosine": 2.73, "source_cosine": 6.44, "cross_encoder": 8.97}
_JOINING = ("f1_without", "f1_with", "accuracy_without", "accuracy_with", "network_auc", "kept")
_PAPER_PAIRS = 7382
_CHOICE = "The best system is chosen by this F1, unless a cross-validated trial on its data has no grouped folds."


def constant_answers(results: Results, dataset: str) -> dict[str, int]:
    """Returns each baseline's answer. "Always no" is left out where the majority class is that on every data set."""
    commoner = _majority_class(results, dataset)
    answers = ({} if commoner is None else {_MAJORITY: commoner}) | {ALWAYS[1]: 1}
    return answers if all(_majority_class(results, name) == 0 for name in results.scored) else answers | {ALWAYS[0]: 0}


def better_answer(gold: np.ndarray, metric: str) -> int:
    """Returns the constant answer with the higher metric on these labels. A tie goes to paraphrases."""
    return max((1, 0), key=lambda answer: getattr(measure(gold, np.full(len(gold), answer)), metric))


def _majority_class(results: Results, dataset: str) -> int | None:
    train = results.texts(dataset, "train")
    if train is None or train["label"].null_count:
        return None
    return better_answer(train["label"].to_numpy(), "accuracy")


def baselines(results: Results, dataset: str, split: str) -> dict[str, Mapping[str, float]]:
    if not (tables := next(iter(results.predictions_by_row(dataset, split).values()), None)):
        return {}
    golds = [table["gold"].to_numpy() for table in (tables if split in PARTIAL else tables[:1])]

    def metrics(answer: int) -> dict[str, float]:
        by_seed = [asdict(measure(gold, np.full(len(gold), answer))) for gold in golds]
        return {metric: fmean(seed[metric] for seed in by_seed) for metric in by_seed[0]}

    return {name: metrics(answer) for name, answer in constant_answers(results, dataset).items()}


def has_leaky_groups(predictions: pa.Table, split: str) -> bool:
    """Tells whether an earlier release, which wrote no `row`, made these folds or this hold-out."""
    return split in PARTIAL and "row" not in predictions.column_names


def answer_faults(predictions: pa.Table, split: str) -> Iterator[str]:
    """Yields what completes "The system …"."""
    if has_leaky_groups(predictions, split):
        yield LEAKY
    answers = predictions["label"].to_numpy()
    gold = None if predictions["gold"].null_count else predictions["gold"].to_numpy()
    if gold is not None and np.array_equal(answers, gold):
        return
    if len(answers) > 1 and len(set(answers)) == 1:
        yield f'gives one class only: it answers "{_CLASSES[answers[0]]}" for every pair'
    if gold is None or len(set(gold)) == 1:
        return
    unbeaten = []
    for metric, heading in (("f1", "F1"), ("accuracy", "accuracy")):
        answer = better_answer(gold, metric)
        constant = getattr(measure(gold, np.full(len(gold), answer)), metric)
        if getattr(measure(gold, answers), metric) <= constant:
            unbeaten.append(f'always answering "{_CLASSES[answer]}" has {heading} {constant:.3f}')
    if unbeaten:
        yield f"does not beat a constant answer: {', and '.join(unbeaten)}"


def metric_columns(split: str) -> list[Column]:
    return [Column(metric, split, metric, 3) for metric in _METRICS]


def paper_tables(results: Results) -> Iterator[Table]:
    weights = dict.fromkeys(name for record in results.records for name in record.metrics_on("weights"))
    overlaps = [
        Column(f"{kind}: {side}", "overlap", f"{section}_{side}", 3)
        for kind, section in (("grouped", "cv_grouped"), ("stratified", "cv"), ("hold-out", "holdout"))
        for side in ("first", "either", "both")
    ]
    band = [Column(key.replace("_", " "), "band", key, 3) for key in ("low", "high", "held_out", "scored")]
    calibration = [Column("Brier score", "calibration", "brier", 4), Column("mean gap", "calibration", "error", 4)]
    added = [Column(kind.replace("_", " "), "added", kind, 0) for kind in AugmentSettings.model_fields]
    joining = [Column(key.replace("_", " "), "joining", key, 3) for key in _JOINING]
    table_1 = {system: dict(zip(_METRICS, metrics, strict=True)) for system, metrics in _TABLE_1.items()}
    stratified = metric_columns("cv")
    layouts: list[tuple[str, str, list[Column], Mapping[str, Mapping[str, float]]]] = [
        ("grouped-folds", "Medians over folds that keep related pairs together", metric_columns("cv_grouped"), {}),
        ("table1-cross-validation", "The paper's Table 1: medians over stratified folds", stratified, table_1),
        ("holdout", "One grouped hold-out, not comparable with the folds' medians", metric_columns("holdout"), {}),
        ("calibration", "Calibration of the probabilities on stratified folds", calibration, {}),
        ("overlap", "Share of held-out pairs that have a sentence in the training folds", overlaps, {}),
        ("weights", "Median weights", [Column(n, "weights", n, 2) for n in weights], {"ensemble-logreg": _WEIGHTS}),
        ("band", "The cascade's band, and the shares of pairs in it", band, {}),
        ("added-pairs", "Pairs that augmentation adds to the saved model's", added, {}),
        ("fine-tuned-score", "The stack without and with a fine-tuned score, over all held-out pairs", joining, {}),
        ("paraphrase-dev", "Dev", metric_columns("dev"), {}),
        ("paraphrase-test", "Test", metric_columns("test"), {}),
    ]
    for name, title, columns, published in layouts:
        if (table := seed_table(results, title, columns, name)) and any(any(row[3:]) for row in table.rows):
            notes = ("Where there are several seeds: mean ± sample standard deviation over them.",)
            table = _with_published(replace(table, notes=notes), published, results)
            if [column.metric for column in columns] == list(_METRICS):
                table = _with_baselines(table, columns[0].split, results)
            if name == "grouped-folds":
                table = replace(table, notes=(*table.notes, _CHOICE))
            yield table


def _with_baselines(table: Table, split: str, results: Results) -> Table:
    rows: Sequence[Sequence[Cell]] = tuple(
        (dataset, name, "baseline", *(Number(metrics[metric], 3) for metric in table.header[3:]))
        for dataset in results.scored
        for name, metrics in baselines(results, dataset, split).items()
    )
    if rows:
        breaks = (*table.breaks, len(table.rows))
        table = replace(table, rows=(*table.rows, *rows), breaks=breaks, notes=(*table.notes, BASELINE_NOTE))
    return replace(table, notes=(*table.notes, *_warnings(results, split)))


def _warnings(results: Results, split: str) -> Iterator[str]:
    """A table travels without the report's notes, so it carries its own."""
    for dataset in results.scored:
        for system, seeds in results.seeds(dataset).items():
            tables = results.predictions(seeds, split) or []
            for fault, count in Counter(fault for table in tables for fault in answer_faults(table, split)).items():
                some = f", with {count} of {len(tables)} seeds," if count < len(tables) else ""
                yield f"Warning: {system} on {dataset}{some} {fault}."


def _with_published(table: Table, published: Mapping[str, Mapping[str, float]], results: Results) -> Table:
    ours = [name for name in results.scored if published_data(results, name, "train", KNOWN_DATA) == "parmex"]
    rows: Sequence[Sequence[Cell]] = tuple(
        ("PAR-MEX", system, "published", *(Number(metrics[key], 2) for key in table.header[3:]))
        for system, metrics in published.items()
        if ours and set(metrics) == set(table.header[3:])
    )
    if not rows:
        return table
    notes = ["Published rows are from Girrbach (IberLEF 2022), whose pretrained models may differ from ours."]
    notes += [
        f"{name} is not the paper's data: it has {size:,} training pairs, and the paper {_PAPER_PAIRS:,}."
        for name in ours
        if (size := results.datasets[name].sizes["train"]) != _PAPER_PAIRS
    ]
    return replace(table, rows=(*table.rows, *rows), breaks=(len(table.rows),), notes=(*table.notes, *notes))

"""The PAR-MEX paper's Table 1 and weights, from our trials and as published, and the tables that it lacks."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from jobs.report.recognition import published_data
from jobs.report.seed_tables import Column, seed_table
from jobs.report.table import Cell, Number, Table
from jobs.results.results import Results
from jobs.tasks.paraphrase.report.baselines import BASELINE_NOTE, baselines
from jobs.tasks.paraphrase.report.majority import answer_faults
from paraphrase.settings import AugmentSettings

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


def metric_columns(split: str) -> list[Column]:
    return [Column(metric, split, metric, 3) for metric in _METRICS]


def paraphrase_tables(results: Results) -> Iterator[Table]:
    weights = dict.fromkeys(name for record in results.records for name in record.metrics_on("weights"))
    overlaps = [
        Column(f"{kind}: {side}", "overlap", f"{section}.{side}", 3)
        for kind, section in (("grouped", "cv_grouped"), ("stratified", "cv"), ("hold-out", "holdout"))
        for side in ("first", "either", "both")
    ]
    band = [Column(key.replace("_", " "), "band", key, 3) for key in ("low", "high", "held_out", "scored")]
    calibration = [Column("Brier score", "calibration", "brier", 4), Column("mean gap", "calibration", "error", 4)]
    added = [Column(kind.replace("_", " "), "added", kind, 0) for kind in AugmentSettings.model_fields]
    joining = [Column(key.replace("_", " "), "joining", key, 3) for key in _JOINING]
    table_1 = {system: dict(zip(_METRICS, figures, strict=True)) for system, figures in _TABLE_1.items()}
    layouts: list[tuple[str, str, list[Column], Mapping[str, Mapping[str, float]]]] = [
        ("grouped-folds", "Medians over folds that keep related pairs together", metric_columns("cv_grouped"), {}),
        (
            "table1-cross-validation",
            "The paper's Table 1: medians over stratified folds",
            metric_columns("cv"),
            table_1,
        ),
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
        if (table := seed_table(title, columns, results.records, name)) and any(any(row[3:]) for row in table.rows):
            notes: tuple[str, ...] = ("Where there are several seeds: mean ± sample standard deviation over them.",)
            table = _with_published(replace(table, notes=notes), published, results)
            if [column.metric for column in columns] == list(_METRICS):
                table = _with_baselines(table, columns[0].section, results)
            if name == "grouped-folds":
                table = replace(table, notes=(*table.notes, _CHOICE))
            yield table


def _with_baselines(table: Table, section: str, results: Results) -> Table:
    rows: tuple[tuple[Cell, ...], ...] = tuple(
        (dataset, name, "baseline", *(Number(figures[metric], 3) for metric in table.header[3:]))
        for dataset in results.scored
        for name, figures in baselines(results, dataset, section).items()
    )
    if rows:
        breaks = (*table.breaks, len(table.rows))
        table = replace(table, rows=table.rows + rows, breaks=breaks, notes=(*table.notes, BASELINE_NOTE))
    return replace(table, notes=(*table.notes, *_warnings(results, section)))


def _warnings(results: Results, section: str) -> Iterator[str]:
    """A table travels without the report's notes, so it carries its own."""
    for dataset in results.scored:
        for system, seeds in results.seeds(dataset).items():
            tables = results.predictions(seeds, section) or []
            for fault, count in Counter(fault for table in tables for fault in answer_faults(table, section)).items():
                some = f", with {count} of {len(tables)} seeds," if count < len(tables) else ""
                yield f"Warning: {system} on {dataset}{some} {fault}."


def _with_published(table: Table, published: Mapping[str, Mapping[str, float]], results: Results) -> Table:
    ours = [name for name in results.scored if published_data(results, name, "train", KNOWN_DATA) == "parmex"]
    rows: tuple[tuple[Cell, ...], ...] = tuple(
        ("PAR-MEX", system, "published", *(Number(figures[key], 2) for key in table.header[3:]))
        for system, figures in published.items()
        if ours and set(figures) == set(table.header[3:])
    )
    if not rows:
        return table
    notes = ["Published rows are from Girrbach (IberLEF 2022), whose pretrained models may differ from ours."]
    notes += [
        f"{name} is not the paper's data: it has {size:,} training pairs, and the paper {_PAPER_PAIRS:,}."
        for name in ours
        if (size := results.datasets[name].sizes["train"]) != _PAPER_PAIRS
    ]
    return replace(table, rows=table.rows + rows, breaks=(len(table.rows),), notes=(*table.notes, *notes))

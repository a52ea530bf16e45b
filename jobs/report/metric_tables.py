"""Tabulates the rows' metrics over seeds: the main table, the train × test matrix, custom metrics and sources."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jobs.report.comparisons import Differences
from jobs.report.plots import Plot, add_colour_bar, draw_cells, panels, saved
from jobs.report.table import MARK, OVER_SEEDS, Cell, Number, Table, in_blocks, number_cell, over_seeds
from jobs.results.bootstrap import ALPHA, REPLICATES
from jobs.results.reporter import Column, Measure
from jobs.results.results import Results, file_stem, has_failed, seed_count, split_heading
from jobs.store.job_files import CUSTOM_REPLICATES
from jobs.store.records import TESTS, by_row_and_dataset


def seed_cell(results: Results, row: str, dataset: str, split: str, measure: Measure) -> Cell:
    """Returns an empty cell unless every finished seed has the metric."""
    values = results.values(row, dataset, split, measure.metric)
    return over_seeds(values, measure.digits) if len(values) == len(results.seeds(dataset).get(row, ())) else ""


def seed_counts(results: Results, row: str, datasets: Sequence[str]) -> str:
    """Says how many seeds a row has: for each data set in turn, if they differ."""
    seeds = by_row_and_dataset(results.records)
    counts = [seed_count(seeds.get((row, dataset), ())) for dataset in datasets]
    return counts[0] if len(set(counts)) == 1 else " / ".join(counts)


def seed_table(results: Results, title: str, columns: Sequence[Column], name: str = "") -> Table | None:
    """Returns a line for each data set and row. Empty lines and columns are left out, but no row that has failed."""
    groups = by_row_and_dataset(results.records)
    columns = [one for one in columns if any(results.values(*group, one.split, one.metric) for group in groups)]
    datasets = list(dict.fromkeys(dataset for _, dataset in groups))
    lines = []
    for (row, dataset), seeds in sorted(groups.items(), key=lambda group: datasets.index(group[0][1])):
        cells = [over_seeds(results.values(row, dataset, one.split, one.metric), one.digits) for one in columns]
        if any(cells) or has_failed(seeds):
            lines.append((dataset, row, seed_count(seeds), *cells))
    header = ("dataset", "model", "seeds", *(column.heading for column in columns))
    return Table(title, header, lines, name=name) if lines else None


def summary_tables(results: Results) -> Iterator[Table]:
    """Yields the tables that end a run, which need no predictions."""
    if table := seed_table(results, *results.reporter.summary(results)):
        yield table
    if results.tests and results.scored:
        yield _transfer_table(results, results.measures[0], with_baselines=False)
    yield from custom_metric_tables(results)


class _MainColumn(NamedTuple):
    dataset: str
    split: str
    measure: Measure


def main_tables(differences: Differences) -> Iterator[Table]:
    """Yields the table for a paper: every row on every test set, above the baselines, once a trial has ended."""
    results, reporter = differences.results, differences.results.reporter
    if not results.rows:
        return
    baselines = {
        (dataset, split): reporter.baselines(results, dataset, split)
        for dataset in results.scored
        for split in results.shown_splits(dataset)
    }
    names = list(dict.fromkeys(name for by_name in baselines.values() for name in by_name))
    columns: dict[_MainColumn, list[Cell]] = {}
    for (dataset, split), by_name in baselines.items():
        for measure in (*results.measures, *results.custom_measures):
            column = _MainColumn(dataset, split, measure)
            if any(cells := _marked_cells(differences, column)):
                cells += [number_cell(by_name.get(name, {}).get(measure.metric), measure.digits) for name in names]
                columns[column] = _with_the_highest_in_bold(cells) if measure.higher_is_better else cells
    labels = [(row, seed_counts(results, row, results.scored or list(results.datasets))) for row in results.rows]
    labels += [(name, "") for name in names]
    yield Table(
        reporter.title,
        ("model", "seeds", *(column.measure.heading for column in columns)),
        [(*label, *(cells[index] for cells in columns.values())) for index, label in enumerate(labels)],
        name=f"{results.prefix}main",
        groups=("", "", *(split_heading(column.dataset, column.split) for column in columns)),
        breaks=[len(results.rows)],
        notes=[*_main_notes(differences, list(columns)), *([reporter.baseline_note] if names else [])],
    )


def _marked_cells(differences: Differences, column: _MainColumn) -> list[Cell]:
    supported = differences.supported(*column)
    cells = {row: seed_cell(differences.results, row, *column) for row in differences.results.rows}
    return [replace(cell, marked=row in supported) if isinstance(cell, Number) else cell for row, cell in cells.items()]


def _with_the_highest_in_bold(cells: Sequence[Cell]) -> list[Cell]:
    """Numbers that read the same are tied."""
    best = max(round(cell.value, cell.digits) for cell in cells if isinstance(cell, Number))
    return [
        replace(cell, bold=round(cell.value, cell.digits) == best) if isinstance(cell, Number) else cell
        for cell in cells
    ]


def _main_notes(differences: Differences, columns: Sequence[_MainColumn]) -> Iterator[str]:
    results = differences.results
    yield f"{OVER_SEEDS} The highest figure of each column is bold, as are its ties."
    if unranked := dict.fromkeys(one.measure.heading for one in columns if not one.measure.higher_is_better):
        yield f"Nothing is bold under {', '.join(unranked)}, where a higher figure need not be better."
    if any(column.split.startswith(TESTS) for column in columns):
        yield "A → B means trained on A and tested on B."
    shown = list(dict.fromkeys((column.dataset, column.split) for column in columns))
    yield from results.reporter.split_notes(results, shown)
    for dataset, split in shown:
        if chosen := [row for row in results.chosen_on(dataset, split) if row in results.scored_on(dataset, split)]:
            yield (
                f"The figures on {split_heading(dataset, split)} flatter {', '.join(chosen)}, as these data chose "
                "their point or their best epoch. No difference of theirs is tested there."
            )
    if references := [row for row in results.models if row in results.references]:
        if any(comparison.is_tested for column in columns for comparison in differences.comparisons(*column)):
            yield from _test_notes(differences, columns, references)
        for dataset, split in shown:
            if results.references.isdisjoint(results.scored_on(dataset, split)):
                yield f"The reference has no figures on {split_heading(dataset, split)}, so nothing is marked there."
        for dataset in results.scored:
            yield from results.unread(dataset, [split for name, split in shown if name == dataset])
    elif results.references:
        yield "The reference has no finished trial, so no differences are marked."
    elif len(results.models) > 1:
        yield "No row is named as the reference, so no differences are marked."


def _test_notes(differences: Differences, columns: Sequence[_MainColumn], references: Sequence[str]) -> Iterator[str]:
    results = differences.results
    which = references[0] if len(references) == 1 else f"that of the same model among {', '.join(references)}"
    yield (
        f"{MARK} marks a difference from the reference ({which}) with p < {ALPHA}, in a two-sided paired bootstrap "
        f"over seeds and {results.reporter.drawn} ({REPLICATES:,} replicates). Holm's correction covers the "
        "comparisons with the reference within one column."
    )
    called = [one for one in columns if not one.measure.is_ratio and differences.draws(one.dataset, one.split)]
    if headings := dict.fromkeys(column.measure.heading for column in called):
        yield f"For {', '.join(headings)}, the groups are drawn {CUSTOM_REPLICATES} times."
    for dataset, split, measure in called:
        rows = [row for row in results.scored_on(dataset, split) if results.values(row, dataset, split, measure.metric)]
        if lacking := [row for row in rows if (row, measure.metric) not in differences.draws(dataset, split)]:
            yield f"{measure.heading} has no test on {split_heading(dataset, split)} for {', '.join(lacking)}."
    if any(len(seeds) == 1 for dataset in results.scored for seeds in results.seeds(dataset).values()):
        yield "Where a row has one seed, the test leaves out how much another seed would differ."


def custom_metric_tables(results: Results) -> Iterator[Table]:
    measures = results.custom_measures
    lines: list[Sequence[Cell]] = []
    for dataset in results.scored if measures else ():
        for split in results.all_splits(dataset):
            for row in results.seeds(dataset):
                if any(cells := [seed_cell(results, row, dataset, split, measure) for measure in measures]):
                    lines.append((dataset, split.removeprefix(TESTS), row, *cells))
        lines += [(dataset, "", label) for label in results.failed_labels(dataset)]
    if lines:
        header = ("data set", "split", "model", *(measure.heading for measure in measures))
        yield Table("Your metrics", header, lines, 3, f"{results.prefix}own-metrics", notes=[OVER_SEEDS])


def source_tables(results: Results) -> Iterator[Table]:
    """Yields the metrics on each source of the splits that the spec gives as lists."""
    reporter = results.reporter
    measures = [Measure("items", reporter.items, 0), *results.measures]
    for dataset in results.scored:
        blocks: list[list[Sequence[Cell]]] = []
        mixed = results.mixed_splits(results.datasets[dataset])
        for split, counts in mixed.items():
            rows = results.predictions_by_row(dataset, split)
            scores = {row: [results.by_source(table, counts) for table in tables] for row, tables in rows.items()}
            for source in counts:
                blocks.append([])
                for row, seeds in scores.items():
                    cells = (
                        over_seeds([seed[source].get(one.metric) for seed in seeds], one.digits) for one in measures
                    )
                    blocks[-1].append((split, source, row, *cells))
        if any(blocks):
            blocks[-1] += [("", "", label) for label in results.failed_labels(dataset)]
            notes = [OVER_SEEDS, *results.unread(dataset, list(mixed))]
            if any(split in reporter.folds for split in mixed):
                notes.append("A figure on folds is over all of the source's out-of-fold predictions together.")
            header = ("split", "source", "model", *(measure.heading for measure in measures))
            name = f"{results.stem(dataset)}-sources"
            yield in_blocks(f"Each source of {dataset}", header, blocks, labels=3, name=name, notes=notes)


def transfer_parts(results: Results) -> Iterator[Table | Plot]:
    """Yields the train × test matrix of each metric, and a heat map of the primary one."""
    if not results.tests or not results.scored:
        return
    tables = [_transfer_table(results, measure, with_baselines=True) for measure in results.measures]
    if any(any(line[2:]) for line in tables[0].rows):
        yield _transfer_heat_map(tables[0], results.measures[0])
        yield from tables


def _transfer_table(results: Results, measure: Measure, *, with_baselines: bool) -> Table:
    reporter, columns, blocks = results.reporter, _test_set_headings(results), []
    for dataset in results.scored:
        splits = [_split_with(results, dataset, fingerprint) for fingerprint in columns]
        lines: list[Sequence[Cell]] = [
            (dataset, row, *(split and seed_cell(results, row, dataset, split, measure) for split in splits))
            for row in results.seeds(dataset)
        ]
        lines += [(dataset, label) for label in results.failed_labels(dataset)]
        baselines = [
            reporter.baselines(results, dataset, split) if with_baselines and split else {} for split in splits
        ]
        for name in dict.fromkeys(name for by_name in baselines for name in by_name):
            values = (by_name.get(name, {}).get(measure.metric) for by_name in baselines)
            lines.append((dataset, name, *(number_cell(value, measure.digits) for value in values)))
        blocks.append(lines)
    notes = [f"{OVER_SEEDS} A cell is empty unless every finished seed has a figure."]
    return in_blocks(
        f"{measure.heading} by training set and test set",
        ("trained on", "model", *columns.values()),
        blocks,
        name=f"transfer-{file_stem(measure.metric, [one.metric for one in results.measures])}",
        groups=("", "", *("tested on" for _ in columns)),
        notes=[*notes, reporter.baseline_note] if with_baselines and reporter.baseline_note else notes,
    )


def _test_set_headings(results: Results) -> dict[str, str]:
    """Returns them by fingerprint, as one data set's test split may be another's extra test set."""
    columns: dict[str, str] = {}
    for name, data in results.datasets.items():
        if "test" in data.sizes:
            columns.setdefault(data.fingerprints["test"], name)
    for dataset, tests in results.tests.items():
        for name, fingerprint in tests.items():
            columns.setdefault(fingerprint, f"{name} (of {dataset})" if name in columns.values() else name)
    return columns


def _split_with(results: Results, dataset: str, fingerprint: str) -> str:
    """Returns the split under which a data set's trials were scored on that data, or nothing."""
    if results.datasets[dataset].fingerprints.get("test") == fingerprint:
        return "test"
    return next((one for one in results.extra_splits(dataset) if results.fingerprint(dataset, one) == fingerprint), "")


def _transfer_heat_map(table: Table, measure: Measure) -> Plot:
    tests = table.header[2:]
    grid = np.array([[cell.value if isinstance(cell, Number) else np.nan for cell in line[2:]] for line in table.rows])
    names = [f"{dataset}: {row}" for dataset, row, *_ in table.rows]
    width = 1.4 + 0.07 * min(60, max(map(len, names))) + 0.9 * len(tests)
    figure, (axes,) = panels(1, width=width, height=0.8 + 0.28 * len(names))
    labels = {(x, y): f"{grid[y, x]:.{measure.digits}f}" for y, x in np.argwhere(~np.isnan(grid))}
    add_colour_bar(axes, draw_cells(axes, grid, labels, in_layout=False), measure.heading)
    for first in table.breaks:
        axes.axhline(first - 0.5, color="white", linewidth=3)
    slant = {"rotation": 30, "ha": "right"} if max(map(len, tests)) > 12 else {}
    axes.set_xticks(range(len(tests)), tests, **slant)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Tested on", ylabel="Trained on")
    axes.invert_yaxis()
    return saved(table.name, f"{table.title}: the mean over seeds. A blank cell has no figure.", figure)

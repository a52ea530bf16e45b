"""The table for a paper: our rows on every test set, above the baselines, with the best in bold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from jobs.report.differences import Differences
from jobs.report.seed_tables import seed_cell, seed_counts
from jobs.report.table import MARK, Cell, Measure, Number, Table, figure_cell
from jobs.results.bootstrap import ALPHA, REPLICATES
from jobs.results.results import split_heading
from jobs.store.job_files import CUSTOM_REPLICATES


class _Column(NamedTuple):
    dataset: str
    split: str
    measure: Measure


def main_tables(differences: Differences) -> Iterator[Table]:
    """There is none until a trial has finished or failed."""
    results, reporter = differences.results, differences.reporter
    baselines = {
        (dataset, split): reporter.baselines(results, dataset, split)
        for dataset in results.scored
        for split in (*reporter.main_splits(results, dataset), *results.extra_splits(dataset))
    }
    names = list(dict.fromkeys(name for own in baselines.values() for name in own))
    columns: dict[_Column, list[Cell]] = {}
    for (dataset, split), own in baselines.items():
        for measure in (*reporter.measures, *differences.own_measures):
            column = _Column(dataset, split, measure)
            if any(ours := _our_cells(differences, column)):
                below = [figure_cell(own.get(name, {}).get(measure.metric), measure.digits) for name in names]
                columns[column] = _with_the_best_in_bold([*ours, *below])
    if not results.rows:
        return
    labels = [
        (row, seed_counts(results.records, row, results.scored or list(results.datasets))) for row in results.rows
    ]
    labels += [(name, "") for name in names]
    notes = list(_notes(differences, list(columns)))
    if names:
        notes.append(reporter.baseline_note)
    yield Table(
        reporter.title,
        ("model", "seeds", *(column.measure.heading for column in columns)),
        tuple((*label, *(cells[index] for cells in columns.values())) for index, label in enumerate(labels)),
        name=f"{results.prefix}main",
        groups=("", "", *(split_heading(column.dataset, column.split) for column in columns)),
        breaks=(len(results.rows),),
        notes=tuple(notes),
    )


def _our_cells(differences: Differences, column: _Column) -> list[Cell]:
    seeds, supported = differences.results.seeds(column.dataset), differences.supported(*column)
    cells = []
    for row in differences.results.rows:
        cell = seed_cell(seeds.get(row, ()), column.split, column.measure.metric, column.measure.digits)
        cells.append(replace(cell, marked=row in supported) if isinstance(cell, Number) else cell)
    return cells


def _with_the_best_in_bold(cells: Sequence[Cell]) -> list[Cell]:
    """Figures that read the same are tied."""
    best = max(round(cell.value, cell.digits) for cell in cells if isinstance(cell, Number))
    return [
        replace(cell, bold=round(cell.value, cell.digits) == best) if isinstance(cell, Number) else cell
        for cell in cells
    ]


def _notes(differences: Differences, columns: Sequence[_Column]) -> Iterator[str]:
    results, reporter = differences.results, differences.reporter
    yield "Mean ± sample standard deviation over seeds. The highest figure of each column is bold, as are its ties."
    if any(column.split in results.extra_splits(column.dataset) for column in columns):
        yield "A → B means trained on A and tested on B."
    yield from reporter.split_notes([column.split for column in columns])
    places = list(dict.fromkeys((column.dataset, column.split) for column in columns))
    for dataset, split in places:
        yield from reporter.cautions(results, dataset, split)
        if chosen := [row for row in results.chosen_on(dataset, split) if row in results.scored_on(dataset, split)]:
            yield (
                f"The figures on {split_heading(dataset, split)} flatter {', '.join(chosen)}, as these data chose "
                "their point or their best epoch. No difference of theirs is tested there."
            )
    if references := [row for row in results.models if row in results.references]:
        if any(comparison.is_tested for column in columns for comparison in differences.comparisons(*column)):
            yield from _test_notes(differences, columns, references)
        for dataset, split in places:
            if results.references.isdisjoint(results.scored_on(dataset, split)):
                yield f"The reference has no figures on {split_heading(dataset, split)}, so nothing is marked there."
        for dataset in results.scored:
            yield from results.unread(dataset, [column.split for column in columns if column.dataset == dataset])
    elif results.references:
        yield "The reference has no finished trial, so no differences are marked."
    elif len(results.models) > 1:
        yield "No row is named as the reference, so no differences are marked."


def _test_notes(differences: Differences, columns: Sequence[_Column], references: Sequence[str]) -> Iterator[str]:
    results = differences.results
    which = references[0] if len(references) == 1 else f"that of the same model among {', '.join(references)}"
    yield (
        f"{MARK} marks a difference from the reference ({which}) with p < {ALPHA}, in a two-sided paired bootstrap "
        f"over seeds and {differences.reporter.drawn} ({REPLICATES:,} replicates). Holm's correction covers the "
        "comparisons with the reference within one column."
    )
    own = [column for column in columns if column.measure.is_own and differences.draws(column.dataset, column.split)]
    if headings := dict.fromkeys(column.measure.heading for column in own):
        yield f"For {', '.join(headings)}, the groups are drawn {CUSTOM_REPLICATES} times."
    for dataset, split, measure in own:
        rows = [
            row
            for row, seeds in results.scored_on(dataset, split).items()
            if measure.metric in seeds[0].metrics_on(split)
        ]
        if lacking := [row for row in rows if (row, measure.metric) not in differences.draws(dataset, split)]:
            yield f"{measure.heading} has no test on {split_heading(dataset, split)} for {', '.join(lacking)}."
    if any(len(seeds) == 1 for dataset in results.scored for seeds in results.seeds(dataset).values()):
        yield "Where a row has one seed, the test leaves out how much another seed would differ."

"""Plots and tabulates the primary metric against the value of a sweep."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jobs.report.metric_tables import seed_cell, seed_counts
from jobs.report.plots import Lines, Plot, Series, by_dataset, draw_series, saved
from jobs.report.table import OVER_SEEDS, Table
from jobs.results.results import Results, head_starts, row_labels, split_heading
from jobs.spec.search import is_number, value_text
from jobs.spec.sweep import swept_variants
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord
from jobs.store.trials import short_name

_LOG_FROM = 10  # the ratio of the largest value to the smallest


class _Place(NamedTuple):
    line: str  # what the rows of one curve have in common
    value: Any


def sweep_parts(experiment: Experiment, records: Sequence[TrialRecord], prefix: str) -> Iterator[Plot | Table]:
    """Yields the plot, and then its figures as a table. Without a sweep or a finished trial there is neither."""
    if not experiment.spec.get("sweep"):
        return
    records = [record for record in records if not record.trial.is_answers]  # which have no value
    results, ((key, values),) = Results([(experiment, records)]), experiment.spec["sweep"].items()
    splits = {name: main[0] for name in results.scored if (main := results.reporter.main_splits(results, name))}
    if not splits:
        return
    places, measure = _places(experiment, records), results.measures[0]
    are_numbers = all(map(is_number, values))
    xs = {value_text(value): value if are_numbers else number for number, value in enumerate(values)}

    def draw(dataset: str, axes: Any) -> Lines:
        first_rows: dict[str, str] = {}  # by line, which takes that row's colour
        curves: dict[str, Series] = defaultdict(dict)
        for row in results.scored_on(dataset, splits[dataset]):
            if figures := results.values(row, dataset, splits[dataset], measure.metric):
                line, value = places[row]
                first = next(other for other in results.models if places[other].line == line)
                curves[first_rows.setdefault(line, first)][xs[value_text(value)]] = figures
        drawn = draw_series(axes, results, curves)
        if are_numbers and 0 < _LOG_FROM * min(values) <= max(values):
            axes.set_xscale("log")
            axes.set_xticks([], minor=True)
        axes.set_xticks(list(xs.values()), list(xs))
        axes.set(xlabel=key, ylabel=f"{measure.heading} on {splits[dataset]}")
        return {line: drawn[row] for line, row in first_rows.items()}

    notes = [OVER_SEEDS, *(note for dataset in splits for note in _notes(results, dataset, splits[dataset]))]
    title = f"{measure.heading} against {key}"
    yield saved(f"{prefix}sweep-lines", " ".join([f"{title}.", *notes]), *by_dataset(list(splits), draw))
    lines = [
        (
            places[row].line,
            value_text(places[row].value),
            seed_counts(results, row, list(splits)),
            *(seed_cell(results, row, dataset, split, measure) for dataset, split in splits.items()),
        )
        for row in results.rows
    ]
    header = ("model", key, "seeds", *(f"{split_heading(*shown)} {measure.heading}" for shown in splits.items()))
    numerals = ("seeds", key) if any(map(is_number, values)) else ("seeds",)
    yield Table(title, header, lines, name=f"{prefix}sweep", notes=notes, numerals=numerals)


def _places(experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, _Place]:
    """Returns them by the row's label."""
    swept, labels, endings = swept_variants(experiment.spec), row_labels(records), head_starts(records)
    models = {record.trial.model for record in records}
    is_short_enough = len(set(map(short_name, models))) == len(models)
    places = {}
    for trial in (record.trial for record in records):
        key, value, given = swept[str(trial.variant)]
        model = short_name(trial.model) if is_short_enough else trial.model
        if key == "models" and not isinstance(value, list):  # the axis names it
            model = "ensemble" if trial.members else "each model"
        places[labels[trial.row]] = _Place(" / ".join(filter(None, [model, given])) + endings[trial.row], value)
    return places


def _notes(results: Results, dataset: str, split: str) -> Iterator[str]:
    """A curve is flat where values come to the same trials, as limits beyond the size of the data do."""
    yield from results.left_out(dataset, [])
    if results.chosen_on(dataset, split):
        yield f"The figures on {split_heading(dataset, split)} flatter rows whose point or best epoch these data chose."
    by_trials = defaultdict(list)
    for row, seeds in results.seeds(dataset).items():
        by_trials[frozenset(record.trial.id for record in seeds)].append(row)
    yield from (f"On {dataset}, {' and '.join(rows)} are the same trials." for rows in by_trials.values() if rows[1:])

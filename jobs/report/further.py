"""What any task's report has if the spec asks for it: further test sets, and the user's own metrics."""

from collections.abc import Iterator

from jobs.report.reporter import Reporter
from jobs.report.seed_tables import seed_cell
from jobs.report.table import Cell, Measure, Table, figure_cell
from jobs.results.results import Results
from jobs.store.records import TESTS
from jobs.store.trials import PrimaryMetric

OWN_DIGITS = 4


def extra_tables(results: Results, primary_metric: PrimaryMetric) -> Iterator[Table]:
    """Those for the terminal, which need no predictions."""
    if results.tests and results.scored:
        yield transfer_matrix(results, Measure(primary_metric.metric, primary_metric.heading, primary_metric.digits))
    yield from own_metric_tables(results)


def own_metric_tables(results: Results) -> Iterator[Table]:
    measures = own_measures(results)
    rows: list[tuple[Cell, ...]] = []
    for dataset in results.scored if measures else ():
        for split in judged_splits(results, dataset):
            for model, seeds in results.seeds(dataset).items():
                cells = [seed_cell(seeds, split, measure.metric, measure.digits) for measure in measures]
                if any(cells):
                    rows.append((dataset, split.removeprefix(TESTS), model, *cells))
        rows += [(dataset, "", label, *("" for _ in measures)) for label in results.failed_labels(dataset)]
    if rows:
        header = ("data set", "split", "model", *(measure.heading for measure in measures))
        notes = ("Mean ± sample standard deviation over seeds.",)
        yield Table("Your metrics", header, tuple(rows), 3, f"{results.prefix}own-metrics", notes=notes)


def own_measures(results: Results) -> list[Measure]:
    splits = ((record, split) for record in results.records for split in record.scored_splits)
    names = dict.fromkeys(name for record, split in splits for name in record.custom_metrics(split))
    return [Measure(name, name, OWN_DIGITS, is_own=True) for name in names]


def judged_splits(results: Results, dataset: str) -> list[str]:
    own = (split for seeds in results.seeds(dataset).values() for record in seeds for split in record.scored_splits)
    return [*dict.fromkeys(own), *results.extra_splits(dataset)]


def columns_by_data(results: Results) -> dict[str, str]:
    """Every test set's heading, by fingerprint: one data set's own test split may be another's further test set."""
    columns: dict[str, str] = {}
    named = [(name, data.fingerprints["test"]) for name, data in results.datasets.items() if "test" in data.sizes]
    further = [(name, own, dataset) for dataset, tests in results.tests.items() for name, own in tests.items()]
    for name, fingerprint in named:
        columns.setdefault(fingerprint, name)
    for name, fingerprint, dataset in further:
        columns.setdefault(fingerprint, f"{name} (of {dataset})" if name in columns.values() else name)
    return columns


def split_with(results: Results, dataset: str, fingerprint: str) -> str | None:
    """The split under which a data set's trials have their figures on that data."""
    if results.datasets[dataset].fingerprints.get("test") == fingerprint:
        return "test"
    return next((TESTS + name for name, own in results.tests.get(dataset, {}).items() if own == fingerprint), None)


def transfer_matrix(results: Results, measure: Measure, reporter: Reporter | None = None) -> Table:
    """With a reporter, each training set's rows end with its baselines."""
    columns, breaks = columns_by_data(results), []
    rows: list[tuple[Cell, ...]] = []
    for dataset in results.scored:
        breaks.append(len(rows))
        splits = [split_with(results, dataset, fingerprint) for fingerprint in columns]
        for model, seeds in results.seeds(dataset).items():
            cells = [seed_cell(seeds, split, measure.metric, measure.digits) if split else "" for split in splits]
            rows.append((dataset, model, *cells))
        rows += [(dataset, label, *("" for _ in splits)) for label in results.failed_labels(dataset)]
        baselines = [reporter.baselines(results, dataset, split) if reporter and split else {} for split in splits]
        for name in dict.fromkeys(name for own in baselines for name in own):
            cells = [figure_cell(own.get(name, {}).get(measure.metric), measure.digits) for own in baselines]
            rows.append((dataset, name, *cells))
    notes = ["Mean ± sample standard deviation over seeds. A cell is empty unless every finished seed has a figure."]
    if reporter:
        notes.append(reporter.baseline_note)
    return Table(
        f"{measure.heading} by training set and test set",
        ("trained on", "model", *columns.values()),
        tuple(rows),
        name=f"transfer-{measure.metric}",
        groups=("", "", *("tested on" for _ in columns)),
        breaks=tuple(breaks[1:]),
        notes=tuple(notes),
    )

"""What any task's report has if the spec asks for it: further test sets, and the user's own metrics."""

from collections.abc import Iterator, Sequence

from jobs.report.study import Study
from jobs.report.table import Cell, Table, over_seeds
from jobs.store.headline import Headline
from jobs.store.records import TESTS, TrialRecord

OWN_DIGITS = 4


def further_tables(study: Study, headline: Headline) -> Iterator[Table]:
    if study.tests and study.scored:
        yield transfer_matrix(study, headline.metric, headline.heading, headline.digits)
    names = own_metric_names(study)
    rows: list[tuple[Cell, ...]] = []
    for dataset in study.scored if names else ():
        for split in judged_splits(study, dataset):
            for model, seeds in study.seeds(dataset).items():
                cells = [seed_cell(seeds, split, name, OWN_DIGITS) for name in names]
                if any(cells):
                    rows.append((dataset, split.removeprefix(TESTS), model, *cells))
    if rows:
        notes = ("Mean ± sample standard deviation over seeds.",)
        yield Table("Your metrics", ("data set", "split", "model", *names), tuple(rows), 3, "own-metrics", notes=notes)


def own_metric_names(study: Study) -> list[str]:
    splits = ((record, split) for record in study.records for split in record.scored_splits)
    return list(dict.fromkeys(name for record, split in splits for name in record.own_metrics(split)))


def judged_splits(study: Study, dataset: str) -> list[str]:
    own = (split for seeds in study.seeds(dataset).values() for record in seeds for split in record.scored_splits)
    return [*dict.fromkeys(own), *(TESTS + name for name in study.tests.get(dataset, ()))]


def columns_by_data(study: Study) -> dict[str, str]:
    """Every test set's heading, by fingerprint: one data set's own test split may be another's further test set."""
    columns: dict[str, str] = {}
    named = [(name, data.fingerprints["test"]) for name, data in study.datasets.items() if "test" in data.sizes]
    further = [(name, own, dataset) for dataset, tests in study.tests.items() for name, own in tests.items()]
    for name, fingerprint in named:
        columns.setdefault(fingerprint, name)
    for name, fingerprint, dataset in further:
        columns.setdefault(fingerprint, f"{name} (of {dataset})" if name in columns.values() else name)
    return columns


def split_with(study: Study, dataset: str, fingerprint: str) -> str | None:
    """The split under which a data set's trials have their figures on that data."""
    if study.datasets[dataset].fingerprints.get("test") == fingerprint:
        return "test"
    return next((TESTS + name for name, own in study.tests.get(dataset, {}).items() if own == fingerprint), None)


def transfer_matrix(study: Study, metric: str, heading: str, digits: int) -> Table:
    columns, breaks = columns_by_data(study), []
    rows: list[tuple[Cell, ...]] = []
    for dataset in study.scored:
        breaks.append(len(rows))
        splits = [split_with(study, dataset, fingerprint) for fingerprint in columns]
        for model, seeds in study.seeds(dataset).items():
            rows.append((dataset, model, *(seed_cell(seeds, own, metric, digits) if own else "" for own in splits)))
    return Table(
        f"{heading} by training set and test set",
        ("trained on", "model", *columns.values()),
        tuple(rows),
        name=f"transfer-{metric}",
        groups=("", "", *("tested on" for _ in columns)),
        breaks=tuple(breaks[1:]),
        notes=(
            "Mean ± sample standard deviation over seeds. A cell is empty unless every finished seed has a figure.",
        ),
    )


def seed_cell(seeds: Sequence[TrialRecord], split: str, metric: str, digits: int) -> Cell:
    values = [record.metrics(split).get(metric) for record in seeds]
    return "" if None in values else over_seeds([value for value in values if value is not None], digits)

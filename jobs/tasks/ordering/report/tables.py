"""The ordering paper's Tables 2 to 6, from our trials, above the published rows and the baselines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow.compute as pc

from jobs.report.seed_tables import seed_counts
from jobs.report.table import Cell, Number, Table, figure_cell, over_seeds
from jobs.results.results import Results
from jobs.spec.search import point_label
from jobs.store.records import TrialRecord, finished
from jobs.tasks.ordering.report import published
from jobs.tasks.ordering.report.baselines import AS_SHOWN, CHANCE, baselines
from jobs.tasks.ordering.report.documents import judged
from jobs.tasks.ordering.report.long_documents import FEWEST_SENTENCES, long_scores

_HEADINGS = {"acc": "Acc", "tau": "Tau", "pmr": "PMR", "first_last": "mean", "acc_per_document": "Acc by document"}
_BASELINES = {AS_SHOWN: "baseline", CHANCE: "expected"}
_MAIN = ("acc", "tau", "pmr")


@dataclass(frozen=True)
class _Layout:
    name: str
    title: str
    metrics: tuple[str, ...]
    published: tuple[str, ...] = tuple(published.MODELS.values())
    long: Literal["paper", "spec"] | None = None  # whose long documents: those of Table 5, or of `evaluate`
    split: str | None = None


_LAYOUTS = (
    _Layout("table2-results", "Sentence ordering", _MAIN),
    _Layout("table3-first-last", "First and last sentences", ("first", "last", "first_last")),
    _Layout("table4-displacement", "Sentences within 1, 2 or 3 places of their own", ("win1", "win2", "win3")),
    _Layout("table5-long-documents", f"Documents of {FEWEST_SENTENCES} sentences or more", _MAIN, long="paper"),
    _Layout("table6-baselines", "Beside other methods", _MAIN, (*published.BASELINES, *published.MODELS.values())),
    _Layout("other-metrics", "Other metrics", ("acc_per_document", "lcs"), ()),
    _Layout("long-documents", "Long documents, by evaluate.long_document", _MAIN, (), long="spec"),
    _Layout("validation", "Validation", _MAIN, (), split="dev"),
)


def paper_tables(results: Results) -> Iterator[Table]:
    for layout in _LAYOUTS:
        datasets = [name for name in results.scored if _has_documents(results, layout, name)]
        known = any(published.paper_data(results, dataset) for dataset in datasets)
        if datasets and (known or layout.name != "table6-baselines"):
            yield _table(results, layout, datasets)


def _has_documents(results: Results, layout: _Layout, dataset: str) -> bool:
    if layout.long == "paper":
        return _paper_long_count(results, dataset) != 0
    if layout.long == "spec":  # under the paper's limit it would repeat Table 5
        return _long_limits(results, dataset) != {FEWEST_SENTENCES} and any(_long_counts(results, dataset))
    return True


def _lengths(results: Results, dataset: str, split: str) -> list[int] | None:
    """From the first predictions that can be read."""
    records = (record for seeds in results.seeds(dataset).values() for record in seeds)
    found = (judged(results, [record], split) for record in records)
    return next((documents.lengths.tolist() for documents in found if documents), None)


def _paper_long_count(results: Results, dataset: str) -> int | None:
    lengths = _lengths(results, dataset, results.split(dataset))
    return None if lengths is None else sum(length >= FEWEST_SENTENCES for length in lengths)


def _long_counts(results: Results, dataset: str) -> set[int]:
    split = results.split(dataset)
    counts = (
        record.metrics_on(split)["long_documents"] for seeds in results.seeds(dataset).values() for record in seeds
    )
    return {count for count in counts if count is not None}


def _long_limits(results: Results, dataset: str) -> set[int]:
    return {
        own.trial.settings["evaluate"]["long_document"] for seeds in results.seeds(dataset).values() for own in seeds
    }


def _table(results: Results, layout: _Layout, datasets: Sequence[str]) -> Table:
    columns = [(dataset, metric) for dataset in datasets for metric in layout.metrics]
    splits = {dataset: layout.split or results.split(dataset) for dataset in datasets}
    prefix = "long_" if layout.long else ""
    papers = {dataset: published.paper_data(results, dataset) for dataset in datasets}
    scores = {
        (model, dataset): _scores(results, layout, own, splits[dataset])
        for dataset in datasets
        for model, own in results.seeds(dataset).items()
    }

    def digits(metric: str, published: bool = False) -> int:
        return 3 if metric == "tau" and not published else 2

    def ours(model: str, dataset: str, metric: str) -> Cell:
        values = (seed.get(prefix + metric) for seed in scores.get((model, dataset), ()))
        return over_seeds([value for value in values if value is not None], digits(metric))

    def theirs(model: str, dataset: str, metric: str) -> Cell:
        value = published.figure(model, papers.get(dataset), prefix + metric)
        return "" if value is None else Number(value, digits(metric, published=True))

    guessed = {dataset: _baselines(results, dataset, splits[dataset], layout) for dataset in datasets}

    def baseline(name: str, dataset: str, metric: str) -> Cell:
        return figure_cell(guessed[dataset].get(name, {}).get(metric), digits(metric))

    blocks: list[list[tuple[Cell, ...]]] = [
        [(model, _seeds(results, model, datasets), *(ours(model, *c) for c in columns)) for model in results.rows],
        [(model, "published", *(theirs(model, *c) for c in columns)) for model in layout.published],
        [(name, source, *(baseline(name, *c) for c in columns)) for name, source in _BASELINES.items()],
    ]
    failed = {model for dataset in datasets for model in results.failed(dataset)}
    blocks[0] = [row for row in blocks[0] if any(row[2:]) or row[0] in failed]
    blocks[1:] = [[row for row in block if any(row[2:])] for block in blocks[1:]]
    notes = ["Mean ± sample standard deviation over seeds."]
    if points := {record.trial.model: record.trial.point for record in finished(results.records) if record.trial.point}:
        best = "; ".join(f"{model} at {point_label(point)}" for model, point in points.items())
        notes.append(f"Settings were searched on validation data: {best}.")
    if "dev" in splits.values():
        notes.append("Dev figures flatter, since the best epoch was chosen on the same documents.")
    if layout.long:
        notes += [note for dataset in datasets for note in _long_notes(results, layout, dataset)]
    if blocks[1]:
        notes.append(f"Published rows are from the paper {published.SOURCE}, not from our runs.")
        if "BERSON" in layout.published:
            notes.append("Our Acc is over all sentences. BERSON's is a mean over documents, like our Acc by document.")
        notes += [
            note for dataset in datasets if (paper := papers.get(dataset)) for note in _gaps(results, dataset, paper)
        ]
    return Table(
        layout.title,
        ("model", "source", *(_HEADINGS.get(metric, metric) for _, metric in columns)),
        tuple(row for block in blocks for row in block),
        name=layout.name,
        groups=("", "", *(f"{dataset} {splits[dataset]}" for dataset, _ in columns)),
        breaks=(len(blocks[0]), len(blocks[0]) + len(blocks[1])),
        notes=tuple(notes),
    )


def _scores(
    results: Results, layout: _Layout, seeds: Sequence[TrialRecord], split: str
) -> list[Mapping[str, float | None]]:
    """Each seed's, named as in a result. There are none if any seed's can't be had, as the row says it has all."""
    if layout.long != "paper":
        return [record.metrics_on(split) for record in seeds]
    return [long_scores(table) for table in results.predictions(seeds, split) or ()]


def _seeds(results: Results, model: str, datasets: Sequence[str]) -> str:
    text = seed_counts(results.records, model, datasets)
    if text.endswith("points"):
        return f"ours, {text}"
    return "ours, 1 seed" if text == "1" else f"ours, {text} seeds"


def _baselines(results: Results, dataset: str, split: str, layout: _Layout) -> Mapping[str, Mapping[str, float | None]]:
    limits = {None: {2}, "paper": {FEWEST_SENTENCES}, "spec": _long_limits(results, dataset)}[layout.long]
    if len(limits) > 1:
        return {}
    return baselines(results, dataset, split, longer_than=min(limits) - 1)


def _long_notes(results: Results, layout: _Layout, dataset: str) -> Iterator[str]:
    if layout.long == "spec":
        counts, limits = (" or ".join(map(str, sorted(of(results, dataset)))) for of in (_long_counts, _long_limits))
        yield f"{dataset} has {counts} documents of {limits} sentences or more."
        return
    if count := _paper_long_count(results, dataset):
        yield f"{dataset} has {count} documents of {FEWEST_SENTENCES} sentences or more."
    yield from results.unread(dataset, [results.split(dataset)])


def _gaps(results: Results, dataset: str, paper: str) -> Iterator[str]:
    yield published.split_note(dataset, paper, results.datasets[dataset].sizes)
    if (texts := results.texts(dataset, results.split(dataset))) is not None:
        sentences = pc.list_flatten(texts["sentences"])
        if not pc.any(pc.match_substring_regex(sentences, r"\p{Lu}")).as_py():
            yield f"Our copy of {dataset} is lower-cased, and the paper's encoders are cased."

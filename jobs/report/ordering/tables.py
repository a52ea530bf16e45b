"""The ordering paper's Tables 2 to 6, from our trials, above the published rows and chance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow.compute as pc

from jobs.report.ordering import published
from jobs.report.ordering.chance import chance
from jobs.report.ordering.documents import judged
from jobs.report.study import Study
from jobs.report.table import Cell, Number, Table, over_seeds
from jobs.search.point import point_label

_PAPER_LONG = 10  # the paper's long documents have more sentences than this
_HEADINGS = {"acc": "Acc", "tau": "Tau", "pmr": "PMR", "first_last": "mean", "acc_per_document": "Acc by document"}
_MAIN = ("acc", "tau", "pmr")


@dataclass(frozen=True)
class _Layout:
    name: str
    title: str
    metrics: tuple[str, ...]
    published: tuple[str, ...] = tuple(published.MODELS.values())
    long: bool = False
    split: str | None = None


_LAYOUTS = (
    _Layout("table2-results", "Sentence ordering", _MAIN),
    _Layout("table3-first-last", "First and last sentences", ("first", "last", "first_last")),
    _Layout("table4-displacement", "Sentences within 1, 2 or 3 places of their own", ("win1", "win2", "win3")),
    _Layout("table5-long-documents", "Long documents", _MAIN, long=True),
    _Layout("table6-baselines", "Beside other methods", _MAIN, (*published.BASELINES, *published.MODELS.values())),
    _Layout("other-metrics", "Other metrics", ("acc_per_document", "lcs"), ()),
    _Layout("validation", "Validation", _MAIN, (), split="dev"),
)


def paper_tables(study: Study) -> Iterator[Table]:
    for layout in _LAYOUTS:
        datasets = [name for name in study.scored if not layout.long or _long_counts(study, name) != {0}]
        tested = (study.datasets[name]["name"] for name in datasets if study.split(name) == "test")
        known = any(map(published.paper_dataset, tested))
        if datasets and (known or layout.name != "table6-baselines"):
            yield _table(study, layout, datasets)


def _long_counts(study: Study, dataset: str) -> set[int]:
    split = study.split(dataset)
    return {entry[split]["long_documents"] for seeds in study.seeds(dataset).values() for entry in seeds}


def _long_limits(study: Study, dataset: str) -> set[int]:
    return {entry["evaluate"]["long_document"] for seeds in study.seeds(dataset).values() for entry in seeds}


def _table(study: Study, layout: _Layout, datasets: Sequence[str]) -> Table:
    columns = [(dataset, metric) for dataset in datasets for metric in layout.metrics]
    splits = {dataset: layout.split or study.split(dataset) for dataset in datasets}
    seeds = {dataset: study.seeds(dataset) for dataset in datasets}
    prefix = "long_" * layout.long
    papers = {
        dataset: published.paper_dataset(study.datasets[dataset]["name"])
        for dataset in datasets
        # The paper's figures are from test data.
        if splits[dataset] == "test" and (not layout.long or _long_limits(study, dataset) == {_PAPER_LONG})
    }

    def digits(metric: str, published: bool = False) -> int:
        return 3 if metric == "tau" and not published else 2

    def ours(model: str, dataset: str, metric: str) -> Cell:
        values = (entry[splits[dataset]].get(prefix + metric) for entry in seeds[dataset].get(model, ()))
        return over_seeds([value for value in values if value is not None], digits(metric))

    def theirs(model: str, dataset: str, metric: str) -> Cell:
        value = published.figure(model, papers.get(dataset), prefix + metric)
        return "" if value is None else Number(value, digits(metric, published=True))

    guessed = {dataset: _chance(study, dataset, splits[dataset], layout.long) for dataset in datasets}
    blocks: list[list[tuple[Cell, ...]]] = [
        [(model, _seeds(study, model, datasets), *(ours(model, *c) for c in columns)) for model in study.models],
        [(model, "published", *(theirs(model, *c) for c in columns)) for model in layout.published],
        [("chance", "expected", *(Number(guessed[d][m], digits(m)) if m in guessed[d] else "" for d, m in columns))],
    ]
    blocks = [[row for row in block if any(row[2:])] for block in blocks]
    notes = ["Mean ± sample standard deviation over seeds."]
    if points := {entry["model"]: entry["point"] for entry in study.entries if "point" in entry}:
        best = "; ".join(f"{model} at {point_label(point)}" for model, point in points.items())
        notes.append(f"Settings were searched on validation data: {best}.")
    if "dev" in splits.values():
        notes.append("Dev figures flatter, since the best epoch was chosen on the same documents.")
    if layout.long:
        notes += [_long_note(study, dataset) for dataset in datasets]
    if blocks[1]:
        notes.append(f"Published rows are from the paper {published.SOURCE}, not from our runs.")
        if "BERSON" in layout.published:
            notes.append("Our Acc is over all sentences. BERSON's is a mean over documents, like our Acc by document.")
        notes += [
            note for dataset in datasets if (paper := papers.get(dataset)) for note in _gaps(study, dataset, paper)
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


def _seeds(study: Study, model: str, datasets: Sequence[str]) -> str:
    """How many seeds a row has: for each data set in turn, if they differ."""
    counts = []
    for dataset in datasets:
        planned = [entry for entry in study.entries if (entry["model"], entry["dataset"]) == (model, dataset)]
        done = len(study.seeds(dataset).get(model, ()))
        counts.append(f"{done}" + f" of {len(planned)}" * (done < len(planned)))
    text = counts[0] if len(set(counts)) == 1 else " / ".join(counts)
    return f"ours, {text} seed{'s' * (text != '1')}"


def _chance(study: Study, dataset: str, split: str, long: bool) -> dict[str, float]:
    documents, limits = judged(study, [study.leader(dataset)], split), _long_limits(study, dataset)
    if not documents or (long and len(limits) > 1):
        return {}
    return chance([length for length in documents.lengths.tolist() if not long or length > min(limits)])


def _long_note(study: Study, dataset: str) -> str:
    counts, limits = (" or ".join(map(str, sorted(of(study, dataset)))) for of in (_long_counts, _long_limits))
    return f"{dataset} has {counts} documents of more than {limits} sentences."


def _gaps(study: Study, dataset: str, paper: str) -> Iterator[str]:
    yield published.split_note(dataset, paper, study.datasets[dataset]["sizes"])
    if (texts := study.texts(dataset, study.split(dataset))) is not None:
        sentences = pc.list_flatten(texts["sentences"])
        if not pc.any(pc.match_substring_regex(sentences, r"\p{Lu}")).as_py():
            yield f"Our copy of {dataset} is lower-cased, and the paper's encoders are cased."

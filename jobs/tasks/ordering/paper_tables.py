"""Sets our rows beside the ordering paper's: its Tables 2 to 6 with the baselines, and its three questions."""

import csv
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from coherence.metrics import summarize, summarize_long
from coherence.settings import ENCODERS, OURS
from jobs.report.comparisons import Comparison, Differences, comparison_tables
from jobs.report.metric_tables import seed_counts
from jobs.report.provenance import published_data
from jobs.report.table import OVER_SEEDS, Cell, Number, Table, in_blocks, number_cell, over_seeds
from jobs.results.bootstrap import difference
from jobs.results.reporter import Metrics
from jobs.results.results import Results
from jobs.spec.search import point_label
from jobs.store.records import TrialRecord, finished
from jobs.store.trials import head_start, short_name

Orders = tuple[tuple[int, ...], ...]

AS_SHOWN, CHANCE = "order as shown", "chance"
# Table 5's caption says "10 sentences or more" and its text "more than 10". Its NIPS results fit the caption's.
FEWEST_SENTENCES = 10
KNOWN_DATA = Path(__file__).with_name("known_data.csv")
_SOURCE = "Assessing the Coherence Modeling Capabilities of Pretrained Transformer-based Language Models"
_MODELS = {
    "roberta": "RoBERTa",
    "bert": "BERT",
    "distilbert": "DistilBERT",
    "xlm-r": "XLM-R",
    "mbert": "mBERT",
    "mdistilbert": "mDistilBERT",
}
_RIVALS = ("Re-BART", "BERSON", "B-TSort", "RankTxNet", "BERT4SO")

# Documents in train, dev and test, and how far the paper's rounding lets each be off.
_SIZES = {
    "nips": ((2400, 50), (400, 50), (402, 0)),
    "aan": ((8500, 100), (962, 0), (2600, 50)),
    "nsf": ((96_000, 500), (10_000, 500), (21_500, 100)),
    "roc": ((78_500, 50), (10_000, 500), (10_000, 500)),
    "sind": ((40_000, 500), (5000, 500), (5000, 500)),
}
_STAND_INS = {"acl": "AAN", "nsf-dms": "NSF"}  # what `sentlab fetch` gives in place of the data that is on request
_QUESTIONS = {
    ("RoBERTa family", "BERT family"): (("RoBERTa", "BERT"), ("XLM-R", "mBERT")),
    ("monolingual", "multilingual"): (("RoBERTa", "XLM-R"), ("BERT", "mBERT"), ("DistilBERT", "mDistilBERT")),
    ("full", "distilled"): (("BERT", "DistilBERT"), ("mBERT", "mDistilBERT")),
}
_HEADINGS = {"acc": "Acc", "tau": "Tau", "pmr": "PMR", "first_last": "mean", "acc_per_document": "Acc by document"}
_SOURCES = {AS_SHOWN: "baseline", CHANCE: "expected"}
_MAIN = ("acc", "tau", "pmr")


@dataclass(frozen=True)
class _Layout:
    name: str
    title: str
    metrics: tuple[str, ...]
    published: tuple[str, ...] = tuple(_MODELS.values())
    long: Literal["paper", "spec"] | None = None  # whose long documents: those of Table 5, or of `evaluate`
    split: str | None = None


_LAYOUTS = (
    _Layout("table2-results", "Sentence ordering", _MAIN),
    _Layout("table3-first-last", "First and last sentences", ("first", "last", "first_last")),
    _Layout("table4-displacement", "Sentences within 1, 2 or 3 places of their own", ("win1", "win2", "win3")),
    _Layout("table5-long-documents", f"Documents of {FEWEST_SENTENCES} sentences or more", _MAIN, long="paper"),
    _Layout("table6-baselines", "Beside other methods", _MAIN, (*_RIVALS, *_MODELS.values())),
    _Layout("other-metrics", "Other metrics", ("acc_per_document", "lcs"), ()),
    _Layout("long-documents", "Long documents, by evaluate.long_document", _MAIN, (), long="spec"),
    _Layout("validation", "Validation", _MAIN, (), split="dev"),
)


def held_out(results: Results, dataset: str) -> str:
    """Returns the split to show: dev stands in where there is no test."""
    return "test" if "test" in results.datasets[dataset].sizes else "dev"


def method_of(record: TrialRecord) -> str:
    return str(record.trial.settings.get("method", OURS))


def baselines(results: Results, dataset: str, split: str, fewest: int = 2) -> dict[str, Metrics]:
    """Returns the metrics of the order as shown and of a random one, on the documents of `fewest` sentences or more."""
    if not (orders := _any_orders(results, dataset, split, "order")):
        return {}
    fewest, found = max(2, fewest), {}
    if shown := shown_orders(results, dataset, split):
        found[AS_SHOWN] = _summary(tuple(order for order in shown if len(order) >= fewest))
    return found | {CHANCE: chance([len(order) for order in orders if len(order) >= fewest])}


def shown_orders(results: Results, dataset: str, split: str) -> Orders:
    """Returns each document's shuffle, which is the same for every model and seed."""
    return _any_orders(results, dataset, split, "shown")


def _any_orders(results: Results, dataset: str, split: str, column: str) -> Orders:
    """Returns a column of the first predictions that can be read."""
    found = (results.predictions([record], split) for seeds in results.seeds(dataset).values() for record in seeds)
    table: pa.Table | None = next((tables[0] for tables in found if tables), None)
    return tuple(map(tuple, table[column].to_pylist())) if table is not None and column in table.column_names else ()


@lru_cache(maxsize=8)  # most tables ask for the same
def _summary(orders: Orders) -> Metrics:
    return summarize(orders)


def chance(lengths: Sequence[int]) -> dict[str, float]:
    """Returns exactly what a uniformly random order scores on documents of these lengths."""
    if not lengths:
        return {}

    def within(distance: int) -> float:
        # Of a document's n × n pairs of a gold and a predicted place, n - |d| are d apart.
        expected = (sum(max(0, n - abs(d)) for d in range(-distance, distance + 1)) / n for n in lengths)
        return 100 * sum(expected) / sum(lengths)

    one_place = 100 * fmean(1 / n for n in lengths)
    return {
        "acc": within(0),
        "tau": 0.0,
        "pmr": 100 * fmean(math.exp(-math.lgamma(n + 1)) for n in lengths),
        **dict.fromkeys(("acc_per_document", "first", "last", "first_last"), one_place),
        **{f"win{distance}": within(distance) for distance in (1, 2, 3)},
    }


def paper_tables(results: Results) -> Iterator[Table]:
    for layout in _LAYOUTS:
        datasets = [name for name in results.scored if _has_documents(results, layout, name)]
        if datasets and (layout.name != "table6-baselines" or any(_paper_data(results, name) for name in datasets)):
            yield _table(results, layout, datasets)


def _has_documents(results: Results, layout: _Layout, dataset: str) -> bool:
    if layout.long == "paper":
        return _paper_long_count(results, dataset) != 0
    if layout.long == "spec":  # under the paper's limit it would repeat Table 5
        return _long_limits(results, dataset) != {FEWEST_SENTENCES} and any(_long_counts(results, dataset))
    return True


def _paper_long_count(results: Results, dataset: str) -> int | None:
    orders = _any_orders(results, dataset, held_out(results, dataset), "order")
    return sum(len(order) >= FEWEST_SENTENCES for order in orders) if orders else None


def _long_counts(results: Results, dataset: str) -> set[float]:
    split = held_out(results, dataset)
    return {count for row in results.models for count in results.values(row, dataset, split, "long_documents")}


def _long_limits(results: Results, dataset: str) -> set[int]:
    records = (record for seeds in results.seeds(dataset).values() for record in seeds)
    return {record.trial.settings["evaluate"]["long_document"] for record in records}


def _table(results: Results, layout: _Layout, datasets: Sequence[str]) -> Table:
    columns = [(dataset, metric) for dataset in datasets for metric in layout.metrics]
    splits = {dataset: layout.split or held_out(results, dataset) for dataset in datasets}
    prefix = "long_" if layout.long else ""
    guessed = {dataset: _baselines_of(results, layout, dataset, splits[dataset]) for dataset in datasets}

    @cache
    def table_5(row: str, dataset: str) -> list[Metrics]:
        """Returns none if any seed's can't be had, as the row says that it has all."""
        tables = results.predictions(results.seeds(dataset).get(row, ()), splits[dataset]) or ()
        return [summarize_long(table["order"].to_pylist(), FEWEST_SENTENCES) for table in tables]

    def ours(row: str, dataset: str, metric: str) -> Cell:
        if layout.long == "paper":
            return over_seeds([seed.get(prefix + metric) for seed in table_5(row, dataset)], _digits(metric))
        return over_seeds(results.values(row, dataset, splits[dataset], prefix + metric), _digits(metric))

    def theirs(model: str, dataset: str, metric: str) -> Cell:
        return number_cell(_published(model, _paper_data(results, dataset), prefix + metric), 2)

    def baseline(name: str, dataset: str, metric: str) -> Cell:
        return number_cell(guessed[dataset].get(name, {}).get(metric), _digits(metric))

    blocks = [
        [(row, _seeds(results, row, datasets), *(ours(row, *c) for c in columns)) for row in results.rows],
        [(model, "published", *(theirs(model, *c) for c in columns)) for model in layout.published],
        [(name, source, *(baseline(name, *c) for c in columns)) for name, source in _SOURCES.items()],
    ]
    failed = {row for dataset in datasets for row in results.failed(dataset)}
    blocks[0] = [line for line in blocks[0] if any(line[2:]) or line[0] in failed]
    blocks[1:] = [[line for line in block if any(line[2:])] for block in blocks[1:]]
    return in_blocks(
        layout.title,
        ("model", "source", *(_HEADINGS.get(metric, metric) for _, metric in columns)),
        blocks,
        name=layout.name,
        groups=("", "", *(f"{dataset} {splits[dataset]}" for dataset, _ in columns)),
        notes=[*_notes(results, layout, splits), *(_published_notes(results, layout, datasets) if blocks[1] else ())],
    )


def _digits(metric: str) -> int:
    return 3 if metric == "tau" else 2


def _seeds(results: Results, row: str, datasets: Sequence[str]) -> str:
    text = seed_counts(results, row, datasets)
    if text.endswith("points"):
        return f"ours, {text}"
    return "ours, 1 seed" if text == "1" else f"ours, {text} seeds"


def _baselines_of(results: Results, layout: _Layout, dataset: str, split: str) -> Mapping[str, Metrics]:
    limits = {None: {2}, "paper": {FEWEST_SENTENCES}, "spec": _long_limits(results, dataset)}[layout.long]
    return baselines(results, dataset, split, min(limits)) if len(limits) == 1 else {}


def _notes(results: Results, layout: _Layout, splits: Mapping[str, str]) -> Iterator[str]:
    yield OVER_SEEDS
    yield from stand_in_notes(results, splits)
    if points := {record.trial.model: record.trial.point for record in finished(results.records) if record.trial.point}:
        best = "; ".join(f"{row} at {point_label(point)}" for row, point in points.items())
        yield f"Settings were searched on validation data: {best}."
    if "dev" in splits.values():
        yield "Dev figures flatter, since the best epoch was chosen on the same documents."
    for dataset, split in splits.items():
        if layout.long == "spec":
            counts, limits = (
                " or ".join(map(str, sorted(of(results, dataset)))) for of in (_long_counts, _long_limits)
            )
            yield f"{dataset} has {counts} documents of {limits} sentences or more."
        elif layout.long == "paper":
            if count := _paper_long_count(results, dataset):
                yield f"{dataset} has {count} documents of {FEWEST_SENTENCES} sentences or more."
            yield from results.unread(dataset, [split])


def _published_notes(results: Results, layout: _Layout, datasets: Sequence[str]) -> Iterator[str]:
    yield f"Published rows are from the paper {_SOURCE}, not from our runs."
    if "BERSON" in layout.published:
        yield "Our Acc is over all sentences. BERSON's is a mean over documents, like our Acc by document."
    for dataset in datasets:
        if not (paper := _paper_data(results, dataset)):
            continue
        yield _split_note(dataset, paper, results.datasets[dataset].sizes)
        if (texts := results.texts(dataset, "test")) is not None:
            sentences = pc.list_flatten(texts["sentences"])
            if not pc.any(pc.match_substring_regex(sentences, r"\p{Lu}")).as_py():
                yield f"Our copy of {dataset} is lower-cased, and the paper's encoders are cased."


def _split_note(label: str, dataset: str, sizes: Mapping[str, int]) -> str:
    ours = [sizes.get(split, 0) for split in ("train", "dev", "test")]
    counts = " / ".join(f"{size:,}" for size in ours)
    if all(abs(size - theirs) <= slack for size, (theirs, slack) in zip(ours, _SIZES[dataset], strict=True)):
        return f"{label}: our {counts} documents agree with the paper's rounded sizes; the split may still differ."
    papers = " / ".join(f"{size:,}" for size, _ in _SIZES[dataset])
    return f"{label} is not the paper's split: we have {counts} documents in train / dev / test, and it about {papers}."


def _paper_data(results: Results, dataset: str) -> str | None:
    """Returns the paper's name for the data set, if it is one of the five."""
    name = published_data(results, dataset, "test", KNOWN_DATA)
    return None if name in _STAND_INS else name


def stand_in_notes(results: Results, datasets: Iterable[str]) -> Iterator[str]:
    for dataset in dict.fromkeys(datasets):
        if original := _STAND_INS.get(published_data(results, dataset, "test", KNOWN_DATA) or ""):
            yield f"{dataset} is a stand-in for the paper's {original}, whose published figures don't apply to it."


def _paper_model(record: TrialRecord) -> str | None:
    """Returns the paper's name for the trial's encoder, if it is one of the six."""
    encoder = short_name(record.trial.pretrained["encoder"].name)
    return next((_MODELS[alias] for alias, hub_id in ENCODERS.items() if short_name(hub_id) == encoder), None)


def _published(model: str, dataset: str | None, metric: str) -> float | None:
    text = _published_rows().get((model, dataset or ""), {}).get(metric)
    return float(text) if text else None


@cache
def _published_rows() -> dict[tuple[str, str], dict[str, str]]:
    with Path(__file__).with_name("published.csv").open(newline="") as file:
        return {(row["model"], row["dataset"]): row for row in csv.DictReader(file)}


def question_tables(differences: Differences) -> Iterator[Table]:
    results = differences.results
    left_out = [note for name in results.scored for note in results.left_out(name, [held_out(results, name)])]
    several = len(results.experiments) > 1
    for number, experiment in enumerate(results.experiments, 1):
        by_variant: dict[str | None, list[TrialRecord]] = {}
        for record in finished(results.records):
            if record.experiment == experiment and not (record.trial.members or record.trial.is_answers):
                by_variant.setdefault(results.variants[record.trial.model], []).append(record)
        answers = [
            replace(answer, labels=(variant, *answer.labels), family=variant) if variant else answer
            for variant, records in by_variant.items()
            for answer in _answers(differences, records)
        ]
        has_variants = any(by_variant)
        yield from comparison_tables(
            f"questions-{number}" if several else "questions",
            "The paper's three questions, by Acc" + (f", in {experiment}" if several else ""),
            answers,
            items=results.reporter.drawn,
            labels=("variant", "question", "mean over") if has_variants else ("question", "mean over"),
            extra=("published A − B",),
            notes=("A family's row is the mean over the pairs above it.", *left_out),
            covers="within each variant" if has_variants else "",
        )


def _answers(differences: Differences, records: Sequence[TrialRecord]) -> list[Comparison]:
    """`records` are of one experiment and one variant, so that the encoders are all that differs."""
    results = differences.results
    draws = {dataset: differences.draws(dataset, held_out(results, dataset)) for dataset in results.scored}
    labels: dict[str | None, str] = {}
    for record in records:
        labels.setdefault(_paper_model(record), record.trial.model)
    is_the_papers_method = all(method_of(record) == OURS for record in records)

    def compare(question: str, names: tuple[str, str], cases: Sequence[tuple[str, str, str]]) -> Comparison:
        pairs = [(draws[dataset][labels[a], "acc"], draws[dataset][labels[b], "acc"]) for dataset, a, b in cases]
        theirs = [
            first - second
            for dataset, a, b in cases
            if (first := _published(a, paper := _paper_data(results, dataset), "acc"))
            and (second := _published(b, paper, "acc"))
        ]
        beside = Number(fmean(theirs), 2, signed=True) if is_the_papers_method and len(theirs) == len(cases) else ""
        over = ", ".join(dict.fromkeys(dataset for dataset, _, _ in cases))
        first_name, second_name = (
            name + head_start([results.seeds(dataset)[labels[both[side]]][0].trial for dataset, *both in cases])
            for side, name in enumerate(names)
        )
        chosen = any(
            labels[model] in results.chosen_on(dataset, held_out(results, dataset))
            for dataset, *both in cases
            for model in both
        )
        found = difference(pairs)
        return Comparison(
            (question, over), first_name, second_name, found, results.measures[0], (beside,), chosen_here=chosen
        )

    answers = []
    for sides, pairs in _QUESTIONS.items():
        question = " or ".join(sides)
        cases = {
            pair: found
            for pair in pairs
            if (found := [(name, *pair) for name in draws if all((labels.get(m), "acc") in draws[name] for m in pair)])
        }
        answers += [compare(question, pair, found) for pair, found in cases.items()]
        if len(cases) > 1:
            answers.append(compare(question, sides, [case for found in cases.values() for case in found]))
    return answers

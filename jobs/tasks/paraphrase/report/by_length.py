"""Accuracy by the number of words in a pair, in bands that hold about as many pairs each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from jobs.report.drawing import Drawing, drawing, legend, panels
from jobs.report.lengths import Series, length_table, plot_series
from jobs.report.table import Table
from jobs.results.results import Results, split_heading
from jobs.tasks.paraphrase.report.baselines import constant_answers
from jobs.tasks.paraphrase.report.splits import PARTIAL, analysed_splits, text_rows

_BANDS = 5
_WORDS = "words in both texts"


def length_parts(results: Results) -> Iterator[Table | Drawing]:
    for dataset in results.scored:
        for split in analysed_splits(results, dataset):
            rows = results.scored_on(dataset, split).items()
            systems = {system: tables for system, seeds in rows if (tables := results.predictions(seeds, split))}
            if systems and (texts := results.texts(dataset, split)) is not None:
                yield from _parts(results, dataset, split, systems, texts)


def _parts(
    results: Results, dataset: str, split: str, systems: Mapping[str, Sequence[pa.Table]], texts: pa.Table
) -> Iterator[Table | Drawing]:
    pairs = zip(texts["text1"].to_pylist(), texts["text2"].to_pylist(), strict=True)
    words = np.array([len(first.split()) + len(second.split()) for first, second in pairs])
    longest = np.unique(np.quantile(words, np.arange(1, _BANDS + 1) / _BANDS, method="inverted_cdf"))
    bands = np.searchsorted(longest, words)

    def bands_of(table: pa.Table) -> np.ndarray:
        return bands[text_rows(table, texts)]

    def accuracies(tables: Sequence[pa.Table], always: int | None = None) -> Series:
        series: Series = defaultdict(list)
        for table in tables:
            answers = table["label"].to_numpy() if always is None else always
            right, own = table["gold"].to_numpy() == answers, bands_of(table)
            for band in np.unique(own):
                series[float(band)].append(float(right[own == band].mean()))
        return series

    first = next(iter(systems.values()))
    distinct = first if split in PARTIAL else first[:1]
    counts = np.mean([np.bincount(bands_of(table), minlength=len(longest)) for table in distinct], axis=0)
    lengths = {float(band): (_span(words[bands == band]), float(count)) for band, count in enumerate(counts)}
    ours = {system: accuracies(tables) for system, tables in systems.items()}
    baseline = {name: accuracies(distinct, answer) for name, answer in constant_answers(results, dataset).items()}
    columns = [*ours.items(), *baseline.items()]
    table = length_table(
        results, dataset, split, headings=(_WORDS, "pairs"), lengths=lengths, columns=columns, digits=3
    )

    figure, (axes,) = panels(1, width=6.5, height=3.4)
    handles = {system: plot_series(axes, series, results.models.index(system)) for system, series in ours.items()}
    for (name, series), marker in zip(baseline.items(), "_+x", strict=False):
        places = sorted(series)
        (line,) = axes.plot(places, [np.mean(series[x]) for x in places], ":", color="grey", marker=marker)
        handles.setdefault(name, line)
    axes.set_xticks(list(lengths), [label for label, _ in lengths.values()])
    axes.set(xlabel=_WORDS.capitalize(), ylabel=f"Accuracy on {split_heading(dataset, split)}")
    axes.grid(alpha=0.25)
    legend(figure, handles)
    yield drawing(f"{table.name}-lines", " ".join([f"{table.title}.", *table.notes]), figure)
    yield table


def _span(words: np.ndarray) -> str:
    return str(words.min()) if words.min() == words.max() else f"{words.min()} to {words.max()}"

"""Shows where rows go wrong: their accuracy by an item's length, and the items that only another row gets right."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from jobs.report.plots import Series
from jobs.report.table import OVER_SEEDS, Cell, Number, Table, in_blocks, over_seeds
from jobs.results.results import Results, split_heading
from jobs.store.records import merit

_CASES_FOR_A_ROW = 3
_CASES_IN_ALL = 30  # with many rows each gets fewer, and at least one

# Takes the wrong side's predictions, the right side's and the texts. Gives the count of cases, and them, worst first.
Cases = Callable[[pa.Table, pa.Table, pa.Table], tuple[int, Iterator[Sequence[Cell]]]]


def by_length(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> Series:
    """Returns each seed's mean score at each length, from items' lengths and scores ([items] or [seeds, items])."""
    series: Series = defaultdict(list)
    for lengths, scores in parts:
        for length in np.unique(lengths):
            series[float(length)] += np.atleast_2d(scores)[:, lengths == length].mean(1).tolist()
    return series


def length_table(
    results: Results,
    dataset: str,
    split: str,
    *,
    headings: tuple[str, str],
    lengths: Mapping[float, tuple[str, float]],
    columns: Sequence[tuple[str, Series]],
    digits: int,
) -> Table:
    """`lengths` has, for each x of the series, its label and its count of items. `headings` are for those two."""
    lines = [
        (label, Number(count, 0), *(over_seeds(series.get(x, ()), digits) for _, series in columns))
        for x, (label, count) in lengths.items()
    ]
    return Table(
        f"Accuracy by length on {split_heading(dataset, split)}",
        (*headings, *(name for name, _ in columns)),
        lines,
        labels=1,
        name=f"{results.split_stem(dataset, split)}-by-length",
        numerals=("sentences",),
        notes=(OVER_SEEDS, *results.left_out(dataset, [split])),
    )


def worst_case_tables(results: Results, header: Sequence[str], cases: Cases, unpaired: str = "") -> Iterator[Table]:
    """Yields the items that the reference, or else the best row, gets right and another row gets wrong.

    `header` is for the cells that `cases` gives. The split `unpaired` is left out.
    """
    for dataset in results.scored:
        for split in results.shown_splits(dataset):
            if split != unpaired and (texts := results.texts(dataset, split)) is not None:
                yield from _worst_cases(results, dataset, split, texts, header, cases)


def _worst_cases(
    results: Results, dataset: str, split: str, texts: pa.Table, header: Sequence[str], cases: Cases
) -> Iterator[Table]:
    rows = results.scored_on(dataset, split)
    if len(rows) < 2:
        return
    best = max(rows, key=lambda row: merit(rows[row]))
    pairs = results.pairs(list(rows)) if results.references else [(row, best) for row in rows if row != best]
    leaders = {row: max(seeds, key=lambda record: record.score) for row, seeds in rows.items()}
    blocks, counts = [], []
    for wrong, right in pairs:
        if tables := results.predictions([leaders[wrong], leaders[right]], split):
            count, worst = cases(tables[0], tables[1], texts)
            most = max(1, min(_CASES_FOR_A_ROW, _CASES_IN_ALL // len(pairs)))
            blocks.append([(wrong, right, *cells) for cells in islice(worst, most)])
            counts.append(f"{count:,} for {wrong}")
    if any(blocks):
        anchor = "the reference" if results.references else "the best row"
        yield in_blocks(
            f"The worst cases of {split_heading(dataset, split)}, where {anchor} is right",
            ("wrong", "right", *header),
            blocks,
            labels=3,
            name=f"{results.split_stem(dataset, split)}-worst-cases",
            notes=(
                "Each row is represented by its best seed on validation data.",
                f"Such cases among the {len(texts):,} items: {'; '.join(counts)}.",
                *results.left_out(dataset, [split]),
            ),
        )

"""The items that the reference, or without one the best row, gets right and another row gets wrong."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from jobs.report.table import Cell, Table
from jobs.results.results import Results, split_heading
from jobs.store.records import merit

_FOR_A_ROW = 3
_IN_ALL = 30  # with many rows each gets fewer, and at least one

# From the wrong side's predictions, the right side's, the texts and how many to list: how many there are, and cells.
Cases = Callable[[pa.Table, pa.Table, pa.Table, int], tuple[int, Sequence[tuple[Cell, ...]]]]


def worst_case_tables(
    results: Results, dataset: str, split: str, texts: pa.Table | None, header: Sequence[str], cases: Cases
) -> Iterator[Table]:
    """`header` is for the cells that `cases` gives."""
    seeds = results.scored_on(dataset, split)
    if texts is None or len(seeds) < 2:
        return
    best = max(seeds, key=lambda row: merit(seeds[row]))
    pairs = results.pairs(list(seeds)) if results.references else [(row, best) for row in seeds if row != best]
    leaders = {row: max(own, key=lambda record: record.score) for row, own in seeds.items()}
    rows: list[tuple[Cell, ...]] = []
    breaks, counts = [], []
    for wrong, right in pairs:
        if tables := results.predictions([leaders[wrong], leaders[right]], split):
            count, listed = cases(tables[0], tables[1], texts, max(1, min(_FOR_A_ROW, _IN_ALL // len(pairs))))
            breaks.append(len(rows))
            counts.append(f"{count:,} for {wrong}")
            rows += [(wrong, right, *cells) for cells in listed]
    if rows:
        anchor = "the reference" if results.references else "the best row"
        yield Table(
            f"The worst cases of {split_heading(dataset, split)}, where {anchor} is right",
            ("wrong", "right", *header),
            tuple(rows),
            labels=3,
            name=f"{results.split_stem(dataset, split)}-worst-cases",
            breaks=tuple(breaks),
            notes=(
                "Each row is represented by its best seed on validation data.",
                f"Such cases among the {len(texts):,} items: {'; '.join(counts)}.",
                *results.left_out(dataset, [split]),
            ),
        )

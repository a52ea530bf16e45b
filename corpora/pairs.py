"""A table understood as pairs of texts."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from corpora import columns
from corpora.corpus import Corpus
from corpora.errors import InputError
from corpora.forms import read_table
from corpora.labels import label_of, look_like_labels, number_of, read_labels
from corpora.table import ABSENT, Table
from corpora.values import Pair

_ADD_HEADER = "Add a header that names the columns: text1, text2, and id and label if there are such."


class _Layout(NamedTuple):
    id: int | None
    texts: list[int]
    label: int | None


def read_pairs(path: str | Path) -> Corpus[Pair]:
    """Read one file of text pairs, labelled or not. Raises InputError if it is anything else."""
    table = read_table(Path(path))
    if table.form == "eos":
        raise InputError(f"{table.path}: holds documents (sentences joined by <eos>), not pairs.")
    if table.header is None:
        _check_widths(table, Counter(len(row.cells) for row in table.rows).most_common(1)[0][0])
        layout = _by_content(table)
    else:
        layout = _by_name(table)
        if table.delimited:
            _check_widths(table, table.width)
    labels = [None] * len(table.rows) if layout.label is None else read_labels(table, layout.label)
    pairs, skipped = [], table.skipped.copy()
    for row, identifier, label in zip(table.rows, table.ids(layout.id), labels, strict=True):
        values = [row.cell(column) for column in layout.texts]
        if ABSENT in values:
            raise table.error(row, f"the {'first' if values[0] is ABSENT else 'second'} text is missing.")
        text1, text2 = (table.text(row, value) for value in values)
        if text1 and text2:
            pairs.append(Pair(identifier, text1, text2, label))
        else:
            skipped["empty text"] += 1
    if not pairs:
        raise InputError(f"{table.path}: every pair has an empty text.")
    return Corpus(tuple(pairs), table.form, dict(skipped))


def _check_widths(table: Table, width: int) -> None:
    for row in table.rows:
        if len(row.cells) < width or any(table.scalar(row, column) for column in range(width, len(row.cells))):
            raise table.error(
                row,
                f"expected {width} values, as in a table of pairs, but found {len(row.cells)}. "
                "A text that holds the separator or a line break must be in double quotes.",
            )


def _by_name(table: Table) -> _Layout:
    assert table.header is not None
    texts = columns.numbered_texts(table)
    if len(texts) > 2:
        raise InputError(f"{table.path}: has {len(texts)} columns of sentences, so it holds documents, not pairs.")
    if len(texts) < 2:
        raise InputError(
            f"{table.path}: no pair of texts found in its columns ({columns.listed(table)}). "
            "Name the two texts text1 and text2, or sentence1 and sentence2."
        )
    layout = _Layout(columns.find(table, columns.ID), texts, columns.find(table, columns.LABEL))
    if layout.label is None:
        # Otherwise a labelled file would pass for an unlabelled one.
        for column, name in enumerate(table.header):
            if column in (layout.id, *texts) or any(isinstance(row.cell(column), list | dict) for row in table.rows):
                continue
            if {label_of(value) for value in table.values(column)} == {0, 1}:
                raise InputError(
                    f"{table.path}: column {column + 1} ({name!r}) looks like labels. "
                    "Name it 'label' if it is, and remove it if not."
                )
    return layout


def _by_content(table: Table) -> _Layout:
    filled = {column: values for column in range(table.width) if (values := table.values(column))}
    worded = [
        column
        for column, values in filled.items()
        if not look_like_labels(values) and any(number_of(value) is None for value in values)
    ]
    # Ids and unknown labels may be words too, but only texts have several.
    spaced = [column for column in worded if any(" " in value for value in filled[column])]
    texts = spaced if len(spaced) >= 2 else worded
    if len(texts) != 2:
        raise table.error(table.rows[0], f"pairs have 2 columns of text, but this file has {len(texts)}. {_ADD_HEADER}")

    rest = [column for column in filled if column not in texts]
    id_column = None
    if rest and rest[0] < texts[0] and columns.look_like_ids(filled[rest[0]]):
        could_be_labels = all(label_of(value) is not None for value in filled[rest[0]])
        if not could_be_labels or any(look_like_labels(filled[column]) for column in rest[1:]):
            id_column = rest.pop(0)
    candidates = [column for column in rest if look_like_labels(filled[column])] or rest
    if len(candidates) > 1:
        numbers = " and ".join(str(column + 1) for column in candidates)
        raise table.error(table.rows[0], f"cannot tell which of columns {numbers} is the label. {_ADD_HEADER}")
    return _Layout(id_column, texts, candidates[0] if candidates else None)

"""A table understood as pairs of texts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from corpora import columns
from corpora.corpus import Corpus
from corpora.errors import InputError
from corpora.labels import by_key, key_of, label_of, look_like_labels, notes_on, number_of, read_labels
from corpora.options import Column, LabelMap, Options, option
from corpora.reading import read
from corpora.table import ABSENT, Row, Table
from corpora.values import Pair

_ADD_HEADER = f"Add a header, or give the columns' numbers with {option('columns')} and --label-column."


class _Layout(NamedTuple):
    id: int | None
    texts: list[int]
    label: int | None


def read_pairs(
    path: str | Path,
    *,
    columns: Sequence[Column] = (),
    id_column: Column | None = None,
    label_column: Column | None = None,
    threshold: float | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    label_map: LabelMap | None = None,
) -> Corpus[Pair]:
    """Read a file, a folder, a glob, hf://… or "-" for standard input. Raises InputError if it holds no pairs."""
    options = Options(columns, id_column, label_column, threshold, sheet=sheet, encoding=encoding, label_map=label_map)
    return read(path, options, as_pairs)


def as_unlabelled_pairs(table: Table, options: Options) -> Corpus[Pair]:
    """For predicting, where labels and scores play no part, and so are no fault. A pair with an empty text stays."""
    return as_pairs(table, options, labelled=False)


def as_pairs(table: Table, options: Options, *, labelled: bool = True) -> Corpus[Pair]:
    options.refuse("pairs", "layout", "language")
    if table.form == "xml":
        raise InputError(f"{table.path}: is XML, from which no pairs are read. Save them as a table, such as CSV.")
    if table.form in ("text", "id list", "labelled lines"):
        raise InputError(
            f"{table.path}: is plain text. Pairs need two columns, separated by tabs, commas or semicolons."
        )
    if len(options.columns) not in (0, 2):
        raise InputError(f"A pair has 2 columns of text, but {option('columns')} names {len(options.columns)}.")
    if table.form == "eos":
        raise InputError(f"{table.path}: holds documents (sentences joined by <eos>), not pairs.")
    if table.header is None:
        # Texts seldom hold tabs, so past the columns that the user has numbered, rows may differ.
        is_ragged = table.form == "tsv" and bool(options.columns)
        if not is_ragged:
            _check_widths(table, Counter(len(row.cells) for row in table.rows).most_common(1)[0][0])
        layout = _by_content(table, options)
        if is_ragged:
            _check_used_columns(table, layout)
    else:
        layout = _by_name(table, options)
        if labelled and layout.label is None:
            _refuse_unnamed_labels(table, layout)
        if table.delimited:
            _check_used_columns(table, layout)
    if layout.label is None and options.threshold is not None and not _lacks_numbers(table, layout):
        raise InputError(f"{table.path}: name the column that the threshold applies to with {option('label_column')}.")
    if layout.label is None and any(_is_mapped(table, column, options) for column in _unused(table, layout)):
        raise InputError(f"{table.path}: name the column that the label map applies to with {option('label_column')}.")
    if not labelled:
        table = table.with_empty_records()
    rows, unlabelled, skipped = [], [], table.skipped.copy()
    for row, identifier in zip(table.rows, table.ids(layout.id), strict=True):
        values = [row.cell(column) for column in layout.texts]
        if ABSENT in values:
            raise table.error(row, f"the {'first' if values[0] is ABSENT else 'second'} text is missing.")
        text1, text2 = (table.text(row, value) for value in values)
        if (text1 and text2) or not labelled:
            rows.append(row)
            unlabelled.append((identifier, text1, text2))
        else:
            skipped["empty text"] += 1
    # A row that is left out, such as one of totals, has no say in what the labels mean.
    label_column = layout.label if labelled else None
    labels = read_labels(replace(table, rows=rows), label_column, options)
    pairs = tuple(Pair(*parts, label) for parts, label in zip(unlabelled, labels, strict=True))
    notes = notes_on(labels, options.threshold) if pairs and label_column is not None else ()
    return Corpus(pairs, table.form, dict(skipped), notes)


def _unused(table: Table, layout: _Layout) -> list[int]:
    return [column for column in range(table.width) if column not in (layout.id, layout.label, *layout.texts)]


def _lacks_numbers(table: Table, layout: _Layout) -> bool:
    return all(number_of(str(table.rows[0].cell(column)).strip()) is None for column in _unused(table, layout))


def _is_mapped(table: Table, column: int, options: Options) -> bool:
    mapped = by_key(options.label_map)
    return bool(mapped) and any(key_of(str(row.cell(column)).strip()) in mapped for row in table.rows)


def _check_widths(table: Table, width: int) -> None:
    for row in table.rows:
        if len(row.cells) < width or any(table.scalar(row, column) for column in range(width, len(row.cells))):
            raise _wrong_width(table, row, width)


def _check_used_columns(table: Table, layout: _Layout) -> None:
    """A row may end early once it has them all. Only a label after the texts shows that no lost cell shifted them."""
    used = [column for column in (layout.id, layout.label, *layout.texts) if column is not None]
    is_checked = layout.label is not None and layout.label > max(layout.texts)
    width = table.width if table.header and not is_checked else max(used) + 1
    for row in table.rows:
        if len(row.cells) < width:
            raise _wrong_width(table, row, width)


def _wrong_width(table: Table, row: Row, width: int) -> InputError:
    advice = "A text that holds the separator or a line break must be in double quotes."
    if table.form == "tsv" and table.header is None:
        advice += f" If only unused columns differ, number the others with {option('columns')} and --label-column."
    return table.error(row, f"expected {width} values, as in a table of pairs, but found {len(row.cells)}. {advice}")


def _by_name(table: Table, options: Options) -> _Layout:
    assert table.header is not None
    texts = [columns.locate(table, column) for column in options.columns] or columns.numbered_texts(table)
    if len(texts) > 2:
        raise InputError(f"{table.path}: has {len(texts)} columns of sentences, so it holds documents, not pairs.")
    if len(texts) < 2:
        raise InputError(
            f"{table.path}: no pair of texts found in its columns ({columns.listed(table)}). "
            f"Call them text1 and text2, or name both with {option('columns')}."
        )
    label = columns.given(table, options.label_column, columns.LABEL)
    if options.label_column is None and label in texts:  # as in a pair of columns "original" and "paraphrase"
        label = columns.find(table, [name for name in columns.LABEL if columns.find(table, [name]) not in texts])
    return _Layout(columns.given(table, options.id_column, columns.ID), texts, label)


def _refuse_unnamed_labels(table: Table, layout: _Layout) -> None:
    """Otherwise a labelled file would pass for an unlabelled one."""
    for column, name in enumerate(table.header or ()):
        if column in (layout.id, *layout.texts) or table.holds(column, list) or table.holds(column, dict):
            continue
        if {label_of(value) for value in table.values(column)} == {0, 1}:
            raise InputError(
                f"{table.path}: column {column + 1} ({name!r}) looks like labels. "
                f"Name it with {option('label_column')} if it is, and remove it if not."
            )


def _by_content(table: Table, options: Options) -> _Layout:
    filled = {column: values for column in range(table.width) if (values := table.values(column))}
    mapped = by_key(options.label_map)
    worded = [
        column
        for column, values in filled.items()
        if not look_like_labels(values)
        and any(number_of(value) is None and key_of(value) not in mapped for value in values)
    ]
    # Ids and unknown labels may be words too, but only texts have several.
    spaced = [column for column in worded if any(" " in value for value in filled[column])]
    texts = [columns.locate(table, column) for column in options.columns] or (spaced if len(spaced) >= 2 else worded)
    if len(texts) != 2:
        raise table.error(table.rows[0], f"pairs have 2 columns of text, but this file has {len(texts)}. {_ADD_HEADER}")

    id_column, label = columns.given(table, options.id_column), columns.given(table, options.label_column)
    rest = [column for column in filled if column not in (*texts, id_column, label)]
    if id_column is None and rest and rest[0] < texts[0] and columns.look_like_ids(filled[rest[0]]):
        could_be_labels = all(label_of(value) is not None for value in filled[rest[0]])
        if label is not None or not could_be_labels or any(look_like_labels(filled[column]) for column in rest[1:]):
            id_column = rest.pop(0)
    if label is not None:
        return _Layout(id_column, texts, label)
    candidates = [column for column in rest if _is_mapped(table, column, options)]
    candidates = candidates or [column for column in rest if look_like_labels(filled[column])] or rest
    if len(candidates) > 1:
        numbers = " and ".join(str(column + 1) for column in candidates)
        raise table.error(table.rows[0], f"cannot tell which of columns {numbers} is the label. {_ADD_HEADER}")
    return _Layout(id_column, texts, candidates[0] if candidates else None)

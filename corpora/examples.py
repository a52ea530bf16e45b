"""Reads the examples of a plug-in task from a table: by its columns of text and label, or by the task's function."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from corpora import columns
from corpora.errors import InputError
from corpora.options import Column, Options, option
from corpora.reading import read
from corpora.table import ABSENT, Row, Table
from corpora.values import Corpus, Example, texts_of

_LABEL = ("label", "labels", "goldlabel", "class", "category", "target", "etiqueta", "clase")
_WITHHELD = "-1"  # in a column of class numbers from the hub
_GAPS = ("na", "n/a", "#n/a", "nan", "null")  # as R, Excel and databases write them


def read_examples(
    path: str | Path,
    *,
    columns: Sequence[Column] = (),
    id_column: Column | None = None,
    label_column: Column | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
) -> Corpus[Example]:
    """Returns the texts and labels of a table in any format. Labels are text, and several columns give a tuple."""
    options = Options(columns, id_column, label_column, sheet=sheet, encoding=encoding, header=header)
    return read(path, options, as_examples)


def as_examples(table: Table, options: Options) -> Corpus[Example]:
    options.refuse("a plug-in task", "threshold", "label_map", "layout", "language")
    if table.format == "text" and table.header is None:
        raise InputError(f"{table.path}: is plain text, not a table. If each line is a text, put `text` above them.")
    texts = [columns.locate(table, column) for column in options.columns] or _text_columns(table)
    label = columns.given(table, options.label_column, _LABEL)
    if label in texts:
        raise InputError(f"{table.path}: one column is named as both the text and the label.")
    notes = _unread(table, options, texts, label)

    def example_of(row: Row) -> Example:
        # A record of JSON may have no label, but a row that has lost a cell may have shifted the others.
        for column in [*texts, *([label] if table.delimited and label is not None else [])]:
            if row.cell(column) is ABSENT:
                raise table.error(row, f"column {columns.name_of(table, column)} is missing.")
        own = tuple(table.text(row, row.cell(column)) for column in texts)
        return Example(own if len(own) > 1 else own[0], None if label is None else _label(table, row, label))

    corpus = _corpus(table, options, example_of)
    return replace(corpus, notes=notes + _doubtful({example.label for example in corpus.items} - {None}))


def as_custom_examples(table: Table, options: Options, convert: Callable[[dict[str, Any]], Any]) -> Corpus[Example]:
    """Returns what `convert` makes of each row, which it gets by the columns' names, or else by numbers from 1."""
    kind = "a task that has its own `read`"
    options.refuse(kind, "label_column", "threshold", "label_map", "layout", "language")
    if options.columns:
        raise InputError(f"{option('columns')} does not apply to {kind}.")
    names = table.header or [str(number) for number in range(1, table.width + 1)]

    def example_of(row: Row) -> Example | None:
        record = {name: None if row.cell(at) is ABSENT else row.cell(at) for at, name in enumerate(names)}
        try:
            example = convert(record)
        except InputError as error:
            raise table.error(row, str(error)) from error
        if example is None:
            return None
        if not isinstance(example, Example) or not _is_text(example.text):
            wanted = "None or an Example whose text is a string or a tuple of strings"
            raise table.error(row, f"the task's `read` must return {wanted}, and gave {example!r:.80}.")
        return Example(_frozen(example.text), _frozen(example.label), str(example.id))

    return _corpus(table, options, example_of)


def _corpus(table: Table, options: Options, example_of: Callable[[Row], Example | None]) -> Corpus[Example]:
    examples, skipped = [], Counter(table.skipped)
    for row, own_id in zip(table.rows, table.ids(columns.given(table, options.id_column, columns.ID)), strict=True):
        if (example := example_of(row)) is None:
            skipped["refused by the task"] += 1
        elif not all(text.strip() for text in texts_of(example)):
            skipped["empty text"] += 1
        else:
            examples.append(replace(example, id=example.id or own_id))
    if labelled := [example for example in examples if example.label is not None]:
        skipped["no label"] += len(examples) - len(labelled)
    return Corpus(tuple(labelled or examples), table.format, dict(+skipped))


def _text_columns(table: Table) -> list[int]:
    numbered = columns.numbered_texts(table)
    column = columns.find(table, ("text", *columns.ONE_SENTENCE, *columns.SENTENCES))
    if column is not None and len(numbered) < 2:
        return [column]
    if not numbered:
        has = f"Its columns are {columns.listed(table)}." if table.header else "It has no header."
        raise InputError(f"{table.path}: has no column called text. {has} Name one with {option('columns')}.")
    return numbered


def _unread(table: Table, options: Options, texts: list[int], label: int | None) -> tuple[str, ...]:
    """Returns a note that names the other columns, as a task's label may be anything, or refuses to lose the labels."""
    used = [columns.given(table, options.id_column, columns.ID), label, *texts]
    others = columns.values_by_path(table, columns.sample_rows(table), used)
    if not (names := [path for path in others if not columns.NAMES_AN_ID.search(path)]):
        return ()
    # Prodigy's `label` is what was asked.
    has_answers = "reject" in others.get("answer", ()) and label is not None and options.label_column is None
    if has_answers or (label is None and not options.columns):
        raise InputError(
            f"{table.path}: {columns.quoted(['answer'] if has_answers else names)} could hold the labels. "
            f"Name their column with {option('label_column')}, or where there are none, the text's with --column."
        )
    return (f"did not read {columns.quoted(names)}. To choose, give {option('columns')} or --label-column.",)


def _doubtful(labels: set[str]) -> tuple[str, ...]:
    """Returns a note that names the labels which may be gaps or one class in two spellings. Only the user can tell."""
    keys = {label: unicodedata.normalize("NFKC", label).casefold().rstrip(".") for label in sorted(labels)}
    counts = Counter(keys.values())
    names = [label for label, key in keys.items() if counts[key] > 1 or key in _GAPS]
    return (f"each of {columns.quoted(names[:10])} is a label of its own. If not, mend or clear it.",) if names else ()


def _label(table: Table, row: Row, column: int) -> str | None:
    label = table.scalar(row, column)
    if columns.number_of(label) is not None:
        label = label.removesuffix(".0")  # pandas writes 1 so in a file that has a gap, and not in the others
    if classes := table.class_names.get(table.header[column]) if table.header else None:
        names = {_WITHHELD: "", **{str(number): name for number, name in enumerate(classes)}}
        label = names.get(label, label)
    return label or None


def _is_text(value: Any) -> bool:
    texts = value if isinstance(value, tuple | list) else [value]
    return bool(texts) and all(isinstance(text, str) for text in texts)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value

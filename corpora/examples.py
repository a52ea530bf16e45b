"""Reads the examples of a plug-in task from a table: by its columns of text and label, or by the task's function."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from corpora.columns import ID, ONE_SENTENCE, SENTENCES, find, given, listed, locate, numbered_texts
from corpora.errors import InputError
from corpora.options import Column, Options, option
from corpora.reading import read
from corpora.table import ABSENT, Row, Table
from corpora.values import Corpus, Example, texts_of

_LABEL = ("label", "labels", "goldlabel", "class", "category", "target", "etiqueta", "clase")
_WITHHELD = "-1"  # in a column of class numbers from the hub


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
    columns = [locate(table, column) for column in options.columns] or numbered_texts(table) or [_text_column(table)]
    label = given(table, options.label_column, _LABEL)
    if label in columns:
        raise InputError(f"{table.path}: one column is named as both the text and the label.")

    def example_of(row: Row) -> Example:
        texts = tuple(table.text(row, row.cell(column)) for column in columns)
        return Example(texts if len(texts) > 1 else texts[0], None if label is None else _label(table, row, label))

    return _corpus(table, options, example_of)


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
    for row, own_id in zip(table.rows, table.ids(given(table, options.id_column, ID)), strict=True):
        if (example := example_of(row)) is None:
            skipped["refused by the task"] += 1
        elif not all(text.strip() for text in texts_of(example)):
            skipped["empty text"] += 1
        else:
            examples.append(replace(example, id=example.id or own_id))
    if labelled := [example for example in examples if example.label is not None]:
        skipped["no label"] += len(examples) - len(labelled)
    return Corpus(tuple(labelled or examples), table.format, dict(+skipped))


def _text_column(table: Table) -> int:
    if (column := find(table, ("text", *ONE_SENTENCE, *SENTENCES))) is None:
        has = f"Its columns are {listed(table)}." if table.header else "It has no header."
        raise InputError(f"{table.path}: has no column called text. {has} Name one with {option('columns')}.")
    return column


def _label(table: Table, row: Row, column: int) -> str | None:
    label = table.scalar(row, column)
    if classes := table.class_names.get(table.header[column]) if table.header else None:
        names = {_WITHHELD: "", **{str(number): name for number, name in enumerate(classes)}}
        label = names.get(label, label)
    return label or None


def _is_text(value: Any) -> bool:
    texts = value if isinstance(value, tuple | list) else [value]
    return bool(texts) and all(isinstance(text, str) for text in texts)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value

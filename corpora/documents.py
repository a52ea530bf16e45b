"""A table understood as documents."""

import reprlib
from collections.abc import Callable, Sequence
from pathlib import Path

from corpora import columns
from corpora.corpus import Corpus
from corpora.errors import InputError
from corpora.forms import read_table
from corpora.labels import label_of, number_of
from corpora.table import ABSENT, Row, Table
from corpora.values import Document

_Sentences = Callable[[Row], Sequence[object]]


def read_documents(path: str | Path) -> Corpus[Document]:
    """Read one file of documents that are already split into sentences. Raises InputError if it is anything else."""
    table = read_table(Path(path))
    id_column, sentences_of = _by_content(table) if table.header is None else _by_name(table)
    documents, skipped = [], table.skipped.copy()
    for row, identifier in zip(table.rows, table.ids(id_column), strict=True):
        texts = [table.text(row, value) for value in sentences_of(row)]
        # Empty cells at the end only pad a short document to the width of the table.
        while texts and not texts[-1]:
            texts.pop()
        if not texts:
            skipped["empty document"] += 1
            continue
        skipped["empty sentence"] += texts.count("")
        documents.append(Document(identifier, tuple(filter(None, texts))))
    if not documents:
        raise InputError(f"{table.path}: every document is empty.")
    return Corpus(tuple(documents), table.form, dict(+skipped))


def _by_name(table: Table) -> tuple[int | None, _Sentences]:
    id_column = columns.find(table, columns.ID)
    order, shuffled = columns.find(table, ["origsents"]), columns.find(table, ["shufsents"])
    if order is not None and shuffled is not None:
        return id_column, lambda row: _unshuffled(table, row, order, shuffled)
    for name in columns.SENTENCES:
        column = columns.find(table, [name])
        if column is not None and any(isinstance(row.cell(column), list) for row in table.rows):
            return id_column, _from_list(table, column)
    numbered = columns.numbered_texts(table)
    if len(numbered) == 2:
        raise InputError(f"{table.path}: its columns ({columns.listed(table)}) are those of pairs, not of documents.")
    if len(numbered) > 2:
        return id_column, _from_columns(table, numbered)
    raise InputError(
        f"{table.path}: no sentences found in its columns ({columns.listed(table)}). Documents need a list named "
        "'sentences', or columns named sentence1, sentence2, sentence3 and so on. Running text is not split."
    )


def _by_content(table: Table) -> tuple[int | None, _Sentences]:
    if not table.delimited:
        return None, lambda row: row.cells
    first = table.values(0)
    has_ids = (
        len(first) == len(table.rows)
        and columns.look_like_ids(first)
        and not all(label_of(value) is not None for value in first)
        and any(" " in value for value in table.values(1))
    )
    start = 1 if has_ids else 0
    for column in range(start, table.width):
        codes = [
            row
            for row in table.rows
            if label_of(value := table.scalar(row, column)) is not None or number_of(value) is not None
        ]
        if 2 * len(codes) > len(table.rows):
            raise table.error(
                codes[0],
                f"column {column + 1} holds labels or numbers such as {table.scalar(codes[0], column)!r}, not "
                "sentences. Read the file as pairs, or add a header that names the sentences sentence1, sentence2, …",
            )
    return 0 if has_ids else None, lambda row: row.cells[start:]


def _from_list(table: Table, column: int) -> _Sentences:
    return lambda row: _list(table, row, column)


def _from_columns(table: Table, numbered: list[int]) -> _Sentences:
    def sentences(row: Row) -> list[object]:
        if row.cell(numbered[0]) is ABSENT:
            raise table.error(row, "the row has no first sentence.")
        return [row.cell(column) for column in numbered]

    return sentences


def _list(table: Table, row: Row, column: int) -> list[object]:
    assert table.header is not None
    value = row.cell(column)
    if value is None:
        return []
    if not isinstance(value, list):
        found = "is missing" if value is ABSENT else f"must be a list, not {reprlib.repr(value)}"
        raise table.error(row, f"{table.header[column]!r} {found}.")
    return value


def _unshuffled(table: Table, row: Row, order: int, shuffled: int) -> list[object]:
    """Re-BART's layout: true sentence i is shuf_sents[orig_sents[i]]."""
    sentences = {str(place): sentence for place, sentence in enumerate(_list(table, row, shuffled))}
    places = [str(place) for place in _list(table, row, order)]
    if sorted(places) != sorted(sentences):
        raise table.error(row, f"'orig_sents' must hold each of 0 to {len(sentences) - 1} once, not {places}.")
    return [sentences[place] for place in places]

"""A table understood as documents, or as single sentences."""

import re
import reprlib
from ast import literal_eval
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import regex

from corpora import cleaning, columns
from corpora.columns import is_label_or_number, number_of
from corpora.errors import InputError
from corpora.options import Column, Layout, Options, option
from corpora.reading import read
from corpora.table import ABSENT, MAX_SENTENCES, Row, Table
from corpora.text import detect_language, ends_with_stop, has_several_sentences, split_sentences, word_count
from corpora.values import Corpus, Document

_Content = str | Sequence[object]  # running text, or sentences
_LITERAL = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_LIST = re.compile(rf"\s*\[(?:(?:{_LITERAL.pattern})[,\s]*+)++\]\s*")
_TAG = regex.compile(r"[\w:/#.-]*\w")
_SAMPLE_ROWS = 1000
_CLOZE = [f"inputsentence{place}" for place in range(1, 5)] + [f"randomfifthsentencequiz{choice}" for choice in (1, 2)]


class _Found(NamedTuple):
    table: Table  # with a row for each document
    id_column: int | None
    contents: Sequence[_Content]  # of each row
    notes: tuple[str, ...] = ()


def read_documents(
    path: str | Path,
    *,
    columns: Sequence[Column] = (),
    id_column: Column | None = None,
    layout: Layout | None = None,
    language: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
) -> Corpus[Document]:
    """Reads a file, a folder, a glob, hf://… or "-" for standard input. Raises InputError if it holds no documents."""
    options = Options(
        columns, id_column, layout=layout, language=language, sheet=sheet, encoding=encoding, header=header
    )
    return read(path, options, as_documents)


def read_as_given(source: str | Path, options: Options) -> Corpus[Document]:
    """Returns a document for each record, with each sentence in its place, for answers that line up with the input."""
    return read(source, options, _as_given, empty_text_file=lambda name: Document(name, ()))


def as_documents(table: Table, options: Options) -> Corpus[Document]:
    return _without_gaps(_as_given(replace(table, empty_records=frozenset()), options))


def _without_gaps(corpus: Corpus[Document]) -> Corpus[Document]:
    documents = tuple(
        document if all(document.sentences) else Document(document.id, tuple(filter(None, document.sentences)))
        for document in corpus.items
        if document.sentences
    )
    empty = Counter({"empty document": len(corpus.items) - len(documents)})
    return replace(corpus, items=documents, skipped=dict(Counter(corpus.skipped) + empty))


def _as_given(table: Table, options: Options, *, split: bool = True) -> Corpus[Document]:
    """Returns a document for each record. An empty one has no sentences, and a sentence that is left out is ""."""
    options.refuse("documents or sentences", "label_column", "threshold", "label_map")
    table, id_column, contents, notes = _find_sentences(table, options, split)
    is_marked = cleaning.is_marked_up(_strings(contents))
    language = options.language or table.language or ""
    if split and not language and any(isinstance(content, str) for content in contents):
        language = detect_language(map(cleaning.without_tags, _strings(contents)))
    table, filled = table.with_empty_records(), iter(contents)
    contents = [() if row.line in table.empty_records else next(filled) for row in table.rows]
    documents, skipped = [], table.skipped.copy()
    for row, identifier, content in zip(table.rows, table.ids(id_column), contents, strict=True):
        if isinstance(content, str) and split:
            texts = _split(cleaning.without_tags(content) if is_marked else content, language, skipped)
        else:
            values = [content] if isinstance(content, str) else content
            texts = [cleaning.clean_sentence(table.raw_text(row, value), is_marked) for value in values]
        # Empty cells at the end only pad a short document to the width of the table.
        while texts and not texts[-1]:
            texts.pop()
        if split and len(texts) > MAX_SENTENCES:
            raise table.error(row, f"the document has {len(texts):,} sentences. The limit is {MAX_SENTENCES:,}.")
        skipped["empty sentence"] += texts.count("")
        texts, steps = cleaning.without_steps(texts)
        skipped["sentence label"] += steps
        if split and (blanked := cleaning.with_notice_blanked(texts)) != texts:
            skipped["copyright notice"] += 1
            texts = blanked
        documents.append(Document(identifier, tuple(texts)))
    return Corpus(tuple(documents), table.format, dict(+skipped), notes)


def _strings(contents: Sequence[_Content]) -> Iterator[str]:
    for content in contents:
        yield from [content] if isinstance(content, str) else (value for value in content if isinstance(value, str))


def _split(text: str, language: str, skipped: Counter[str]) -> list[str]:
    """Returns the sentences of running text, and counts in `skipped` what it cuts."""
    text, blocks = cleaning.without_markdown(text)
    parts = cleaning.split_steps(cleaning.without_entities(text))
    skipped["heading or code"] += blocks
    skipped["sentence label"] += len(parts) - 1
    return [sentence for part in parts for sentence in split_sentences(part, language)]


def read_sentences(source: str | Path, options: Options) -> Corpus[Document]:
    """Returns each line, cell or listed sentence as a document of its own. Nothing is split."""
    return read(source, options, _as_sentences, plain_layout="lines")


def _as_sentences(table: Table, options: Options) -> Corpus[Document]:
    corpus = _as_given(table, options, split=False)
    sentences = [
        Document(document.id if len(document.sentences) == 1 else f"{document.id}.{place}", (sentence,))
        for document in corpus.items
        for place, sentence in enumerate(document.sentences, 1)
        if sentence
    ]
    return replace(_without_gaps(corpus), items=tuple(sentences))


# Where in a table the sentences are


def _find_sentences(table: Table, options: Options, split: bool) -> _Found:
    if table.may_be_prose and not options.columns:
        raise InputError(
            f"{table.path}: its commas may divide columns, or be a part of its sentences. "
            f"For a table give {option('no_header')}, and for plain text {option('layout')}."
        )
    if table.format == "xml" and not table.header:
        wanted = options.columns[0] if options.columns else "abstract"
        raise InputError(
            f"{table.path}: the XML has no <{wanted}>. Name the documents' element with {option('columns')}."
        )
    if table.header is None and not options.columns:
        return _by_content(table, columns.given(table, options.id_column))
    id_column = columns.given(table, options.id_column, columns.ID)
    if options.id_column is None and columns.find_each(table, (*columns.ONE_SENTENCE, *columns.POSITION)):
        id_column = next((one for one in columns.find_each(table, columns.ID) if _repeats(table, one)), id_column)
    if options.columns:
        chosen = [columns.locate(table, column) for column in options.columns]
        return _from_one(table, id_column, chosen[0]) if len(chosen) == 1 else _from_several(table, id_column, chosen)

    order, shuffled = columns.find(table, ["origsents"]), columns.find(table, ["shufsents"])
    if order is not None and shuffled is not None:
        return _Found(table, id_column, [_unshuffled(table, row, order, shuffled) for row in table.rows])
    if len(cloze := columns.find_each(table, [*_CLOZE, "answerrightending"])) == len(_CLOZE) + 1:
        return _Found(table, id_column, [_with_right_ending(table, row, cloze) for row in table.rows])
    named = columns.find_each(table, columns.SENTENCES)
    if lists := [column for column in named if table.holds(column, list)]:
        return _from_one(table, id_column, lists[0])._replace(notes=_unread(table, id_column, lists[:1], split))
    numbered = columns.numbered_texts(table)
    if len(numbered) == 2 and split:
        raise InputError(
            f"{table.path}: its columns ({columns.listed(table)}) are those of pairs, not of documents. "
            f"If they do hold each document's two sentences, name both with {option('columns')}."
        )
    if len(numbered) > 1:
        return _from_several(table, id_column, numbered)._replace(notes=_unread(table, id_column, numbered, split))

    named += columns.find_each(table, columns.ONE_SENTENCE)
    worded = [column for column in range(table.width) if column != id_column and _holds_words(table, column)]
    texts = [column for column in named if column in worded] or named or worded
    if len(texts) != 1:
        cause = "more than one could hold the text" if named else "no sentences found"
        raise InputError(
            f"{table.path}: {cause} among its columns ({columns.listed(table)}). "
            f"Name the column of the text, or each column of a sentence, with {option('columns')}."
        )
    # Whatever else a literature database exports, the abstract is the document.
    is_settled = "abstract" in columns.fold(columns.name_of(table, texts[0]))
    notes = _unread(table, id_column, texts, split, refuse=not is_settled)
    found = _from_one(table, id_column, texts[0])
    return found._replace(notes=found.notes + notes)


def _unread(
    table: Table, id_column: int | None, chosen: list[int], split: bool, *, refuse: bool = False
) -> tuple[str, ...]:
    """Returns a note that names the other columns which could hold the text, or refuses the table for them."""
    rows = columns.sample_rows(table)
    others = [
        path
        for path, values in columns.values_by_path(table, rows, [id_column, *chosen]).items()
        if columns.look_like_texts(values) and (not split or _are_documents(values, len(rows)))
    ]
    if not others:
        return ()
    taken = ", ".join(columns.name_of(table, column) for column in chosen)
    if refuse:
        raise InputError(
            f"{table.path}: more than one could hold the text among its columns ({taken}, {columns.quoted(others)}). "
            f"Name the one that does with {option('columns')}."
        )
    return (f"read {taken}, and not the text in {columns.quoted(others)}. To choose, give {option('columns')}.",)


def _are_documents(values: list[str], rows: int) -> bool:
    """Says whether the values are running text, or come from lists of sentences. Titles and names are neither."""
    first = values[:20]
    if len(values) > rows:
        return 2 * sum(map(ends_with_stop, first)) > len(first)
    return 2 * sum(map(has_several_sentences, first)) > len(first)


def _repeats(table: Table, column: int) -> bool:
    return len(set(values := table.values(column))) < len(values)


def _holds_words(table: Table, column: int) -> bool:
    cells = [row.cell(column) for row in table.rows[:_SAMPLE_ROWS]]
    return any(isinstance(cell, str) and word_count(cell) > 1 and any(map(str.isalpha, cell)) for cell in cells)


def _by_content(table: Table, id_column: int | None) -> _Found:
    if table.delimited and id_column is None:
        first = table.values(0)
        has_ids = (
            len(first) == len(table.rows)
            and columns.look_like_ids(first)
            and not all(number_of(value) in (0, 1) for value in first)
            and any(word_count(value) > 1 for value in table.values(1))
        )
        id_column = 0 if has_ids else None
    texts = [column for column in range(table.width) if column != id_column]
    if table.format == "csv":
        _refuse_clauses(table)
    if table.delimited:
        for column in texts:
            _refuse_codes(table, column)
        if len(filled := [column for column in texts if any(table.scalar(row, column) for row in table.rows)]) == 1:
            return _from_one(table, id_column, filled[0])
        for column in filled:
            _refuse_tags(table, column)
    contents = [[cell for column, cell in enumerate(row.cells) if column != id_column] for row in table.rows]
    return _Found(table, id_column, contents)


def _refuse_codes(table: Table, column: int) -> None:
    codes = [row for row in table.rows if is_label_or_number(table.scalar(row, column))]
    if 2 * len(codes) > len(table.rows):
        raise table.error(
            codes[0],
            f"column {column + 1} holds labels or numbers such as {table.scalar(codes[0], column)!r}, not "
            f"sentences. Read the file as pairs, or number the sentences' columns with {option('columns')}.",
        )


def _refuse_tags(table: Table, column: int) -> None:
    """Refuses a column of words such as METHODS or doc-7, each of which would become a sentence."""
    values = table.values(column)
    tags = [value for value in values if _TAG.fullmatch(value) and word_count(value) == 1]
    if 2 * len(tags) > max(len(values), 2):
        raise InputError(
            f"{table.path}: column {column + 1} holds single words such as {tags[0]!r}, not sentences. Number the "
            f"sentences' columns with {option('columns')}, and a column of ids with --id-column."
        )


def _refuse_clauses(table: Table) -> None:
    """Refuses a row in which a sentence's own comma was left unquoted. Without a header, no width shows that."""
    for row in table.rows:
        for cell, following in pairwise(map(str, row.cells)):
            if following[:1] == " " and following[1:2].islower() and cell[-1:].isalpha():
                raise table.error(
                    row,
                    f"the separator before {following[1:30]!r} may be a part of the sentence. "
                    "Put a sentence that holds one in double quotes.",
                )


def _from_several(table: Table, id_column: int | None, chosen: list[int]) -> _Found:
    for row in table.rows:
        if row.cell(chosen[0]) is ABSENT:
            raise table.error(row, "the row has no first sentence.")
    return _Found(table, id_column, [[row.cell(column) for column in chosen] for row in table.rows])


def _from_one(table: Table, id_column: int | None, column: int) -> _Found:
    """Reads a column of lists, of running text, or of single sentences that their rows' ids gather into documents."""
    if table.holds(column, list) and table.format != "xml":
        return _Found(table, id_column, [_list(table, row, column) for row in table.rows])
    if id_column is not None and _repeats(table, id_column):
        is_one = column in columns.find_each(table, columns.ONE_SENTENCE)
        if is_one or columns.find(table, columns.POSITION) is not None:
            return _gathered(table, id_column, column)
        if _has_a_sentence_a_row(table, id_column, column):
            note = "rows that share an id were read as one document's sentences, in the order of the rows."
            return _gathered(table, id_column, column)._replace(notes=(note,))
    texts = [_text(table, row, column) for row in table.rows]
    if columns.find(table, ["awardnumber"]) is None:
        return _Found(table, id_column, [_listed_in(table, text) for text in texts])
    whole = [cleaning.without_tags(str(text)).strip() for text in texts]
    cut = [cleaning.without_award_heading(abstract) for abstract in whole]
    skipped = table.skipped.copy()
    starts = (abstract.lstrip(cleaning.MARGIN) for abstract in whole)
    skipped["award heading"] = sum(not old.startswith(new) for old, new in zip(starts, cut, strict=True))
    return _Found(replace(table, skipped=skipped), id_column, cut)


def _text(table: Table, row: Row, column: int) -> _Content:
    value = row.cell(column)
    if value is ABSENT:
        raise table.error(row, f"the text is missing from column {columns.name_of(table, column)}.")
    return value if isinstance(value, str | list) else table.text(row, value)


def _has_a_sentence_a_row(table: Table, id_column: int, column: int) -> bool:
    """Says whether most ids come with several texts, and few texts have several sentences."""
    rows = table.rows[:_SAMPLE_ROWS]
    texts = {(table.scalar(row, id_column), text) for row in rows if isinstance(text := row.cell(column), str)}
    ids = {identifier for identifier, _ in texts}
    if not texts or "" in ids or 3 * len(ids) > 2 * len(texts):
        return False
    return 4 * sum(has_several_sentences(text) for _, text in texts) <= len(texts)


def _listed_in(table: Table, content: _Content) -> _Content:
    """Returns the list that pandas printed into a cell, as Python does or with no commas as numpy does, if any."""
    if table.delimited and isinstance(content, str) and _LIST.fullmatch(content):
        with suppress(SyntaxError):
            return [literal_eval(literal) for literal in _LITERAL.findall(content)]
    return content


def _gathered(table: Table, id_column: int, column: int) -> _Found:
    position = columns.find(table, columns.POSITION)
    by_id: dict[str, dict[float, Row]] = defaultdict(dict)
    for number, row in enumerate(table.rows):
        place = number if position is None else number_of(table.scalar(row, position))
        if not (identifier := table.scalar(row, id_column)) or place is None:
            raise table.error(row, "a sentence needs its document's id, and a number as its position.")
        if by_id[identifier].setdefault(place, row) is not row:
            raise table.error(row, f"the document {identifier} has a second sentence at position {place:g}.")
    rows = [Row(min(row.line for row in own.values()), (identifier,)) for identifier, own in by_id.items()]
    contents = [[own[place].cell(column) for place in sorted(own)] for own in by_id.values()]
    return _Found(replace(table, header=("id",), rows=rows, empty_records=frozenset()), 0, contents)


def _list(table: Table, row: Row, column: int) -> list[object]:
    value = row.cell(column)
    if value is None:
        return []
    if not isinstance(value, list):
        found = "is missing" if value is ABSENT else f"must be a list, not {reprlib.repr(value)}"
        raise table.error(row, f"{columns.name_of(table, column)} {found}.")
    return value


def _unshuffled(table: Table, row: Row, order: int, shuffled: int) -> list[object]:
    """Returns the sentences of a record of Re-BART, where true sentence i is shuf_sents[orig_sents[i]]."""
    sentences = {str(place): sentence for place, sentence in enumerate(_list(table, row, shuffled))}
    places = [str(place) for place in _list(table, row, order)]
    if sorted(places) != sorted(sentences):
        raise table.error(row, f"'orig_sents' must hold each of 0 to {len(sentences) - 1} once, not {places}.")
    return [sentences[place] for place in places]


def _with_right_ending(table: Table, row: Row, cloze: list[int]) -> list[object]:
    """Returns a story of Story Cloze, whose row has four sentences, two endings and the number of the right one."""
    if (answer := table.scalar(row, cloze[-1])) not in ("1", "2"):
        raise table.error(row, f"the right ending must be 1 or 2, not {answer!r}.")
    return [row.cell(column) for column in (*cloze[:4], cloze[3 + int(answer)])]

"""Where in a table the documents' sentences are."""

import re
import reprlib
from ast import literal_eval
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from corpora import columns
from corpora.award_headings import MARGIN, without_heading
from corpora.errors import InputError
from corpora.labels import is_label_or_number, label_of, number_of
from corpora.options import Options, option
from corpora.running_text import split_sentences, without_tags
from corpora.table import ABSENT, Row, Table

_Content = str | Sequence[object]  # running text, or sentences
_LITERAL = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_LIST = re.compile(rf"\s*\[(?:(?:{_LITERAL.pattern})[,\s]*+)++\]\s*")
_TAG = re.compile(r"[\w:/#.-]*\w", re.ASCII)
_SAMPLE_ROWS = 1000
_CLOZE = [f"inputsentence{place}" for place in range(1, 5)] + [f"randomfifthsentencequiz{choice}" for choice in (1, 2)]


class Found(NamedTuple):
    table: Table  # with a row for each document
    id_column: int | None
    contents: Sequence[_Content]  # of each row
    notes: tuple[str, ...] = ()


def find_sentences(table: Table, options: Options) -> Found:
    if table.form == "xml" and not table.header:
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
        return Found(table, id_column, [_unshuffled(table, row, order, shuffled) for row in table.rows])
    if len(cloze := columns.find_each(table, [*_CLOZE, "answerrightending"])) == len(_CLOZE) + 1:
        return Found(table, id_column, [_with_right_ending(table, row, cloze) for row in table.rows])
    named = columns.find_each(table, columns.SENTENCES)
    if lists := [column for column in named if table.holds(column, list)]:
        return _from_one(table, id_column, lists[0])
    numbered = columns.numbered_texts(table)
    if len(numbered) == 2:
        raise InputError(f"{table.path}: its columns ({columns.listed(table)}) are those of pairs, not of documents.")
    if len(numbered) > 2:
        return _from_several(table, id_column, numbered)

    named += columns.find_each(table, columns.ONE_SENTENCE)
    worded = [column for column in range(table.width) if column != id_column and _holds_words(table, column)]
    texts = [column for column in named if column in worded] or named or worded
    if len(texts) != 1:
        cause = "more than one could hold the text" if named else "no sentences found"
        raise InputError(
            f"{table.path}: {cause} among its columns ({columns.listed(table)}). "
            f"Name the column of the text, or each column of a sentence, with {option('columns')}."
        )
    return _from_one(table, id_column, texts[0])


def _repeats(table: Table, column: int) -> bool:
    return len(set(values := table.values(column))) < len(values)


def _holds_words(table: Table, column: int) -> bool:
    cells = [row.cell(column) for row in table.rows[:_SAMPLE_ROWS]]
    return any(isinstance(cell, str) and " " in cell.strip() and any(map(str.isalpha, cell)) for cell in cells)


def _by_content(table: Table, id_column: int | None) -> Found:
    if table.delimited and id_column is None:
        first = table.values(0)
        has_ids = (
            len(first) == len(table.rows)
            and columns.look_like_ids(first)
            and not all(label_of(value) is not None for value in first)
            and any(" " in value for value in table.values(1))
        )
        id_column = 0 if has_ids else None
    texts = [column for column in range(table.width) if column != id_column]
    if table.delimited:
        for column in texts:
            _refuse_codes(table, column)
        if len(filled := [column for column in texts if any(table.scalar(row, column) for row in table.rows)]) == 1:
            return _from_one(table, id_column, filled[0])
        for column in filled:
            _refuse_tags(table, column)
    contents = [[cell for column, cell in enumerate(row.cells) if column != id_column] for row in table.rows]
    return Found(table, id_column, contents)


def _refuse_codes(table: Table, column: int) -> None:
    codes = [row for row in table.rows if is_label_or_number(table.scalar(row, column))]
    if 2 * len(codes) > len(table.rows):
        raise table.error(
            codes[0],
            f"column {column + 1} holds labels or numbers such as {table.scalar(codes[0], column)!r}, not "
            f"sentences. Read the file as pairs, or number the sentences' columns with {option('columns')}.",
        )


def _refuse_tags(table: Table, column: int) -> None:
    """Such as METHODS or doc-7 before a sentence, which would become a sentence of its own."""
    values = table.values(column)
    tags = [value for value in values if _TAG.fullmatch(value)]
    if 2 * len(tags) > max(len(values), 2):
        raise InputError(
            f"{table.path}: column {column + 1} holds single words such as {tags[0]!r}, not sentences. Number the "
            f"sentences' columns with {option('columns')}, and a column of ids with --id-column."
        )


def _from_several(table: Table, id_column: int | None, chosen: list[int]) -> Found:
    for row in table.rows:
        if row.cell(chosen[0]) is ABSENT:
            raise table.error(row, "the row has no first sentence.")
    return Found(table, id_column, [[row.cell(column) for column in chosen] for row in table.rows])


def _from_one(table: Table, id_column: int | None, column: int) -> Found:
    """A list of sentences, running text, or one sentence of the document whose id the row has."""
    if table.holds(column, list) and table.form != "xml":
        return Found(table, id_column, [_list(table, row, column) for row in table.rows])
    if id_column is not None and _repeats(table, id_column):
        is_one = column in columns.find_each(table, columns.ONE_SENTENCE)
        if is_one or columns.find(table, columns.POSITION) is not None:
            return _gathered(table, id_column, column)
        if _has_a_sentence_a_row(table, id_column, column):
            note = "rows that share an id were read as one document's sentences, in the order of the rows."
            return _gathered(table, id_column, column)._replace(notes=(note,))
    texts = [_text(table, row, column) for row in table.rows]
    if columns.find(table, ["awardnumber"]) is None:
        return Found(table, id_column, [_listed_in(table, text) for text in texts])
    whole = [without_tags(str(text)).strip() for text in texts]
    cut = [without_heading(abstract) for abstract in whole]
    skipped = table.skipped.copy()
    skipped["award heading"] = sum(not old.lstrip(MARGIN).startswith(new) for old, new in zip(whole, cut, strict=True))
    return Found(replace(table, skipped=skipped), id_column, cut)


def _text(table: Table, row: Row, column: int) -> _Content:
    value = row.cell(column)
    if value is ABSENT:
        raise table.error(row, f"the text is missing from column {columns.name_of(table, column)}.")
    return value if isinstance(value, str | list) else table.text(row, value)


def _has_a_sentence_a_row(table: Table, id_column: int, column: int) -> bool:
    """Whether most ids come with several texts, and few texts have several sentences."""
    rows = table.rows[:_SAMPLE_ROWS]
    texts = {(table.scalar(row, id_column), text) for row in rows if isinstance(text := row.cell(column), str)}
    ids = {identifier for identifier, _ in texts}
    if not texts or "" in ids or 3 * len(ids) > 2 * len(texts):
        return False
    return 4 * sum(len(split_sentences(text, "en")) > 1 for _, text in texts) <= len(texts)


def _listed_in(table: Table, content: _Content) -> _Content:
    """pandas writes a list into a cell of CSV as Python would print it, or as numpy would, with no commas."""
    if table.delimited and isinstance(content, str) and _LIST.fullmatch(content):
        with suppress(SyntaxError):
            return [literal_eval(literal) for literal in _LITERAL.findall(content)]
    return content


def _gathered(table: Table, id_column: int, column: int) -> Found:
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
    return Found(replace(table, header=("id",), rows=rows, empty_records=frozenset()), 0, contents)


def _list(table: Table, row: Row, column: int) -> list[object]:
    value = row.cell(column)
    if value is None:
        return []
    if not isinstance(value, list):
        found = "is missing" if value is ABSENT else f"must be a list, not {reprlib.repr(value)}"
        raise table.error(row, f"{columns.name_of(table, column)} {found}.")
    return value


def _unshuffled(table: Table, row: Row, order: int, shuffled: int) -> list[object]:
    """Re-BART's layout: true sentence i is shuf_sents[orig_sents[i]]."""
    sentences = {str(place): sentence for place, sentence in enumerate(_list(table, row, shuffled))}
    places = [str(place) for place in _list(table, row, order)]
    if sorted(places) != sorted(sentences):
        raise table.error(row, f"'orig_sents' must hold each of 0 to {len(sentences) - 1} once, not {places}.")
    return [sentences[place] for place in places]


def _with_right_ending(table: Table, row: Row, cloze: list[int]) -> list[object]:
    """Story Cloze: four sentences, two endings, and the number of the right one."""
    if (answer := table.scalar(row, cloze[-1])) not in ("1", "2"):
        raise table.error(row, f"the right ending must be 1 or 2, not {answer!r}.")
    return [row.cell(column) for column in (*cloze[:4], cloze[3 + int(answer)])]

"""Tables whose cells are separated by tabs, semicolons or commas, and sheets: their cells, titles and header."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import regex

from corpora.columns import ONE_SENTENCE, SENTENCES, fold, is_code, is_label_or_number, is_usual, number_of, quoted
from corpora.errors import InputError
from corpora.options import Options, option
from corpora.table import Row, Table, error_at
from corpora.text import STOP, UNSPACED, ends_with_stop, normalise, word_count

QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_SAMPLE_CHARACTERS = 100_000
_TITLE_ROWS = 20
_LONG_TEXT = 15  # words; a row of single words above rows with such texts is their header

# Prose has commas and semicolons too, but a space or a closing quote follows them, or they stand inside a number.
# After a sentence's stop it has none, unless that ends an abbreviation.
_AFTER_STOP = rf"{STOP}(?<!\b(?:al|etc|Inc|Jr|\p{{L}})\.)"
_SEPARATES = {
    "\t": regex.compile(r"\S(?<!^\(?\d{1,2}[.)]|^[•\uf0b7]) *\t\s*\S"),  # but not the tab in a list from Word
    ";": regex.compile(rf";[^\s”’']|{_AFTER_STOP};(?: +\P{{Ll}}| *$)"),
    ",": regex.compile(rf"(?<!\d),[^\s”’']|,[^\s\d”’']|,[01]$|{_AFTER_STOP},(?: +\P{{Ll}}| *$)"),
}
_NO_SEPARATOR = regex.compile(  # quotes, of which a last stop is kept, f(x,y) and &amp;
    rf'"[^"]*?({STOP}?)"|\([^()\n"]{{0,40}}\)|\[[^][\n"]{{0,40}}\]|&#?\w{{1,8}};'
)
_UNSPACED_COMMA = regex.compile(rf"(?<={UNSPACED})[,;](?![\d.]*(?:[,;]|$))", regex.MULTILINE)

_ABBREVIATED = regex.compile(r"(?:\p{Lu}\p{L}{0,4}\.? ?){1,3}|\S+(?: \S+)?\?")  # "Art. No.", "Is same?"
_LONE_NAMES = (*SENTENCES, *ONE_SENTENCE, "question", "questions", "query", "pregunta")
_LIKE_A_NAME = regex.compile(
    r"(?i)\p{L}_\w|^\w{0,2}(?:句子?|文本|问题|問題|質問)\w?$"
    r"|\b(?:abstract|title|text|sentence|question|query|summary|description|id|label|anchor|utterance|review|tweet"
    r"|prompt|headline|caption|t[ií]tulo|resumen|texto|oraci[oó]n|frase|pregunta|satz|frage|текст|предложение|вопрос)"
    r"\d?\b"
)
_TOTALS = ("total", "totals", "grandtotal", "sum", "suma", "summe", "gesamt", "итого", "合计", "合計", "总计")
_UNIT = re.compile(r"\([^()]{1,20}\)|\[[^][]{1,20}\]|-|%")


class Record(NamedTuple):
    line: int
    cells: list[str]


def parse_with_header(path: str, text: str, options: Options) -> Table | None:
    """Returns the table if a row near the top shows that it is a header."""
    found = []
    for candidate in _SEPARATES:
        if header := _header_among(_scan(text[:_SAMPLE_CHARACTERS], candidate), options):
            found.append((len(header.cells), header.line, candidate))
    if not found:
        return None
    _, header_line, delimiter = max(found, key=itemgetter(0))
    return _below(path, text, header_line, delimiter)


def parse_one_column(path: str, text: str, options: Options) -> Table | None:
    """Returns the table if the text has a lone name of a column, with a text on each line below it."""
    sample = text[:_SAMPLE_CHARACTERS]
    has_quoted_comma = bool(re.search(r'(?m)^"[^"\n]*,[^"\n]*"$', text))
    # With a delimiter that no text holds, a comma that was left unquoted does no harm.
    filled = _filled(_scan(sample, "\0"))
    header = _lone_name(filled if has_quoted_comma else filled[:2], options, has_quoted_comma)
    if options.header and not header and filled and not _find_delimiter(sample, options):
        header = filled[count_titles(_rows(filled))]
    return _below(path, text, header.line, "\0") if header else None


def parse_without_names(path: str, text: str, options: Options) -> Table | None:
    """Returns the table if the text has separators, though no row shows that it is a header."""
    sample = text[:_SAMPLE_CHARACTERS]
    if (delimiter := _find_delimiter(sample, options)) is None:
        return None
    records = _split_records(path, text.rstrip("\n"), delimiter)
    table = _without_names(path, _format(delimiter), records, options, text)
    if table and options.header is None and not _spaced_delimiter(sample):
        return replace(table, may_be_prose=True)
    return table


def parse_sheet(path: str, records: list[Record], options: Options) -> Table | None:
    """Returns the table of a sheet's rows, which run from row 1 to the last that is filled."""
    filled = _filled(records)
    has_comma = any(len(cells) == 1 and "," in cells[0] for _, cells in filled)
    header = _header_among(records, options) or _lone_name(filled, options, has_comma)
    if header is None:
        return _without_names(path, "xlsx", records, options)
    titles = len(_filled(records[: header.line - 1]))
    return _with_header(path, "xlsx", records[header.line - 1 :], titles)


def _below(path: str, text: str, header_line: int, delimiter: str) -> Table:
    # The title is cut off first, so that its quotes and commas have no say in how the table is split.
    *above, body = text.split("\n", header_line - 1)
    records = _split_records(path, "\n" * len(above) + body.rstrip("\n"), delimiter)[len(above) :]
    records[0].cells[:] = [cell.strip('" ') for cell in records[0].cells]
    titles = sum(bool(line.strip(f" {delimiter}")) for line in above)
    return _with_header(path, _format(delimiter), records, titles, text)


def _with_header(path: str, kind: str, records: list[Record], titles: int, text: str | None = None) -> Table:
    """Returns the table of records that start with their header. `text` is None for a sheet."""
    names = [normalise(cell) for cell in records[0].cells]
    while names and not names[-1]:
        names.pop()
    filled = _filled(records[1:])
    skipped = Counter({"title": titles, "blank row": records[0].line - 1 - titles + len(records) - 1 - len(filled)})
    if len(filled) > 1 and all(map(_UNIT.fullmatch, _texts(filled[0].cells))) and _has_phrase(filled[1].cells):
        skipped["units or totals"] += 1
        del filled[0]
    if _ends_with_totals(filled):
        skipped["units or totals"] += 1
        records = [record for record in records if record.line != filled[-1].line]
        del filled[-1]
    rows = []
    for line, cells in filled:
        if names and normalise(cells[0]) == names[0] and [normalise(cell) for cell in cells[: len(names)]] == names:
            skipped["repeated header"] += 1
        elif any(cell.strip() for cell in cells[len(names) :]):
            advice = "A text that holds the separator must be in double quotes."
            advice = advice if text else "Name the last column, or clear it."
            raise error_at(path, line, f"found {len(cells)} values under a header of {len(names)}. {advice}")
        else:
            rows.append(Row(line, tuple(cells)))
    return Table(path, kind, tuple(names), rows, +skipped, empty_records=_empty_records(records[1:], text))


def _without_names(
    path: str, kind: str, records: list[Record], options: Options, text: str | None = None
) -> Table | None:
    if not (filled := _filled(records)):
        return None
    rows = _rows(filled)
    titles = count_titles(rows)
    if options.header:
        return _with_header(path, kind, records[records.index(filled[titles]) :], titles, text)
    numbered = False
    if options.header is None:
        for line, cells in filled:
            if _has_usual_names(cells):
                raise _unclear(path, line, "this looks like a header, but there are rows of data above it", "Remove it")
        if numbered := len(rows) > 1 and bool(re.fullmatch(r",?0,1(,\d+)*", ",".join(filled[0].cells).strip())):
            titles = 1  # pandas numbers the columns that have no names
        elif unclear := _unclear_first_row(path, filled[titles : titles + _TITLE_ROWS]):
            raise unclear
    skipped = Counter({"title": titles, "blank row": len(records) - len(filled)})
    if _ends_with_totals(filled[titles:]):
        skipped["units or totals"] += 1
        records = [record for record in records if record.line != rows[-1].line]
        del rows[-1]
    # The blank rows below a title set it off, and so do those above the first row of a sheet.
    first = rows[0].line + 1 if numbered else rows[titles].line if titles or text is None else 1
    empty = _empty_records([record for record in records if record.line >= first], text)
    return Table(path, kind, None, rows[titles:], +skipped, empty_records=empty)


def count_titles(rows: Sequence[Row]) -> int:
    """Returns how many rows at the top of a file with no header are a title rather than one-sentence documents.

    A title's rows have one cell. They start with "# ", or lack a stop and stand above a blank row or above full rows.
    """
    top = [_texts(row.cells) for row in rows[:_TITLE_ROWS]]
    titles = 0
    for count, (row, following) in enumerate(pairwise(rows[:_TITLE_ROWS]), 1):
        cells = top[count - 1]
        if len(cells) != 1 or (ends_with_stop(cells[0]) and not cells[0].startswith("# ")):
            break
        data = top[count + 1 :] if _are_names(top[count]) and top[count + 1 :] else top[count:]  # below any header
        are_full = all(len(below) > 1 and any(map(ends_with_stop, below)) for below in data)
        if cells[0].startswith("# ") or following.line > row.line + 1 or are_full:
            titles = count
    return titles


def _ends_with_totals(filled: list[Record]) -> bool:
    if len(filled) < 2 or not _has_phrase(filled[-2].cells):
        return False
    first, *rest = _texts(filled[-1].cells)
    return fold(first) in _TOTALS and not ends_with_stop(first) and all(number_of(cell) is not None for cell in rest)


def _format(delimiter: str) -> str:
    return "tsv" if delimiter == "\t" else "csv"


def _rows(records: list[Record]) -> list[Row]:
    return [Row(line, tuple(cells)) for line, cells in records]


def _texts(cells: Sequence[object]) -> list[str]:
    return [text for cell in cells if (text := str(cell).strip())]


def _has_phrase(cells: Sequence[str]) -> bool:
    return any(word_count(cell) > 1 for cell in cells)


def _filled(records: list[Record]) -> list[Record]:
    return [record for record in records if any(cell.strip() for cell in record.cells)]


def _empty_records(records: list[Record], text: str | None) -> frozenset[int]:
    """Returns the lines of those with only empty cells, as pandas writes `,` or `""`. `text` is None for a sheet.

    A bare line has no cells. Rows of separators after the last filled one are a spreadsheet's padding.
    """
    blank = [record for record in records if not any(cell.strip() for cell in record.cells)]
    if not blank:
        return frozenset()
    last = max((record.line for record in _filled(records)), default=0)
    if text is None:
        return frozenset(line for line, _ in blank if line < last)
    lines = text.split("\n")
    return frozenset(line for line, cells in blank if (line < last if len(cells) > 1 else '"' in lines[line - 1]))


# The delimiter


def _find_delimiter(sample: str, options: Options) -> str | None:
    """Returns the delimiter of text that has no header to show it."""
    if delimiter := _spaced_delimiter(sample):
        return delimiter
    # Chinese has no space after its commas, so they divide columns only if each line has as many and is no sentence.
    # The option `header` says that the text is a table, and then the first condition is enough in any script.
    lines = [line for line in sample.split("\n")[:500] if line.strip()]
    is_prose = 2 * sum(map(ends_with_stop, lines)) > len(lines) or not _UNSPACED_COMMA.search(sample)
    if is_prose and options.header is None:
        return None
    for delimiter in ",;":
        widths = {len(cells) for _, cells in _filled(_scan("\n".join(lines), delimiter))}
        if len(widths) == 1 and widths != {1}:
            return delimiter
    return None


def _spaced_delimiter(sample: str) -> str | None:
    """Returns the delimiter that most lines have where prose would have none."""
    lines = [line for line in sample.split("\n") if line.strip(" \t,;")]
    masked = _UNSPACED_COMMA.sub("_", _NO_SEPARATOR.sub(r"__\1", sample))
    outside_quotes = [line for line in masked.split("\n") if line.strip(" \t,;")]

    def share(delimiter: str) -> float:
        among = lines if delimiter == "\t" else outside_quotes
        return sum(bool(_SEPARATES[delimiter].search(line)) for line in among) / max(len(among), 1)

    best = max(_SEPARATES, key=share)
    # Tabs are rare in prose, so a few suffice; the lines without one are one-sentence documents.
    return best if share(best) >= (0.25 if best == "\t" else 0.6) else None


# The header


def has_usual_header(text: str) -> bool:
    """Says whether a line near the top has usual names of columns, and does not start with a tag and its value."""
    rows = (re.split("[\t;,]", line) for line in text[:_SAMPLE_CHARACTERS].split("\n")[:_TITLE_ROWS])
    return any(" " not in cells[0].strip() and _has_usual_names(cells) for cells in rows)


def _header_among(records: list[Record], options: Options) -> Record | None:
    """Returns the row that has the user's names, or else the first whose names stand out from the rows around it."""
    if options.header is False:
        return None
    top = _filled([Record(line, [cell.strip('" ') for cell in cells]) for line, cells in records[: 10 * _TITLE_ROWS]])
    wanted = set(map(fold, options.names))
    for record in top[:_TITLE_ROWS]:
        if wanted and len(record.cells) > 1 and wanted <= set(map(fold, record.cells)):
            return record
    widest_above = 0
    for index, record in enumerate(top[:_TITLE_ROWS]):
        names, below = _texts(record.cells), [cells for _, cells in top[index + 1 : index + 6]]
        usual = sum(map(is_usual, names))
        # "Story, chapter two" is a title if a better header follows.
        if _are_names(names) and not any(_are_names(cells) and sum(map(is_usual, cells)) > usual for cells in below):
            if usual > 1 and len(names) >= widest_above:
                return record
            if len(names) > widest_above and _stands_out(record.cells, below):
                return record
        widest_above = max(widest_above, len(names))
    lone = _lone_name(top, options, has_comma=False)  # beside empty cells
    has_its_width = lone and all(len(cells) == len(lone.cells) > 1 for line, cells in top[:-1] if line >= lone.line)
    return lone if lone and has_its_width and len(lone.cells) > 1 else None


def _lone_name(filled: list[Record], options: Options, has_comma: bool) -> Record | None:
    """Returns the top row, or the first below a title, if its one cell names a column of text.

    Any word does so above a cell with a comma, for which a CSV file has quotes that plain text would not have.
    """
    if options.header is False:
        return None
    for place, (line, cells) in enumerate(filled[:3]):
        name, *others = _texts(cells)
        name = name.strip('" ')
        if others or ends_with_stop(name):
            break
        has_text_below = filled[place + 1].line == line + 1 if place + 1 < len(filled) else not place
        is_name = fold(name) in (*_LONE_NAMES, *map(fold, options.names)) and not name.endswith(":") and name[0] != "#"
        if has_text_below and (is_name or (has_comma and not place and name.isidentifier() and word_count(name) == 1)):
            return filled[place]
    return None


def _has_usual_names(cells: Sequence[str]) -> bool:
    return _are_names(cells) and sum(map(is_usual, cells)) > 1


def _are_names(cells: Sequence[str]) -> bool:
    """Says whether the cells could be the names of several columns: short, and not sentences, numbers or labels."""
    names = _texts(cells)
    if len(names) < 2 or any(word_count(name) > 5 or "<eos>" in name or is_label_or_number(name) for name in names):
        return False
    stopped = list(filter(ends_with_stop, names))
    return not stopped or (all(map(_ABBREVIATED.fullmatch, stopped)) and any(map(is_usual, set(names) - set(stopped))))


def _stands_out(cells: list[str], below: list[list[str]]) -> bool:
    """Says whether names of which at most one is usual are a header even so, by how they differ from the rows below."""
    names = _texts(cells)
    has_usual = any(map(is_usual, names))
    if not below or all(len(row) < len(names) for row in below):
        return has_usual and not below
    are_long = all(max(map(word_count, row)) >= _LONG_TEXT for row in below)
    is_named = has_usual or (not _has_phrase(names) and (are_long or any(map(_LIKE_A_NAME.search, names))))
    if is_named and all(map(_has_phrase, below)):
        return True
    if any(len(row) != len(cells) for row in below):
        return False
    return any(
        name and not is_code(name) and all(is_code(cell) or is_label_or_number(cell) for cell in column)
        for name, *column in zip(cells, *below, strict=True)
    )


def unclear_name(path: str, text: str) -> InputError | None:
    """Returns the refusal for lines with no blank one between them, if the first may be the name of their column."""
    lines = text[:_SAMPLE_CHARACTERS].strip().split("\n")
    if not all(map(str.strip, lines)):
        return None
    first = text.count("\n", 0, len(text) - len(text.lstrip())) + 1
    return _unclear_first_row(path, [Record(number, [line]) for number, line in enumerate(lines[:_TITLE_ROWS], first)])


def _unclear_first_row(path: str, top: list[Record]) -> InputError | None:
    """Returns the refusal for a first row that is like a header. To be short is not enough, as many texts are."""
    first, *below = (_texts(cells) for _, cells in top)
    if not below or any(word_count(cell) > 3 or cell in row for cell in first for row in below):
        return None
    if len(first) == 1:
        is_title = ends_with_stop(first[0]) or first[0].endswith((":", "：")) or any(len(row) > 1 for row in below)
        is_unclear = not is_title and all(map(_LIKE_A_NAME.search, first[0].split()))
    else:
        are_sentences = all(any(map(ends_with_stop, row)) for row in below)
        are_known = all(word_count(cell) < 3 and _LIKE_A_NAME.search(cell) for cell in first)
        is_unclear = _are_names(first) and (not _has_phrase(first) or are_sentences or are_known)
    if not is_unclear:
        return None
    cause = f"cannot tell whether the first row ({quoted(first)}) is a header or data"
    return _unclear(path, top[0].line, cause, f"If it is a header, give {option('header')}")


def _unclear(path: str, line: int, cause: str, advice: str) -> InputError:
    return error_at(path, line, f"{cause}. {advice}. If it is data, give {option('no_header')}.")


# Cells and their quotes. The csv module has to be told whether quotes are CSV's or belong to the text, and merges rows
# without a word when it is told wrong.


def _split_records(path: str, text: str, delimiter: str) -> list[Record]:
    lines = text.split("\n")
    bare = [Record(number, line.split(delimiter)) for number, line in enumerate(lines, 1)]
    if '"' not in text:
        return bare
    records = _scan(text, delimiter)
    width = next((len(cells) for _, cells in records if len(cells) > 1), 1)
    merged = next((record for record in records if _merges_rows(record, bare, delimiter, width)), None)
    if not _has_csv_quoting(records, bare, delimiter, merged):
        return bare
    if merged:
        raise error_at(path, merged.line, "a quote opened here swallows the next row. Close it, or double it.")
    return [Record(line, [_unquote(path, line, cell) for cell in cells]) for line, cells in records]


def _scan(text: str, delimiter: str) -> list[Record]:
    """Returns the records as CSV sees them, quotes still on. A quote that encloses no whole cell is ordinary text."""
    cell = re.compile(rf"(?: *({QUOTED.pattern}) *|([^{delimiter}\n]*))({delimiter}|\n|\Z)")
    records, cells, line, breaks = [], [], 1, 0
    for match in cell.finditer(text):
        cells.append(match[1] or match[2])
        breaks += match[0].count("\n")
        if match[3] != delimiter:
            records.append(Record(line, cells))
            cells, line = [], 1 + breaks
        if not match[3]:
            break
    return records


def _merges_rows(record: Record, bare: list[Record], delimiter: str, width: int) -> bool:
    """Says whether a cell of several lines is really whole rows, between one unclosed quote and another."""
    spanning = [cell for cell in record.cells if "\n" in cell]
    inside = sum(cell.count(delimiter) for cell in spanning)
    if not inside or delimiter == "\t":
        return inside > 0
    if all(map(QUOTED.fullmatch, record.cells)) or any('""' in cell for cell in spanning):
        return False
    # Commas and semicolons are punctuation too, so they must be a row's worth, with no space after them.
    if inside < width - 1 or any(re.search(rf"{delimiter}\s", cell) for cell in spanning):
        return False
    lines = bare[record.line - 1 : record.line + sum(cell.count("\n") for cell in spanning)]
    return {len(cells) for _, cells in lines if "".join(cells).strip()} == {width}


def _has_csv_quoting(records: list[Record], bare: list[Record], delimiter: str, merged: Record | None) -> bool:
    cells = [cell for record in records for cell in record.cells if cell]
    enclosed = [cell[1:-1] for cell in cells if QUOTED.fullmatch(cell)]
    strays = sum('"' in cell for cell in cells) - len(enclosed)
    if any('""' in cell for cell in enclosed) or 2 * len(enclosed) > len(cells):
        return True
    last = next((record.cells[-1] for record in reversed(records) if any(record.cells)), "")
    if delimiter != "\t" and enclosed and strays == 1 == last.count('"') and last.startswith('"'):
        return True  # a file that was cut short
    holds_delimiter = any(delimiter in cell and "\n" not in cell for cell in enclosed)
    if holds_delimiter and delimiter == "\t":
        # Speech that runs over two sentences is far more common than a tab inside a sentence.
        return _is_regular(records) and not _is_regular(bare)
    return holds_delimiter or not (strays or merged)


def _is_regular(records: list[Record]) -> bool:
    return len({len(cells) for _, cells in records if len(cells) > 1}) == 1


def _unquote(path: str, line: int, cell: str) -> str:
    cell = cell.strip()
    if QUOTED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    if cell.startswith('"') and (cell.count('"') % 2 or cell.endswith('"')):
        raise error_at(
            path,
            line,
            f"the quotes of the cell that starts {cell[:40]!r} are broken. The file uses CSV quoting, "
            'so a quoted cell must be closed, and a quote inside it written twice ("").',
        )
    return cell

"""Tables whose cells are separated by tabs, semicolons or commas, with or without a header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter

from corpora.columns import ONE_SENTENCE, SENTENCES, fold, is_usual
from corpora.forms.quoting import Record, scan, split_records
from corpora.labels import is_label_or_number, number_of
from corpora.table import Row, Table, error_at, normalise

_SAMPLE_CHARACTERS = 100_000
_TITLE_ROWS = 20

# Prose has commas and semicolons too, but a space or a closing quote follows them, or they stand inside a number.
_SEPARATES = {
    "\t": re.compile(r"\S *\t\s*\S"),
    ";": re.compile(r";[^\s”’']"),
    ",": re.compile(r"(?<!\d),[^\s”’']|,[^\s\d”’']|,[01]$"),
}
_NO_SEPARATOR = re.compile(r'"[^"]*"|\([^()\n"]{0,40}\)|\[[^][\n"]{0,40}\]|&#?\w{1,8};')  # quotes, f(x,y), &amp;
_SENTENCE_END = tuple('.!?…"”»。')
_SEVERAL_SENTENCES = re.compile(r"[a-z]{4}[.!?] +[¿¡]?[A-ZÁÉ]")
_DESCRIBES = re.compile(
    r"(?i)^(?!(?:the|an?|my|our|his|her|el|la|una?) )(?:\S+ )*"
    r"(?:abstract|title|text|sentence|summary|description|id|year|label|t[ií]tulo|resumen|texto|oraci[oó]n|frase)\b"
)


def parse_with_header(path: str, text: str, named: Sequence[str]) -> Table | None:
    """`named` are the columns that the user expects, which settles what the header is."""
    found = []
    for candidate in _SEPARATES:
        if header := _header_among(scan(text[:_SAMPLE_CHARACTERS], candidate), named):
            found.append((len(header.cells), header.line, candidate))
    if not found:
        return None
    _, header_line, delimiter = max(found, key=itemgetter(0))

    # The title is cut off first, so that its quotes and commas have no say in how the table is split.
    *above, body = text.split("\n", header_line - 1)
    records = split_records(path, "\n" * len(above) + body.rstrip("\n"), delimiter)[len(above) :]
    titles = sum(bool(line.strip(f" {delimiter}")) for line in above)
    advice = f"A text that holds {delimiter!r} must be in double quotes."
    return _with_header(path, _form(delimiter), records, titles, advice, text)


def parse_sheet(path: str, records: list[Record], named: Sequence[str]) -> Table | None:
    """`records` are a sheet's rows, from row 1 to the last that is filled."""
    header = _header_among(records, named) or _lone_name(_filled(records), named)
    if header is None:
        return _without_header(path, "xlsx", records)
    titles = len(_filled(records[: header.line - 1]))
    return _with_header(path, "xlsx", records[header.line - 1 :], titles, "Name the last column, or clear it.")


def _with_header(
    path: str, form: str, records: list[Record], titles: int, advice: str, text: str | None = None
) -> Table:
    """`records` start with the header. `advice` is for a row that is wider."""
    names = [normalise(cell) for cell in records[0].cells]
    while not names[-1]:
        names.pop()
    filled = _filled(records[1:])
    skipped = Counter({"title": titles, "blank row": records[0].line - 1 - titles + len(records) - 1 - len(filled)})
    rows = []
    for line, cells in filled:
        if normalise(cells[0]) == names[0] and [normalise(cell) for cell in cells[: len(names)]] == names:
            skipped["repeated header"] += 1
        elif any(cell.strip() for cell in cells[len(names) :]):
            raise error_at(path, line, f"found {len(cells)} values under a header of {len(names)}. {advice}")
        else:
            rows.append(Row(line, tuple(cells)))
    return Table(path, form, tuple(names), rows, +skipped, empty_records=_empty_records(records[1:], text))


def has_usual_header(text: str) -> bool:
    """Whether a line near the top starts with a name, not a tag and its value, and has two usual names of columns."""
    rows = (re.split("[\t;,]", line) for line in text[:_SAMPLE_CHARACTERS].split("\n")[:_TITLE_ROWS])
    return any(" " not in cells[0].strip() and _is_header(cells) and sum(map(is_usual, cells)) > 1 for cells in rows)


def parse_one_column(path: str, text: str, named: Sequence[str]) -> Table | None:
    """A lone name of a text column, with a text on each line below it."""
    body = text.lstrip()
    name, _, below = body.partition("\n")
    name = name.strip('" \t')
    if not (_names_texts(name, named) or (name.isidentifier() and re.search(r'(?m)^"[^"\n]*,[^"\n]*"$', below))):
        return None
    if not below.partition("\n")[0].strip():
        return None
    above = text.count("\n", 0, len(text) - len(body)) + 1
    # With a delimiter that no text holds, a comma that was left unquoted does no harm.
    records = split_records(path, "\n" * above + below.rstrip("\n"), "\0")[above:]
    rows = [Row(line, tuple(cells)) for line, cells in _filled(records)]
    skipped = +Counter({"blank row": len(records) - len(rows)})
    return Table(path, "csv", (name,), rows, skipped, empty_records=_empty_records(records, text))


def _lone_name(filled: list[Record], named: Sequence[str]) -> Record | None:
    """A sheet's first row, or the first below its title, if it names a text column as in `parse_one_column`."""
    titles = count_titles([Row(line, tuple(cells)) for line, cells in filled[:_TITLE_ROWS]])
    has_commas = any(len(cells) == 1 and "," in cells[0] and '"' not in cells[0] for _, cells in filled)
    for place in (0, titles):
        if place + 1 < len(filled) and filled[place + 1].line == filled[place].line + 1:
            name = " ".join(filled[place].cells).strip('" ')
            if _names_texts(name, named) or (place == 0 and name.isidentifier() and has_commas):
                return filled[place]
    return None


def _names_texts(name: str, named: Sequence[str]) -> bool:
    return fold(name) in (*SENTENCES, *ONE_SENTENCE, *map(fold, named)) and not name.endswith((".", ":"))


def parse_without_header(path: str, text: str) -> Table | None:
    delimiter = _find_delimiter(text[:_SAMPLE_CHARACTERS])
    if delimiter is None:
        return None
    return _without_header(path, _form(delimiter), split_records(path, text.rstrip("\n"), delimiter), text)


def _without_header(path: str, form: str, records: list[Record], text: str | None = None) -> Table | None:
    filled = _filled(records)
    for line, cells in filled:
        if _is_header(cells) and sum(map(is_usual, cells)) > 1:
            raise error_at(path, line, "this looks like a header, but there are rows of data above it.")
    rows = [Row(line, tuple(cells)) for line, cells in filled]
    numbered = len(rows) > 1 and re.fullmatch(r",?0,1(,\d+)*", ",".join(filled[0].cells).strip())  # by pandas
    titles = 1 if numbered else count_titles(rows)
    skipped = +Counter({"title": titles, "blank row": len(records) - len(filled)})
    if not rows:
        return None
    # The blank rows below a title set it off, and so do those above the first row of a sheet.
    first = rows[0].line + 1 if numbered else rows[titles].line if titles or text is None else 1
    empty = _empty_records([record for record in records if record.line >= first], text)
    return Table(path, form, None, rows[titles:], skipped, empty_records=empty)


def count_titles(rows: Sequence[Row]) -> int:
    """How many rows at the top of a file with no header are a title rather than one-sentence documents.

    A title's rows have one cell. They start with "# ", or don't end as a sentence does and have a blank row below.
    """
    titles = 0
    for count, (row, following) in enumerate(pairwise(rows[:_TITLE_ROWS]), 1):
        cells = [text for cell in row.cells if (text := str(cell).strip())]
        if len(cells) != 1 or (cells[0].endswith(_SENTENCE_END) and not cells[0].startswith("# ")):
            break
        if cells[0].startswith("# ") or following.line > row.line + 1:
            titles = count
    return titles


def _form(delimiter: str) -> str:
    return "tsv" if delimiter == "\t" else "csv"


def _filled(records: list[Record]) -> list[Record]:
    return [record for record in records if any(cell.strip() for cell in record.cells)]


def _empty_records(records: list[Record], text: str | None) -> frozenset[int]:
    """The lines of those with only empty cells, as pandas writes `,` or `""`. `text` is None for a sheet.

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


def _find_delimiter(sample: str) -> str | None:
    lines = [line for line in sample.split("\n") if line.strip(" \t,;")]
    outside_quotes = [line for line in _NO_SEPARATOR.sub("_", sample).split("\n") if line.strip(" \t,;")]

    def share(delimiter: str) -> float:
        among = lines if delimiter == "\t" else outside_quotes
        return sum(bool(_SEPARATES[delimiter].search(line)) for line in among) / max(len(among), 1)

    best = max(_SEPARATES, key=share)
    # Tabs are rare in prose, so a few suffice; the lines without one are one-sentence documents.
    return best if share(best) >= (0.25 if best == "\t" else 0.6) else None


def _header_among(records: list[Record], named: Sequence[str]) -> Record | None:
    unquoted = [Record(line, [cell.strip('" ') for cell in cells]) for line, cells in records]
    return _header_with(named, unquoted) or _find_header(_filled(unquoted))


def _header_with(named: Sequence[str], records: list[Record]) -> Record | None:
    wanted = set(map(fold, named))
    fitting = (row for row in records[:_TITLE_ROWS] if len(row.cells) > 1 and wanted <= set(map(fold, row.cells)))
    return next(fitting, None) if wanted else None


def _find_header(records: list[Record]) -> Record | None:
    """The first row of names that is wider than everything above it and, where names are unusual, unlike the rest."""
    widest_above = 0
    for index, record in enumerate(records[:_TITLE_ROWS]):
        names = [cell for cell in record.cells if cell]
        below = records[index + 1 : index + 6]
        if _is_header(names):
            usual = sum(map(is_usual, names))
            fits = not below or any(len(cells) >= len(names) for _, cells in below)
            # "Story, chapter two" is a title if a better header follows.
            outdone = any(_is_header(cells) and sum(map(is_usual, cells)) > usual for _, cells in below)
            if usual > 1 and len(names) >= widest_above and not outdone:
                return record
            if len(names) > widest_above and fits and not outdone and _stands_out(names, below, usual):
                return record
        widest_above = max(widest_above, len(names))
    return None


def _is_header(cells: Sequence[str]) -> bool:
    """Whether the cells could be names: short, and not sentences, numbers or labels."""
    names = [name for cell in cells if (name := cell.strip())]
    return len(names) > 1 and not any(
        len(name.split()) > 5 or name.endswith((".", "!")) or "<eos>" in name or is_label_or_number(name)
        for name in names
    )


def _stands_out(names: list[str], below: list[Record], usual: int) -> bool:
    """Whether a row with at most one usual name is a header even so, by how it differs from the rows below."""
    rows = [cells for _, cells in below]
    described = any(_DESCRIBES.search(name) for name in names)
    if not rows:
        return bool(usual) and described
    terse = bool(usual) or all(" " not in name and fold(name) and not name.endswith("?") for name in names)
    if terse and all(any(len(cell.split()) > 1 for cell in cells) for cells in rows):
        return True
    if terse and _are_above_numbers(names, rows):
        return True
    if any(len(name.split()) > 4 or name.endswith(_SENTENCE_END) for name in names):
        return False
    if described and all(any(cell.endswith(_SENTENCE_END) for cell in cells) for cells in rows):
        return True
    return 2 * sum(any(map(_SEVERAL_SENTENCES.search, cells)) for cells in rows) > len(rows)


def _are_above_numbers(names: list[str], rows: list[list[str]]) -> bool:
    if any(len(cells) != len(names) for cells in rows):
        return False
    return any(all(number_of(cell) is not None for cell in column) for column in zip(*rows, strict=True))

"""Makes one corpus of all the files that a user names, telling each one's format from its content."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from corpora.cleaning import FRONT_MATTER, is_html_tag
from corpora.columns import with_paths
from corpora.errors import InputError
from corpora.formats import binary, delimited, nested, plain, references
from corpora.options import Layout, Options
from corpora.sources import File, decode, files_of
from corpora.table import Table
from corpora.values import Corpus, Item

_MOST_NOTES = 10
_READABLE = (
    "Readable formats are plain text, <eos> lines, CSV, TSV, xlsx, JSON, JSON Lines, XML, Parquet, Arrow, "
    "CoNLL-U, RIS and BibTeX, and gzip."
)
_FOREIGN = {
    re.compile(rb"\xd0\xcf\x11\xe0"): "an old Office file such as xls",
    re.compile(rb"%PDF-"): "a PDF",
    re.compile(rb"\{\\rtf"): "an RTF document",
    re.compile(rb"(?s).{257}ustar(\0| {2}\0)"): "a tar archive",
    re.compile(rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd"): "compressed with bzip2, xz or zstd",
    re.compile(rb"(?i)\s*<(!doctype\s+)?html"): "a web page",
}
_XML = re.compile(r"\s*(<\?xml|<!doctype|(<([\w:-]+)[\s>]).*</\3>\s*\Z)", re.IGNORECASE | re.DOTALL)
_FENCED = re.compile(r"(\s*)```\w* *(\n(?:(?!```).*\n)*+)```\s*")
_SEPARATOR_LINE = re.compile(r'"?sep=.?"?[,;\t]*(?=\n)')  # which tells Excel the separator


class _EmptyFile(InputError):
    """A file without records, which is no fault where other files have some."""


def read(
    source: str | Path,
    options: Options,
    understand: Callable[[Table, Options], Corpus[Item]],
    *,
    may_be_empty: bool = False,
    plain_layout: Layout | None = None,
    empty_text_file: Callable[[str], Item] | None = None,
) -> Corpus[Item]:
    """Returns the items that `understand` makes of each file's table.

    In a folder of plain texts a file is a record, so `empty_text_file` may make an item of an empty one's name.
    """
    files, clutter = files_of(source)
    items: list[Item] = []
    notes: list[str] = []
    empty_members: list[tuple[int, str]] = []  # each with the number of items before it
    formats, skipped = [], Counter({"file that is not data": clutter})
    for place, file in enumerate(files, 1):
        try:
            table = _read_table(file, options, plain_layout)
            corpus = understand(with_paths(table, options.names), options)
        except _EmptyFile:
            if len(files) == 1:
                raise
            skipped["empty file"] += 1
            if file.member:
                empty_members.append((len(items), file.member))
            continue
        except MemoryError:
            raise InputError(f"{file.name}: does not fit into the memory, where files are read whole.") from None
        notes += [f"{Path(file.name).name}: {note}" for note in table.notes + corpus.notes]
        formats.append(corpus.form)
        skipped.update(corpus.skipped)
        if file.member and table.format == "text" and len(corpus.items) == 1:
            items.append(replace(corpus.items[0], id=file.member))
        else:
            items += with_file_place(corpus.items, place, len(files))
    if empty_text_file and set(formats) == {"text"}:
        for before, name in reversed(empty_members):
            items.insert(before, empty_text_file(name))
        skipped["empty file"] -= len(empty_members)
    if not items and not may_be_empty:
        raise InputError(f"{files[0].name if len(files) == 1 else source}: every record is empty or has an empty text.")
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"and {len(notes) - _MOST_NOTES} more notes on other files"]
    return Corpus(tuple(items), "+".join(dict.fromkeys(formats)), dict(+skipped), tuple(notes))


def with_file_place(items: Sequence[Item], place: int, file_count: int) -> Sequence[Item]:
    """Keeps the ids of several files apart by a file's place, from 1, as its name must not reach a trial's id."""
    return items if file_count == 1 else [replace(item, id=f"{place}:{item.id}") for item in items]


def _read_table(file: File, options: Options, plain_layout: Layout | None) -> Table:
    """Returns the file's table. `plain_layout` holds if it is plain text, while the options' layout says that it is."""
    table = _parse(file, file.read(), options, options.layout or plain_layout)
    if not table.rows:
        raise _EmptyFile(f"{file.name}: the file is empty but for its header.")
    for row in table.rows:
        for cell in row.cells:
            if isinstance(cell, str):
                table.check_length(row, cell)
    return table


def _parse(file: File, data: bytes, options: Options, layout: Layout | None) -> Table:
    path = file.name
    if table := binary.parse(file, data, options):
        return table
    for magic, kind in _FOREIGN.items():
        if magic.match(data):
            raise InputError(f"{path}: is {kind}, which sentlab does not read. {_READABLE}")
    text, notes = decode(path, data, options.encoding)
    text = _unwrapped(text)
    if not text.strip():
        raise _EmptyFile(f"{path}: the file is empty.")
    table = None if options.layout or FRONT_MATTER.match(text) else _parse_structured(file, text, options)
    table = table or plain.parse(path, text, layout, options.language, one_document=file.member is not None)
    if table.format == "text" and not table.rows:
        raise _EmptyFile(f"{path}: the file is empty but for Markdown's headings, tables or code, which are not read.")
    return replace(table, notes=(*notes, *table.notes))


def _unwrapped(text: str) -> str:
    """Returns the text without a Markdown fence around it or a `sep=` line above it. Lines keep their numbers."""
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1] + fenced[2]
    return text[line.end() :] if (line := _SEPARATOR_LINE.match(text)) else text


def _parse_structured(file: File, text: str, options: Options) -> Table | None:
    """Tries the formats from the most distinctive to the least, as JSON holds commas and a cell may hold "<eos>"."""
    path = file.name
    if (xml := _XML.match(text)) and not (xml[3] and is_html_tag(xml[3])):
        return nested.parse_xml(path, text, options)
    table = (
        plain.parse_id_list(file, text, options.encoding)
        or plain.parse_conllu(path, text)
        or references.parse(path, text)
        or nested.parse_json(path, text)
        or plain.parse_labelled_lines(path, text)
    )
    if table:
        return table
    if not delimited.has_usual_header(text):  # a table may have "Title:" and "Author:" above it
        references.refuse_other_exports(path, text)
    if table := delimited.parse_with_header(path, text, options):
        return table
    # "Abstract" is a title above a wrapped paragraph, or in one of a folder's texts.
    is_table = bool(options.names or options.header) or '\n"' in text
    table = delimited.parse_one_column(path, text, options)
    if table and (is_table or not _is_prose(file, text)):
        return table
    # A folder's text is often a single line, in which one comma that lacks its space proves nothing.
    is_lone_line = file.member and "\n" not in text.strip() and "\t" not in text.strip()
    table = plain.parse_eos_lines(path, text)
    table = table or (None if is_lone_line else delimited.parse_without_names(path, text, options))
    unclear = None if table or options.header is not None else delimited.unclear_name(path, text)
    if unclear and not _is_prose(file, text):
        raise unclear
    return table


def _is_prose(file: File, text: str) -> bool:
    return file.member is not None or plain.is_wrapped(text.lstrip().partition("\n")[2])

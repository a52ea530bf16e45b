"""Tells a file's form from its content, and has that form's module parse it into a Table."""

import re
from dataclasses import replace

from corpora.errors import InputError
from corpora.forms import (
    delimited,
    eos_lines,
    id_list,
    json_records,
    labelled_lines,
    parquet,
    plain,
    references,
    xlsx,
    xml_texts,
)
from corpora.forms.decoding import decode
from corpora.options import Layout, Options
from corpora.running_text import is_html_tag
from corpora.sources import File
from corpora.table import Table

_READABLE = (
    "Readable forms are plain text, <eos> lines, CSV, TSV, xlsx, JSON, JSON Lines, XML, Parquet, RIS and BibTeX, "
    "and gzip."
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


class EmptyFile(InputError):
    """No fault where other files have records."""


def read_table(file: File, options: Options, plain_layout: Layout | None = None) -> Table:
    """`plain_layout` holds if the file turns out to be plain text, while the options' layout says that it is."""
    table = _parse(file, file.read(), options, options.layout or plain_layout)
    if not table.rows:
        raise EmptyFile(f"{file.name}: the file is empty but for its header.")
    for row in table.rows:
        for cell in row.cells:
            if isinstance(cell, str):
                table.check_length(row, cell)
    return table


def _parse(file: File, data: bytes, options: Options, layout: Layout | None) -> Table:
    path = file.name
    if data.startswith(parquet.MAGIC):
        return parquet.parse(path, data)
    if data.startswith(xlsx.MAGIC):
        return xlsx.parse(path, data, options)
    for magic, kind in _FOREIGN.items():
        if magic.match(data):
            raise InputError(f"{path}: is {kind}, which sentlab does not read. {_READABLE}")
    text, notes = decode(path, data, options.encoding)
    if not text.strip():
        raise EmptyFile(f"{path}: the file is empty.")
    table = None if options.layout else _parse_structured(file, text, options)
    table = table or plain.parse(path, text, layout, options.language, one_document=file.member is not None)
    return replace(table, notes=(*notes, *table.notes))


def _parse_structured(file: File, text: str, options: Options) -> Table | None:
    """From the most distinctive form to the least: JSON holds commas, and a table's cell may hold "<eos>"."""
    path = file.name
    if (xml := _XML.match(text)) and not (xml[3] and is_html_tag(xml[3])):
        return xml_texts.parse(path, text, options)
    table = (
        id_list.parse(file, text, options.encoding)
        or references.parse(path, text)
        or json_records.parse(path, text)
        or labelled_lines.parse(path, text)
    )
    if table:
        return table
    if not delimited.has_usual_header(text):  # a table may have "Title:" and "Author:" above it
        references.refuse_other_exports(path, text)
    return (
        delimited.parse_with_header(path, text, options.names)
        or _one_column(file, text, options)
        or eos_lines.parse(path, text)
        or _without_header(file, text)
    )


def _one_column(file: File, text: str, options: Options) -> Table | None:
    table = delimited.parse_one_column(file.name, text, options.names)
    if table is None or options.names or '\n"' in text:
        return table
    # "Abstract" is a title above a wrapped paragraph, or in one of a folder's texts.
    return None if file.member or plain.is_wrapped(text.lstrip().partition("\n")[2]) else table


def _without_header(file: File, text: str) -> Table | None:
    """A folder's text is often a single line, in which one comma that lacks its space proves nothing."""
    lone_line = file.member and "\n" not in text.strip() and "\t" not in text.strip()
    return None if lone_line else delimited.parse_without_header(file.name, text)

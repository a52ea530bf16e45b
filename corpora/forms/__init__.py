"""Tells a file's form from its content, and has that form's module parse it into a Table."""

import re

from corpora.errors import InputError
from corpora.forms import delimited, eos_lines, id_list, json_records, parquet, plain, xlsx, xml_texts
from corpora.forms.decoding import decode
from corpora.options import Options
from corpora.running_text import without_tags
from corpora.sources import File
from corpora.table import Table

_READABLE = "Readable forms are plain text, <eos> lines, CSV, TSV, xlsx, JSON, JSON Lines, XML and Parquet, and gzip."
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


def read_table(file: File, options: Options) -> Table:
    table = _parse(file, file.read(), options)
    if not table.rows:
        raise EmptyFile(f"{file.name}: the file is empty but for its header.")
    for row in table.rows:
        for cell in row.cells:
            if isinstance(cell, str):
                table.check_length(row, cell)
    return table


def _parse(file: File, data: bytes, options: Options) -> Table:
    path = file.name
    if data.startswith(parquet.MAGIC):
        return parquet.parse(path, data)
    if data.startswith(xlsx.MAGIC):
        return xlsx.parse(path, data, options)
    for magic, kind in _FOREIGN.items():
        if magic.match(data):
            raise InputError(f"{path}: is {kind}, which sentlab does not read. {_READABLE}")
    text = decode(path, data)
    if not text.strip():
        raise EmptyFile(f"{path}: the file is empty.")
    table = None if options.layout else _parse_structured(file, text, options)
    return table or plain.parse(path, text, options, one_document=file.member is not None)


def _parse_structured(file: File, text: str, options: Options) -> Table | None:
    """From the most distinctive form to the least: JSON holds commas, and a table's cell may hold "<eos>"."""
    path = file.name
    if (xml := _XML.match(text)) and (not xml[3] or without_tags(f"<{xml[3]}>").strip()):
        return xml_texts.parse(path, text, options)
    return (
        id_list.parse(file, text)
        or json_records.parse(path, text)
        or delimited.parse_with_header(path, text, options.names)
        or _one_column(path, text, options)
        or eos_lines.parse(path, text)
        or delimited.parse_without_header(path, text)
    )


def _one_column(path: str, text: str, options: Options) -> Table | None:
    table = delimited.parse_one_column(path, text, options.names)
    # "Abstract" above a wrapped paragraph is a title.
    return None if table and '\n"' not in text and plain.is_wrapped(text.lstrip().partition("\n")[2]) else table

"""Tells a file's form from its content, and has that form's module parse it into a Table."""

import re
from pathlib import Path

from corpora.errors import InputError
from corpora.forms import delimited, eos_lines, json_lines, parquet
from corpora.table import BOM, Table, error_at

_READABLE = "Readable forms are <eos> lines, tab-separated sentences, CSV, TSV, JSON Lines and Parquet."
_FOREIGN = {
    b"\x1f\x8b": "a gzip archive",
    b"PK\x03\x04": "a zip archive or an Office file such as xlsx",
    b"\xd0\xcf\x11\xe0": "an Office file such as xls",
    b"%PDF-": "a PDF",
    b"{\\rtf": "an RTF document",
}
_MARKUP = re.compile(r"\s*(<\?xml|<!doctype|<html|<(\w+)[\s>].*</\2>\s*\Z)", re.IGNORECASE | re.DOTALL)

# From the most distinctive form to the least: JSON holds commas, and a table's cell may hold "<eos>".
_TEXT_FORMS = (json_lines.parse, delimited.parse_with_header, eos_lines.parse, delimited.parse_without_header)


def read_table(path: Path) -> Table:
    table = _parse(path, _read_bytes(path))
    if not table.rows:
        raise InputError(f"{path}: the file is empty but for its header.")
    return table


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except IsADirectoryError:
        raise InputError(f"{path}: is a folder. Name a file in it.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error


def _parse(path: Path, data: bytes) -> Table:
    if data.startswith(parquet.MAGIC):
        return parquet.parse(path, data)
    for magic, kind in _FOREIGN.items():
        if data.startswith(magic):
            raise InputError(f"{path}: is {kind}, which sentlab does not read. {_READABLE}")
    text = _decode(path, data)
    if not text.strip():
        raise InputError(f"{path}: the file is empty.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise error_at(
            path, line, "holds a NUL byte, so it is binary, damaged or UTF-16 with no BOM. Save it as UTF-8."
        )
    if _MARKUP.match(text):
        raise InputError(f"{path}: is XML or HTML, which sentlab does not read. {_READABLE}")
    for parse in _TEXT_FORMS:
        if table := parse(path, text):
            return table
    raise InputError(f"{path}: is plain text with no columns or <eos> marks, which sentlab does not read. {_READABLE}")


def _decode(path: Path, data: bytes) -> str:
    """The text, with every line ending as a line feed and no byte-order mark at the start of a line."""
    from charset_normalizer import from_bytes

    # Left to judge how natural the text looks, the library takes some valid UTF-8 for Windows-1252. With nothing to
    # judge and no bar to clear, it goes by the byte-order mark and by which encoding is valid, UTF-8 first.
    encodings = ["utf_8", "utf_16", "cp1252"]
    match = from_bytes(
        data, cp_isolation=encodings, steps=1, chunk_size=1, threshold=99, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{path}: is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8. {_READABLE}")
    return re.sub(r"\r*\n|\r", "\n", str(match)).lstrip(BOM).replace("\n" + BOM, "\n")

"""An Excel workbook. Its sheet is read as delimited text is, with titles, a header or none."""

import io
import re
import warnings
import zipfile
from dataclasses import replace
from typing import Any

from corpora import limits
from corpora.errors import InputError
from corpora.forms import delimited
from corpora.options import Options, option
from corpora.table import Table, error_at

MAGIC = b"PK\x03\x04"
_NOT_COMPUTED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f>[^<]*</f>(<v ?/>|<v></v>)?</c>')


def parse(path: str, data: bytes, options: Options) -> Table:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise InputError(
                    f"{path}: is a zip archive or an Office file, but not xlsx. Unpack it, or save as CSV."
                )
            limits.check_unpacked(path, sum(member.file_size for member in archive.infolist()))
            for name in archive.namelist():
                if name.startswith("xl/worksheets/") and (cell := _NOT_COMPUTED.search(archive.read(name))):
                    raise InputError(
                        f"{path}: the formula in {cell[1].decode()} has no value yet. Save the file in Excel."
                    )
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which play no part
            text = _as_text(path, data, options.sheet)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # damaged bytes make zipfile and openpyxl raise nearly anything
        raise InputError(f"{path}: is a damaged xlsx file: {error.__cause__ or error}") from error
    table = (
        delimited.parse_with_header(path, text, options.names, "\t")
        or delimited.parse_one_column(path, text, options.names)
        or delimited.parse_without_header(path, text, "\t")
    )
    if table is None:
        raise InputError(f"{path}: the sheet is empty.")
    return replace(table, form="xlsx")


def _as_text(path: str, data: bytes, wanted: str | None) -> str:
    """A line for each row. openpyxl refuses XML entities, as defusedxml is installed."""
    from openpyxl import load_workbook

    book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers state too small a range
    filled = [sheet.title for sheet in book.worksheets if any(any(row) for row in sheet.values)]
    if wanted is None and len(filled) <= 1:
        wanted = (filled or book.sheetnames)[0]
    if wanted not in book.sheetnames:
        raise InputError(f"{path}: has the sheets {', '.join(map(repr, filled))}. Name one with {option('sheet')}.")
    lines = []
    for number, row in enumerate(book[wanted].iter_rows(), 1):
        if broken := next((cell.value for cell in row if cell.data_type == "e"), None):
            raise error_at(path, number, f"a cell holds the spreadsheet error {broken}.")
        lines.append("\t".join(_quoted(cell.value) for cell in row).rstrip("\t"))
    width = max((line.count("\t") for line in lines), default=0)
    return "\n".join(line + "\t" * (width - line.count("\t")) for line in lines)


def _quoted(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else '"' + " ".join(str(value).split()).replace('"', '""') + '"'

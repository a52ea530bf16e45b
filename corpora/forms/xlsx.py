"""An Excel workbook. Its sheet is read as delimited text is, with titles, a header or none."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from corpora import limits
from corpora.errors import InputError
from corpora.forms import delimited
from corpora.forms.quoting import Record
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
            limits.check_growth(path, sum(member.file_size for member in archive.infolist()), len(data))
            for name in archive.namelist():
                if name.startswith("xl/worksheets/") and (cell := _NOT_COMPUTED.search(archive.read(name))):
                    raise InputError(
                        f"{path}: the formula in {cell[1].decode()} has no value yet. Save the file in Excel."
                    )
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which play no part
            records = _records(path, data, options.sheet)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # damaged bytes make zipfile and openpyxl raise nearly anything
        raise InputError(f"{path}: is a damaged xlsx file: {error.__cause__ or error}") from error
    table = delimited.parse_sheet(path, records, options.names)
    if table is None:
        raise InputError(f"{path}: the sheet is empty.")
    return table


def _records(path: str, data: bytes, wanted: str | None) -> list[Record]:
    """openpyxl refuses XML entities, as defusedxml is installed."""
    from openpyxl import load_workbook

    book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers state too small a range
    filled = [sheet.title for sheet in book.worksheets if _is_filled(path, sheet)]
    if wanted is None and len(filled) <= 1:
        wanted = (filled or book.sheetnames)[0]
    if wanted not in book.sheetnames:
        raise InputError(f"{path}: has the sheets {', '.join(map(repr, filled))}. Name one with {option('sheet')}.")
    rows: dict[int, list[str]] = {}
    for number, row in _rows(path, book[wanted]):
        if broken := next((cell.value for cell in row if cell.data_type == "e"), None):
            raise error_at(path, number, f"a cell holds the spreadsheet error {broken}.")
        cells = [_as_text(cell.value) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows[number] = cells
    width = max(map(len, rows.values()), default=0)
    for cells in rows.values():
        cells += [""] * (width - len(cells))
    return [Record(number, rows.get(number, [""])) for number in range(1, max(rows, default=0) + 1)]


def _is_filled(path: str, sheet: Any) -> bool:
    return any(cell.value for _, row in _rows(path, sheet) for cell in row)


def _rows(path: str, sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """The rows that have values, by number. A far cell costs the file a few bytes, and a reader all before it."""
    width = visited = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > limits.SHEET_ROWS:
            raise InputError(f"{path}: a sheet has more than {limits.SHEET_ROWS:,} rows, which is the limit.")
        if not cells:
            continue
        filled = [cell for cell in cells if cell.value is not None]
        visited += len(cells)
        width = max(width, filled[-1].column if filled else 0)
        if visited > limits.SHEET_CELLS or (filled and number * width > limits.SHEET_CELLS):
            from openpyxl.utils import get_column_letter

            raise InputError(
                f"{path}: the sheet {sheet.title!r} reaches to row {number:,} and column "
                f"{get_column_letter(max(width, len(cells)))}, and so past the limit of {limits.SHEET_CELLS:,} cells. "
                "Delete the rows and columns beyond the data, or save it as CSV."
            )
        if filled:
            yield number, list(cells[: filled[-1].column])


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else " ".join(str(value).split())

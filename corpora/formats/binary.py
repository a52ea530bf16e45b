"""Tables in binary files: Parquet and Arrow with a record a row, and Excel's workbooks."""

import io
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from corpora.errors import InputError
from corpora.formats import delimited
from corpora.formats.delimited import Record
from corpora.options import Options, option
from corpora.sources import File
from corpora.table import MAX_GROWTH, Row, Table, check_growth, check_unpacked, error_at

_PARQUET, _ARROW_FILE, _ARROW_STREAM, _ZIP = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff", b"PK\x03\x04"
_BATCH_ROWS = 256
MAX_VALUES = 200_000_000  # of Parquet and Arrow, whose repeated values take next to no room
_FEW_VALUES = 1_000_000  # which a file of any size may hold
MAX_SHEET_CELLS = 20_000_000  # from A1 to a sheet's last row and column
MAX_SHEET_ROWS = 2**20  # Excel's own limit
_NOT_COMPUTED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f>[^<]*</f>(<v ?/>|<v></v>)?</c>')


def parse(file: File, data: bytes, options: Options) -> Table | None:
    if data.startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM)):
        return _parse_columnar(file, data)
    return _parse_xlsx(file.name, data, options) if data.startswith(_ZIP) else None


def _parse_columnar(file: File, data: bytes) -> Table:
    import pyarrow

    kind = "Parquet" if data.startswith(_PARQUET) else "Arrow"
    try:
        schema, batches = _open_parquet(file.name, data) if kind == "Parquet" else _open_arrow(data)
        kept, size, values = [], 0, 0
        for batch in batches:
            for column in batch.columns:  # a text that repeats is stored only once
                size += (column.dictionary_decode() if pyarrow.types.is_dictionary(column.type) else column).nbytes
                values += len(column)
            check_unpacked(file.name, size)
            _check_values(file.name, values, len(data))
            kept.append(batch)
        columns = [column.to_pylist() for column in pyarrow.Table.from_batches(kept, schema).columns]
    except MemoryError:  # Arrow's is an ArrowException too
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{file.name}: is a damaged {kind} file: {error}") from error
    rows = [Row(number, cells) for number, cells in enumerate(zip(*columns, strict=True), 1)]
    return Table(file.name, kind.lower(), tuple(schema.names), rows, Counter(), class_names=_class_names(file, schema))


def _open_parquet(path: str, data: bytes) -> tuple[Any, Iterable[Any]]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
    groups = [file.metadata.row_group(number) for number in range(file.metadata.num_row_groups)]
    check_growth(path, sum(group.total_byte_size for group in groups), len(data))
    values = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
    _check_values(path, values, len(data))
    return file.schema_arrow, file.iter_batches(_BATCH_ROWS, use_threads=False)


def _open_arrow(data: bytes) -> tuple[Any, Iterable[Any]]:
    import pyarrow.ipc

    if data.startswith(_ARROW_STREAM):
        stream = pyarrow.ipc.open_stream(data)
        return stream.schema, stream
    file = pyarrow.ipc.open_file(data)
    return file.schema, map(file.get_batch, range(file.num_record_batches))


def _check_values(path: str, values: int, size: int) -> None:
    if values > (most := min(MAX_VALUES, max(_FEW_VALUES, MAX_GROWTH * size))):
        raise InputError(f"{path}: holds more than {most:,} values, which is the limit at its size. Divide it.")


def _class_names(file: File, schema: Any) -> dict[str, list[str]]:
    """Returns the names of each ClassLabel column, which `datasets` keeps in the schema or beside an Arrow file."""
    beside = file.path.with_name("dataset_info.json") if file.path and file.path.suffix == ".arrow" else None
    try:
        if stored := (schema.metadata or {}).get(b"huggingface"):
            info = json.loads(stored).get("info", {})
        else:
            info = json.loads(beside.read_bytes()) if beside and beside.is_file() else {}
        return {
            name: [str(one) for one in feature.get("names") or ()]
            for name, feature in (info.get("features") or {}).items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (OSError, ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{file.name}: the description of its features is damaged: {error}. Save it again.") from None


def _parse_xlsx(path: str, data: bytes, options: Options) -> Table:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise InputError(
                    f"{path}: is a zip archive or an Office file, but not xlsx. Unpack it, or save as CSV."
                )
            check_growth(path, sum(member.file_size for member in archive.infolist()), len(data))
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
    table = delimited.parse_sheet(path, records, options)
    if table is None:
        raise InputError(f"{path}: the sheet is empty.")
    return table


def _records(path: str, data: bytes, wanted: str | None) -> list[Record]:
    """Returns a sheet's rows. openpyxl refuses XML entities, as defusedxml is installed."""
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
    """Yields the rows that have values, by number. A far cell costs a file few bytes, and a reader all before it."""
    width = visited = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > MAX_SHEET_ROWS:
            raise InputError(f"{path}: a sheet has more than {MAX_SHEET_ROWS:,} rows, which is the limit.")
        if not cells:
            continue
        filled = [cell for cell in cells if cell.value is not None]
        visited += len(cells)
        width = max(width, filled[-1].column if filled else 0)
        if visited > MAX_SHEET_CELLS or (filled and number * width > MAX_SHEET_CELLS):
            from openpyxl.utils import get_column_letter

            raise InputError(
                f"{path}: the sheet {sheet.title!r} reaches to row {number:,} and column "
                f"{get_column_letter(max(width, len(cells)))}, and so past the limit of {MAX_SHEET_CELLS:,} cells. "
                "Delete the rows and columns beyond the data, or save it as CSV."
            )
        if filled:
            yield number, list(cells[: filled[-1].column])


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else re.sub(r"\r\n?|_x000D_\n?", "\n", str(value)).strip()

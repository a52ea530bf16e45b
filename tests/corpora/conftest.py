import io
import json
from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes, exactly as given, to a file whose name tells nothing of its format."""

    def write(content):
        path = tmp_path / "my data"
        # Overwriting makes some file systems flush to disk, which would slow the round trips.
        path.unlink(missing_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def parquet():
    """The bytes of a Parquet file that holds these records."""
    import pyarrow
    import pyarrow.parquet

    def parquet(records):
        sink = pyarrow.BufferOutputStream()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), sink)
        return sink.getvalue().to_pybytes()

    return parquet


@pytest.fixture
def workbook():
    """The bytes of an xlsx file with these rows, by sheet."""
    from openpyxl import Workbook

    def workbook(sheets):
        book, sink = Workbook(write_only=True), io.BytesIO()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(sink)
        return sink.getvalue()

    return workbook


@pytest.fixture
def cases():
    return Path(__file__).parent / "cases"


@pytest.fixture
def records(write):
    """Writes JSON Lines. A string stands for a record of running text."""

    def records(*items):
        return write("".join(json.dumps({"text": item} if isinstance(item, str) else item) + "\n" for item in items))

    return records

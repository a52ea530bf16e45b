"""Small files that would take all memory."""

import gzip
import io

import pyarrow
import pyarrow.parquet
import pytest
from openpyxl import Workbook

from corpora import InputError, read_documents, read_pairs


def sheet_with(far_cells):
    book, sink = Workbook(), io.BytesIO()
    book.active.append(["A b.", "C d.", 1])
    for name, value in far_cells.items():
        book.active[name] = value
        book.active[name].number_format = "0.0"
    book.save(sink)
    return sink.getvalue()


def test_a_far_cell_is_refused_with_its_place(write):
    with pytest.raises(InputError, match=r"row 1,048,576 and column XFD.*limit of 20,000,000 cells"):
        read_pairs(write(sheet_with({"XFD1048576": " "})))


def test_cells_that_are_only_formatted_do_no_harm_until_they_are_many(write, monkeypatch):
    assert len(read_pairs(write(sheet_with({"XFD5000": None}))).items) == 1
    monkeypatch.setattr("corpora.formats.binary.MAX_SHEET_CELLS", 20_000)
    with pytest.raises(InputError, match="past the limit"):
        read_pairs(write(sheet_with({"XFD2": None, "XFD3": None})))


def test_a_gzip_bomb_is_refused(write):
    with pytest.raises(InputError, match="more than 200 times its size"):
        read_documents(write(gzip.compress(b"A b.\n" * 2**18) * 20))


def test_a_parquet_file_of_next_to_nothing_but_rows_is_refused(write):
    sink = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"text": pyarrow.nulls(2_000_000, pyarrow.string())}), sink)
    with pytest.raises(InputError, match="values, which is the limit"):
        read_documents(write(sink.getvalue()))


def test_a_text_that_parquet_stores_once_counts_each_time(write, parquet, monkeypatch):
    monkeypatch.setattr("corpora.table.MAX_UNPACKED_BYTES", 100_000)
    with pytest.raises(InputError, match="unpacks to more than"):
        read_documents(write(parquet([{"text": "A b. " * 200}] * 1000)))


def test_running_out_of_memory_names_the_file(write, monkeypatch):
    def exhaust(*_):
        raise MemoryError

    monkeypatch.setattr("corpora.reading.decode", exhaust)
    with pytest.raises(InputError, match="my data: does not fit into the memory"):
        read_documents(write("A b."))

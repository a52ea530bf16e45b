"""Python gets the report's tables, with numbers as numbers."""

import io

import pandas as pd

from jobs.api.results import Results, data_frame
from jobs.report.page import report_files
from jobs.report.table import Number, Table
from jobs.store.location import Location
from tests.jobs.report.papers import ordering_paper


def test_every_table_has_the_numbers_of_its_csv_file(tmp_path):
    outcome = ordering_paper(Location(str(tmp_path)), variants={"ours": 0.5, "weak": 1.5}, seeds=2)
    tables, files = Results(outcome[0]).tables, report_files([outcome])
    assert {f"tables/{name}.csv" for name in tables} == {name for name in files if name.endswith(".csv")}
    for name in ("main", "near-comparisons", "near-test-by-length", "provenance-data"):
        numbers = pd.read_csv(io.BytesIO(files[f"tables/{name}.csv"])).select_dtypes("number")
        assert len(numbers.columns)
        pd.testing.assert_frame_equal(tables[name][numbers.columns], numbers.astype(float))
    assert tables["near-comparisons"].query("metric == 'Acc' and `Holm p` < 0.05").finding.item() == "B is better"


def test_words_among_numbers_get_a_column_and_a_name_of_digits_stays_text():
    rows = [("007", "3", Number(0.0, 1, sd=0.0)), ("=1", "2 of 3", "over 100"), ("1e3",)]
    frame = data_frame(Table("Title", ("model", "seeds", "x"), rows, notes=["A note."]))
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == {
        "model": ["007", "=1", "1e3"],
        "seeds": [3, None, None],
        "seeds note": [None, "2 of 3", None],
        "x": [0, None, None],
        "x sd": [0, None, None],
        "x note": [None, "over 100", None],
    }
    assert frame.attrs == {"title": "Title", "notes": ["A note."]}

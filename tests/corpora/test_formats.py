import csv
import gzip
import io
import json
import random
import subprocess
import sys
import unicodedata
from dataclasses import asdict
from pathlib import Path

import pytest

import corpora
from corpora import Document, InputError, Pair, read_documents, read_pairs
from corpora.documents import read_sentences
from corpora.options import Options

WORDS = ["the", "niño", "¿qué?", "NA", "null", "a,", "b;", "1,5", '"so"', '5"', "“así”", "it's", "€3", "[x]", "\\", "1"]
SAVINGS = {
    "utf-8": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "empty rows": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
}


def sentence(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(2, 7))) + "."


def spaced(rng, text):
    return rng.choice(["", " ", "\u00a0"]) + text.replace(" ", rng.choice([" ", "  ", "\n"]), 1) + rng.choice(["", " "])


def delimited(rng, rows, delimiter):
    out = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    return out.getvalue()


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.mark.parametrize("saving", SAVINGS)
def test_random_documents_survive_every_format(write, parquet, saving):
    rng = random.Random(saving)
    for _ in range(20):
        lists = [[sentence(rng) for _ in range(rng.randint(2, 6))] for _ in range(rng.randint(1, 8))]
        documents = tuple(Document(str(number), tuple(texts)) for number, texts in enumerate(lists, 1))
        header = [f"sentence{number}" for number in range(1, 7)]
        for text in (
            "".join(" <eos> ".join(texts) + "\n" for texts in lists),
            delimited(rng, lists, "\t"),
            delimited(rng, [header, *([spaced(rng, text) for text in texts] for texts in lists)], rng.choice(",;")),
            json_lines(lists),
            json_lines(map(asdict, documents)),
            json.dumps(list(map(asdict, documents)), ensure_ascii=False, indent=rng.choice([None, 1])),
        ):
            assert read_documents(write(SAVINGS[saving](text))).items == documents, text
    assert read_documents(write(parquet(list(map(asdict, documents))))).items == documents


@pytest.mark.parametrize("saving", SAVINGS)
def test_random_pairs_survive_every_format(write, parquet, workbook, saving):
    rng = random.Random(saving)
    for _ in range(20):
        count = rng.randint(1, 8)
        pairs = tuple(Pair(f"p{number}", sentence(rng), sentence(rng), rng.randint(0, 1)) for number in range(count))
        rows = [[pair.id, pair.text1, pair.text2, pair.label] for pair in pairs]
        untidy = [[name, spaced(rng, text1), spaced(rng, text2), label] for name, text1, text2, label in rows]
        for text in (
            delimited(rng, rows, rng.choice(",;\t")),
            delimited(rng, [["id", "text1", "text2", "label"], *untidy], rng.choice(",;\t")),
            json_lines(map(asdict, pairs)),
            json.dumps(list(map(asdict, pairs)), ensure_ascii=False, indent=rng.choice([None, 1])),
        ):
            assert read_pairs(write(SAVINGS[saving](text))).items == pairs, text
    assert read_pairs(write(parquet(list(map(asdict, pairs))))).items == pairs
    for top in ([], [["My pairs"], [], ["id", "text1", "text2", "label"]]):
        assert read_pairs(write(workbook({"one": top + untidy, "empty": []}))).items == pairs


@pytest.mark.parametrize("read", [read_documents, read_pairs])
def test_random_damage_never_gives_another_exception(write, read):
    rng = random.Random(0)
    pieces = ["text1", "text2", "label", "id", "A b.", "1", "0", '{"text1":', '["a"]', "<eos>", *',,;\t\t\n\n""}] ']
    pieces += ["1. ", "2) ", "## ", "```", "<p>", "雨", "。", "\x1c"]
    for _ in range(400):
        try:
            assert read(write("".join(rng.choices(pieces, k=rng.randint(1, 14))))).items
        except InputError as error:
            assert "my data" in str(error)


@pytest.mark.parametrize("name", ["Zoë Tüsé-Miçnönö", "糠愧夸眷", "\x01\x02 ###"])
def test_odd_text_in_utf8_is_not_taken_for_another_encoding(write, name):
    sentences = (name, *["The shop opened early in the morning."] * 12)
    assert read_documents(write(" <eos> ".join(sentences))).items[0].sentences == sentences


def test_only_line_feeds_and_returns_end_a_line_and_no_bom_survives(write):
    corpus = read_documents(write("\ufeffOne\u2028two. <eos> \ufeffThree\x0cfour.\n\ufeffFive. <eos> Six.\n"))
    assert [document.sentences for document in corpus.items] == [("One two.", "Three four."), ("Five.", "Six.")]


@pytest.mark.parametrize("read", [read_documents, read_pairs])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\ufeff \r\n", "is empty"),
        ("id,text1,text2\n", "empty but for its header"),
        ("text\n", "empty but for its header"),
        ("<!DOCTYPE html><p>A.</p>", "web page"),
        ('<?xml version="1.0"?>\n<a>\n<b></a>', "line 3: invalid XML"),
        ('<!DOCTYPE a [\n<!ENTITY e "x">]><a><doc>&e;</doc></a>', "line 2: .*never expanded"),
        pytest.param("<doc>" * 51 + "</doc>" * 51, "nested more than 50", id="deep XML"),
        pytest.param("text1,text2\nA b.," + "x " * 500_001, "line 2: .*limit is 1,000,000", id="long text"),
        ('<?xml version="1.0"?>\n<a>\tb,c</a>', "XML"),
        pytest.param(gzip.compress(b"A. <eos> B.")[:-9], "damaged gzip", id="cut gzip"),
        (b"PK\x03\x04rest", "xlsx"),
        (b"PAR1 cut short", "damaged Parquet"),
        (bytes(range(256)), "is binary or damaged"),
        ('[\n{"sentences": ["A."]},\n{"sentences": ["B."}\n]', "line 3: invalid JSON"),
        ('[{"sentences": ["A."]}, 3]', "record 2: this is a single value"),
        ('{"train": [["A."]], "test": [["B."]]}', "several lists"),
        ('["A."]\n["B.",\n', "line 2: invalid JSON"),
        ('Title\n["A.","B."]\n', "line 1: invalid JSON"),
        ('// exported\n[\n {\n "text": "A."\n }\n]', "line 1: invalid JSON"),
        ('{"id": 1, "id": 2}', "'id' occurs twice"),
        ('["\\ud800"]', "surrogate"),
        pytest.param("[" * 100_000, "line 1: .*nested more than 50", id="deep JSON"),
    ],
)
def test_other_formats_are_refused_not_misread(write, read, content, message):
    with pytest.raises(InputError, match=message):
        read(write(content))


def test_a_missing_file_or_an_empty_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="gone: no such file"):
        read_pairs(str(tmp_path / "gone"))
    with pytest.raises(InputError, match="holds no data file"):
        read_documents(tmp_path)


@pytest.mark.parametrize("form", ["gzip", "xlsx", "parquet"])
def test_what_unpacks_to_too_much_is_refused(write, parquet, workbook, monkeypatch, form):
    monkeypatch.setattr("corpora.table.MAX_UNPACKED_BYTES", 1000)
    text = "A b. " * 1000
    content = {
        "gzip": gzip.compress(text.encode()),
        "xlsx": workbook({"a": [[text]]}),
        "parquet": parquet([{"text": text}]),
    }
    with pytest.raises(InputError, match="unpacks to more than"):
        read_documents(write(content[form]))


def test_a_document_of_too_many_sentences_is_refused(write):
    with pytest.raises(InputError, match=r"line 1: .*10,001 sentences"):
        read_documents(write(" <eos> ".join(["A b."] * 10_001)))


def test_a_formula_that_was_never_computed_is_not_an_empty_cell(write, workbook):
    with pytest.raises(InputError, match="formula in C1"):
        read_pairs(write(workbook({"one": [["A b.", "C d.", "=1+0"]]})))


def test_a_workbook_with_several_sheets_needs_the_name_of_one(write, workbook):
    file = write(workbook({"notes": [["By me"]], "texts": [["Text"], ["We met, at last.\nWe ate."], ["NA"]]}))
    with pytest.raises(InputError, match=r"'notes', 'texts'.*--sheet"):
        read_documents(file)
    found = read_documents(file, sheet="texts").items
    assert [document.sentences for document in found] == [("We met, at last.", "We ate."), ("NA",)]


@pytest.mark.parametrize(
    "rows",
    [
        [["Text"], ['We said "hi". We ate.'], ["We left, late."]],
        [[], [None, "Text"], [None, 'We said "hi". We ate.'], [], [None, "We left, late."]],
        [[None, "Text"], [0, 'We said "hi". We ate.'], [1, "We left, late."]],
        [[None, "Text"], ["check this", 'We said "hi". We ate.'], [None, "We left, late."]],
        [["Text"], ['We said "hi". We ate.', " "], ["We left, late."]],
        [["Relato"], ['We said "hi". We ate.'], ["We left, late."]],
        [["Our stories"], [], ["Text"], ['We said "hi". We ate.'], ["Text"], ["We left, late."]],
    ],
    ids=["column A", "column B", "pandas' index", "a note before", "a space after", "an unusual name", "a title"],
)
def test_a_sheets_only_named_column_holds_its_texts(write, workbook, rows):
    found = read_documents(write(workbook({"one": rows}))).items
    assert [document.sentences for document in found] == [('We said "hi".', "We ate."), ("We left, late.",)]


@pytest.mark.parametrize("header", [["Text"], ["id", "Text"]])
def test_a_cell_beyond_a_sheets_header_is_refused_with_its_row(write, workbook, header):
    row = [1, "We met. We ate."][-len(header) :]
    with pytest.raises(InputError, match=r"3: found \d values under a header of \d. Name the last column, or clear it"):
        read_documents(write(workbook({"one": [header, row, [*row, "check this"]]})))


def test_importing_loads_no_library_that_is_slow_to_start():
    code = "import sys, corpora, corpora.splits; print(*sys.modules)"
    root = Path(corpora.__file__).parents[1]
    loaded = subprocess.run([sys.executable, "-c", code], cwd=root, check=True, capture_output=True, text=True).stdout
    assert not {"numpy", "scipy", "pyarrow", "chardet", "openpyxl", "markdown_it"} & set(loaded.split())


TABLE = "id,text1,text2,label\n7,We met.,We did meet.,1\n8,It fell.,It rose.,0\n"


@pytest.mark.parametrize(
    "content",
    [
        f"sep=,\n{TABLE}",
        f"sep=;\n{TABLE.replace(',', ';')}",
        f"```csv\n{TABLE}```\n",
        f"Our pairs,,,\n,,,\n{TABLE}",
        TABLE.replace(",", ", "),
        TABLE.replace("\n", ",,\n"),
        f"{TABLE}Total,,,1\n",
        TABLE.replace("label\n", "label\n,(text),(text),(0/1)\n"),
    ],
    ids=["sep", "sep;", "fence", "title", "spaces", "trailing commas", "totals", "units"],
)
def test_what_spreadsheets_and_people_add_to_a_table_is_no_data(write, content):
    assert read_pairs(write(content)).items == (
        Pair("7", "We met.", "We did meet.", 1),
        Pair("8", "It fell.", "It rose.", 0),
    )


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("question\nWhere is my hat?\nIs it raining?\n", ["Where is my hat?", "Is it raining?"]),
        (
            "我去了公园,看了花。\n他病了,没有来。\n我在公园看了花。\n",
            ["我去了公园,看了花。", "他病了,没有来。", "我在公园看了花。"],
        ),
        ("sentence1,sentence2\nWe met.,We did meet.\n", ["We met.", "We did meet."]),
    ],
)
def test_a_list_of_sentences_has_no_header_and_no_half_sentences(write, content, texts):
    assert [one.sentences[0] for one in read_sentences(write(content), Options()).items] == texts


def test_a_first_pair_in_chinese_is_no_header(write):
    content = "怎么修改密码\t密码在哪里改\niPad 怎么截图\t平板如何截屏\n可以开发票吗\t能不能开 VAT 发票\n"
    assert [pair.text1 for pair in read_pairs(write(content)).items] == [
        "怎么修改密码",
        "iPad 怎么截图",
        "可以开发票吗",
    ]


def test_a_header_may_have_abbreviations(write):
    content = 'Authors,Year,Art. No.,Abstract\n"Rowe A., Tam B.",2020,101,We met. We ate.\nTam B.,2021,,It fell.\n'
    assert [one.sentences for one in read_documents(write(content)).items] == [("We met.", "We ate."), ("It fell.",)]

"""Each refusal that gives advice, and the same file read by that advice. The texts are model-written."""

import gzip
import json

import pytest

from corpora import InputError, read_documents, read_pairs
from corpora.documents import read_sentences
from corpora.options import Options
from corpora.values import Pair, texts_of

A, B, C, D = "The tea is cold.", "The tea has gone cold.", "I lost my hat.", "It may rain."
ONE, TWO = [(A, B)], [(A, B), (C, D)]
LABELLED = [(A, B, 1), (C, D, 0)]
ZH = [("怎么修改密码", "密码在哪里改"), ("快递几天能到", "运费是多少")]
ZH_CSV = "".join(f"{first},{second}\n" for first, second in ZH)


def read_list(file, **options):
    return read_sentences(file, Options(**options))


def contents(corpus):
    labels = [(item.label,) if isinstance(item, Pair) and item.label is not None else () for item in corpus.items]
    return [texts_of(item) + label for item, label in zip(corpus.items, labels, strict=True)]


def rows(header, first="", second="", between=","):
    return f"{header}\n{A}{between}{B}{first}\n{C}{between}{D}{second}\n".lstrip()


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


BY_OPTION = [
    # The first row
    (read_pairs, rows("left,right"), "header or data", {"header": True, "columns": ["left", "right"]}, TWO),
    (read_pairs, "car\tauto\nbig\tlarge", "header or data", {"header": False}, [("car", "auto"), ("big", "large")]),
    (read_pairs, f"原文,改写\n{ZH_CSV}", "header or data", {"header": True, "columns": [1, 2]}, ZH),
    (read_pairs, rows("Mine,\nleft,right"), "header or data", {"header": True, "columns": [1, 2]}, TWO),
    (read_list, f"utterance\n{A}\n{B}", "header or data", {"header": True}, [(A,), (B,)]),
    (read_list, f"Review\n{A}", "header or data", {"header": False}, [("Review",), (A,)]),
    (read_documents, rows("review", between=" "), "header or data", {"header": True}, TWO),
    (
        read_documents,
        "标题,摘要\n雨,雨停了。天晴了。",
        "header or data",
        {"header": True, "columns": [2]},
        [("雨停了。", "天晴了。")],
    ),
    (
        read_pairs,
        f"{A},{B},1\n" * 21 + "text1,text2,0x",
        "data above it",
        {"header": False, "label_map": {1: 1, "0x": 0}},
        [(A, B, 1)] * 21 + [("text1", "text2", 0)],
    ),
    # A table or plain text
    (read_list, ZH_CSV, "commas may divide", {"layout": "lines"}, [(",".join(pair),) for pair in ZH]),
    (read_documents, ZH_CSV, "commas may divide", {"header": False}, ZH),
    (
        read_pairs,
        "tea is hot, it is warm\nit fell, it dropped",
        "is plain text",
        {"header": False},
        [("tea is hot", "it is warm"), ("it fell", "it dropped")],
    ),
    (
        read_documents,
        f"{A} {B}\n{C}\n{D}\n{A} {B}",
        "lines could be",
        {"layout": "lines"},
        [(A, B), (C,), (D,), (A, B)],
    ),
    (
        read_documents,
        "Title: Tea.\nAuthor: Me.\nAbstract: None.",
        "text export",
        {"layout": "sentences"},
        [("Title: Tea.", "Author: Me.", "Abstract: None.")],
    ),
    # The columns of documents
    (read_documents, f"<c><note>{A} {B}</note></c>", "no <abstract>", {"columns": ["note"]}, ONE),
    (
        read_documents,
        lines({"data": {"text": f"{A} {B}"}}),
        "no sentences found.*'data.text'",
        {"columns": ["data.text"]},
        ONE,
    ),
    (read_documents, f"article,highlights\n{A} {B},{C} {D}", "more than one could", {"columns": ["article"]}, ONE),
    (read_documents, rows("", ",1", ",0"), "holds labels", {"columns": [1, 2]}, TWO),
    (read_documents, rows("", ",news", ",web"), "single words", {"columns": [1, 2]}, TWO),
    (read_documents, rows("text1,text2"), "pairs, not of documents", {"columns": ["text1", "text2"]}, TWO),
    # The columns of pairs
    (read_pairs, f"query,title\n{ZH_CSV}", "no pair of texts.*'query', 'title'", {"columns": ["query", "title"]}, ZH),
    (read_pairs, f"s1,s2,s3\n{A},{B},{C}", "3 columns of sentences", {"columns": ["s1", "s2"]}, ONE),
    (read_pairs, f"{A}\t{B}\t{C}", "this file has 3", {"columns": [1, 2, 3]}, [(A, B, 1), (A, C, 0)]),
    (
        read_pairs,
        rows("", "\t1", "\t0\tnews", "\t"),
        "expected 3 values",
        {"columns": [1, 2], "label_column": 3},
        LABELLED,
    ),
    (read_pairs, rows("", ",1,0", ",0,0"), "which of columns 3 and 4", {"label_column": 3}, LABELLED),
    (read_pairs, rows("text1,text2,verdict", ",1", ",0"), "'verdict' looks", {"label_column": "verdict"}, LABELLED),
    (read_pairs, f"text1,text2,is_same\n{A},{B},1", "'is_same' looks", {"label_column": "is_same"}, LABELLED[:1]),
    (
        read_pairs,
        rows("text1,text2,rating", ",4.5", ",1"),
        "'rating' could",
        {"label_column": "rating", "threshold": 4},
        LABELLED,
    ),
    (read_pairs, rows("text1,text2,topic", ",tea", ",hats"), "'topic' could", {"columns": ["text1", "text2"]}, TWO),
    # Labels
    (read_pairs, rows("", ",4.5", ",1"), "graded score", {"threshold": 4}, LABELLED),
    (read_pairs, rows("text1,text2,label", ",是", ",否"), "unknown label", {"label_map": {"是": 1, "否": 0}}, LABELLED),
    # Bytes
    (read_documents, f"{A}\x1f\x1f{B}\x1f", "binary or damaged", {"encoding": "utf-8"}, ONE),
]


@pytest.mark.parametrize(("read", "content", "cause", "options", "expected"), BY_OPTION)
def test_the_option_that_a_refusal_names_reads_the_file(write, read, content, cause, options, expected):
    with pytest.raises(InputError, match=cause) as refusal:
        read(write(content))
    first, value = next(iter(options.items()))
    flag = "--no-header" if value is False else f"--{first.replace('_', '-').removesuffix('s')}"
    assert flag in str(refusal.value)
    assert contents(read(write(content), **options)) == expected


RIS = f"TY  - JOUR\nAB  - {A} {B}\nER  -\n"
COMMA = [("Yes, it is.", B)]
BY_EDIT = [
    (read_pairs, "text1,text2\nYes, it is.," + B, "double quotes", ("Yes, it is.", '"Yes, it is."'), COMMA),
    (read_documents, f"Yes, it is.,{B}", "in double quotes", ("Yes, it is.", '"Yes, it is."'), COMMA),
    (
        read_pairs,
        f"{A},{B}\n{A},{B}\nYes, it is.,{B}",
        "double quotes",
        ("Yes, it is.", '"Yes, it is."'),
        ONE * 2 + COMMA,
    ),
    (read_pairs, f'text1,text2\n"Yes, it is.","{B}', "must be closed", (B, B + '"'), COMMA),
    (
        read_pairs,
        f'text1,text2\n"Yes, it is.",{B}\n"{A},{B}\n{C}",{D}',
        "Close it",
        (f"{A},{B}\n", f'{A}",{B}\n"'),
        COMMA + TWO,
    ),
    (
        read_pairs,
        rows("left text,right text,id", ",1", ",2"),
        "Call them text1",
        ("left text,right text", "text1,text2"),
        TWO,
    ),
    (read_pairs, rows("text1,text2,label,Label", ",1,0", ",0,0"), "Rename or remove", ("Label", "old"), LABELLED),
    (read_pairs, rows("text1,text3"), "must count from 1", ("text3", "text2"), TWO),
    (read_documents, f"7\t{A} <eos> {B}", "Keep only the <eos>", ("7\t", ""), ONE),
    (read_documents, f'["{A}", "{B}",]', "Remove the comma", (",]", "]"), ONE),
    (read_documents, f'["{A}", "{B}"]\n["{C}",\n"{D}"]', "on each line", (",\n", ","), TWO),
    (read_documents, f'{{"a": [["{A}", "{B}"]], "b": [[]]}}', "a file of its own", (', "b": [[]]', ""), ONE),
    (read_documents, RIS.replace("AB", "TI"), "Export it again with them", ("TI ", "AB "), ONE),
    (read_documents, f"@misc{{a, abstract={{{A} {B}}}, abstract={{X}}}}", "Keep one", (", abstract={X}", ""), ONE),
    (read_documents, f"{A}\0 {B}\n" + "\n" * 200, "NUL byte.*Mend it", ("\0", ""), ONE),
]


@pytest.mark.parametrize(("read", "content", "advice", "edit", "expected"), BY_EDIT)
def test_the_edit_that_a_refusal_advises_reads_the_file(write, read, content, advice, edit, expected):
    with pytest.raises(InputError, match=advice):
        read(write(content))
    assert contents(read(write(content.replace(*edit)))) == expected


def test_a_dotted_path_chooses_among_several_texts_or_labels(records):
    file = records({"query": A, "pos": [B], "neg": [C, D]})
    with pytest.raises(InputError, match=r"COLUMN\.0"):
        read_pairs(file)
    assert contents(read_pairs(file, columns=["query", "pos", "neg.0"])) == [(A, B, 1), (A, C, 0)]
    file = records({"text1": A, "text2": B, "label": ["yes", "no"]})
    with pytest.raises(InputError, match=r"COLUMN\.0"):
        read_pairs(file)
    assert contents(read_pairs(file, label_column="label.0")) == LABELLED[:1]


def test_a_damaged_letter_is_refused_with_its_line(write):
    text = "La niña llegó. <eos> ¿Quién pagó?\n" * 50
    with pytest.raises(InputError, match=r"line 51: is not text in utf-8\. Mend it there"):
        read_documents(write(text.encode() + "Sí.".encode()[:2]))
    assert len(read_documents(write(text + "Sí.")).items) == 51


def test_a_file_that_unpacks_to_too_much_for_its_size_is_read_unpacked(write):
    text = f"{A} <eos> {B}".encode() + b" " * 3_000_000
    text = text.replace(b" " * 1000, b" " * 999 + b"\n")
    with pytest.raises(InputError, match="unpack it"):
        read_documents(write(gzip.compress(text)))
    assert contents(read_documents(write(text))) == ONE

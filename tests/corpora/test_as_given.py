"""The readers of the model commands keep each record, and each sentence in its place."""

import json

import pytest

from corpora import Document, Pair, read_documents, read_pairs
from corpora.documents import read_as_given, read_sentences
from corpora.options import Options
from corpora.pairs import as_unlabelled_pairs
from corpora.reading import read

A, B, C = "Ana woke up.", "She left.", "She came home."
NOTICE = "© 2019 Elsevier Ltd."


@pytest.mark.parametrize(
    ("text", "given"),
    [
        (json.dumps({"sentences": [A, "", B, None, C]}), (A, "", B, "", C)),
        (f"sentence1,sentence2,sentence3,sentence4,sentence5\n,{A},{B},{C},", ("", A, B, C)),
        (f"{A} <eos> <eos> {B} <eos> {C}", (A, "", B, C)),
        (json.dumps([NOTICE, "", A, B, f"{C} {NOTICE}", "All rights reserved."]), ("", "", A, B, C, "")),
    ],
)
def test_a_sentence_that_training_leaves_out_keeps_its_place(tmp_path, text, given):
    (file := tmp_path / "file").write_text(text)
    assert read_as_given(file, Options()).items == (Document("1", given),)
    assert read_documents(file).items == (Document("1", (A, B, C)),)


def test_an_empty_record_stays_for_a_model_and_not_for_training(tmp_path):
    (file := tmp_path / "file").write_text(f"id,text\na,\nb,{A} {B}\n")
    assert read_as_given(file, Options()).items == (Document("a", ()), Document("b", (A, B)))
    assert read_documents(file).items == (Document("b", (A, B)),)
    file.write_text(f"text1,text2\n{A},\n{B},{C}\n")
    assert read(file, Options(), as_unlabelled_pairs).items == (Pair("1", A, ""), Pair("2", B, C))
    assert read_pairs(file).items == (Pair("2", B, C),)


def test_an_empty_file_is_a_record_among_plain_texts_but_not_among_tables(tmp_path):
    for name, text in {"a.txt": "", "b.txt": f"{A} {B}", "c.txt": "\n", "d.txt": ""}.items():
        (tmp_path / name).write_text(text)
    corpus = read_as_given(tmp_path, Options())
    found = [(document.id[0], document.sentences) for document in corpus.items]
    assert found == [("a", ()), ("b", (A, B)), ("c", ()), ("d", ())] and not corpus.skipped
    (tmp_path / "b.txt").write_text(json.dumps([A, B]))
    corpus = read_as_given(tmp_path, Options())
    assert len(corpus.items) == 1 and corpus.skipped == {"empty file": 3}


def test_a_listed_sentences_id_has_its_place_in_the_list_as_given(tmp_path):
    (file := tmp_path / "file").write_text("\n".join(map(json.dumps, [[A, "", B], [], ["", C]])))
    corpus = read_sentences(file, Options())
    assert corpus.items == (Document("1.1", (A,)), Document("1.3", (B,)), Document("3.2", (C,)))
    assert corpus.skipped == {"empty sentence": 2, "empty document": 1}


@pytest.mark.parametrize("header", ["text1,text2\n", "0,1\n", ""])
def test_a_row_of_empty_cells_is_a_record_unless_it_pads_the_end(tmp_path, header):
    (file := tmp_path / "file").write_text(f"{header},\n{A},{B}\n\n,\n{B},{C}\n,\n,\n")
    corpus = read(file, Options(), as_unlabelled_pairs)
    assert corpus.items == (Pair("1", "", ""), Pair("2", A, B), Pair("3", "", ""), Pair("4", B, C))
    assert corpus.skipped["blank row"] == 3
    assert read_pairs(file).items == (Pair("1", A, B), Pair("2", B, C))


def test_a_lone_pair_of_quotes_is_a_record_and_a_gap_among_one_documents_rows_is_none(tmp_path):
    (file := tmp_path / "file").write_text(f'text\n{A} {B}\n""\n\n{B} {C}\n""\n')
    given = (Document("1", (A, B)), Document("2", ()), Document("3", (B, C)), Document("4", ()))
    assert read_as_given(file, Options()).items == given
    assert read_documents(file).items == (Document("1", (A, B)), Document("2", (B, C)))
    file.write_text(f"id,sentence\na,{A}\na,{B}\n,\nb,{B}\nb,{C}\n")
    assert read_as_given(file, Options()).items == (Document("a", (A, B)), Document("b", (B, C)))

"""The texts and labels of a plug-in task come from a table in any format."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sentlab
from sentlab import Example


def test_text_and_label_are_found_in_any_encoding_and_gaps_are_counted(tmp_path):
    (file := tmp_path / "a.csv").write_bytes("id;text;label\na;Qué día;sí\nb;;no\nc;Otro;\n".encode("utf-16"))
    corpus = sentlab.read_examples(file)
    assert corpus.items == (Example("Qué día", "sí", "a"),) and corpus.skipped == {"empty text": 1, "no label": 1}


def test_several_columns_give_a_tuple_and_a_missing_one_is_named(tmp_path):
    (file := tmp_path / "a.jsonl").write_text('{"premise": "It rains.", "hypothesis": "It is wet.", "y": 0}\n' * 2)
    corpus = sentlab.read_examples(file, columns=["premise", "hypothesis"], label_column="y")
    assert corpus.items[0] == Example(("It rains.", "It is wet."), "0", "1")
    with pytest.raises(sentlab.InputError, match=r"no column called text\. Its columns are 'premise'"):
        sentlab.read_examples(file)


@pytest.mark.parametrize(("numbers", "labels"), [([1, 0], ["good", "bad"]), ([-1, -1], [None, None])])
def test_the_hubs_class_numbers_become_their_names(tmp_path, numbers, labels):
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["bad", "good"]}}}}
    table = pa.table({"text": ["Fine.", "Poor."], "label": numbers}, metadata={"huggingface": json.dumps(features)})
    pq.write_table(table, tmp_path / "a.parquet")
    assert [example.label for example in sentlab.read_examples(tmp_path / "a.parquet").items] == labels


A, B = "The tea is cold.", "I lost my hat."
BOTH = (Example(A, "good", "1"), Example(B, "bad", "2"))


def test_labels_under_another_name_are_refused_or_noted(write):
    file = write(f"text,sentiment\n{A},good\n{B},bad\n")
    with pytest.raises(sentlab.InputError, match=r"'sentiment' could hold the labels.*--label-column.*--column"):
        sentlab.read_examples(file)
    assert sentlab.read_examples(file, label_column="sentiment").items == BOTH
    unlabelled = sentlab.read_examples(file, columns=["text"])
    assert unlabelled.items[0] == Example(A, None, "1") and "did not read 'sentiment'" in unlabelled.notes[0]


def test_every_unread_column_but_ids_is_named(write):
    corpus = sentlab.read_examples(write(f",user_id,s1,text,label\n0,7,5,{A},good\n1,8,6,{B},bad\n"))
    assert corpus.items == BOTH and "did not read 's1'." in corpus.notes[0]


def test_prodigys_question_is_not_taken_for_the_label(records):
    file = records({"text": A, "label": "good", "answer": "accept"}, {"text": B, "label": "good", "answer": "reject"})
    with pytest.raises(sentlab.InputError, match="'answer' could hold the labels"):
        sentlab.read_examples(file)
    assert [one.label for one in sentlab.read_examples(file, label_column="answer").items] == ["accept", "reject"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"id,text,label\n1,{A},good\n{B},bad\n", "line 3: column 'label' is missing"),
        (f'{{"text": "{A}"}}\n{{"txt": "{B}"}}\n', "line 2: column 'text' is missing"),
        (f"{A}\n{B}\n", "is plain text.*put `text` above"),
    ],
)
def test_no_example_is_lost_in_silence(write, content, cause):
    with pytest.raises(sentlab.InputError, match=cause):
        sentlab.read_examples(write(content), columns=["text"] if "text" in content else [1])


def test_lines_below_the_word_text_are_examples(write):
    assert [one.text for one in sentlab.read_examples(write(f"text\n{A}\n{B}\n")).items] == [A, B]


def test_a_class_is_the_same_where_pandas_wrote_it_as_a_float(write):
    corpus = sentlab.read_examples(write(f"text,label\n{A},1.0\n{B},v1.0\n{A} {B},0.5\n"))
    assert [one.label for one in corpus.items] == ["1", "v1.0", "0.5"]


def test_a_short_first_row_whose_label_comes_again_is_data(write):
    corpus = sentlab.read_examples(write(f"great tea\tgood\n{A}\tgood\n{B}\tbad\n"), columns=[1], label_column=2)
    assert [one.label for one in corpus.items] == ["good", "good", "bad"]


def test_labels_that_may_be_gaps_or_other_spellings_are_noted(write):
    rows = "".join(f"{A},{label}\n" for label in ("good", "Good", "bad", "NA", "1", "-1"))
    (note,) = sentlab.read_examples(write(f"text,label\n{rows}")).notes
    assert "each of 'Good', 'NA', 'good' is a label of its own" in note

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

"""What data set libraries and annotation tools write. The records are model-written."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpora import Document, InputError, read_documents, read_pairs

A, SAME, OTHER = "The tea is cold.", "The tea has gone cold.", "I lost my hat."
PAIRS = [(A, SAME, 1), (A, OTHER, 0)]


def pairs(file, **options):
    return [(pair.text1, pair.text2, pair.label) for pair in read_pairs(file, **options).items]


def features(*names):
    return {"features": {"label": {"names": names, "_type": "ClassLabel"}}}


def labelled(*labels):
    return pa.table({"sentence1": [A, A], "sentence2": [SAME, OTHER], "label": labels})


@pytest.fixture
def with_classes(tmp_path):
    """Writes Parquet in which the paraphrase has class 0."""

    def with_classes(*names):
        metadata = {"huggingface": json.dumps({"info": features(*names)})}
        pq.write_table(labelled(0, 1).replace_schema_metadata(metadata), file := tmp_path / "classes")
        return file

    return with_classes


@pytest.mark.parametrize("names", [("duplicate", "not_duplicate"), ("yes", "no"), ("paraphrase", "different_meaning")])
def test_classes_are_read_by_their_names(with_classes, names):
    assert pairs(with_classes(*names)) == PAIRS


@pytest.mark.parametrize("label_map", [{"alike": 1, "unlike": 0}, {0: 1, 1: 0}])
def test_unknown_classes_need_a_map_of_their_names_or_numbers(with_classes, label_map):
    with pytest.raises(InputError, match=r"unknown label 'alike'.*--label-map"):
        read_pairs(with_classes("alike", "unlike"))
    assert pairs(with_classes("alike", "unlike"), label_map=label_map) == PAIRS


def test_a_map_that_could_mean_names_or_numbers_is_refused(with_classes):
    with pytest.raises(InputError, match="Give the names"):
        read_pairs(with_classes("yes", "no"), label_map={0: 1, 1: 0})
    assert pairs(with_classes("yes", "no"), label_map={"yes": 1, "no": 0}) == PAIRS


@pytest.mark.parametrize("new_writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_saved_data_set_gives_its_shards_and_not_its_caches(tmp_path, new_writer):
    (folder := tmp_path / "train").mkdir()
    for name in ("data-00000-of-00001.arrow", "cache-1.arrow"):
        with new_writer(folder / name, labelled(0, 1).schema) as writer:
            writer.write_table(labelled(0, 1))
    (folder / "dataset_info.json").write_text(json.dumps(features("yes", "no")))
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}))
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train"]}')
    with pytest.raises(InputError, match=r"Name one of them: .*train"):
        read_pairs(tmp_path)
    assert pairs(folder) == pairs(folder / "data-00000-of-00001.arrow") == PAIRS


@pytest.mark.parametrize("names", ["anchor,positive,negative", "sent0,sent1,hard_neg", "query,pos,neg"])
def test_a_triplet_is_two_labelled_pairs(write, records, names):
    assert pairs(records(dict(zip(names.split(","), (A, SAME, OTHER), strict=True)))) == PAIRS
    corpus = read_pairs(write(f"{names}\n{A},{SAME},{OTHER}\n"))
    assert [(pair.id, pair.text2, pair.label) for pair in corpus.items] == [("1.1", SAME, 1), ("1.2", OTHER, 0)]


@pytest.mark.parametrize("key", ["label", "label.responses"], ids=["doccano", "Argilla"])
def test_a_label_may_stand_in_a_list(records, key):
    file = records({"text1": A, "text2": SAME, key: ["yes", "yes"]}, {"text1": A, "text2": OTHER, key: ["no"]})
    assert pairs(file) == PAIRS


def label_studio(text, same):
    result = {"value": {"choices": ["yes" if same else "no"]}, "type": "choices"}
    return {"id": 2 - same, "annotations": [{"result": [result]}], "data": {"text1": A, "text2": text}}


def argilla(text, same):
    return {"fields": {"a": A, "b": text}, "responses": {"same": [{"value": bool(same), "user_id": "u"}]}}


def prodigy(text, same):
    return {"text1": A, "text2": text, "label": "PARAPHRASE", "answer": "accept" if same else "reject"}


@pytest.mark.parametrize(
    ("record", "columns", "label_column"),
    [
        (label_studio, ["data.text1", "data.text2"], "annotations.result.value.choices"),
        (argilla, ["fields.a", "fields.b"], "responses.same.value"),
        (prodigy, [], "answer"),
    ],
)
def test_refusals_name_the_paths_that_reach_nested_records(records, record, columns, label_column):
    file = records(record(SAME, 1), record(OTHER, 0))
    with pytest.raises(InputError) as refusal:
        read_pairs(file)
    assert all(repr(path) in str(refusal.value) for path in columns)
    with pytest.raises(InputError, match=f"'{label_column}' looks like labels.*--label-column"):
        read_pairs(file, columns=columns)
    assert pairs(file, columns=columns, label_column=label_column) == PAIRS


def test_prodigys_question_is_never_taken_for_its_answer(records):
    with pytest.raises(InputError, match="'answer' looks like labels"):
        read_pairs(records(prodigy(OTHER, 0)), label_map={"PARAPHRASE": 1})


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (f"text1,text2,label,other\n{A},{SAME},1,{OTHER}\n{A},{OTHER},0,{SAME}\n", "'other'"),
        (f"text1,text2,score,label\n{A},{SAME},4.5,1\n{A},{OTHER},0.5,0\n", "'score'"),
        (f"{A}\t{SAME}\t1\t4.5\n{A}\t{OTHER}\t0\t0.5\n", "'4'"),
    ],
)
def test_a_further_text_or_label_is_named_in_a_note(write, content, name):
    assert pairs(write(content)) == PAIRS
    assert [name in note for note in read_pairs(write(content)).notes] == [True]


def word(number, form, misc="_"):
    return f"{number}\t{form}\t_\tX\t_\t_\t0\tdep\t_\t{misc}\n"


def test_conllu_gives_its_documents_from_their_comments_or_their_words(write):
    first = f"# newdoc id = a\n# text = Owls hunt.\n{word(1, 'Owls')}{word(2, 'hunt')}{word(3, '.')}\n"
    contraction = word("2-3", "al") + word(2, "a") + word(3, "el")
    second = word(1, "Voy") + contraction + word(4, "río", "SpaceAfter=No") + word(5, ".") + "\n"
    corpus = read_documents(write(first + second + first.replace("= a", "= b")))
    assert corpus.items == (Document("a", ("Owls hunt.", "Voy al río.")), Document("b", ("Owls hunt.",)))
    with pytest.raises(InputError, match="is CoNLL-U"):
        read_pairs(write(first))
    with pytest.raises(InputError, match="line 5: word 1 of this CoNLL-U sentence is missing"):
        read_documents(write(first.replace("\n2", "\n\n2")))

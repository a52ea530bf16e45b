import pyarrow
import pytest

from corpora import InputError, read_pairs


def labels(file, **options):
    return [pair.label for pair in read_pairs(file, **options).items]


def labelled(*values, header="text1,text2,label\n"):
    return header + "".join(f"A b.,C d.,{value}\n" for value in values)


def test_a_float32_score_at_the_threshold_reaches_it(write, parquet):
    scores = pyarrow.array([3.8, 3.79, 4.2], pyarrow.float32())
    assert labels(write(parquet([{"s1": "A.", "s2": "B.", "score": x} for x in scores])), threshold=3.8) == [1, 0, 1]
    assert labels(write(labelled(*scores.to_pylist())), threshold=3.8) == [1, 0, 1]


@pytest.mark.parametrize("threshold", [None, 4])
def test_withheld_labels_are_none(cases, threshold):
    corpus = read_pairs(cases / "withheld-labels-minus-one-float.csv", threshold=threshold)
    assert [pair.label for pair in corpus.items] == [None, None]
    assert "withheld" in corpus.notes[0]


def test_a_row_of_totals_does_not_make_scores_of_withheld_labels(write):
    assert labels(write(labelled(-1, -1) + "Total,,-2\n"), threshold=4) == [None, None]


def test_minus_one_among_grades_must_be_explained_but_a_cosine_need_not(write):
    assert labels(write(labelled(0.9, -1)), threshold=0.5) == [1, 0]
    file = write(labelled(4.5, -1, 2))
    with pytest.raises(InputError, match=r"line 3: -1 may be"):
        read_pairs(file, threshold=4)
    assert labels(file, threshold=4, label_map={-1: None}) == [1, None, 0]


@pytest.mark.parametrize(("threshold", "note"), [(4, "no pair is"), (0, "every pair is"), (0.5, None)])
def test_an_empty_class_is_noted(cases, threshold, note):
    notes = read_pairs(cases / "threshold-above-every-score.csv", threshold=threshold).notes
    assert [f"one class is empty: {note}" in one for one in notes] == ([True] if note else [])


def test_rows_may_differ_in_unused_columns(cases, write):
    file = cases / "stsbenchmark-extra-source-columns.tsv"
    pairs = read_pairs(file, columns=[6, 7], label_column=5, threshold=4).items
    assert [(pair.text2, pair.label) for pair in pairs] == [
        ("A dog runs.", 1),
        ("A girl is singing.", 0),
        ("Port shut by storm", 1),
    ]
    assert labels(write(labelled("1,sure", "0", header="text1,text2,label,remark\n"))) == [1, 0]
    with pytest.raises(InputError, match="line 2: expected 3 values"):
        read_pairs(write("1\tA b.\tC d.\n0\tE f.\n"), columns=[2, 3], label_column=1)


def test_label_names_are_mapped(cases, write):
    assert labels(cases / "mrpc-label-names.csv") == [1, 0]
    assert labels(cases / "mrpc-label-names.csv", label_map={"Equivalent": 1, "not_equivalent": 0}) == [1, 0]
    names = {"the same": 1, "not so": 0, "-": None}
    assert labels(write(labelled(*names, header="")), label_map=names) == [1, 0, None]
    assert labels(write(labelled("1.0", 2)), label_map={1: 0, 2: 1}) == [0, 1]


@pytest.mark.parametrize(
    ("content", "label_map", "message"),
    [
        (labelled(2, 1), {2: 1}, "line 3: the label '1' is not among"),
        (labelled("a"), {"a": 2}, "1, 0 or null"),
        (labelled("a"), {"a": 1, "A": 0}, "different labels"),
        (labelled("same", header="text1,text2,verdict\n"), {"same": 1}, "--label-column"),
    ],
)
def test_a_label_map_that_does_not_fit_is_refused(write, content, label_map, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write(content), label_map=label_map)


def test_a_short_row_is_refused_where_another_column_could_pass_for_a_text(write):
    with pytest.raises(InputError, match="line 3: expected 4 values"):
        read_pairs(write("label,text1,text2,source\n1,We met.,We ate.,news\n0,It fell.,news\n"))

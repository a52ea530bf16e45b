import pytest

from corpora import InputError, Pair, read_pairs

PAIRS = (Pair("1", "El niño come.", "Come el niño.", 1), Pair("2", "Llueve hoy.", "Hace sol.", 0))
ROWS = "El niño come.,Come el niño.,1\nLlueve hoy.,Hace sol.,0\n"


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        "Mis pares\n\n" + ROWS,
        "text1,text2,label\n" + ROWS,
        "SENTENCE_A,SENTENCE_B,Is_Paraphrase\n" + ROWS,
        "Oración 1,Oración 2,Etiqueta\n" + ROWS,
        "Mis pares,,\nFecha,hoy,\n,,\ntext1,text2,label\n" + ROWS,
        "text1, text2, label\n" + ROWS.replace(",", ", "),
        "1,El niño come.,Come el niño.,1\n2,Llueve hoy.,Hace sol.,0\n",
        "1,70,71,El niño come.,Come el niño.\n0,72,73,Llueve hoy.,Hace sol.\n",
        "Quality,#2 String,#1 String\n1,Come el niño.,El niño come.\n0,Hace sol.,Llueve hoy.\n",
    ],
)
def test_columns_are_found_by_name_or_by_content(write, content, delimiter):
    assert read_pairs(write(content.replace(",", delimiter))).items == PAIRS


@pytest.mark.parametrize("spelling", ["P/NP", "TRUE/false", "yes/No", "Sí/no", "si/NO", "1.0/0.0"])
def test_labels_in_their_usual_spellings(write, spelling):
    positive, negative = spelling.split("/")
    assert read_pairs(write(ROWS.replace("1", "+").replace("0", negative).replace("+", positive))).items == PAIRS


@pytest.mark.parametrize(
    "content",
    [
        "id,text1,text2\n8,A cat.,A dog.\n",
        "id,text1,text2,label\n8,A cat.,A dog.,\n",
        "8\tA cat.\tA dog.\n",
        '{"id": 8, "text1": "A cat.", "text2": "A dog.", "label": null}',
        '{"id": 8.0, "text1": "A cat.", "text2": "A dog.", "label": NaN}',
    ],
)
def test_no_label_gives_none(write, content):
    assert read_pairs(write(content)).items == (Pair("8", "A cat.", "A dog.", None),)


def test_placeholders_are_text(write):
    pairs = read_pairs(write("NA\tnull\t0\nNS\tNaN\t1\nA cat.\tNone\t0\n")).items
    assert [(pair.text1, pair.text2) for pair in pairs] == [("NA", "null"), ("NS", "NaN"), ("A cat.", "None")]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_bare_quotes_stay_and_lose_no_row(write, delimiter):
    texts = [('"We won', "They won."), ('We lost"', "They lost."), ('"All of it."', 'A 5" disk.')]
    pairs = read_pairs(write("".join(delimiter.join([*two, "1\n"]) for two in texts))).items
    assert [(pair.text1, pair.text2) for pair in pairs] == texts


def test_what_is_left_out_is_counted(write):
    corpus = read_pairs(write("Pairs\ntext1,text2\nA b.,C d.\n,\nE f.,\ntext1,text2\nG h.,I j.\n"))
    assert [pair.id for pair in corpus.items] == ["1", "3"]
    assert corpus.skipped == {"title": 1, "blank row": 1, "empty text": 1, "repeated header": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text1,text2,label\n"A\nb.",C d.,1\n\nE f.,G h.,maybe\n', "my data, line 5: unknown label 'maybe'"),
        (ROWS + "A b.,C d.,2\n", "line 3: unknown label '2'"),
        ("A b.\tC d.\tentailment\nE f.\tG h.\tneutral\n", "line 1: unknown label 'entailment'"),
        ("A b.\tC d.\t1.0\nE f.\tG h.\t3.8\n", "line 2: '3.8' is a graded score.*threshold"),
        ("4,2;A b.;C d.\n0,5;E f.;G h.\n", "threshold"),
        ("text1,text2,score\nA b.,C d.,5\nE f.,G h.,3\n", "threshold"),
        ("text1,text2,verdict\n" + ROWS, "'verdict'.* looks like labels"),
        ("text1,text2,label,Label\nA b.,C d.,1,0\n", "more than one column"),
        ("A b.,C d.,1,0\nE f.,G h.,0,0\n", "cannot tell which of columns 3 and 4"),
        ("left,right\nA b.,C d.\n", "'left', 'right'.* is a header or data"),
        ("text1,text2,label\nA b.,C d.\n", "line 2: expected 3 values"),
        (ROWS + "A, b.,C d.,1\n", "line 3: expected 3 values"),
        ('text1,text2\n"A, b.",C d.\nE f.,"G h\n', "line 3: the quotes .* are broken"),
        ('text1,text2\n"A, b.",C d.\n"E f.,G h.\nI j.",K l.\n', "line 3: .*swallows the next row"),
        ('{"text1": "A.", "text2": "B."}\n{"text1": "C."}\n', "line 2: the second text is missing"),
        ("sentence1,sentence2,sentence3\nA b.,C d.,E f.\n", "documents, not pairs"),
        ("A b. <eos> C d.\n", "documents"),
        ("A b.\tC d.\tE f.\n", "this file has 3"),
    ],
)
def test_broken_and_ambiguous_files_are_refused_with_the_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write(content))


def test_an_error_in_parquet_names_the_row(write, parquet):
    records = [{"text1": "A.", "text2": "B.", "label": label} for label in (1, -1)]
    with pytest.raises(InputError, match="row 2: unknown label '-1'"):
        read_pairs(write(parquet(records)))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (
            "the source text,my own rewrite,verdict\n" + ROWS,
            {"columns": ["The source text", 2], "label_column": "verdict"},
        ),
        ("original,paraphrase,label\n" + ROWS, {"columns": ["original", "paraphrase"]}),
        (ROWS.replace("\n", ",0\n"), {"label_column": 3}),
        (ROWS.replace(",1", ",4").replace(",0", ",3.9"), {"threshold": 4}),
        ("text1,text2,sim\n" + ROWS, {"threshold": 0.5, "label_column": "sim"}),
    ],
)
def test_options_settle_what_is_in_doubt(write, content, options):
    assert read_pairs(write(content), **options).items == PAIRS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["text1", "other"]}, "no column 'other'. Its columns are 'text1', 'text2', 'sim'"),
        ({"columns": ["text1"]}, "2 columns"),
        ({"threshold": 3}, "--label-column"),
    ],
)
def test_options_that_do_not_fit_are_refused(write, options, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write("text1,text2,sim\nA b.,C d.,3.5\n"), **options)


def test_a_split_whose_labels_are_all_minus_one_has_none(write, parquet):
    assert read_pairs(write(parquet([{"text1": "A.", "text2": "B.", "label": -1}]))).items[0].label is None


@pytest.mark.parametrize(
    "rows",
    [
        [("A man is running", "A man runs"), ("The tea is cold.", "The tea has gone cold.")],
        [("good morning", "hello there"), ("where is my order right now please", "track my order")],
        [("send a text", "text someone"), ("call mum", "ring my mother")],
    ],
)
def test_a_short_first_pair_is_no_header(write, rows):
    assert [(pair.text1, pair.text2) for pair in read_pairs(write("\n".join(map("\t".join, rows)))).items] == rows

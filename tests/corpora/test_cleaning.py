"""Markup, step numbers and notices go only where the text shows that they are there. The texts are model-written."""

import csv
import io

import pytest

from corpora import InputError, read_documents
from corpora.documents import read_as_given, read_sentences
from corpora.options import Options

TIDES = ("We measured the tides.", "They were high.", "We explain why.")
FISH = ("Divers counted fish.", "They saw ninety species.", "The reef is healthy.")
STEPS = ("Wash the rice.", "Boil it.", "Let it rest.")


def sentences(file):
    return [document.sentences for document in read_documents(file).items]


def table(*rows):
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue()


@pytest.mark.parametrize(
    "lines",
    [
        ["What does <br> do?", "What does <hr> do?", "How do I scale an <img> element?", "How do I scale an element?"],
        ["Why close <b> with </b>?", "Is <div></div> valid?"],
        ["Why is <b>bold</b> not bold?", "What does <div> do?", "What does <p> do?"],
        ["<div>是什么意思？", "如何使用<p>标签？"],
    ],
)
def test_a_tag_that_a_text_names_stays(write, records, lines):
    assert [one.sentences[0] for one in read_sentences(write("\n".join(lines)), Options()).items] == lines
    assert sentences(records(*lines)) == [(line,) for line in lines]


def test_a_marked_up_file_loses_its_markup_but_no_tag_that_it_names(records):
    file = records("<ol><li>Wash it</li><li>Boil it</li></ol>", "<p>The <div> tag is <i>old</i>.</p>")
    assert sentences(file) == [("Wash it", "Boil it"), ("The <div> tag is old.",)]


@pytest.mark.parametrize(
    "form",
    [
        "---\ntitle: Rice, plain\ntags: [a,b]\n---\n\nWash the rice. Boil it.\n\n## Then\n\nLet it **rest**.",
        "# Rice\n\nWash the [rice](rice.md).\n\n```py\nx = 1\n```\n\nBoil it. Let it rest.",
        "# Rice\nWash the rice. Boil it. Let it rest.",
        "Rice\n====\n\n1. Wash the rice.\n2. Boil it.\n3. Let it rest.",
        "## Rice\n\nWash the rice.\n\n```\n\nBoil it. Let it rest.",
    ],
)
def test_markdowns_front_matter_headings_and_code_are_no_sentences(tmp_path, records, form):
    (folder := tmp_path / "notes").mkdir()
    (folder / "rice.md").write_text(form)
    assert sentences(folder) == sentences(records(form)) == [STEPS]


@pytest.mark.parametrize(
    "marks",
    [
        ("1. ", "2. ", "3. "),
        ("(1) ", "(2) ", "(3) "),
        ("Step 1: ", "Step 2: ", "Step 3: "),
        ("Paso 1 - ", "Paso 2 - ", "Paso 3 - "),
        ("Étape 1 : ", "Étape 2 : ", "Étape 3 : "),
        ("Шаг 1. ", "Шаг 2. ", "Шаг 3. "),
        ("Step 1 ", "Step 2 ", "Step 3 "),
        ("**Step 1:** ", "**Step 2:** ", "**Step 3:** "),
        ("1단계: ", "2단계: ", "3단계: "),
        ("第1步. ", "第2步. ", "第3步. "),
        ("#1 ", "#2 ", "#3 "),
        ("a) ", "b) ", "c) "),
        ("a. ", "b. ", "c. "),
        ("i) ", "ii) ", "iii) "),
        ("・", "・", "・"),
        ("१. ", "२. ", "३. "),
        ("一、", "二、", "三、"),
        ("1 ", "2 ", "3 "),
        ("- ", "- ", "- "),
        ("• ", "• ", "• "),
    ],
)
def test_step_numbers_and_bullets_are_cut_in_every_format(write, records, marks):
    steps = [mark + step for mark, step in zip(marks, STEPS, strict=True)]
    assert sentences(records("\n".join(steps))) == [STEPS]
    assert sentences(records({"sentences": steps[::-1]})) == [STEPS[::-1]]
    for content in ("\n".join(steps), " <eos> ".join(steps), table(["sentence1", "sentence2", "sentence3"], steps)):
        corpus = read_documents(write(content))
        assert (corpus.items[0].sentences, corpus.skipped) == (STEPS, {"sentence label": 3})


@pytest.mark.parametrize(
    "text",
    ["1. Wash it\n2. Boil it", "- Wash it\n- Boil it", "• Wash it • Boil it", "Step 1\nWash it\nStep 2\nBoil it"],
)
def test_steps_divide_sentences_that_have_no_stops(records, text):
    assert sentences(records(text)) == [("Wash it", "Boil it")]


@pytest.mark.parametrize(
    "document",
    [
        ("2 eggs are enough.", "1 egg is not."),
        ("We claim two things.", "(1) Tides rise.", "(2) Tides fall."),
        ("1990 was dry.", "1991 was wet.", "1992 was dry."),
        ("1.5 litres are enough.", "2.5 litres are not."),
        ("Am 1. Mai kam er.", "Am 2. Mai ging er."),
        ("Der 1. Preis ging an Anna.", "Der 2. Preis ging an Ben."),
        ("Speaker 1: Hello.", "Speaker 2: Good day.", "Speaker 1: Goodbye."),
    ],
)
def test_numbers_that_belong_to_the_prose_stay(records, document):
    assert sentences(records({"sentences": document})) == [document]


@pytest.mark.parametrize("mark", ["{}.", "{})", "•", "\uf0b7"])
def test_a_list_from_word_is_no_table_for_its_tabs(write, mark):
    assert sentences(write("".join(f"{mark.format(at)}\t{step}\n" for at, step in enumerate(STEPS, 1)))) == [STEPS]


def test_a_markdown_table_is_no_sentences(write, records):
    markdown = "| id | text |\n|---|---|\n| 1 | We met. We ate. |\n"
    assert sentences(records(f"{' '.join(STEPS)}\n\n{markdown}")) == [STEPS]
    with pytest.raises(InputError, match="Markdown's headings, tables"):
        read_documents(write(markdown))


def test_steps_keep_their_places_as_given(records):
    (document,) = read_as_given(records({"sentences": ["2. Boil it.", "", "1. Wash it."]}), Options()).items
    assert document.sentences == ("Boil it.", "", "Wash it.")


def test_copyright_notices_are_removed_and_counted(cases):
    corpus = read_documents(cases / "scopus-copyright-tail.csv")
    assert [one.sentences for one in corpus.items] == [TIDES, FISH[:2]]
    assert corpus.skipped == {"copyright notice": 2}


@pytest.mark.parametrize(
    "form",
    [
        "{} (C) 2020 Example B.V. All rights reserved.",
        "{}© 2020, The Author(s), under exclusive licence to Example Nature B.V.",
        "{} Copyright © 2020 J. Doe & Sons, Ltd.",
        "{} Crown Copyright (c) 2020 Published by Example Ltd. This is an open access article under a CC BY license.",
        "{} Published by Example Inc.",
        "{} This article is protected by copyright. All rights reserved.",
        "{} (PsycINFO Database Record (c) 2016 APA, all rights reserved)",
        "{} Copyright 2020 by the authors.",
        "{} Copyright (c) by the paper's authors.",
        "{} © Author(s) (or their employer(s)) 2020. Re-use permitted under CC BY. Published by Example.",
        "© 2020 Example Press. All rights reserved. {}",
    ],
)
def test_a_notice_goes_however_it_is_worded(write, form):
    assert sentences(write(table(["id", "abstract"], [1, form.format(" ".join(TIDES))]))) == [TIDES]


@pytest.mark.parametrize(
    "last",
    ["Copyright law is old.", "Published by Example in 1990, it sold well.", "(c) 2019 was dry.", "The © sign is new."],
)
def test_a_sentence_about_copyright_stays(write, last):
    assert sentences(write(table(["id", "abstract"], [1, f"{TIDES[0]} {last}"]))) == [(TIDES[0], last)]


@pytest.mark.parametrize(
    "last",
    [
        "Copyright 2019 Directive is the subject of our study.",
        "The page bore the mark © 1998 Acme and nothing else.",
        "We use Praat (v6) © Boersma to measure the pitch.",
        "(c) 2019, when the drought came, was the worst year.",
        "Copyright (C) and patents (P) differ in scope.",
    ],
)
def test_a_sentence_that_goes_on_after_a_sign_of_copyright_stays_whole(write, last):
    assert sentences(write(f"{TIDES[0]} <eos> {last}\n")) == [(TIDES[0], last)]


@pytest.mark.parametrize("text", ["我们测量了潮汐。", "Мы измерили приливы."])
def test_text_in_another_script_is_no_part_of_a_notice(write, text):
    document = (f"© 2020 Example Ltd {text}", text)
    assert sentences(write(" <eos> ".join(document))) == [document]

"""What reference managers, literature databases and sentence-labelling data sets write."""

import csv
import io

import pytest

from corpora import InputError, read_documents, read_pairs

TIDES = ("We measured the tides.", "They were high.", "We explain why.")
FISH = ("Divers counted fish.", "They saw ninety species.", "The reef is healthy.")
FIRST, REST = "We measured the", "tides. They were high. We explain why."


def sentences(file, **options):
    return [document.sentences for document in read_documents(file, **options).items]


def table(*rows):
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue()


@pytest.mark.parametrize("name", ["export-ris-read-as-prose.ris", "export-bibtex-read-as-prose.bib"])
def test_an_export_gives_its_abstracts(cases, name):
    assert sentences(cases / name) == [TIDES, FISH]


@pytest.mark.parametrize(
    "record",
    [
        f"Provider: A Press\n\nTY  - JOUR\nID  - 7\nN2  - {FIRST}\n{REST}\nKW  - sea\nsalt\nER  -\n",
        f"TY\xa0- JOUR\nID - 7\nAB – {FIRST}\nAB - {REST}\nER -\n",
        f"PMID- 7\nTI  - Tides near\n      the cape\nAB  - {FIRST}\n      {REST}\nFAU - Rowe, Ann\n\n",
        f"FN Web of Science\nVR 1.0\nPT J\nAU Rowe, A\n   Tam, B\nAB {FIRST}\n   {REST}\nUT 7\nER\n\nEF\n",
        f'% Mine\n@ARTICLE{{7,\n Abstract = "{FIRST}\n {REST}",\n note = {{a}}, note = {{b}}}}\n',
    ],
)
def test_wrapped_abstracts_and_joined_exports_are_read_whole(write, record):
    assert [(one.id, one.sentences) for one in read_documents(write(record * 2)).items] == [("7", TIDES)] * 2


def test_latex_becomes_text_and_loses_nothing(write):
    abstract = r"{G}\"{o}del won 5\% or 6% \& ~3 more. \emph{Our} \method is {\textless} 2 in $x^2$ at R&D."
    assert sentences(write(f"@misc{{a, abstract = {{{abstract}}}}}")) == [
        ("Gödel won 5% or 6% & ~3 more.", r"Our \method is < 2 in $x^2$ at R&D.")
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("TY  - JOUR\nAB  - A b.\nER  -\n\nTY  - JOUR\nAB  - C d.\n", "line 5: .*no closing ER"),
        ("TY  - JOUR\nTI  - Tides\nER  -\n", "has an abstract"),
        ("@misc{a, abstract={A b.}}\n@misc{b, abstract={C d.\n", "line 2: .*broken"),
        pytest.param("@misc{a, abstract=" + "{" * 2000 + "}" * 2001, "nested", id="deep BibTeX"),
        ("%0 Journal Article\n%T Tides\n%X A b. C d.\n", "export of EndNote"),
        ("RT Journal Article\nT1 Tides\nAB A b. C d.\n", "export of RefWorks"),
        ("<1>\nUI  - 7\nAB  - A b. C d.\n", "export of Ovid"),
        ("1. Sea. 2020;1:2.\n\nTides.\n\nA b. C d.\n\nPMID: 7 [Indexed for MEDLINE]\n", "export of PubMed"),
        ("Title: Tides\nAuthor: Rowe, A.\nAbstract: A b. C d.\n", "export of a reference manager"),
        ("id,year\n1,2020\n2,2021\n", "no sentences found.*'id', 'year'"),
        ("code,when\n1,2020-01-02 10:00\n2,2021-01-02 11:00\n", "no sentences found.*'code', 'when'"),
        ("Title,Year,Abstract\n", "empty but for its header"),
        ("1,2020\n2,2021\n", "no text"),
        ("Paper Name,Long Form\nThe tides,We measured tides. They were high.\n", "'Paper Name', 'Long Form'"),
        ("METHODS\tWe met.\nRESULTS\tWe ate.\n", "column 1 holds single words"),
        ("###1\nMETHODS\tWe met.\nWe ate.\n", "line 3: expected a label"),
    ],
)
def test_what_cannot_be_read_is_named_and_never_prose(write, content, message):
    with pytest.raises(InputError, match=message):
        read_documents(write(content))


def test_a_table_whose_cells_hold_tagged_text_is_a_table(write):
    note = "See\n@misc{a,\nTitle: A\nAuthor: B\nAbstract: C\nPMID: 7\n"
    assert sentences(write(table(["note", "abstract"], [note, " ".join(TIDES)]))) == [TIDES]


def test_xml_read_as_pairs_is_told_that_it_holds_none(cases):
    with pytest.raises(InputError, match="XML, from which no pairs are read"):
        read_pairs(cases / "assin-pairs.xml")
    with pytest.raises(InputError, match="no <abstract>"):
        read_documents(cases / "assin-pairs.xml")


def test_a_header_of_names_with_spaces_is_no_document(cases):
    assert sentences(cases / "header-read-as-a-document.csv") == [TIDES, FISH[:2]]
    assert sentences(cases / "header-of-spaced-names-missed.csv") == [TIDES[:2], FISH[:2]]


def test_a_sentence_a_row_is_gathered_without_its_label(cases):
    corpus = read_documents(cases / "pubmed-rct-label-tab-sentence.txt")
    assert [(one.id, len(one.sentences)) for one in corpus.items] == [("1001", 3), ("1002", 3)]
    assert corpus.items[0].sentences[0] == "Reefs are dying ."
    assert sentences(cases / "sentence-rows-line-number.csv") == [TIDES[:2], (FISH[0], "They saw many.")]


@pytest.mark.parametrize(
    "content",
    [
        "AIM\tWe met.\nRESULTS\tWe ate.\n\nAIM\tIt fell.\nRESULTS\tIt broke.\n",
        "1\tWe met.\n2\tWe ate.\n\n1\tIt fell.\n2\tIt broke.\n",
        "1. We met.\n2. We ate.\n\n1. It fell.\n2. It broke.\n",
        "doc_id,text,role\na,We met.,AIM\na,We ate.,END\nb,It fell.,AIM\nb,It broke.,END\n",
    ],
)
def test_labels_and_line_numbers_are_no_part_of_a_sentence(write, content):
    assert sentences(write(content)) == [("We met.", "We ate."), ("It fell.", "It broke.")]


@pytest.mark.parametrize(
    "content",
    [
        "### data\nid\ttext\n1\t{0}\n2\t{1}\n",
        "#######\n\n1\t{0}\n2\t{1}\n",
        "Title: Tides\nAuthor: Ann Rowe\nDate: 2020\nid,text\n1,{0}\n2,{1}\n",
        "A1\t{0}\nT1\t{1}\nB1\t{0}\nB2\t{1}\n",
        "1\t{0}\n2\t{1}\n\n10\t{0}\n11\t{1}\n",
    ],
)
def test_a_table_of_documents_is_neither_labelled_lines_nor_an_export(write, content):
    read = sentences(write(content.format(" ".join(TIDES), " ".join(FISH))))
    assert read == [TIDES, FISH] * (content.count("{0}"))


@pytest.mark.parametrize(
    "lines",
    [
        ("T1 images were acquired.", "MRI scans were read.", "N2 amplitude was larger."),
        ("RT Great news today.", "RT Sad news today."),
        ("@ann (again, sorry) we met.", "@bob we ate."),
    ],
)
def test_sentences_that_start_like_tags_are_sentences(write, lines):
    assert sentences(write("\n".join(lines))) == [lines]


def test_a_wrapped_line_of_ris_may_start_like_a_tag(write):
    record = "TY  - JOUR\nAB  - We study\nCO2 - a gas. It is\nUV- and heat-stable.\nDOI  - 10.1/2\nER  -\n"
    assert sentences(write(record)) == [("We study CO2 - a gas.", "It is UV- and heat-stable.")]


def test_prices_and_addresses_in_bibtex_stay_as_written(write):
    abstract = "It costs $5, or 10% more than $4 at a.org/~ann today."
    assert sentences(write(f"@misc{{a, abstract = {{{abstract}}}}}")) == [(abstract,)]

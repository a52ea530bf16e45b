import json

import pytest

from corpora import Document, InputError, read_documents

STORIES = (
    Document("1", ("Ana woke late.", "She ran, shoes in hand.", "The bus had gone.")),
    Document("2", ("It snowed.", 'Tom said "stay in".', "We did.")),
)
EOS = (
    "Ana woke late. <eos> She ran, shoes in hand. <eos> The bus had gone.\n"
    'It snowed. <eos> Tom said "stay in". <eos> We did.\n'
)
TABS = EOS.replace(" <eos> ", "\t")
CSV = 'Ana woke late.,"She ran, shoes in hand.",The bus had gone.\nIt snowed.,"Tom said ""stay in"".",We did.\n'


@pytest.mark.parametrize(
    ("content", "form"),
    [
        (EOS, "eos"),
        (EOS.replace("\n", " <eos>\r\n"), "eos"),
        ("Stories\n\n" + EOS, "eos"),
        (TABS, "tsv"),
        (TABS.replace("\n", "\t\t\n"), "tsv"),
        ("# Exported today.\n" + TABS, "tsv"),
        ("Sentence 1\tSentence 2\tSentence 3\n" + TABS, "tsv"),
        (CSV, "csv"),
        ("Stories, part one\n\nsentence1,sentence2,sentence3\n" + CSV, "csv"),
    ],
)
def test_each_text_form_gives_the_same_documents(write, content, form):
    corpus = read_documents(write(content))
    assert (corpus.items, corpus.form) == (STORIES, form)


@pytest.mark.parametrize(
    "line",
    [
        '"He said ""go"". <eos> We went. <eos> ""It was ""far""."',
        '"He said ""go""." <eos> We went. <eos> "It was ""far"". "',
        '"He said ""go"". <eos> We went. <eos> It was ""far""."',
    ],
)
def test_csv_quoting_in_eos_lines_leaves_no_trace(write, line):
    assert read_documents(write(line)).items[0].sentences == ('He said "go".', "We went.", 'It was "far".')


@pytest.mark.parametrize("joint", [" <eos> ", "\t"])
def test_bare_quotes_stay_and_merge_nothing(write, joint):
    documents = [('"Wait.', 'Come back."', "She left."), ("It rained.", '"Oh no'), ('Not again."', '"Yes," he said.')]
    corpus = read_documents(write("\n".join(map(joint.join, documents))))
    assert [document.sentences for document in corpus.items] == documents


def test_a_bracket_at_the_start_is_not_json(write):
    assert read_documents(write("[female] sang. <eos> [male] left [sic]")).form == "eos"


def test_one_sentence_documents_and_duplicates_are_kept(write):
    corpus = read_documents(write("Alone here.\nOne here.\tTwo here.\nOne here.\tTwo here.\n"))
    assert [len(document.sentences) for document in corpus.items] == [1, 2, 2]


def test_what_is_left_out_is_counted_and_only_records_take_a_number(write):
    corpus = read_documents(write('["One.", " ", "Two."]\n\n[]\n["Three."]\n'))
    assert corpus.items == (Document("1", ("One.", "Two.")), Document("3", ("Three.",)))
    assert corpus.skipped == {"blank row": 1, "empty document": 1, "empty sentence": 1}


@pytest.mark.parametrize(
    "content",
    [
        '{"id": 70, "sentences": ["We met.", "We ate.", "We left."]}',
        '{"Doc_ID": "70", "text": "ignored", "Sents": ["We met.", "We ate.", "We left."]}',
        '{"id": "70", "orig_sents": ["2", "0", "1"], "shuf_sents": ["We ate.", "We left.", "We met."]}',
        "storyid,storytitle,sentence3,sentence1,sentence2\n70,Lunch,We left.,We met.,We ate.",
        "70\tWe met.\tWe ate.\tWe left.",
        "70\tWe met. We ate. We left.",
        "id,sentences\n70,['We met.' 'We ate.' 'We left.']",
        "id,doc_id,sent_idx,text\n1,70,2,We left.\n2,70,0,We met.\n3,70,1,We ate.",
        "id,text\n70,<jats:title>Abstract</jats:title><jats:p>\u200bWe met. We ate. We left.</jats:p>",
        '<c><doc id="70"><title>Lunch</title><p>We <s>met</s>. We ate.</p><p>We left.</p></doc></c>',
        '{"id": 70, "orig_sents": [0, 1, 2], "shuf_sents": ["We met.", "We ate.", "We left."], "names": [["We"]]}',
        "id,Title,Abstract\n70,On lunch,  We met.<br/>We ate. <b>We</b> left.",
        "id,text\n70,We met. <eos> We ate. <eos> We left.",
        "id,sentences\n70,\"['We met.', 'We ate.', 'We left.']\"",
        "doc_id,position,sentence\n70,10,We left.\n70,1,We met.\n70,2,We ate.",
        '{"id": 70, "sentences": ["<p>We met.", "We ate.", "We left.</p>"]}',
        '{"id": 70, "sentences": [" <p>We met.", "\ufeff<p>We ate.", "\u200b <p>We left."]}',
        '{\n "id": 70,\n "text": "We met. We ate. We left."\n}',
        '{"version": 1, "data": [{"id": 70, "text": "We met. We ate. We left."}]}',
        '{"id": {"0": 70}, "text": {"0": "We met. We ate. We left."}}',
        '<c><paper id="70"><title>A</title><abstract>We <i>met</i>. We ate. We left.</abstract></paper></c>',
        '<c><doc id="70"><s>We met.</s><s>We ate.</s><s>We left.</s></doc></c>',
        "InputStoryid,InputSentence1,InputSentence2,InputSentence3,InputSentence4,RandomFifthSentenceQuiz1,"
        "RandomFifthSentenceQuiz2,AnswerRightEnding\n70,We met.,We ate.,,,We flew.,We left.,2",
        "AwardNumber,Abstract\n70,Proposal: DMS-9912345<br/>PI: A. Ruiz<br/><br/>We met. We ate. We left. ***",
        json.dumps(
            {
                "albums": [],
                "annotations": [
                    [{"story_id": "70", "worker_arranged_photo_order": place, "original_text": text, "text": "x"}]
                    for place, text in ((2, "We left."), (0, "We met."), (1, "We ate."))
                ],
            }
        ),
    ],
)
def test_ids_and_sentences_are_found(write, content):
    assert read_documents(write(content)).items == (Document("70", ("We met.", "We ate.", "We left.")),)


def test_sentence_columns_sort_by_number(write):
    names = sorted(f"sentence{number}" for number in range(1, 13))
    corpus = read_documents(write(",".join(names) + "\n" + ",".join(f"Item {name[8:]}." for name in names)))
    assert corpus.items[0].sentences == tuple(f"Item {number}." for number in range(1, 13))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text1,text2\nA cat sat.,A cat rested.\n", "pairs, not of documents"),
        ("A cat sat.\tA cat rested.\t1\n", "line 1: column 3 holds labels"),
        ("P\tA cat sat.\tA cat rested.\n", "line 1: column 1 holds labels"),
        ("left\tright\nA cat sat.\tA cat rested.\n", "'left', 'right'.* is a header or data"),
        ("id,Text,Abstract\n1,On cats.,Cats sit. Cats rest.\n", "more than one could hold the text.*--column"),
        ("doc_id,position,sentence\na,1,Cats sit.\na,1,Cats rest.\n", "line 3: .*second sentence at position 1"),
        ("One. Two.\nThree.\nFour. Five.\nSix.\n", "--layout"),
        ('{"id": 1, "text": "A b."}\n{"id": 2}\n', "line 2: the text is missing"),
        ("1\tCats sit. <eos> Cats rest.\n", "line 1: .*tabs and <eos>"),
        ("sentence1,sentence2,sentence4\nA b.,C d.,E f.\n", "gap"),
        ("sentence1,sentence2,sentence3\nA b.,C, d.,E f.\n", "line 2: found 4 values"),
        ('{"sentences": ["A."]}\n{"sentences": "B. C."}\n', "line 2: 'sentences' must be a list"),
        ('{"sentences": ["A."]}\n{"id": 2}\n', "line 2: 'sentences' is missing"),
        ('["A cat sat.", "A cat rested.", 1]\n', "line 1: expected text, found 1"),
        ('{"orig_sents": ["0", "0"], "shuf_sents": ["A.", "B."]}', "line 1: 'orig_sents'"),
        ("We met. We ate.\nIt fell. It broke.\n\nHe hid. He won.\n", "--layout"),
        ('id,text\n1,"We met. We ate."\n2,"It fell. It', "line 3: the quotes"),
        ("[]\n", "every record is empty"),
    ],
)
def test_what_is_not_documents_is_refused_with_the_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        read_documents(write(content))


@pytest.mark.parametrize("header", ["review,sentiment", "arvostelu,sävy"])
def test_single_words_above_long_texts_are_their_header(write, header):
    review = ("The film starts slowly and never finds its pace.", "I left well before the end of it.")
    assert [one.sentences for one in read_documents(write(f"{header}\n{' '.join(review)},bad\n")).items] == [review]


@pytest.mark.parametrize(
    "sentences",
    [
        ("El aumento debe quedar por debajo de 2º C.", "Muchos científicos creen que es posible."),
        ("El rey murió en la isla en el 44 a. C.", "Su hijo reinó después de la guerra."),
    ],
)
def test_a_spanish_sentence_may_end_in_a_letter(records, sentences):
    assert read_documents(records(" ".join(sentences))).items[0].sentences == sentences

import random
import textwrap

import pytest

from corpora import read_documents
from corpora.documents import read_sentences
from corpora.options import Options

ENGLISH = (
    "Lee et al. (2019) found a gain, e.g. in Fig. 3.",
    "It rose by 3.14 points, i.e. twice as much.",
    "Dr. Ruiz asked why, and nobody knew.",
    "Is x < y and y > z for the token <unk>?",
    "We think so!",
)
SPANISH = (
    "El Sr. Pérez llegó a EE. UU. en 1999.",
    "¿Vino la Dra. Gil?",
    "Costó 3,5 euros, p. ej. en la plaza.",
    "Según Gil et al. (2020), el precio de la fruta subió.",
    "¡Qué caro es todo!",
)
LAYOUTS = {
    "a paragraph a line": lambda texts: "\n\n".join(map(" ".join, texts)),
    "wrapped": lambda texts: "\n\n".join(textwrap.fill(" ".join(text), 47) for text in texts),
    "a line a document": lambda texts: "\n".join(map(" ".join, texts)),
    "a sentence a line": lambda texts: "\n\n\n".join("\n".join(text) for text in texts),
    "indented, under a title": lambda texts: "My texts\n\n" + "\n\n".join("\t" + "  ".join(text) for text in texts),
    "markup": lambda texts: "\n\n".join(f'<p class="a">{"<br/>".join(text)}</p>' for text in texts),
    "one column": lambda texts: "Text\n" + "\n".join(f'"{" ".join(text)}"' for text in texts),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sentences", [ENGLISH, SPANISH], ids=["en", "es"])
def test_random_documents_survive_every_layout(write, layout, sentences):
    chance = random.Random(layout)
    for _ in range(10):
        texts = [tuple(chance.sample(sentences, chance.randint(3, 5))) for _ in range(chance.randint(2, 4))]
        content = LAYOUTS[layout](texts)
        assert [document.sentences for document in read_documents(write(content)).items] == texts, content


def test_lines_with_no_blank_line_are_one_document_unless_the_layout_says_otherwise(write):
    file = write("Mix the flour\nAdd two eggs\nBake it\n")
    assert [item.sentences for item in read_documents(file).items] == [("Mix the flour", "Add two eggs", "Bake it")]
    assert len(read_documents(file, layout="lines").items) == 3


def test_entities_are_decoded_and_another_language_can_be_named(write):
    file = write("id,text\n1,Er kam z. B. am 3. Mai &amp; ging. Sie blieb.")
    assert read_documents(file, language="de").items[0].sentences == ("Er kam z. B. am 3. Mai & ging.", "Sie blieb.")


@pytest.mark.parametrize(
    ("content", "documents"),
    [
        ("We study f(x,y) here. It is &quot;smooth&quot;.", [("We study f(x,y) here.", 'It is "smooth".')]),
        ("let <a> be so . <eos> if a<b>c and <p> , stop .", [("let <a> be so .", "if a<b>c and <p> , stop .")]),
        ("See Eq. 2 for this. It holds.", [("See Eq. 2 for this.", "It holds.")]),
        ("We had fun\nWe left\n\nAnn ate.\nShe left.", [("We had fun", "We left"), ("Ann ate.", "She left.")]),
        ('["Tom ran. He fell.", "Ann ate. She left."]', [("Tom ran.", "He fell."), ("Ann ate.", "She left.")]),
        (
            'summary\n"Yes, we met. We ate."\nIt fell. It broke.',
            [("Yes, we met.", "We ate."), ("It fell.", "It broke.")],
        ),
        ("0,1,2" + "\nWe met.,We ate.,We left." * 2, [("We met.", "We ate.", "We left.")] * 2),
    ],
)
def test_what_resembles_another_form_is_read_as_meant(write, content, documents):
    assert [document.sentences for document in read_documents(write(content)).items] == documents


SCRIPTS = {
    "hi": ("सीता स्कूल गई।", "उसने पाठ पढ़ा।", "क्या वह घर लौटी?"),
    "ur": ("وہ بازار گئی۔", "اس نے آم خریدے۔", "کیا وہ گھر آئی؟"),
    "am": ("ዝናብ ጣለ።", "ልጆች ወጡ።", "ነገ እሄዳለሁ።"),
    "hy": ("Անձրևը կտրվեց։", "Նա եկավ։", "Նա գնաց։"),
    "ko": ("비가 그쳤다.", "아이들이 나왔다.", "밥을 먹었다."),
    "zh": ("小王去了学校,很早。", "他读了一本书。", "天居然黑了！"),
    "ja": ("雨がやんだ。", "子どもが出てきた。", "誰が遊ぶの？"),
}


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize(("between", "within"), [("\n", None), ("\n\n", None), ("\n\n", "\n")])
def test_layouts_are_told_alike_in_every_script(write, script, between, within):
    texts = [SCRIPTS[script], SCRIPTS[script][::-1], SCRIPTS[script][:2]]
    joint = within or ("" if script in ("zh", "ja") else " ")
    corpus = read_documents(write(between.join(map(joint.join, texts))))
    assert ([document.sentences for document in corpus.items], corpus.skipped) == (texts, {})


@pytest.mark.parametrize(
    ("content", "counts"),
    [
        ("Good tea. Slow post\nBad cup. It broke.\nFine pot. I like it", [2, 2, 2]),
        ("Good tea. Slow post\n\nBad cup. It broke.\n\nFine pot. I like it.", [2, 2, 2]),
        ("茶很好。快递慢\n杯子坏了。我已经把它退回去了，再也不买了。\n壶不错。喜欢", [2, 2, 2]),
        ("我的故事\n\n雨停了。我们出门了。\n\n天黑了。", [2, 1]),
        (
            "爷爷在院子里种了许多黄瓜，每天都去给它\n们浇水。\n\n雨停了以后，我们一起去了河边的那个公\n园。天黑了。",
            [1, 2],
        ),
    ],
)
def test_a_missing_stop_alone_makes_no_title_and_no_wrapped_line(write, content, counts):
    assert [len(document.sentences) for document in read_documents(write(content)).items] == counts


@pytest.mark.parametrize(
    "lines",
    [
        ["hello", "how do I reset my password", "where is my order"],
        ["Good question", "How are you?", "I am fine."],
        ["კატა", "The tea is cold.", "I lost my hat."],
        ["这个问题怎么解决", "请问怎么修改登录密码", "我的快递什么时候能到"],
    ],
)
def test_a_short_first_line_that_is_no_columns_name_is_data(write, lines):
    corpus = read_sentences(write("\n".join(lines)), Options())
    assert [one.sentences[0] for one in corpus.items] == lines

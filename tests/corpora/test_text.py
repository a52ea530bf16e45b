import random
import re

import pytest

from corpora import read_documents
from corpora.text import split_sentences

SENTENCES = (
    "(1) We propose a parser.",
    "(2) Methods: Divers made forty trips.",
    "Three things count: (a) Cost, (b) Speed, and (c) Trust.",
    "We kept trials with p < 0.05 in adults.",
    "The rest weighed > 10 kg.",
    'He bought a 24" screen.',
    "I grew up in the '80s.",
    "It was my parents' pride.",
    "Rowe et al. [12] proposed a parser.",
    "See ref. [4] for the proof.",
    "Cells were grown for 24 h.",
    "Growth needs vitamin D.",
    "Smoking harms the lungs.13,14",
    "We grew L. lactis subsp. cremoris in milk.",
    "This is joint work with D. Cohen and J. R. Brock.",
    "It holds (see Fig. 2. It is flat) for all.",
    'She said "Stop. Come back" and left.',
)


@pytest.mark.parametrize(
    "name", ["inline-list-swallows-rest", "less-than-sign-merges", "et-al-bracket-citation", "single-letter-end"]
)
def test_each_abstract_has_as_many_sentences_as_its_id_says(cases, name):
    documents = read_documents(cases / f"split-{name}.csv").items
    assert [len(one.sentences) for one in documents] == [int(re.search(r"\d+", one.id)[0]) for one in documents]


def test_scientific_sentences_keep_their_ends_in_any_company():
    chance = random.Random(0)
    for _ in range(500):
        sentences = chance.sample(SENTENCES, 5)
        assert split_sentences(" ".join(sentences), "en") == sentences


def test_a_letter_ends_a_sentence_before_a_word_that_is_no_surname():
    sentences = ["We study the action of G.", "They have order p.", "The rest is easy."]
    assert split_sentences(" ".join(sentences), "en") == sentences


@pytest.mark.parametrize("language", ["en", "es", "zh"])
def test_no_character_is_lost_or_added(language):
    chance = random.Random(language)
    pieces = [*"  ..?!\"'()[]<“”。;:\u200b", "We", " A", "(1)", " et al.", "ñ", "😀", "12", " go", "...", "¿"]
    for _ in range(1000):
        text = "It " + "".join(chance.choices(pieces, k=20))
        kept = "".join(split_sentences(text, language))
        assert re.sub("[ \u200b]", "", kept) == re.sub("[ \u200b]", "", text)


@pytest.mark.parametrize(
    "sentences",
    [
        ["The range is (0, 1].", "We use it.", "The other is [0, 1).", "We drop it.", "The last is (0, 2]."],
        ["In 1859 C. Darwin wrote it.", "It was cooled to 300 K.", "Nothing moved."],
        ["The ratio was 3: 1.", "The score was: 10.", "We left."],
        ["We do two things: 1. We parse; 2. We tag.", "We left."],
        ["It grew, etc.. , and fell.", "It may apply. ??"],
        ["See art.5 Directive 95 for that.", "We left."],
    ],
)
def test_intervals_years_ratios_and_stray_marks_move_no_end(sentences):
    assert split_sentences(" ".join(sentences), "en") == sentences


@pytest.mark.parametrize(
    "text",
    [
        "这座塔建于唐代。|1920年它倒了。|5年后人们重建了它。",
        "この寺は古い。|1920年に焼けた。|5年後に再建された。",
        "彼は「もう寝る。」と言った。|私は笑った。",
        "値は２．７２である．|次に誤差を求める．",
        "“这是假的。”他说。|她摇了摇头。",
        "他说：“走吧。”|我们就走了。",
        "雨停了!|我们出门吗?|好。",
        "Fuimos a ver el mar. |Le dije que no. |Ella se fue.",
        "Llegó al n.º 1 en su 4.ª semana. |Mide 88 km². y tiene dos ríos.",
        "Según Gil et al. (2020), sube, cf. Ruiz. |Véase la Fig. 3 de la pág. 12 del informe.",
        "—¿Quieres más sopa? —preguntó la abuela. |El niño sonrió.",
        "— Ты готов? — спросил он. |Она кивнула.",
        "Die Burg stammt aus dem 12. Jahrhundert. |Sie brannte nieder. |1890 baute man sie neu.",
        "Er sagte: »Ich komme.« |Sie ging ins Haus. |Dann rief er: »Halt!« |Sie blieb stehen.",
        "Wir sehen uns am 5. Mai im Garten. |Bring z. B. Obst bzw. Saft mit.",
        "Nous avons vu M. Dupont hier. |Le pont date de 200 av. J.-C. et sert encore.",
        "Πού είσαι; |Είμαι εδώ στο σπίτι. |Έλα τώρα.",
    ],
)
def test_sentences_end_by_the_rules_of_the_detected_language(records, text):
    (document,) = read_documents(records(text.replace("|", ""))).items
    assert document.sentences == tuple(sentence.strip() for sentence in text.split("|"))


def test_a_named_language_overrides_the_detected_one(records):
    file = records("Wir sehen uns am 5. Mai im Garten.")
    assert [len(read_documents(file, language=language).items[0].sentences) for language in (None, "en")] == [1, 2]


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("爷爷每天早晨都去给它\n们浇水。夏天结了\n很多果子。", ("爷爷每天早晨都去给它们浇水。", "夏天结了很多果子。")),
        ("雨がやんで、子ども\nたちが出てきた。", ("雨がやんで、子どもたちが出てきた。",)),
        ("비가 그치고 아이들이\n밖으로 나왔다.", ("비가 그치고 아이들이 밖으로 나왔다.",)),
        (
            "It is the worst fire in the history of the United\nStates.",
            ("It is the worst fire in the history of the United States.",),
        ),
        ("Wash the rice\nBoil it\nLet it rest", ("Wash the rice", "Boil it", "Let it rest")),
        ("Wash the rice.\nBoil it\nLet it rest.", ("Wash the rice.", "Boil it", "Let it rest.")),
        ("\nWash the rice.,\nBoil it.,\nLet it rest.", ("Wash the rice.", "Boil it.", "Let it rest.")),
    ],
)
def test_wrapped_lines_are_joined_and_other_lines_are_sentences(records, text, sentences):
    assert read_documents(records(text)).items[0].sentences == sentences

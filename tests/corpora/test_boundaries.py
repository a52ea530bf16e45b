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
    sentences = ["We study the action of G.", "They are finite."]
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
        ["See art.5 Directive 95 for that.", "We left."],
    ],
)
def test_intervals_years_and_ratios_move_no_end(sentences):
    assert split_sentences(" ".join(sentences), "en") == sentences

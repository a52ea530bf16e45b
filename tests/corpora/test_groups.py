import random
from itertools import combinations

import numpy as np
import pytest

from corpora import Document, Pair
from corpora.groups import Overlap, group_numbers, text_numbers
from corpora.splits import split
from corpora.values import texts_of
from tests.connected import one_component, sentence, topics

SHARES = (0.8, 0.1, 0.1)
LONG = "The committee met on Monday in Oslo and agreed to publish its report before the summer."


def same_family(first, second):
    return len(set(text_numbers([first, second]).family)) == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("It's done, isn't it?", "it ' s DONE , isn ’ t it ?"),
        ("Un café.", "Un cafe\u0301"),
        (LONG, LONG.replace("Monday", "Friday")),
        ("Flights from Rome to Oslo.", "Flights from Oslo to Rome."),
        ("委员会星期一在奥斯陆开会并同意发表报告。", "委员会星期五在奥斯陆开会并同意发表报告。"),
    ],
)
def test_copies_and_near_copies_are_one_family(first, second):
    assert same_family(first, second)


@pytest.mark.parametrize(
    ("first", "second"), [("Stocks fell.", "Stocks rose."), ("दिन", "दान"), ("🙂", "🙁"), (LONG, LONG[:40])]
)
def test_other_texts_are_not(first, second):
    assert not same_family(first, second)


def test_near_copies_are_those_that_comparing_all_texts_finds():
    rng, texts = random.Random(0), []
    for number in range(150):
        words = sentence(number, words=rng.randint(5, 30)).split()
        texts += [" ".join(words), " ".join([*words[rng.randint(1, 4) :], f"new{number}"])]
    family, words = text_numbers(texts).family, [set(text.split()) for text in texts]
    rows = list(combinations(range(len(texts)), 2))
    alike = {(a, b) for a, b in rows if len(words[a] & words[b]) >= 0.8 * len(words[a] | words[b])}
    assert len(alike) > 30
    assert {(a, b) for a, b in rows if family[a] == family[b]} == alike


def test_texts_from_one_template_are_not_copies():
    assert len(set(text_numbers([f"{LONG} Item {number}." for number in range(100)]).family)) == 100


def test_pairs_are_connected_through_either_text():
    texts = [("a", "b"), ("c", "B!"), ("d", "c"), ("e", "f")]
    groups = group_numbers([Pair("", *own, 1) for own in texts])
    assert (groups[:3] == groups[0, 0]).all() and (groups[3] != groups[0, 0]).all()


def test_a_stock_sentence_does_not_join_all_documents_but_a_rare_one_joins_its_own():
    documents = [Document("", (sentence(n), sentence(1000 + n // 2), "All rights reserved.")) for n in range(200)]
    groups = group_numbers(documents)[:, 0]
    assert (groups[::2] == groups[1::2]).all() and len(set(groups)) == 100


def sentences_of(items):
    return {text for item in items for text in texts_of(item)}


def assert_apart(parts):
    assert all(parts)
    for first, second in combinations(parts, 2):
        assert not sentences_of(first) & sentences_of(second)


@pytest.mark.parametrize("sizes", [[3] * 100, [20, 15, 12, 9, 8, 7, 6]])
def test_a_split_keeps_connected_pairs_together_and_loses_none(sizes):
    pairs = topics(sizes)
    parts = split(pairs, SHARES)
    assert_apart(parts)
    assert sum(map(len, parts)) == len(pairs)
    assert [len(part) / len(pairs) for part in parts] == pytest.approx(SHARES, abs=0.07)


def test_one_component_is_cut_and_each_part_keeps_the_share_of_paraphrases():
    pairs = one_component()
    parts = split(pairs, SHARES)
    assert_apart(parts)
    assert len(pairs) / 4 < sum(map(len, parts)) < len(pairs)
    for part in parts:
        assert len(part) >= 30
        assert np.mean([pair.label for pair in part]) == pytest.approx(np.mean([p.label for p in pairs]), abs=0.03)


def test_a_split_keeps_revised_documents_together():
    first = [Document(str(n), (sentence(2 * n, 15), sentence(2 * n + 1, 15))) for n in range(200)]
    revised = [Document(own.id, tuple(f"{text} Indeed." for text in own.sentences)) for own in first]
    for part in split(first + revised, SHARES):
        assert 0 < len(part) == 2 * len({own.id for own in part})


@pytest.mark.parametrize("differ_in", ["a sentence", "a word of each sentence"])
def test_many_versions_of_a_document_stay_together(differ_in):
    common = [sentence(10_000 + place, 15) for place in range(6)]
    others = [Document("", tuple(sentence(7 * n + place) for place in range(7))) for n in range(300)]
    if differ_in == "a sentence":
        versions = [Document("version", (*common, sentence(20_000 + n))) for n in range(40)]
    else:
        versions = [Document("version", tuple(f"{text} v{n}" for text in common)) for n in range(40)]
    counts = [sum(own.id == "version" for own in part) for part in split(others + versions, SHARES)]
    assert sorted(counts) == [0, 0, 40]
    overlap = Overlap({"train": others + versions[1:], "test": versions[:1]})
    assert overlap.copies("train", of="test").sum() == 39


@pytest.mark.parametrize("pairs", [topics([20, 15, 12, 9, 8, 7, 6]), one_component()])
def test_the_order_of_the_rows_plays_no_part(pairs):
    shuffled = random.Random(0).sample(pairs, len(pairs))
    assert list(map(set, split(shuffled, SHARES))) == list(map(set, split(pairs, SHARES)))


def test_a_document_stands_in_another_list_if_most_of_it_does():
    a, b, c, d, e, f = map(sentence, range(6))
    train = [Document("", own) for own in [(c.upper(), b, a), (a, b, d), (a, e, f), (d, e, f)]]
    overlap = Overlap({"train": train, "test": [Document("", (a, b, c))]})
    assert overlap.copies("train", of="test").tolist() == [True, True, False, False]


def test_stock_sentences_do_not_make_copies_of_documents():
    letters = [Document("", ("Dear all,", sentence(number), "Kind regards.")) for number in range(50)]
    overlap = Overlap({"train": letters[:41], "test": letters[40:]})
    assert np.flatnonzero(overlap.copies("train", of="test")).tolist() == [40]


def test_a_pair_stands_in_another_list_only_with_both_its_texts():
    train = [Pair("", "B.", "a", 0), Pair("", "a", "c", 1)]
    overlap = Overlap({"train": train, "test": [Pair("", "a", "b", 1), Pair("", "x", "y", 1)]})
    assert overlap.copies("train", of="test").tolist() == [True, False]
    assert overlap.with_a_sentence("test", of="train", among=np.array([False, True])) == 1

import hashlib
from dataclasses import replace

import pytest

from corpora import Document, InputError, Pair
from corpora.splits import fingerprint, sample, shared, split

DOCUMENTS = tuple(Document(str(number), (f"Start {number}.", "End.")) for number in range(2000))
PAIRS = tuple(Pair(str(number), f"Text {number}.", "Other.", number % 2) for number in range(2000))
SHARES = (0.8, 0.1, 0.1)


@pytest.mark.parametrize("items", [DOCUMENTS, PAIRS])
def test_a_split_is_an_ordered_partition_near_the_shares(items):
    parts = split(items, SHARES)
    assert sorted(int(item.id) for part in parts for item in part) == list(range(2000))
    for part, share in zip(parts, SHARES, strict=True):
        assert len(part) / 2000 == pytest.approx(share, abs=0.03)
        assert list(part) == sorted(part, key=lambda item: int(item.id))


def test_ids_labels_and_neighbours_play_no_part():
    changed = [replace(pair, id="x", label=None) for pair in PAIRS[::-2]]
    for before, after in zip(split(PAIRS, SHARES), split(changed, SHARES), strict=True):
        assert {pair.text1 for pair in after} <= {pair.text1 for pair in before}


def test_the_hashes_follow_their_fixed_recipe():
    lower = [
        document
        for document in DOCUMENTS
        if hashlib.sha256(f'["split", ["End.", "Start {document.id}."]]'.encode()).digest()[0] < 128
    ]
    assert list(split(DOCUMENTS, (0.5, 0.5))[0]) == lower
    first = min(PAIRS, key=lambda pair: hashlib.sha256(f'["sample", ["Other.", "{pair.text1}"]]'.encode()).digest())
    assert sample(PAIRS, 1) == (first,)
    assert fingerprint(PAIRS[:1]) == hashlib.sha256(b'["0", ["Text 0.", "Other."], 0]').hexdigest()


@pytest.mark.parametrize("shares", [(), (0.5, 0.4), (1.2, -0.2), (80, 10, 10)])
def test_shares_must_add_up_to_one(shares):
    with pytest.raises(InputError, match="add up to 1"):
        split(DOCUMENTS, shares)


def test_samples_nest_and_keep_order():
    small, large = sample(DOCUMENTS, 50), sample(DOCUMENTS, 500)
    assert (len(small), len(large)) == (50, 500)
    assert small == tuple(document for document in large if document in small)
    assert sample(DOCUMENTS, 9999) == DOCUMENTS
    assert sample(DOCUMENTS[:1] * 5, 2) == DOCUMENTS[:1] * 2


def test_a_sample_favours_no_part_of_a_split():
    assert len(split(sample(DOCUMENTS, 400), (0.5, 0.5))[0]) == pytest.approx(200, abs=40)


def test_any_change_alters_the_fingerprint():
    first, second = Pair("1", "a b", "c", 1), PAIRS[0]
    changes = [{}, {"id": "2"}, {"label": 0}, {"label": None}, {"text1": "a", "text2": "b c"}]
    corpora = [[replace(first, **change), second] for change in changes] + [[second, first], [first]]
    assert len(set(map(fingerprint, corpora))) == len(corpora)


def test_shared_counts_the_items_of_the_second_by_content():
    train = [Document("1", ("A.", "B."))]
    test = [Document("7", ("B.", "A.")), Document("8", ("A.", "B.")), Document("1", ("A.", "B.", "B."))]
    assert (shared(train, test), shared(test, train)) == (2, 1)
    assert shared([Pair("1", "a", "b", 1)], [Pair("2", "a", "b", 0), Pair("1", "a", "c", 1)]) == 1


def test_a_pair_and_its_mirror_fall_on_one_side_and_count_as_shared():
    pairs = [Pair(str(number), f"uno {number}", f"dos {number}", 1) for number in range(200)]
    mirrors = [Pair(pair.id, pair.text2, pair.text1, 1) for pair in pairs]
    first, second = split(pairs + mirrors, (0.5, 0.5))
    assert first and second and not {pair.id for pair in first} & {pair.id for pair in second}
    assert shared(pairs, mirrors) == 200

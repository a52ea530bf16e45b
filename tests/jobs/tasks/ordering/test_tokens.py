import numpy as np
import pytest

from coherence.evaluation import shuffle_documents
from coherence.loading import build
from coherence.settings import NetworkSettings
from encoder_kit.tokens import tokenize
from jobs.store import tables as inputs
from jobs.store.location import Location
from jobs.store.tables import Splits
from jobs.tasks.ordering.tokens import TokenCache
from tests.tiny_encoders import learnable_documents, tiny_encoder

DOCUMENTS = tuple(learnable_documents(25, seed=0))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A split of several chunks, and a way to open its cache under a model of some family."""
    monkeypatch.setattr(inputs, "_CHUNK", 10)
    storage = Location(str(tmp_path))

    def open_cache(family, revision="1"):
        tiny_encoder(tmp_path / family / revision, family)
        model = build(str(tmp_path / family / revision), NetworkSettings(), seed=0)
        return model, TokenCache(storage, model, revision)

    return inputs.share_splits(Splits({"train": DOCUMENTS}, {"train": "abc"}, ()), storage)["train"], open_cache


def assert_same(found, expected):
    for name, array in vars(expected).items():
        np.testing.assert_array_equal(getattr(found, name), array, strict=True)


def test_each_tokenizer_gets_its_own_tokens(stored):
    split, open_cache = stored
    for family in ("bert", "roberta"):
        model, cache = open_cache(family)
        assert_same(cache.for_training(split), tokenize(model.tokenizer, [one.sentences for one in DOCUMENTS]))
        found, expected = cache.for_evaluation(split), shuffle_documents(model, DOCUMENTS)
        assert (found.ids, found.shuffles) == (expected.ids, expected.shuffles)
        assert_same(found.shown, expected.shown)


def test_another_encoder_with_the_same_tokenizer_needs_no_text(stored):
    split, open_cache = stored
    expected = open_cache("bert")[1].for_training(split)
    split.file.remove()
    found = open_cache("bert", "2")[1].for_training(split)
    assert_same(found, expected)
    assert not found.tokens.flags.owndata


@pytest.mark.parametrize("damage", ["truncated", "zeroed"])
def test_a_damaged_file_is_made_again(stored, tmp_path, damage):
    split, open_cache = stored
    model, cache = open_cache("bert")
    some_tokens = cache.for_training(split).tokens[:16].tobytes()
    (file,) = tmp_path.glob("inputs/tokens/*")
    whole = file.read_bytes()
    assert some_tokens in whole
    file.write_bytes(whole[:200] if damage == "truncated" else whole.replace(some_tokens, bytes(len(some_tokens))))
    assert_same(cache.for_training(split), tokenize(model.tokenizer, [one.sentences for one in DOCUMENTS]))
    assert file.read_bytes() == whole

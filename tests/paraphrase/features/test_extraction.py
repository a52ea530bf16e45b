import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sklearn.metrics.pairwise import paired_cosine_distances
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from corpora.errors import InputError
from corpora.values import Pair
from paraphrase.features.extraction import InProcess, extract, load_model
from paraphrase.features.extractor import resolve_extractor
from paraphrase.settings import PretrainedNames, TranslationSettings
from tests.tiny_paraphrase import FEATURES, WORDS, make_pairs

PAIRS = make_pairs(9) * 2
ENGLISH = TranslationSettings(source_language="en")


def test_features_equal_those_of_stock_models_run_on_every_row(names, extractor):
    values = extract(PAIRS, extractor, InProcess()).values
    source = [[pair.text1 for pair in PAIRS], [pair.text2 for pair in PAIRS]]
    translate = load_model(extractor.only(["cross_encoder"]).steps[0], "cpu")
    english = [[translate([(text,)])[0].value for text in side] for side in source]
    for language, name, sides in (
        ("source", names.source_encoder, source),
        ("english", names.english_encoder, english),
    ):
        first, second = map(SentenceTransformer(name, device="cpu").encode, sides)
        np.testing.assert_allclose(values[f"{language}_concat"], np.hstack([first, second]), atol=1e-5)
        cosines = 1 - paired_cosine_distances(first, second)
        np.testing.assert_allclose(values[f"{language}_cosine"][:, 0], cosines, atol=1e-5)
    tokens = AutoTokenizer.from_pretrained(names.cross_encoder)(*english, padding=True, return_tensors="pt")
    logits = AutoModelForSequenceClassification.from_pretrained(names.cross_encoder)(**tokens).logits
    np.testing.assert_allclose(values["cross_encoder"], torch.sigmoid(logits).detach(), atol=1e-5)


def test_each_distinct_input_is_asked_for_once(extractor):
    models = InProcess()

    def source(step, inputs):
        assert len(inputs) == len(set(inputs))
        return models(step, inputs)

    assert extract(PAIRS, extractor, source).counts[0].flags.total() == 12


def test_only_the_models_that_features_need_are_looked_up(names):
    only_source = PretrainedNames(source_encoder=names.source_encoder)
    assert list(resolve_extractor(["source_cosine"], only_source, TranslationSettings()).pretrained) == [
        "source_encoder"
    ]
    assert "translator" not in resolve_extractor(FEATURES, names, ENGLISH).pretrained


def test_inputs_longer_than_an_encoder_reads_are_counted(names):
    pairs = [Pair("1", " ".join(WORDS * 3), "el gato"), Pair("2", "", "el gato")]
    features = extract(pairs, resolve_extractor(["english_cosine", "cross_encoder"], names, ENGLISH), InProcess())
    assert [(count.flags["trimmed"], count.flags.total()) for count in features.counts] == [(1, 3), (1, 2)]
    assert "1 of 3 distinct inputs were longer" in features.notes[0]


def test_an_encoder_without_a_head_is_refused_as_cross_encoder(names):
    wrong = names.model_copy(update={"cross_encoder": names.english_encoder})
    with pytest.raises(InputError, match="not a cross-encoder"):
        extract(PAIRS, resolve_extractor(["cross_encoder"], wrong, ENGLISH), InProcess())

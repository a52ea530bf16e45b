"""The tiny models know no letters but a to z."""

import json
from functools import partial

import numpy as np
import pytest

import paraphrase
from corpora.pretrained import resolve
from corpora.values import Pair
from paraphrase.classifiers import Classifier
from paraphrase.features import encoders
from paraphrase.features.extraction import InProcess, extract
from paraphrase.features.extractor import Extractor
from paraphrase.features.steps import Step
from paraphrase.features.unreadable import readers_of, why_unreadable
from paraphrase.network import start_from
from paraphrase.saved import NoAnswer, SavedModel
from paraphrase.settings import FineTuningSettings
from tests.tiny_encoders import tiny_encoder

UNKNOWN, SAME = "unknown tokens", "same tokens"
ALWAYS_YES = Classifier("logistic", {"weights.0": np.zeros((1, 1)), "bias.0": np.array([9.0])})
CASES = [
    ("კატა სძინავს", "ძაღლი", UNKNOWN),
    ("el gato mira კატა", "el perro mira ძაღლი", UNKNOWN),
    ("el gato come ٣", "el gato come", UNKNOWN),
    ("კატა mira ძაღლი", "hoy ძაღლი mira კატა", UNKNOWN),
    ("el gato 🙂", "el gato 🙁", UNKNOWN),
    ("🙂", "🙁 🙁", UNKNOWN),
    ("el gato " * 80 + "come", "el gato " * 80 + "bebe", SAME),
    ("el gato come 🙂", "el gato bebe", None),
    ("el gato come pan❤️", "el perro come pan", None),
    ("კატა come pan", "კატა bebe agua", None),
    ("come " + "el gato " * 80, "bebe " + "el gato " * 80, None),
    ("კატა", "კატა.", None),
]


def reasons(readers, *pairs):
    return why_unreadable([Pair("", first, second) for first, second in pairs], readers, ordinary_case=True)


def of_one(role, folder, **fields):
    return Extractor((), (Step(role, resolve(str(folder)), **fields),))


@pytest.mark.parametrize("family", ["bert", "xlm-r"])
def test_a_pair_has_a_reason_if_its_difference_is_unseen_on_the_quick_path_too(tmp_path, monkeypatch, family):
    extractor = of_one("source_encoder", tiny_encoder(tmp_path, family), aligns=True)
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 20}))
    pairs = [(first, second) for first, second, _ in CASES] + [(second, first) for first, second, _ in CASES]
    expected = [reason for *_, reason in CASES] * 2
    stock = readers_of(extractor)
    monkeypatch.setattr(encoders, "SMALL_ENCODER", extractor.steps[0].pretrained.name)
    monkeypatch.setattr("encoder_kit.loading.load_tokenizer", None)
    for readers in (stock, readers_of(extractor)):
        assert reasons(readers, *pairs) == expected and readers[0].limit == 18


def test_a_model_of_pairs_reads_half_of_its_limit_of_each_long_text(names):
    network = start_from(resolve(names.source_encoder), FineTuningSettings(), 0, "cpu")
    pairs = [("el " * words + "gato hoy", "el " * words + "perro hoy") for words in (28, 30)]
    for readers in (
        readers_of(of_one("cross_encoder", names.cross_encoder)),
        readers_of(Extractor((), ()), network.tokenizer),
    ):
        assert reasons(readers, *pairs) == [None, SAME]
    assert reasons(readers_of(of_one("source_encoder", names.source_encoder)), *pairs) == [None, None]


def test_only_the_translator_reads_the_given_texts_of_an_english_feature(extractor):
    readers = readers_of(extractor.only(["english_cosine", "cross_encoder"]))
    long = "el gato " * 80
    pairs = [("el gato mira კატა", "el perro mira ძაღლი"), (long + "come", long + "bebe"), ("el gato 🙂", "el perro")]
    assert len(readers) == 1 and reasons(readers, *pairs) == [UNKNOWN, None, None]
    assert len(readers_of(extractor.only(["alignment", "source_cosine"]))) == 1


def test_a_model_that_is_sure_of_every_pair_neither_answers_nor_merges_an_unreadable_one(tmp_path, extractor):
    model = SavedModel("es-cosine", extractor.only(["source_cosine"]), ALWAYS_YES)
    model.save(tmp_path)
    with pytest.warns(UserWarning) as caught:
        empty, unread, read = paraphrase.load(tmp_path).predict([("", "el"), ("კატა", "ძაღლი"), ("el", "la")])
    assert (empty, unread, read.label) == (NoAnswer(), NoAnswer(reason=UNKNOWN), 1)
    assert any("1 of 2 pairs have no answer" in str(warning.message) for warning in caught)

    source, texts = partial(extract, source=InProcess()), ["კატა", "ძაღლი", "el gato", "EL GATO."]
    with pytest.warns(UserWarning, match="have no answer"):
        found = paraphrase.load(tmp_path).mine(texts, min_probability=0)
    assert [(match.index1, match.index2, match.probability) for match in found] == [(2, 3, 1)]
    assert model.classify([Pair("", *texts[:2])], source)[0][0].label == 1  # as a trial's figures have it

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import expit
from sentence_transformers import SentenceTransformer

import paraphrase
from corpora.values import Pair
from paraphrase.features.encoders import align
from paraphrase.features.extraction import InProcess, extract
from paraphrase.features.extractor import Compute, resolve_extractor
from paraphrase.features.lexical import agreement_matrix
from paraphrase.fitting import calibrate, fit_calibrated
from paraphrase.metrics import calibration, measure
from paraphrase.saved import SavedModel
from paraphrase.settings import EvaluationSettings, TranslationSettings
from paraphrase.systems import SYSTEMS
from paraphrase.trial import CascadeTrial
from tests.tiny_paraphrase import make_pairs

NOISY = [replace(pair, label=1 - pair.label) if row % 8 == 0 else pair for row, pair in enumerate(make_pairs(120))]


def test_alignment_on_a_worked_example_either_way_round():
    similarity = np.array([[0.1, 0.9, 0.0, 0.2], [0.8, 0.1, 0.0, 0.1], [0.0, 0.2, 0.7, 0.3]])
    expected = [0.675, 0.8, 0.6, 0.8, 0.75, 1, 1 / 3, 1]
    assert align(similarity) == pytest.approx(expected) == align(similarity.T)


def test_the_aligner_agrees_with_sentence_transformers_however_little_it_keeps(names, extractor, monkeypatch):
    pairs = [*make_pairs(300), Pair("", "", "el gato")]
    found = extract(pairs, extractor.only(["alignment"]), InProcess()).values["alignment"]
    stock = SentenceTransformer(names.source_encoder, device="cpu")
    for pair, row in zip(pairs[:5], found, strict=False):
        a, b = stock.encode([pair.text1, pair.text2], normalize_embeddings=True)
        states = [tokens[1:-1] for tokens in stock.encode([pair.text1, pair.text2], output_value="token_embeddings")]
        assert [row[0], *row[-8:]] == pytest.approx([a @ b, *align(stock.similarity(*states).numpy())], abs=1e-5)
    monkeypatch.setattr("paraphrase.features.encoders._KEPT_BYTES", 0)
    again = extract(pairs, extractor.only(["alignment"]), InProcess()).values["alignment"]
    np.testing.assert_allclose(again[:, :3], found[:, :3], atol=1e-5)


def test_in_int8_the_aligner_reads_the_last_layer(names, extractor):
    quantised = resolve_extractor(["alignment"], names, TranslationSettings(), compute=Compute(int8=["source_encoder"]))
    found, exact = (extract(NOISY[:9], one.only(["alignment"]), InProcess()).values for one in (quantised, extractor))
    assert found["alignment"].shape == (9, 9)
    np.testing.assert_allclose(found["alignment"][:, :3], exact["alignment"][:, [0, -8, -7]], atol=0.05)


def test_agreement_on_a_worked_example_either_way_round():
    a, b = "Ayer Ana pagó 1.000 a Luis en 2020.", "Hoy Luis no pagó 1,000 a Ana en Lima."
    row, mirror = agreement_matrix([Pair("", a, b), Pair("", b, a)])
    assert row[:6] == pytest.approx([math.log(2), math.log(2), math.log(3), math.log(2), 1, 1])
    assert row[6:] == pytest.approx([6 / 11, 2 / 13, 7 / 15, math.log(9), math.log(10)])
    assert np.array_equal(row, mirror)


def test_calibration_recovers_true_probabilities_and_a_threshold_that_raises_f1():
    chance = np.random.default_rng(0)
    truth = chance.normal(-2, 1.5, 20_000)
    labels = (chance.random(len(truth)) < expit(truth)).astype(int)
    scaling = calibrate(4 * truth + 3, labels)
    found = scaling.probabilities(4 * truth[:, None] + 3)
    assert np.abs(found - expit(truth)).max() < 0.03
    assert calibration(labels, found)["error"] < 0.01 < 0.05 < calibration(labels, expit(4 * truth + 3))["error"]
    best = max(measure(labels, found, cut).f1 for cut in np.linspace(0.05, 0.95, 19))
    assert measure(labels, found).f1 + 0.05 < best < measure(labels, found, scaling.threshold).f1 + 0.005


def test_calibration_never_turns_the_ranking_upside_down():
    logits = np.linspace(-2, 2, 20)
    found = calibrate(logits, (logits < -1).astype(int)).probabilities(logits[:, None])
    assert (np.diff(found) > 0).all() and found == pytest.approx(0.26, abs=0.02)


def test_a_fit_to_noise_is_not_confident():
    chance = np.random.default_rng(0)
    fitted = fit_calibrated(chance.normal(size=(100, 40)), np.arange(100) % 2, seed=0)
    assert fitted.probabilities(chance.normal(size=(500, 40))).std() < 0.15


@pytest.mark.parametrize("name", ["stack", "stack-cascade"])
def test_a_saved_stack_keeps_its_threshold_and_ignores_which_text_is_first(tmp_path, extractor, name):
    system, source = SYSTEMS[name], partial(extract, source=InProcess())
    trial = CascadeTrial(system, extractor.only(system.features), EvaluationSettings(folds=2, grouped=False), 1, seed=0)
    found, stack = trial.run(NOISY, source)
    assert found.cv.medians.f1 > 0.6 and len(set(found.cv.thresholds)) == 2
    assert (stack.second is not None) == (found.curve is None) == (name == "stack-cascade")
    fitted = SavedModel(name, trial.extractor, stack)
    fitted.save(tmp_path)
    model, new = paraphrase.load(tmp_path), NOISY[:30]
    predictions = model.predict(new)
    assert predictions == model.predict([(pair.text2, pair.text1) for pair in new])
    expected = [row.probability for row in fitted.classify(new, source)[0]]
    assert [row.probability for row in predictions] == pytest.approx(expected, abs=1e-4)
    assert [row.label for row in predictions] == [probability > stack.threshold for probability in expected]


@pytest.mark.parametrize("name", ["stack", "cascade"])
def test_copies_are_paraphrases_even_where_the_data_teaches_otherwise(tmp_path, extractor, name):
    contrary = [replace(pair, label=1 - pair.label) for pair in make_pairs(60)]
    copy = Pair("", contrary[0].text1, contrary[0].text1, 1)
    trial = CascadeTrial(SYSTEMS[name], extractor, EvaluationSettings(folds=2, curve_step=None), 0.7, 0)
    evaluation, classifier = trial.run([*contrary, copy], partial(extract, source=InProcess()))
    assert evaluation.cv.probabilities[-1] == 1 > max(evaluation.cv.probabilities[:-1])
    SavedModel(name, extractor, classifier).save(tmp_path)
    same, other = paraphrase.load(tmp_path).predict(
        [(" el  caf\u00e9", "el cafe\u0301"), (copy.text1, f"{copy.text1} el")]
    )
    assert (same.label, same.probability, other.label) == (1, 1, 0)

"""The intruder head finds a sentence from another text, and leaves the ordering as it is."""

import random
from statistics import fmean

import numpy as np
import pytest
import torch

import coherence
from coherence.calibration import calibrate, fit_least_suspicion, with_short_texts
from coherence.decoding import Scored
from coherence.evaluation import shuffle_documents
from coherence.orderer import rate
from coherence.saved import Calibration
from corpora import Document
from tests.coherence.fitting import assert_same_weights, fit, judge
from tests.coherence.plain_loop import prepared

TOPICS = "abcdefghijklmnop"


def on_topics(count, seed):
    """Each sentence of a document names its topic."""
    rng = random.Random(seed)
    topics = rng.choices(TOPICS, k=count)
    return [
        Document(f"{seed}-{number}", tuple(f"{topic} at {place}" for place in range(rng.randint(4, 5))))
        for number, topic in enumerate(topics)
    ]


@pytest.mark.parametrize("positions", ["document", "sentence"])
def test_a_trained_and_saved_model_names_the_foreign_sentence(new_model, tmp_path, positions):
    model, dev = new_model(positions=positions, intruder_head=True), on_topics(30, 1)
    model.calibration = calibrate(fit(model, on_topics(120, 0), dev, max_epochs=1, frozen_layers=0.5).dev)
    model.save(tmp_path)
    loaded = coherence.load(tmp_path)
    assert sum(loaded.score(document.sentences).intruder is not None for document in dev) <= 3
    for place in range(4):
        sound = [f"a at {number}" for number in range(4)]
        spoilt = loaded.score(["", *sound[:place], f"k at {place}", *sound[place + 1 :]])
        assert spoilt.intruder == place + 1 and spoilt.coherence < loaded.score(sound).coherence / 2


def test_the_other_weights_learn_exactly_as_without_it(new_model):
    plain, both = (new_model(head="pairs", match_tokens=True, intruder_head=on) for on in (False, True))
    losses = [fit(model, max_epochs=1, clip=0.1).history[0].train_loss for model in (plain, both)]
    assert losses[0] == losses[1]
    assert_same_weights({name: both.state_dict()[name] for name in plain.state_dict()}, plain.state_dict())


def test_a_tenth_of_other_sound_documents_get_a_false_alarm():
    odds = np.random.default_rng(0).normal(-3, 2, size=(2, 1000, 4))
    fitted, others = ([Scored([0.0] * 4, None, own) for own in part.tolist()] for part in odds)
    calibration = Calibration(1.0, 0.0, 1000, fit_least_suspicion(fitted))
    alarms = [rate(scored, range(4), calibration).intruder is not None for scored in others]
    assert fmean(alarms) == pytest.approx(0.1, abs=0.03)


def test_coherence_is_the_orders_rating_times_the_chance_that_all_belong():
    odds = np.log([1, 1, 10]).tolist()  # their mean is 4 to 1
    calibration = Calibration(1.0, 0.0, 20, least_suspicion=0.0)
    assert rate(Scored([0.0] * 3, None, odds), [2, 0, 1], calibration) == (pytest.approx(0.5 / 5), None, 0)


def test_an_uncalibrated_head_names_no_intruder():
    assert rate(Scored([0.0] * 3, None, [0.0, 0.0, 9.0]), range(3)).intruder is None


def test_texts_shorter_than_the_validation_documents_also_get_a_tenth_of_false_alarms(new_model, tmp_path):
    model, rng = new_model(intruder_head=True), random.Random(0)
    texts = [tuple(" ".join(rng.sample(TOPICS, 3)) for _ in range(5)) for _ in range(31)]
    dev = [Document(str(number), text) for number, text in enumerate(texts)]
    model.calibration = with_short_texts(calibrate(judge(model, dev)), model, shuffle_documents(model, dev))
    model.save(tmp_path)
    loaded = coherence.load(tmp_path)
    assert len(loaded.calibration.least_suspicion_if_short) == 3
    for length in (2, 3, 4, 5):
        ratings = loaded.rate(loaded.show([text[:length] for text in texts]))
        assert sum(rating.intruder is not None for rating in ratings) in (3, 4)  # one stands at the threshold


def test_the_odds_depend_on_no_other_document_and_an_ensemble_averages_them(new_model, monkeypatch):
    first, second = (new_model(seed=seed, positions="sentence", intruder_head=True) for seed in (0, 1))
    prepared(first)
    texts = [["the cat", "a dog eats at noon", "a b"], ["a", "b", "c d e", "f", "g"], ["alone"]]
    alone = [[model.scored(model.show([text]).tokens)[0].odds for text in texts] for model in (first, second)]
    monkeypatch.setattr("coherence.intruder._TOKEN_PAIRS_AT_ONCE", 100)
    joined = first.joined_by([second]).scored(first.show(texts).tokens)
    for found, *members in zip(joined, *alone, strict=True):
        assert found.odds == pytest.approx(np.mean(members, axis=0), abs=1e-5)


def test_every_sentence_of_a_document_in_several_windows_has_odds(new_model):
    model = new_model(head="pairs", positions="sentence", intruder_head=True, max_tokens=20)
    (scored,) = judge(model, [Document("long", tuple(f"{a} {b}" for a in "abcde" for b in "fghij"))]).scored
    assert len(scored.odds) == 25 and torch.tensor(scored.odds).isfinite().all()


def test_batches_of_one_document_teach_it_nothing_and_a_note_says_so(new_model):
    assert "learns nothing" in fit(new_model(intruder_head=True), batch_size=1, max_steps=1).notes[0]

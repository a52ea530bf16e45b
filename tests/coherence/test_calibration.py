"""A temperature and a least gain that are fitted on some documents hold on others."""

import json
from itertools import permutations
from statistics import fmean

import numpy as np
import pytest
import torch

import coherence
from coherence.calibration import calibrate, fit_least_gain, fit_temperature, with_confidences
from coherence.decoding import Scored, by_pairs, rank_scored
from coherence.evaluation import evaluate_shuffled, shuffle_documents
from coherence.orderer import rate
from coherence.pair_head import PairScores
from coherence.saved import Calibration
from coherence.settings import EvaluateSettings
from corpora import InputError
from tests.tiny_encoders import learnable_documents


def boastful(count, factor, seed):
    """Gold orders follow the Plackett-Luce model of some scores, and the model reports `factor` times those."""
    chance = np.random.default_rng(seed)
    scores = chance.normal(scale=3, size=(count, 4))
    gold = np.argsort(-(scores + chance.gumbel(size=scores.shape))).tolist()
    return [Scored((factor * own).tolist()) for own in scores], gold


@pytest.mark.parametrize("factor", [0.4, 3])
def test_the_temperature_undoes_a_known_exaggeration(factor):
    temperature = fit_temperature(*boastful(1000, factor, seed=0))
    assert temperature == pytest.approx(factor, rel=0.15)
    scored, gold = boastful(1000, factor, seed=1)
    best = [orders[0] for orders in rank_scored(scored, 1, temperature)]
    right = fmean(own.order == order for own, order in zip(best, gold, strict=True))
    assert fmean(own.confidence for own in best) == pytest.approx(right, abs=0.05)


def test_scores_that_say_nothing_or_are_always_right_get_a_finite_temperature():
    assert 0 < fit_temperature([Scored([0.0, 0.0, 0.0])] * 30, [[2, 1, 0]] * 30) <= 100
    scored = [Scored([2.0, 1.0, 0.0])] * 30
    ((best,),) = rank_scored(scored[:1], 1, fit_temperature(scored, [[0, 1, 2]] * 30))
    assert 0.95 < best.confidence < 1


def test_a_tenth_of_other_sound_documents_have_a_sentence_out_of_place():
    least_gain = fit_least_gain(*boastful(1000, 2, seed=0))
    documents = list(zip(*boastful(1000, 2, seed=1), strict=True))

    def flagged(gain):
        return fmean(
            rate(scored, order, Calibration(1.0, gain, 1000)).out_of_place is not None for scored, order in documents
        )

    assert flagged(0.0) > 0.4
    assert flagged(least_gain) == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("length", [4, 13])
def test_a_temperature_changes_no_order_of_the_pair_head(length):
    torch.manual_seed(0)
    before = torch.randn(1, length, length)
    scores = PairScores(before - before.mT, torch.randn(1, length, length), *torch.randn(2, 1, length))
    (cold,), (warm,) = by_pairs([scores], 3), by_pairs([scores], 3, temperature=2.5)
    assert [own.order for own in warm] == [own.order for own in cold] and warm[0].confidence < cold[0].confidence
    if length == 4:
        chances = (scores.of(torch.tensor([list(permutations(range(4)))])) / 2.5).softmax(1)
        assert warm[0].confidence == pytest.approx(chances.max().item(), rel=1e-4)


@pytest.mark.parametrize("head", ["scalar", "pairs"])
def test_a_saved_model_keeps_its_calibration(new_model, tmp_path, head):
    model, documents = new_model(head=head), learnable_documents(30, 0)
    dev = evaluate_shuffled(model, shuffle_documents(model, documents), EvaluateSettings())
    model.calibration = calibrate(dev)
    model.save(tmp_path)
    loaded = coherence.load(tmp_path)
    assert loaded.calibration == model.calibration and loaded.calibration.temperature != 1
    expected = [own.confidence for own in with_confidences(dev, model.calibration).predictions]
    assert [loaded.best_orders(own.sentences)[0].confidence for own in documents] == pytest.approx(expected, rel=1e-3)
    assert sum(loaded.score(own.sentences).out_of_place is not None for own in documents) <= 3

    record = json.loads((tmp_path / "ordering.json").read_text())
    record["calibration"]["temperature"] = 0
    (tmp_path / "ordering.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="damaged: temperature is 0"):
        coherence.load(tmp_path)


def test_too_few_documents_give_no_calibration(new_model):
    model = new_model()
    few = shuffle_documents(model, learnable_documents(19, 0))
    assert calibrate(evaluate_shuffled(model, few, EvaluateSettings())) is None

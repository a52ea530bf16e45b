"""Fits, on validation documents, what makes a model's confidence, `out_of_place` and `intruder` mean what they say."""

import math
import random
from dataclasses import replace
from functools import cache
from statistics import fmean, median

import numpy as np
from scipy.optimize import brentq

from coherence.decoding import LONGEST_EXACT, Scored, rank_scored
from coherence.evaluation import Evaluation, ShuffledDocuments
from coherence.intruder import suspicion
from coherence.orderer import Orderer, move_gains
from coherence.saved import Calibration
from encoder_kit.tokens import TokenizedDocuments, Tokens

FEWEST_DOCUMENTS = 20
_MOST_DOCUMENTS = 1000
_MOST_LONG_DOCUMENTS = 100  # each takes a beam search for every temperature that is tried
_SHORT = (2, 3, 4)  # sentences
_MOST_OPENINGS = 200  # of each short length; they take a pass of the encoder
_COLDEST, _HOTTEST = 0.1, 100.0
_FALSE_ALARMS = 0.1  # the share of sound documents in which a sentence is still called out of place, or foreign


def calibrate(dev: Evaluation) -> Calibration | None:
    """Returns the calibration that fits this validation, or None if its documents are too few."""
    shuffles = [prediction.shown for prediction in dev.predictions]
    chosen = _sample([len(shuffle) for shuffle in shuffles])
    if len(chosen) < FEWEST_DOCUMENTS:
        return None
    scored = [dev.scored[index] for index in chosen]
    gold = [np.argsort(shuffles[index]).tolist() for index in chosen]
    return Calibration(
        fit_temperature(scored, gold), fit_least_gain(scored, gold), len(chosen), fit_least_suspicion(scored)
    )


def with_confidences(evaluation: Evaluation, calibration: Calibration) -> Evaluation:
    """Returns the evaluation as the model would give it now that it is calibrated."""
    ranked = zip(evaluation.predictions, rank_scored(evaluation.scored, 1, calibration.temperature), strict=True)
    return replace(evaluation, predictions=tuple(replace(one, confidence=best.confidence) for one, (best,) in ranked))


def fit_temperature(scored: list[Scored], gold: list[list[int]]) -> float:
    """Returns the temperature at which the best orders' mean confidence is the share of them that are right.

    `gold` has, for each document, the places at which its sentences were shown.
    """

    @cache
    def excess(log_temperature: float) -> float:
        best = [orders[0] for orders in rank_scored(scored, 1, math.exp(log_temperature))]
        right = sum(ranked.order == order for ranked, order in zip(best, gold, strict=True))
        # Half a document more on each side, so that a sample without a mistake doesn't claim certainty.
        return fmean(ranked.confidence or 0.0 for ranked in best) - (right + 0.5) / (len(best) + 1)

    if excess(0.0) > 0:
        limit, is_within = _HOTTEST, excess(math.log(_HOTTEST)) < 0
    else:
        limit, is_within = _COLDEST, excess(math.log(_COLDEST)) > 0
    return math.exp(brentq(excess, 0.0, math.log(limit), xtol=0.01)) if is_within else limit


def fit_least_gain(scored: list[Scored], gold: list[list[int]]) -> float:
    """Returns the gain from moving a sentence that few documents exceed while they are in their gold order."""
    gains = [max(move_gains(one.scores, one.pairs, order)) for one, order in zip(scored, gold, strict=True)]
    return max(0.0, _alarm_threshold(gains))


def fit_least_suspicion(scored: list[Scored]) -> float | None:
    """Returns the suspicion that few sound documents exceed, or None for a model without an intruder head."""
    suspicions = [suspicion(one.odds) for one in scored if one.odds]
    return _alarm_threshold(suspicions) if suspicions else None


def _alarm_threshold(of_sound_documents: list[float]) -> float:
    """Returns the value that only the allowed share of false alarms exceeds."""
    return float(np.quantile(of_sound_documents, 1 - _FALSE_ALARMS, method="higher"))


def with_short_texts(calibration: Calibration, model: Orderer, dev: ShuffledDocuments) -> Calibration:
    """Returns the calibration with a least suspicion for each short length, fitted on the openings of `dev`.

    A sentence with few others beside it finds fewer matches, so one threshold would raise many more false alarms there.
    """
    if calibration.least_suspicion is None:
        return calibration
    lengths = [len(shuffle) for shuffle in dev.shuffles]
    chosen = _sample(lengths)
    usual = median(lengths[index] for index in chosen)

    def opening(document: int, length: int) -> list[Tokens]:
        shown = zip(dev.shown.sentences(document), dev.shuffles[document], strict=True)
        return [sentence for sentence, gold in shown if gold < length]

    def fitted(length: int) -> float:
        long_enough = [index for index in chosen if lengths[index] >= length][:_MOST_OPENINGS]
        least = fit_least_suspicion(model.scored(TokenizedDocuments.of([opening(one, length) for one in long_enough])))
        assert least is not None
        return least

    return replace(calibration, least_suspicion_if_short=tuple(fitted(length) for length in _SHORT if length < usual))


def _sample(lengths: list[int]) -> list[int]:
    """Returns the indices of a random sample, which ends at either limit so that long documents keep their share."""
    candidates = [index for index, length in enumerate(lengths) if length >= 2]
    random.Random(0).shuffle(candidates)
    long_so_far = np.cumsum([lengths[index] > LONGEST_EXACT for index in candidates])
    return candidates[: min(_MOST_DOCUMENTS, int((long_so_far <= _MOST_LONG_DOCUMENTS).sum()))]

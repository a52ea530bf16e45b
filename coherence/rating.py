"""How coherent a text is as written, from the scores that the model gave its shuffled sentences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from coherence.decoding.ranking import log_likelihoods
from coherence.losses.listmle import chance_loss
from coherence.losses.order_loss import order_loss
from coherence.model.pair_head import PairScores


class Rating(NamedTuple):
    coherence: float | None  # 0 to 1, where 0.5 is a model that can't tell; None for fewer than two sentences
    out_of_place: int | None  # the sentence that gains most by a move; None if none gains enough


def rate(scores: Sequence[float], pairs: PairScores | None, places: Sequence[int], least_gain: float = 0.0) -> Rating:
    """`places` has, for each sentence as written, where it was shown.

    The training loss of the written order is taken as a share of chance, log N!, which makes lengths comparable.
    """
    if len(places) < 2:
        return Rating(None, None)
    if pairs is None:
        loss = -log_likelihoods(np.array(scores, np.float64)[None, list(places)]).item()
    else:
        loss = order_loss(pairs.only(0, torch.tensor(places)), [len(places)]).item()
    gains = move_gains(scores, pairs, places)
    worst = int(np.argmax(gains))
    is_out_of_place = gains[worst] > least_gain + 1e-9
    return Rating(0.5 ** (max(loss, 0) / chance_loss(len(places))), worst if is_out_of_place else None)


def move_gains(scores: Sequence[float], pairs: PairScores | None, places: Sequence[int]) -> list[float]:
    """For each sentence as written, the most that the order's score gains if that one moves."""
    if pairs is not None:
        return _best_gains(pairs.only(0, torch.tensor(places)))
    score_N = np.array(scores, np.float64)[list(places)]
    return [_moves(score - score_N, sentence).max() for sentence, score in enumerate(score_N)]


def _moves(before_N: np.ndarray, sentence: int) -> np.ndarray:
    """What precedence gains if the sentence moves to each place. `before_N` scores its standing before each other."""
    passed = np.concatenate([[0], np.cumsum(np.delete(before_N, sentence))])
    return 2 * (passed[sentence] - passed)


def _best_gains(pairs: PairScores) -> list[float]:
    before_NN, follows_MM = (part[0].cpu().double().numpy() for part in (pairs.before_BNN, pairs.with_edge()))
    nodes = np.arange(len(follows_MM) + 1) % len(follows_MM)  # the edge, the sentences, the edge
    gains = []
    for sentence, before_N in enumerate(before_NN):
        others, node = np.delete(nodes, sentence + 1), sentence + 1
        left, right = others[:-1], others[1:]
        inserted = follows_MM[left, node] + follows_MM[node, right] - follows_MM[left, right]
        gains.append((_moves(before_N, sentence) + inserted - inserted[sentence]).max())
    return gains

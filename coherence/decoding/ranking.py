"""From a document's scores to its best orders, each with the probability that the model gives it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from coherence.decoding import beam, subsets
from coherence.model.pair_head import PairScores

LONGEST_EXACT = 12  # sentences
VALUES_AT_ONCE = 2**22
_BEAM_WIDTH = 256
_SAMPLED_ORDERS = 1024
_LONGEST_SAMPLED_IN_FP64 = 45  # sentences; beyond, the sample's own error dwarfs the rounding of fp32, which is faster


class RankedOrder(NamedTuple):
    order: list[int]
    confidence: float | None  # 0 to 1; None from a method that has none


def by_scalars(scores: Sequence[float], count: int, temperature: float = 1.0) -> list[RankedOrder]:
    """Under ListMLE's Plackett-Luce model, whose likeliest order is the sorted one. A beam finds the others."""
    score_N = np.array(scores, np.float64)
    orders = [np.argsort(-score_N, kind="stable").tolist()]  # ties stay in the order shown
    score_N = score_N / temperature
    if count > 1 and len(scores) > 1:
        order_BKN, _ = beam.search(beam.ScalarGains(torch.from_numpy(score_N)[None]), max(count, _BEAM_WIDTH))
        orders += [order for order in order_BKN[0].tolist() if order != orders[0]][: count - 1]
    confidences = np.exp(log_likelihoods(score_N[np.array(orders, np.int64)]))
    return list(map(RankedOrder, orders, confidences.tolist()))


def log_likelihoods(score_KN: np.ndarray) -> np.ndarray:
    """Under Plackett-Luce, of K orders in which these scores stand."""
    backwards = score_KN[:, ::-1]
    return (backwards - np.logaddexp.accumulate(backwards, axis=1)).sum(1)


def by_pairs(
    documents: Sequence[PairScores], count: int, values_at_once: int = VALUES_AT_ONCE, temperature: float = 1.0
) -> list[list[RankedOrder]]:
    """Each of `documents` is a batch of one. Those of equal length are searched together, on their device.

    `values_at_once` bounds the memory that this takes. The temperature changes the confidences, and no order.
    """
    by_length = defaultdict(list)
    for index, scores in enumerate(documents):
        by_length[scores.opens_BN.shape[1]].append(index)
    ranked: list[list[RankedOrder]] = [[] for _ in documents]
    for length, indices in by_length.items():
        size = length**2 * (count * 2**length if length <= LONGEST_EXACT else max(count, _BEAM_WIDTH))
        at_once = max(1, values_at_once // size)
        for start in range(0, len(indices), at_once):
            members = indices[start : start + at_once]
            parts = zip(*(documents[member] for member in members), strict=True)
            together = PairScores(*(torch.cat(part).double() for part in parts))
            orders, confidences = _search(together, count, temperature)
            for member, *found in zip(members, orders.tolist(), confidences.tolist(), strict=True):
                ranked[member] = list(map(RankedOrder, *found))
    return ranked


def _search(scores: PairScores, count: int, temperature: float) -> tuple[torch.Tensor, torch.Tensor]:
    tempered = PairScores(*(part / temperature for part in scores))
    if scores.opens_BN.shape[1] <= LONGEST_EXACT:
        order_BKN = subsets.best_orders(scores, count)
        return order_BKN, (tempered.of(order_BKN) - subsets.log_partitions(tempered)[:, -1:]).exp().clamp(max=1)
    hard, soft = beam.relative(scores, torch.amax), beam.relative(tempered, torch.logsumexp)
    order_BKN, total_BK = beam.search(beam.PairGains(hard), max(count, _BEAM_WIDTH))
    # Both kinds of relative scores move all whole orders alike.
    score_BK = soft.of(order_BKN[:, :1]) + (total_BK - total_BK[:, :1]) / temperature
    if scores.opens_BN.shape[1] > _LONGEST_SAMPLED_IN_FP64:
        soft = PairScores(*(part.float() for part in soft))
    # The orders found bound the sum from below, so their confidences never add up to more than 1.
    whole_B = beam.log_total(beam.PairGains(soft), _SAMPLED_ORDERS).maximum(score_BK.logsumexp(1))
    return order_BKN[:, :count], (score_BK[:, :count] - whole_B[:, None]).exp()

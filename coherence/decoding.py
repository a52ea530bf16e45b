"""Finds a document's best orders from its scores, each with the probability that the model gives it.

Pair scores of a short document are searched exactly, by dynamic programming over subsets: N² 2^N steps in place of N!.
A longer document takes a beam search, in which W counts the beam's orders.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch.nn.functional import pad

from coherence.pair_head import PairScores
from encoder_kit.devices import send, take

LONGEST_EXACT = 12  # sentences
_VALUES_AT_ONCE = 2**22
_BEAM_WIDTH = 256
_SAMPLED_ORDERS = 1024
_LONGEST_SAMPLED_IN_FP64 = 45  # sentences; beyond, the sample's own error dwarfs the rounding of fp32, which is faster
_FRESH_DRAWS = 2**21  # enough for a beam of 1,024 over 45 sentences
_BLOCK = 32  # values, whose maximum stands for them in the first round of `_highest`


class RankedOrder(NamedTuple):
    order: list[int]
    confidence: float | None  # 0 to 1; None from a method that has none


class Scored(NamedTuple):
    """What the heads say of a document's sentences, in the order shown."""

    scores: list[float]
    pairs: PairScores | None = None
    odds: list[float] | None = None  # the log odds that each comes from another text


def rank_scored(
    scored: list[Scored], count: int, temperature: float, values_at_once: int = _VALUES_AT_ONCE
) -> list[list[RankedOrder]]:
    """Returns each document's `count` best orders, by its pair scores where it has them."""
    paired = {document: one.pairs for document, one in enumerate(scored) if one.pairs is not None}
    ranked = dict(zip(paired, by_pairs(list(paired.values()), count, values_at_once, temperature), strict=True))
    return [ranked.get(document) or by_scalars(one.scores, count, temperature) for document, one in enumerate(scored)]


def by_scalars(scores: Sequence[float], count: int, temperature: float = 1.0) -> list[RankedOrder]:
    """Returns the best orders under ListMLE's Plackett-Luce model: the sorted one, then those that a beam finds."""
    score_N = np.array(scores, np.float64)
    orders = [np.argsort(-score_N, kind="stable").tolist()]  # ties stay in the order shown
    score_N = score_N / temperature
    if count > 1 and len(scores) > 1:
        order_BKN, _ = beam_search(ScalarGains(torch.from_numpy(score_N)[None]), max(count, _BEAM_WIDTH))
        orders += [order for order in order_BKN[0].tolist() if order != orders[0]][: count - 1]
    confidences = np.exp(log_likelihoods(score_N[np.array(orders, np.int64)]))
    return list(map(RankedOrder, orders, confidences.tolist()))


def log_likelihoods(score_KN: np.ndarray) -> np.ndarray:
    """Returns the log-likelihoods, under Plackett-Luce, of K orders in which these scores stand."""
    backwards = score_KN[:, ::-1]
    return (backwards - np.logaddexp.accumulate(backwards, axis=1)).sum(1)


def by_pairs(
    documents: Sequence[PairScores], count: int, values_at_once: int = _VALUES_AT_ONCE, temperature: float = 1.0
) -> list[list[RankedOrder]]:
    """Returns the best orders of `documents`, each a batch of one. Those of equal length are searched together.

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
        order_BKN = best_orders(scores, count)
        return order_BKN, (tempered.of(order_BKN) - log_partitions(tempered)[:, -1:]).exp().clamp(max=1)
    hard, soft = relative(scores, torch.amax), relative(tempered, torch.logsumexp)
    order_BKN, total_BK = beam_search(PairGains(hard), max(count, _BEAM_WIDTH))
    # Both kinds of relative scores move all whole orders alike.
    score_BK = soft.of(order_BKN[:, :1]) + (total_BK - total_BK[:, :1]) / temperature
    if scores.opens_BN.shape[1] > _LONGEST_SAMPLED_IN_FP64:
        soft = PairScores(*(part.float() for part in soft))
    # The orders found bound the sum from below, so their confidences never add up to more than 1.
    whole_B = log_total(PairGains(soft), _SAMPLED_ORDERS).maximum(score_BK.logsumexp(1))
    return order_BKN[:, :count], (score_BK[:, :count] - whole_B[:, None]).exp()


class _Level(NamedTuple):
    """The C sets of one size, and within each a state for each member as the last.

    What a sentence adds to an order's score depends only on the set placed so far and on the last of them.
    """

    last: torch.Tensor  # (C, size): each set's members. Set 0 holds the first sentences
    rest: torch.Tensor  # (C, size): the set without that member, in the level below
    pair: torch.Tensor  # (C, size, size - 1): each other member and that one, as an index into N × N


@cache
def _levels(sentences: int, device: torch.device) -> list[_Level]:
    """Returns the levels from size 2 up."""
    levels = []
    below: dict[tuple[int, ...], int] = {(sentence,): sentence for sentence in range(sentences)}
    for size in range(2, sentences + 1):
        sets: list[tuple[int, ...]] = list(combinations(range(sentences), size))
        last = torch.tensor(sets)
        rest = torch.tensor([[below[members[:at] + members[at + 1 :]] for at in range(size)] for members in sets])
        pair = torch.tensor(list(below))[rest] * sentences + last[:, :, None]
        levels.append(_Level(last.to(device), rest.to(device), pair.to(device)))
        below = {members: index for index, members in enumerate(sets)}
    return levels


def _steps(scores: PairScores) -> Iterator[tuple[_Level, torch.Tensor]]:
    """Yields each level, and what its states add to each state that leads to them: (B, C, size, size - 1)."""
    before, follows = scores.before_BNN.flatten(1), scores.follows_BNN.flatten(1)
    for level in _levels(scores.opens_BN.shape[1], before.device):
        yield level, take(follows, 1, level.pair) + take(before, 1, level.pair).sum(3, keepdim=True)


def log_partitions(scores: PairScores) -> torch.Tensor:
    """Returns in column n - 1 the log-sum-exp over all orders of the first n sentences, so padding does no harm."""
    states = scores.opens_BN[:, :, None]
    totals = [scores.opens_BN[:, 0] + scores.closes_BN[:, 0]]
    for level, gain in _steps(scores):
        states = (take(states, 1, level.rest) + gain).logsumexp(3)
        totals.append((states[:, 0] + scores.closes_BN[:, : states.shape[2]]).logsumexp(1))
    return torch.stack(totals, dim=1)


def best_orders(scores: PairScores, count: int) -> torch.Tensor:
    """Returns the `count` best orders, or all if they are fewer, best first: (B, K, N). There is no padding."""
    states = scores.opens_BN[:, :, None, None]  # (B, C, size, the best ways to each state)
    trail = []
    for level, gain in _steps(scores):
        ways = states.shape[3]
        reached = (take(states, 1, level.rest) + gain[..., None]).flatten(3)
        states, came_from = reached.topk(min(count, reached.shape[3]))
        trail.append((level, came_from, ways))

    closed = (states[:, 0] + scores.closes_BN[:, :, None]).flatten(1)
    choice_BK = closed.topk(min(count, closed.shape[1])).indices
    document = torch.arange(len(closed), device=closed.device)[:, None]
    subset, ways = torch.zeros_like(choice_BK), states.shape[3]
    backwards = []
    for level, came_from, ways_below in reversed(trail):
        member, way = choice_BK // ways, choice_BK % ways
        backwards.append(level.last[subset, member])
        choice_BK, subset, ways = came_from[document, subset, member, way], level.rest[subset, member], ways_below
    return torch.stack([subset, *reversed(backwards)], dim=2)  # a set of one is numbered as its sentence


class Gains(Protocol):
    """What each sentence would add to an unfinished order.

    Each order holds a number for each sentence, minus infinity once that is placed. Keeping these up to date takes N
    operations a step, where computing them anew would take N².
    """

    @property
    def start_BN(self) -> torch.Tensor:
        """The numbers of the empty order."""

    def place(self, held_BWN: torch.Tensor, sentence_BW: torch.Tensor) -> None:
        """Changes the numbers of the other sentences, in place."""

    def of_next(self, held_BWN: torch.Tensor, last_BW: torch.Tensor | None, is_final: bool) -> torch.Tensor:
        """Returns a new tensor, (B, W, N). `last_BW` is None at the first step."""


class PairGains:
    """The gains under `relative` pair scores. A whole order's gains add up to its score.

    A sentence's number is the score of its standing before all others that are not placed yet.
    """

    def __init__(self, scores: PairScores) -> None:
        self._scores, self._after_BNN = scores, scores.before_BNN.mT.contiguous()
        self.start_BN = scores.before_BNN.sum(2)

    def place(self, held_BWN: torch.Tensor, sentence_BW: torch.Tensor) -> None:
        held_BWN -= _rows(self._after_BNN, sentence_BW)

    def of_next(self, held_BWN: torch.Tensor, last_BW: torch.Tensor | None, is_final: bool) -> torch.Tensor:
        if last_BW is None:
            gain_BWN = held_BWN + self._scores.opens_BN[:, None]
        else:
            gain_BWN = _rows(self._scores.follows_BNN, last_BW).add_(held_BWN)
        return gain_BWN + self._scores.closes_BN[:, None] if is_final else gain_BWN


class ScalarGains(NamedTuple):
    """Log-probabilities under ListMLE's Plackett-Luce model. A sentence's number is its score."""

    start_BN: torch.Tensor

    def place(self, held_BWN: torch.Tensor, sentence_BW: torch.Tensor) -> None:
        pass

    def of_next(self, held_BWN: torch.Tensor, last_BW: torch.Tensor | None, is_final: bool) -> torch.Tensor:
        return held_BWN.log_softmax(2)


def relative(scores: PairScores, pool: Callable[[torch.Tensor, int], torch.Tensor]) -> PairScores:
    """Returns each score less the `pool` (`amax` or `logsumexp`) of those that its pair or sentence could have had.

    That moves all whole orders alike, and makes unfinished ones comparable though they hold different sentences.
    """
    itself = torch.eye(scores.opens_BN.shape[1], dtype=torch.bool, device=scores.opens_BN.device)
    before_BNN = scores.before_BNN - pool(torch.stack([scores.before_BNN, -scores.before_BNN]), 0)
    entry_BN = pool(torch.cat([scores.follows_BNN.masked_fill(itself, -torch.inf), scores.opens_BN[:, None]], 1), 1)
    follows_BNN = scores.follows_BNN - entry_BN[:, None]
    return PairScores(before_BNN.masked_fill(itself, 0), follows_BNN, scores.opens_BN - entry_BN, scores.closes_BN)


class _Beam:
    def __init__(self, gains: Gains) -> None:
        self._gains, self._held_BWN = gains, gains.start_BN[:, None]
        self._trail: list[tuple[torch.Tensor, torch.Tensor]] = []  # of each step, the orders' parents and sentences
        self.total_BW = gains.start_BN.new_zeros(len(gains.start_BN), 1)

    @property
    def left(self) -> int:
        """The number of sentences that each order has yet to place."""
        return self._held_BWN.shape[2] - len(self._trail)

    @property
    def continuations(self) -> int:
        return self._held_BWN.shape[1] * self.left

    def reach(self) -> torch.Tensor:
        """Returns the total of each order with each sentence next, shape (B, W × N)."""
        last_BW = self._trail[-1][1] if self._trail else None
        return self._gains.of_next(self._held_BWN, last_BW, self.left == 1).add_(self.total_BW[:, :, None]).flatten(1)

    def advance(self, choice_BW: torch.Tensor, total_BW: torch.Tensor) -> None:
        """Keeps the continuations `choice_BW`, which indexes what `reach` gave."""
        sentences = self._held_BWN.shape[2]
        parent_BW, sentence_BW = choice_BW // sentences, choice_BW % sentences
        self._held_BWN, self.total_BW = _rows(self._held_BWN, parent_BW), total_BW
        self._gains.place(self._held_BWN, sentence_BW)
        self._held_BWN.scatter_(2, sentence_BW[:, :, None], -torch.inf)
        self._trail.append((parent_BW, sentence_BW))

    def orders(self) -> torch.Tensor:
        order_BW = torch.arange(self.total_BW.shape[1], device=self.total_BW.device).expand_as(self.total_BW)
        backwards = []
        for parent_BW, sentence_BW in reversed(self._trail):
            backwards.append(sentence_BW.gather(1, order_BW))
            order_BW = parent_BW.gather(1, order_BW)
        return torch.stack(backwards[::-1], dim=2)


def beam_search(gains: Gains, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns up to `width` different orders of each document, best first, (B, W, N), and their totals."""
    beam = _Beam(gains)
    while beam.left:
        total_BW, choice_BW = _highest(beam.reach(), min(width, beam.continuations))
        beam.advance(choice_BW, total_BW)
    return beam.orders(), beam.total_BW


def log_total(gains: Gains, width: int) -> torch.Tensor:
    """Returns an estimate of the log-sum-exp over all orders, shape (B,). It is exact if they fit the beam.

    The beam is cut by priority sampling, so the sum is unbiased: an unfinished order above the cut always stays, and a
    lighter one stays with a chance in proportion to its weight, which then rises to the cut to stand for those lost.
    """
    beam = _Beam(gains)
    draws = _Draws(width, beam.left, gains.start_BN)
    while beam.left:
        reached = beam.reach()
        priority = reached + draws.take(reached.shape[1])
        if beam.continuations <= width:  # all stay, and there is no cut
            priority = pad(priority, (0, 1), value=-torch.inf)
        highest, choice = _highest(priority, min(width, beam.continuations) + 1)
        choice_BW = choice[:, :-1].sort().values  # by rank, a rounding error would deal the next draws anew
        beam.advance(choice_BW, reached.gather(1, choice_BW).maximum(highest[:, -1:]))
    return beam.total_BW.logsumexp(1)


class _Draws:
    """Exponential draws, the same for every document whatever its batch.

    Drawing would take most of a long document's time. So once the pool is used up, a step reads it from a random place.
    """

    def __init__(self, width: int, sentences: int, like: torch.Tensor) -> None:
        self._chance, self._used = np.random.default_rng(0), 0
        size = min(width * sentences**2, max(_FRESH_DRAWS, 2 * width * sentences))
        self._pool = send(self._chance.standard_exponential(size), like.device).to(like.dtype)

    def take(self, count: int) -> torch.Tensor:
        last_start = len(self._pool) - count
        start = self._used if self._used <= last_start else int(self._chance.integers(last_start))
        self._used += count
        return self._pool[start : start + count]


def _highest(values: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns what `topk` does, sooner: the highest values all lie in the blocks that have the highest maxima."""
    blocks = values.shape[1] // _BLOCK
    if blocks < 2 * count or values.shape[1] % _BLOCK:
        return values.topk(count)
    value_BKM = values.unflatten(1, (_BLOCK, blocks))  # a block's values lie apart, as the maxima are then quicker
    block_BW = value_BKM.amax(1).topk(count, sorted=False).indices
    highest, place = value_BKM.gather(2, block_BW[:, None].expand(-1, _BLOCK, -1)).flatten(1).topk(count)
    return highest, place // count * blocks + block_BW.gather(1, place % count)


def _rows(values: torch.Tensor, row_BW: torch.Tensor) -> torch.Tensor:
    """Returns these rows of each document's matrix: (B, W, N)."""
    first_B1 = torch.arange(len(values), device=values.device)[:, None] * values.shape[1]
    return take(values.flatten(0, 1), 0, first_B1 + row_BW)

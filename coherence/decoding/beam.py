"""Maxima and sums over the orders of documents too long for `subsets`, by a beam. W counts the beam's orders."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch.nn.functional import pad

from coherence.model.pair_head import PairScores
from encoder_kit import devices

_FRESH_DRAWS = 2**21  # enough for a beam of 1,024 over 45 sentences
_BLOCK = 32  # values, whose maximum stands for them in the first round of `_highest`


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


class _Beam:
    def __init__(self, gains: Gains) -> None:
        self._gains, self._held_BWN = gains, gains.start_BN[:, None]
        self._trail: list[tuple[torch.Tensor, torch.Tensor]] = []  # of each step, the orders' parents and sentences
        self.total_BW = gains.start_BN.new_zeros(len(gains.start_BN), 1)

    @property
    def left(self) -> int:
        """The sentences that each order has yet to place."""
        return self._held_BWN.shape[2] - len(self._trail)

    @property
    def continuations(self) -> int:
        return self._held_BWN.shape[1] * self.left

    def reach(self) -> torch.Tensor:
        """The total of each order with each sentence next, shape (B, W × N)."""
        last_BW = self._trail[-1][1] if self._trail else None
        return self._gains.of_next(self._held_BWN, last_BW, self.left == 1).add_(self.total_BW[:, :, None]).flatten(1)

    def advance(self, choice_BW: torch.Tensor, total_BW: torch.Tensor) -> None:
        """`choice_BW` indexes what `reach` gave."""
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


def search(gains: Gains, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns up to `width` different orders of each document, best first, (B, W, N), and their totals."""
    beam = _Beam(gains)
    while beam.left:
        total_BW, choice_BW = _highest(beam.reach(), min(width, beam.continuations))
        beam.advance(choice_BW, total_BW)
    return beam.orders(), beam.total_BW


def log_total(gains: Gains, width: int) -> torch.Tensor:
    """An estimate of the log-sum-exp over all orders, shape (B,). It is exact if they fit the beam.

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
        self._pool = devices.send(self._chance.standard_exponential(size), like.device).to(like.dtype)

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
    return devices.take(values.flatten(0, 1), 0, first_B1 + row_BW)


def relative(scores: PairScores, pool: Callable[[torch.Tensor, int], torch.Tensor]) -> PairScores:
    """Each score, less the `pool` (`amax` or `logsumexp`) of those that its pair or sentence could have had.

    That moves all whole orders alike, and makes unfinished ones comparable though they hold different sentences.
    """
    itself = torch.eye(scores.opens_BN.shape[1], dtype=torch.bool, device=scores.opens_BN.device)
    before_BNN = scores.before_BNN - pool(torch.stack([scores.before_BNN, -scores.before_BNN]), 0)
    entry_BN = pool(torch.cat([scores.follows_BNN.masked_fill(itself, -torch.inf), scores.opens_BN[:, None]], 1), 1)
    follows_BNN = scores.follows_BNN - entry_BN[:, None]
    return PairScores(before_BNN.masked_fill(itself, 0), follows_BNN, scores.opens_BN - entry_BN, scores.closes_BN)


class PairGains:
    """From `relative` scores. A whole order's gains add up to its score.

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

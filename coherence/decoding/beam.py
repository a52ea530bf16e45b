"""Maxima and sums over the orders of documents too long for `subsets`, by a beam. W counts the beam's orders."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import pad

from coherence.model.pair_head import PairScores
from encoder_kit import devices

# (1 for each sentence not yet placed (B, W, N), the orders so far (B, W, placed)) → what each would add (B, W, N)
Gains = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class _Beam(NamedTuple):
    orders: torch.Tensor  # (B, W, placed)
    left_BWN: torch.Tensor
    total_BW: torch.Tensor

    @classmethod
    def empty(cls, like_BN: torch.Tensor) -> "_Beam":
        orders = torch.zeros(len(like_BN), 1, 0, dtype=torch.long, device=like_BN.device)
        return cls(orders, torch.ones_like(like_BN)[:, None], like_BN.new_zeros(len(like_BN), 1))

    @property
    def continuations(self) -> int:
        return self.left_BWN.shape[1] * (self.left_BWN.shape[2] - self.orders.shape[2])

    def reach(self, gains: Gains) -> torch.Tensor:
        """The total of each order with each sentence next, shape (B, W × N)."""
        reached_BWN = self.total_BW[:, :, None] + gains(self.left_BWN, self.orders)
        return reached_BWN.masked_fill(self.left_BWN == 0, -torch.inf).flatten(1)

    def advance(self, choice_BW: torch.Tensor, total_BW: torch.Tensor) -> "_Beam":
        """`choice_BW` indexes what `reach` gave."""
        document, sentences = torch.arange(len(choice_BW), device=choice_BW.device)[:, None], self.left_BWN.shape[2]
        parent_BW, sentence = choice_BW // sentences, (choice_BW % sentences)[:, :, None]
        orders = torch.cat([self.orders[document, parent_BW], sentence], dim=2)
        return _Beam(orders, self.left_BWN[document, parent_BW].scatter(2, sentence, 0), total_BW)


def search(gains: Gains, like_BN: torch.Tensor, width: int) -> torch.Tensor:
    """Up to `width` different orders of each document, best first: (B, W, N)."""
    beam = _Beam.empty(like_BN)
    for _ in range(like_BN.shape[1]):
        total_BW, choice_BW = beam.reach(gains).topk(min(width, beam.continuations))
        beam = beam.advance(choice_BW, total_BW)
    return beam.orders


def log_total(gains: Gains, like_BN: torch.Tensor, width: int) -> torch.Tensor:
    """An estimate of the log-sum-exp over all orders, shape (B,). It is exact if they fit the beam.

    The beam is cut by priority sampling, so the sum is unbiased: an unfinished order above the cut always stays, and a
    lighter one stays with a chance in proportion to its weight, which then rises to the cut to stand for those lost.
    """
    chance = np.random.default_rng(0)  # every document gets the same draws, whatever its batch
    beam = _Beam.empty(like_BN)
    for _ in range(like_BN.shape[1]):
        reached = beam.reach(gains)
        priority = reached + devices.send(chance.exponential(size=reached.shape[1]), reached.device)
        highest, choice = pad(priority, (0, 1), value=-torch.inf).topk(min(width, beam.continuations) + 1)
        choice_BW = choice[:, :-1].sort().values  # by rank, a rounding error would deal the next draws anew
        beam = beam.advance(choice_BW, reached.gather(1, choice_BW).maximum(highest[:, -1:]))
    return beam.total_BW.logsumexp(1)


def relative(scores: PairScores, pool: Callable[[torch.Tensor, int], torch.Tensor]) -> PairScores:
    """Each score, less the `pool` (`amax` or `logsumexp`) of those that its pair or sentence could have had.

    That moves all whole orders alike, and makes unfinished ones comparable though they hold different sentences.
    """
    itself = torch.eye(scores.opens_BN.shape[1], dtype=torch.bool, device=scores.opens_BN.device)
    before_BNN = scores.before_BNN - pool(torch.stack([scores.before_BNN, -scores.before_BNN]), 0)
    entry_BN = pool(torch.cat([scores.follows_BNN.masked_fill(itself, -torch.inf), scores.opens_BN[:, None]], 1), 1)
    follows_BNN = scores.follows_BNN - entry_BN[:, None]
    return PairScores(before_BNN.masked_fill(itself, 0), follows_BNN, scores.opens_BN - entry_BN, scores.closes_BN)


def pair_gains(scores: PairScores) -> Gains:
    """From `relative` scores. A whole order's gains add up to its score."""
    sentences = scores.opens_BN.shape[1]
    document = torch.arange(len(scores.opens_BN), device=scores.opens_BN.device)[:, None]

    def gains(left_BWN: torch.Tensor, orders: torch.Tensor) -> torch.Tensor:
        entry = scores.follows_BNN[document, orders[:, :, -1]] if orders.shape[2] else scores.opens_BN[:, None]
        gain_BWN = entry + left_BWN @ scores.before_BNN.mT
        return gain_BWN + scores.closes_BN[:, None] if orders.shape[2] == sentences - 1 else gain_BWN

    return gains


def scalar_gains(score_BN: torch.Tensor) -> Gains:
    """Log-probabilities under ListMLE's Plackett-Luce model."""
    return lambda left_BWN, orders: score_BN[:, None].masked_fill(left_BWN == 0, -torch.inf).log_softmax(2)

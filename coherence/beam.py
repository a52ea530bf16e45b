"""Beam search over the orders of documents too long for `subsets`. W counts the beam's orders."""

from collections.abc import Callable

import torch

from coherence.pair_head import PairScores

# (1 for each sentence not yet placed (B, W, N), the orders so far (B, W, placed)) → what each would add (B, W, N)
Gains = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def search(gains: Gains, like_BN: torch.Tensor, width: int) -> torch.Tensor:
    """Up to `width` different orders of each document, best first: (B, W, N)."""
    documents, sentences = like_BN.shape
    document = torch.arange(documents)[:, None]
    left_BWN, total_BW = torch.ones_like(like_BN)[:, None], like_BN.new_zeros(documents, 1)
    orders = torch.zeros(documents, 1, 0, dtype=torch.long)
    for placed in range(sentences):
        reached = (total_BW[:, :, None] + gains(left_BWN, orders)).masked_fill(left_BWN == 0, -torch.inf)
        total_BW, choice_BW = reached.flatten(1).topk(min(width, total_BW.shape[1] * (sentences - placed)))
        parent_BW, sentence = choice_BW // sentences, (choice_BW % sentences)[:, :, None]
        orders = torch.cat([orders[document, parent_BW], sentence], dim=2)
        left_BWN = left_BWN[document, parent_BW].scatter(2, sentence, 0)
    return orders


def pair_gains(scores: PairScores) -> Gains:
    """Each score counts by what it falls short of the best that its pair or sentence could have had.

    That moves all whole orders alike, and makes unfinished ones comparable though they hold different sentences.
    """
    sentences = scores.opens_BN.shape[1]
    document = torch.arange(len(scores.opens_BN))[:, None]
    before_BNN = scores.before_BNN - scores.before_BNN.abs()
    to_others = scores.follows_BNN.masked_fill(torch.eye(sentences, dtype=torch.bool), -torch.inf)
    best_entry = torch.maximum(to_others.amax(1), scores.opens_BN)[:, None]

    def gains(left_BWN: torch.Tensor, orders: torch.Tensor) -> torch.Tensor:
        entry = scores.follows_BNN[document, orders[:, :, -1]] if orders.shape[2] else scores.opens_BN[:, None]
        gain_BWN = entry - best_entry + left_BWN @ before_BNN.mT
        return gain_BWN + scores.closes_BN[:, None] if orders.shape[2] == sentences - 1 else gain_BWN

    return gains


def scalar_gains(score_BN: torch.Tensor) -> Gains:
    """Log-probabilities under ListMLE's Plackett-Luce model."""
    return lambda left_BWN, orders: score_BN[:, None].masked_fill(left_BWN == 0, -torch.inf).log_softmax(2)

"""Scores for pairs of sentences, and the score of a whole order that they add up to. M is N + 1."""

from functools import partial
from typing import NamedTuple

import torch
from torch import nn

from coherence.model.token_matches import TokenMatches, recomputed

# A sentence has many precedence scores, which mostly repeat one another, and only two neighbours.
PRECEDENCE_WEIGHT = 0.25
_PAIRS_AT_ONCE = 16384  # each takes some 15 kB


class PairScores(NamedTuple):
    """An order scores `before` for each of its pairs, `follows` for its neighbours, and one of each of the others."""

    before_BNN: torch.Tensor  # [a, b]: a stands anywhere before b. It is minus [b, a]
    follows_BNN: torch.Tensor  # [a, b]: b directly follows a
    opens_BN: torch.Tensor
    closes_BN: torch.Tensor

    def of(self, order_BKN: torch.Tensor) -> torch.Tensor:
        """The scores of K orders of each document, shape (B, K)."""
        document = torch.arange(len(order_BKN), device=order_BKN.device)[:, None, None]
        before = self.before_BNN[document[..., None], order_BKN[..., :, None], order_BKN[..., None, :]]
        follows = self.follows_BNN[document, order_BKN[..., :-1], order_BKN[..., 1:]]
        ends = self.opens_BN.gather(1, order_BKN[..., 0]) + self.closes_BN.gather(1, order_BKN[..., -1])
        return before.triu(1).sum((2, 3)) + follows.sum(2) + ends

    def with_edge(self) -> torch.Tensor:
        """`follows` with the document's edge as node 0, and sentence a as node a + 1: (B, M, M)."""
        from_edge = nn.functional.pad(self.opens_BN, (1, 0))[:, None]
        return torch.cat([from_edge, torch.cat([self.closes_BN[:, :, None], self.follows_BNN], 2)], dim=1)

    def reordered(self, place_BN: torch.Tensor) -> "PairScores":
        """With each document's sentences taken from these places."""
        row_BNN, column_BNN = torch.broadcast_tensors(place_BN[:, :, None], place_BN[:, None, :])
        before_BNN, follows_BNN = (part.gather(1, row_BNN).gather(2, column_BNN) for part in self[:2])
        return PairScores(
            before_BNN, follows_BNN, self.opens_BN.gather(1, place_BN), self.closes_BN.gather(1, place_BN)
        )

    def leads(self, real_BN: torch.Tensor) -> torch.Tensor:
        """Each sentence's mean precedence over its document, (B, N), on the scale of the scalar scores within it."""
        total_BN = self.before_BNN.masked_fill(~real_BN[:, None, :], 0).sum(2)
        return total_BN / (PRECEDENCE_WEIGHT * real_BN.sum(1, keepdim=True).clamp(min=1))

    def only(self, document: int, sentences: slice | torch.Tensor) -> "PairScores":
        """These sentences of one document, in this order, as a batch."""
        before_NN, follows_NN, opens_N, closes_N = (part[document, sentences] for part in self)
        return PairScores(before_NN[None, :, sentences], follows_NN[None, :, sentences], opens_N[None], closes_N[None])


class PairHead(nn.Module):
    """A perceptron on [a, b, a × b]. A learned vector stands for the document's edge, before and after all else."""

    def __init__(self, width: int, hidden_size: int, match_tokens: bool = False) -> None:
        super().__init__()
        self.edge_H = nn.Parameter(torch.zeros(width))
        self.left = nn.Linear(width, hidden_size)
        self.right = nn.Linear(width, hidden_size, bias=False)
        self.both = nn.Linear(width, hidden_size, bias=False)
        self.output = nn.Linear(hidden_size, 2, bias=False)  # a shift would move all orders alike
        self.matches = TokenMatches(width, hidden_size) if match_tokens else None

    def forward(
        self, sentence_BNH: torch.Tensor, score_BN: torch.Tensor, match_BNNK: torch.Tensor | None = None
    ) -> PairScores:
        """`match_BNNK` is what `matches` gave."""
        match_BMMK = None if match_BNNK is None else nn.functional.pad(match_BNNK, (0, 0, 1, 0, 1, 0))
        node_BMH = torch.cat([self.edge_H.expand(len(sentence_BNH), 1, -1), sentence_BNH], dim=1)
        rows = max(1, _PAIRS_AT_ONCE // node_BMH.shape[:2].numel())
        if rows >= node_BMH.shape[1]:
            parts = [self._pairs(node_BMH, match_BMMK, slice(None))]
        else:
            again = partial(recomputed, self._pairs)
            parts = [again(node_BMH, match_BMMK, slice(at, at + rows)) for at in range(0, node_BMH.shape[1], rows)]
        before_BMM, follows_BMM = torch.cat(parts, dim=1).unbind(3)
        lead_BNN = before_BMM[:, 1:, 1:] + score_BN[:, :, None]
        before_BNN = PRECEDENCE_WEIGHT * (lead_BNN - lead_BNN.mT)
        return PairScores(before_BNN, follows_BMM[:, 1:, 1:], follows_BMM[:, 0, 1:], follows_BMM[:, 1:, 0])

    def _pairs(self, node_BMH: torch.Tensor, match_BMMK: torch.Tensor | None, first: slice) -> torch.Tensor:
        a, b = node_BMH[:, first, None], node_BMH[:, None, :]
        hidden = self.left(a) + self.right(b) + self.both(a * b)
        if self.matches is not None and match_BMMK is not None:
            hidden = hidden + self.matches.output(match_BMMK[:, first])
        return self.output(nn.functional.gelu(hidden))

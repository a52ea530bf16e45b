"""The pair head: scores for pairs of sentences, and the score of a whole order that they add up to. M is N + 1."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from encoder_kit.batches import Batch
from encoder_kit.devices import take

# A sentence has many precedence scores, which mostly repeat one another, and only two neighbours.
PRECEDENCE_WEIGHT = 0.25
_PAIRS_AT_ONCE = 16384  # each takes some 15 kB
_LEARNED_KINDS, _KIND_SIZE = 8, 32
_COSINE_WEIGHT = 10  # of the last kind, which is the cosine of the tokens' embeddings
_LARGEST = 20  # similarity, so that a sum of exponentials stays well inside fp32
_FEATURE_SCALE = 3
_TOKEN_PAIRS_AT_ONCE = 2**21  # each takes some 150 bytes


class PairScores(NamedTuple):
    """An order scores `before` for each of its pairs, `follows` for its neighbours, and one of each of the others."""

    before_BNN: torch.Tensor  # [a, b]: a stands anywhere before b. It is minus [b, a]
    follows_BNN: torch.Tensor  # [a, b]: b directly follows a
    opens_BN: torch.Tensor
    closes_BN: torch.Tensor

    def of(self, order_BKN: torch.Tensor) -> torch.Tensor:
        """Returns the scores of K orders of each document, shape (B, K)."""
        document = torch.arange(len(order_BKN), device=order_BKN.device)[:, None, None]
        before = self.before_BNN[document[..., None], order_BKN[..., :, None], order_BKN[..., None, :]]
        follows = self.follows_BNN[document, order_BKN[..., :-1], order_BKN[..., 1:]]
        ends = self.opens_BN.gather(1, order_BKN[..., 0]) + self.closes_BN.gather(1, order_BKN[..., -1])
        return before.triu(1).sum((2, 3)) + follows.sum(2) + ends

    def with_edge(self) -> torch.Tensor:
        """Returns `follows` with the document's edge as node 0, and sentence a as node a + 1: (B, M, M)."""
        from_edge = nn.functional.pad(self.opens_BN, (1, 0))[:, None]
        return torch.cat([from_edge, torch.cat([self.closes_BN[:, :, None], self.follows_BNN], 2)], dim=1)

    def reordered(self, place_BN: torch.Tensor) -> "PairScores":
        """Returns the scores with each document's sentences taken from these places."""
        row_BNN, column_BNN = torch.broadcast_tensors(place_BN[:, :, None], place_BN[:, None, :])
        before_BNN, follows_BNN = (part.gather(1, row_BNN).gather(2, column_BNN) for part in self[:2])
        return PairScores(
            before_BNN, follows_BNN, self.opens_BN.gather(1, place_BN), self.closes_BN.gather(1, place_BN)
        )

    def leads(self, real_BN: torch.Tensor) -> torch.Tensor:
        """Returns each sentence's mean precedence over its document, (B, N), on the scale of the scalar scores."""
        total_BN = self.before_BNN.masked_fill(~real_BN[:, None, :], 0).sum(2)
        return total_BN / (PRECEDENCE_WEIGHT * real_BN.sum(1, keepdim=True).clamp(min=1))

    def only(self, document: int, sentences: slice | torch.Tensor) -> "PairScores":
        """Returns these sentences of one document, in this order, as a batch."""
        before_NN, follows_NN, opens_N, closes_N = (part[document, sentences] for part in self)
        return PairScores(before_NN[None, :, sentences], follows_NN[None, :, sentences], opens_N[None], closes_N[None])


Scores = tuple[torch.Tensor, PairScores | None]  # what any head gives: (B, N), and pair scores if it has them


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
            again = partial(_recomputed, self._pairs)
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


class TokenMatches(nn.Module):
    """How well the tokens of one sentence find a match in another. K counts the kinds of match.

    A sentence's vector has lost most of its words. These features keep what links neighbours, such as a repeated noun
    or a pronoun and its name, and still need only the one pass of the encoder.
    """

    def __init__(self, width: int, hidden_size: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, _LEARNED_KINDS * _KIND_SIZE)
        self.key = nn.Linear(width, _LEARNED_KINDS * _KIND_SIZE)
        self.output = nn.Linear(2 * (_LEARNED_KINDS + 1), hidden_size, bias=False)

    def forward(
        self, word_TE: torch.Tensor, state_TH: torch.Tensor, batch: Batch, index_BN: torch.Tensor
    ) -> torch.Tensor:
        """Returns a's matches in b, then b's in a, for the sentences at these indices into S: (B, N, N, 2K)."""
        row_BL, real_BL = (part[: len(index_BN)] for part in batch.tokens.padded())
        member_BNL = ((batch.sentence_T[row_BL][:, None] == index_BN[:, :, None]) & real_BL[:, None]).float()
        share_BNL = member_BNL / member_BNL.sum(2, keepdim=True).clamp(min=1)
        query_BKLD, key_BKLD = (
            take(linear(state_TH), 0, row_BL).unflatten(2, (_LEARNED_KINDS, _KIND_SIZE)).transpose(1, 2)
            for linear in (self.query, self.key)
        )
        word_BLE = nn.functional.normalize(word_TE.detach().float(), dim=1)[row_BL]

        def matches_of(tokens: slice) -> torch.Tensor:
            """Returns these tokens' part in their sentences' means, shape (B, K, N, N)."""
            learned_BKLL = (query_BKLD[:, :, tokens] / _KIND_SIZE**0.5 @ key_BKLD.mT).clamp_(-_LARGEST, _LARGEST)
            cosine_B1LL = (_COSINE_WEIGHT * word_BLE[:, tokens] @ word_BLE.mT)[:, None]
            # The log of a mean of exponentials is a soft maximum over the other sentence's tokens.
            means = [alike.exp_().flatten(1, 2) @ share_BNL.mT for alike in (learned_BKLL, cosine_B1LL)]
            best_BKLN = (torch.cat(means, 1).unflatten(1, (_LEARNED_KINDS + 1, -1)) + 1e-9).log()
            return share_BNL[:, None, :, tokens] @ best_BKLN

        length, at_once = row_BL.shape[1], max(1, _TOKEN_PAIRS_AT_ONCE // row_BL.numel())
        if at_once >= length:
            match_BKNN = matches_of(slice(None))
        else:
            match_BKNN = torch.zeros((), device=state_TH.device)
            for start in range(0, length, at_once):
                some = slice(start, start + at_once)
                match_BKNN = match_BKNN + _recomputed(matches_of, some)
        return torch.cat([match_BKNN, match_BKNN.mT], 1).permute(0, 2, 3, 1) / _FEATURE_SCALE


def _recomputed(function: Callable[..., torch.Tensor], *arguments: Any) -> torch.Tensor:
    """Calls a function that draws no random numbers. Its inner states are computed again for the backward pass."""
    if not torch.is_grad_enabled():  # `checkpoint` would take a second to import torch's compiler
        return function(*arguments)
    return checkpoint(function, *arguments, use_reentrant=False, preserve_rng_state=False)

"""How well the tokens of one sentence find a match in another, for the pair head. K counts the kinds of match.

A sentence's vector has lost most of its words. These features keep what links neighbours, such as a repeated noun or a
pronoun and its name, and still need only the one pass of the encoder.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from encoder_kit.devices import take
from encoder_kit.encoding.batches import Batch

_LEARNED_KINDS, _KIND_SIZE = 8, 32
_COSINE_WEIGHT = 10  # of the last kind, which is the cosine of the tokens' embeddings
_LARGEST = 20  # similarity, so that a sum of exponentials stays well inside fp32
_FEATURE_SCALE = 3
_TOKEN_PAIRS_AT_ONCE = 2**21  # each takes some 150 bytes


def recomputed(function: Callable[..., torch.Tensor], *arguments: Any) -> torch.Tensor:
    """Calls a function that draws no random numbers. Its inner states are computed again for the backward pass."""
    if not torch.is_grad_enabled():  # `checkpoint` would take a second to import torch's compiler
        return function(*arguments)
    return checkpoint(function, *arguments, use_reentrant=False, preserve_rng_state=False)


class TokenMatches(nn.Module):
    def __init__(self, width: int, hidden_size: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, _LEARNED_KINDS * _KIND_SIZE)
        self.key = nn.Linear(width, _LEARNED_KINDS * _KIND_SIZE)
        self.output = nn.Linear(2 * (_LEARNED_KINDS + 1), hidden_size, bias=False)

    def forward(
        self, word_TE: torch.Tensor, state_TH: torch.Tensor, batch: Batch, index_BN: torch.Tensor
    ) -> torch.Tensor:
        """For the sentences at these indices into S: a's matches in b, then b's in a. Shape (B, N, N, 2K)."""
        row_BL, real_BL = (part[: len(index_BN)] for part in batch.tokens.padded())
        member_BNL = ((batch.sentence_T[row_BL][:, None] == index_BN[:, :, None]) & real_BL[:, None]).float()
        share_BNL = member_BNL / member_BNL.sum(2, keepdim=True).clamp(min=1)
        query_BKLD, key_BKLD = (
            take(linear(state_TH), 0, row_BL).unflatten(2, (_LEARNED_KINDS, _KIND_SIZE)).transpose(1, 2)
            for linear in (self.query, self.key)
        )
        word_BLE = nn.functional.normalize(word_TE.detach().float(), dim=1)[row_BL]

        def matches_of(tokens: slice) -> torch.Tensor:
            """These tokens' part in their sentences' means, shape (B, K, N, N)."""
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
                match_BKNN = match_BKNN + recomputed(matches_of, some)
        return torch.cat([match_BKNN, match_BKNN.mT], 1).permute(0, 2, 3, 1) / _FEATURE_SCALE

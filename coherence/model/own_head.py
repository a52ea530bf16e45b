"""A user's module in the slot `network.head`.

It is built as `Head(width, hidden_size)` and called as `head(vectors, mask)`. It returns what our own heads do: a
score for each sentence, or those and the four parts of `PairScores`.
"""

from typing import Any

import torch
from torch import nn

from coherence.contracts import breach, checked_tensor, without_empty_documents
from coherence.model.pair_head import PairScores
from coherence.python_state import refusing_to_record_changes
from corpora.user_code import Code

Scores = tuple[torch.Tensor, PairScores | None]


class OwnHead(nn.Module):
    def __init__(self, code: Code, width: int, hidden_size: int) -> None:
        super().__init__()
        self.code = code
        make = code.load()
        with code.calling():
            self.module = make(width, hidden_size)
        if not isinstance(self.module, nn.Module):
            raise breach(code, f"must build a torch.nn.Module, and gave a {type(self.module).__name__}")

    def forward(self, sentence_BNH: torch.Tensor, real_BN: torch.Tensor) -> Scores:
        """Padding is zero going in and coming out, and the module sees no document that is all padding."""
        with refusing_to_record_changes(self.code, self.module, sentence_BNH):
            found = self.module(*without_empty_documents(sentence_BNH.masked_fill(~real_BN[:, :, None], 0), real_BN))
        if not isinstance(found, tuple):
            return self._masked(found, real_BN, "one score for each sentence"), None
        if len(found) != 2 or not isinstance(found[1], tuple) or len(found[1]) != len(PairScores._fields):
            raise breach(self.code, "must return scores, or (scores, (before, follows, opens, closes))")
        real_BNN = real_BN[:, :, None] & real_BN[:, None, :]
        parts = zip(
            found[1], (real_BNN, real_BNN, real_BN, real_BN), ("before", "follows", "opens", "closes"), strict=True
        )
        pairs = PairScores(*(self._masked(part, real, f"the scores `{name}`") for part, real, name in parts))
        return self._masked(found[0], real_BN, "one score for each sentence"), pairs

    def _masked(self, value: Any, real: torch.Tensor, meaning: str) -> torch.Tensor:
        return checked_tensor(self.code, value, real.shape, meaning).masked_fill(~real, 0)

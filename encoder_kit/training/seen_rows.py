"""The part of the word embedding table that training can change.

A row that is never looked up has no gradient, and Adam without weight decay leaves it exactly as it is. Most of a
multilingual encoder is such rows, so keeping them out saves their gradient, their two moments and their update.
"""

import numpy as np
import torch
from torch import nn

from encoder_kit.devices import send
from encoder_kit.encoding.tokens import Tokens


class SeenRows(nn.Module):
    """A small table that stands in for `table` on the given tokens. R counts its rows and V those of `table`."""

    def __init__(self, table: nn.Embedding, tokens: Tokens, special_tokens: list[int]) -> None:
        super().__init__()
        seen_V = np.zeros(table.num_embeddings, dtype=bool)
        seen_V[tokens] = seen_V[special_tokens] = True
        row_V = np.where(seen_V, np.cumsum(seen_V) - 1, -1)  # an unseen token is an index error, not a wrong row
        self._table_VE = table.weight.detach()
        self._row_V = send(row_V, table.weight.device)
        self._token_R = send(np.flatnonzero(seen_V), table.weight.device)
        # The table's padding row gets no gradient, and in some checkpoints it is a token that does occur.
        padding = table.padding_idx
        self._padding_row = int(row_V[padding]) if padding is not None and seen_V[padding] else None
        self.weight_RE = nn.Parameter(self._table_VE[self._token_R])

    def forward(self, token_T: torch.Tensor) -> torch.Tensor:
        return nn.functional.embedding(self._row_V[token_T], self.weight_RE, self._padding_row)

    def write_back(self) -> None:
        self._table_VE[self._token_R] = self.weight_RE.detach()

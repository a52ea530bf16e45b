"""Rotary positions: each head's query and key are turned by angles that grow with the token's place."""

from typing import NamedTuple

import torch


class Rotation(NamedTuple):
    """The angles of T tokens, alike for all heads. A head has D values, and value d pairs with value d + D/2."""

    cosine_T1D: torch.Tensor
    sine_T1D: torch.Tensor

    def at(self, row_Q: torch.Tensor) -> "Rotation":
        return Rotation(self.cosine_T1D.index_select(0, row_Q), self.sine_T1D.index_select(0, row_Q))

    def turn(self, state_TH: torch.Tensor) -> torch.Tensor:
        """Computes in the precision of the angles, and answers in that of `state_TH`."""
        by_head = state_TH.unflatten(1, (-1, self.cosine_T1D.shape[2]))
        first, second = by_head.chunk(2, dim=2)
        turned = by_head * self.cosine_T1D + torch.cat([-second, first], dim=2) * self.sine_T1D
        return turned.flatten(1).to(state_TH.dtype)

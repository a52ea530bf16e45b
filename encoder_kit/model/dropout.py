"""Dropout that numpy draws on a CPU, where torch draws several times more slowly."""

import numpy as np
import torch
from torch import nn


def drop(module: nn.Dropout, state: torch.Tensor) -> torch.Tensor:
    if not (state.is_cpu and module.training and 0 < module.p < 1):
        return module(state)
    return state * kept(state, module.p) / (1 - module.p)


def kept(like: torch.Tensor, dropout: float) -> torch.Tensor:
    """Ones, and zeros with probability `dropout`.

    The seed comes from torch's generator, whose state is thus all that a checkpoint needs.
    """
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = source.random_raw((like.numel() + 1) // 2).view(np.uint32)[: like.numel()]
    return torch.from_numpy((draws >= round(dropout * 2**32)).view(np.uint8)).to(like.dtype).view(like.shape)

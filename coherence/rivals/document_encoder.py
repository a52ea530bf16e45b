"""The small Transformer with which three of the rivals mix a document's sentence vectors. It has no positions."""

import math

import torch
from torch import nn

from encoder_kit.model.attention import without_cudnn

_LAYERS = 2
_HEADS = 8  # or the largest of 4, 2 and 1 that divides the width
_DROPOUT = 0.1


class DocumentEncoder(nn.Module):
    def __init__(self, width: int, *, norm_first: bool = False) -> None:
        """`norm_first` is BERSON's form, which has no norm before the first attention, and one after the last layer."""
        super().__init__()
        self.layers = nn.ModuleList(_Layer(width, norm_first, is_first=depth == 0) for depth in range(_LAYERS))
        self.norm = nn.LayerNorm(width) if norm_first else nn.Identity()

    def forward(self, sentence_BNH: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            sentence_BNH = layer(sentence_BNH, real_BN)
        return self.norm(sentence_BNH)


class _Layer(nn.Module):
    def __init__(self, width: int, norm_first: bool, is_first: bool) -> None:
        super().__init__()
        self.norm_first = norm_first
        self.attention = nn.MultiheadAttention(width, math.gcd(width, _HEADS), _DROPOUT, batch_first=True)
        self.attention_norm = nn.Identity() if norm_first and is_first else nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Dropout(_DROPOUT), nn.Linear(4 * width, width)
        )
        self.feed_forward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, state_BNH: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
        if self.norm_first:
            state_BNH = state_BNH + self._attend(self.attention_norm(state_BNH), real_BN)
            return state_BNH + self.dropout(self.feed_forward(self.feed_forward_norm(state_BNH)))
        state_BNH = self.attention_norm(state_BNH + self._attend(state_BNH, real_BN))
        return self.feed_forward_norm(state_BNH + self.dropout(self.feed_forward(state_BNH)))

    def _attend(self, state_BNH: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
        with without_cudnn(state_BNH.device):
            mixed_BNH, _ = self.attention(state_BNH, state_BNH, state_BNH, ~real_BN, need_weights=False)
        return self.dropout(mixed_BNH)

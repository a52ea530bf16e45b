"""Attention within each document of a batch that is laid end to end. Q counts the tokens that ask."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from coherence.encoding import to_device

# (query_QH, key_TH, value_TH, heads, dropout) → context_QH
Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, int, float], torch.Tensor]


def for_device(query_counts: list[int], token_counts: list[int], device: torch.device) -> Attend:
    """A CPU pays for each padded place, and a GPU for each kernel that it starts."""
    return (one_by_one if device.type == "cpu" else all_at_once)(query_counts, token_counts, device)


def one_by_one(query_counts: list[int], token_counts: list[int], device: torch.device) -> Attend:
    def attend(
        query_QH: torch.Tensor, key_TH: torch.Tensor, value_TH: torch.Tensor, heads: int, dropout: float
    ) -> torch.Tensor:
        documents = zip(
            query_QH.split(query_counts), key_TH.split(token_counts), value_TH.split(token_counts), strict=True
        )
        return torch.cat(
            [_attend(*(part[None] for part in parts), heads=heads, dropout=dropout) for parts in documents]
        )

    return attend


def all_at_once(query_counts: list[int], token_counts: list[int], device: torch.device) -> Attend:
    """One masked call. Every index is made on the host, so nothing waits for the device."""

    (query_BL, asks_BL), (token_BL, real_BL) = _padded(query_counts), _padded(token_counts)
    queries, tokens, kept_Q, mask = (
        to_device(values, device) for values in (query_BL, token_BL, np.flatnonzero(asks_BL), real_BL[:, None, None])
    )

    def attend(
        query_QH: torch.Tensor, key_TH: torch.Tensor, value_TH: torch.Tensor, heads: int, dropout: float
    ) -> torch.Tensor:
        padded = (
            state.index_select(0, rows.flatten()).unflatten(0, rows.shape)
            for state, rows in ((query_QH, queries), (key_TH, tokens), (value_TH, tokens))
        )
        return _attend(*padded, heads=heads, dropout=dropout, mask=mask).index_select(0, kept_Q)

    return attend


def _padded(counts: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each document's rows, filled up with row 0, and which of them are real: both (B, L)."""
    real_BL = np.arange(max(counts)) < np.array(counts)[:, None]
    return np.where(real_BL, real_BL.cumsum().reshape(real_BL.shape) - 1, 0), real_BL


def _attend(*states_BLH: torch.Tensor, heads: int, dropout: float, mask: torch.Tensor | None = None) -> torch.Tensor:
    """Takes queries, keys and values. Returns a row for each query, (B × L, H)."""
    query, key, value = (state.unflatten(2, (heads, -1)).transpose(1, 2) for state in states_BLH)
    if dropout and mask is None and query.is_cpu:
        weight = ((query * query.shape[3] ** -0.5) @ key.mT).softmax(3)
        context = (weight * _kept(weight.shape, dropout)) @ value / (1 - dropout)
    else:
        context = scaled_dot_product_attention(query, key, value, mask, dropout)
    return context.transpose(1, 2).flatten(2).flatten(0, 1)


def _kept(shape: torch.Size, dropout: float) -> torch.Tensor:
    """Ones, and zeros with probability `dropout`. On a CPU, torch draws these several times more slowly.

    The seed comes from torch's generator, whose state is thus all that a checkpoint needs.
    """
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = source.random_raw((shape.numel() + 1) // 2).view(np.uint32)[: shape.numel()]
    return torch.from_numpy((draws >= round(dropout * 2**32)).astype(np.float32)).view(shape)

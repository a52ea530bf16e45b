"""Attention within each document of a batch that is laid end to end. Q counts the tokens that ask.

With a `reach`, every token asks, and sees only the tokens up to that many places to either side: a sliding window.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from corpora.errors import first_line
from encoder_kit import devices
from encoder_kit.batches import Spans
from encoder_kit.devices import take

_FLASH_TOLERANCE = 0.05  # of a result's norm; bf16 rounds to about a tenth of this
_CHECKED_REACH = 3  # so short that a window which is off by one shows
_QUERIES_AT_ONCE = 512  # with dropout on a CPU, which holds a weight for each of them and each key

# (query_QH, key_TH, value_TH, heads, dropout) → context_QH
Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, int, float], torch.Tensor]


def for_device(queries: Spans, tokens: Spans, head_size: int, reach: int | None = None) -> Attend:
    """Returns the kind of attention that is fastest on the device of these tokens."""
    assert reach is None or queries is tokens, "a window needs each query's place"
    device = tokens.starts.device
    if devices.is_gpu(device) and uses_flash(device, devices.autocast_type(device), head_size):
        return flash(queries, tokens, reach)
    if reach is not None and reach < tokens.longest - 1:
        return banded(tokens, reach)
    return masked(queries, tokens) if devices.is_gpu(device) else one_by_one(queries, tokens)


def within_sentences(tokens: Spans, sentence_T: torch.Tensor, is_separator_T: torch.Tensor) -> Attend:
    """Returns attention in which a token sees its own sentence, and the separator that closes its document.

    That separator sees only itself. It stands in for the one that ended each sentence in pretraining.
    """

    def seen(sentence_L: torch.Tensor, is_separator_L: torch.Tensor) -> torch.Tensor:
        return (sentence_L[..., :, None] == sentence_L[..., None, :]) | is_separator_L[..., None, :]

    if devices.is_gpu(sentence_T.device):
        token_BL, _ = tokens.padded()
        return masked(tokens, tokens, seen(sentence_T[token_BL], is_separator_T[token_BL]))
    masks = list(map(seen, sentence_T.split(tokens.counts), is_separator_T.split(tokens.counts)))

    def attend(
        query_TH: torch.Tensor, key_TH: torch.Tensor, value_TH: torch.Tensor, heads: int, dropout: float
    ) -> torch.Tensor:
        documents = zip(masks, *(state.split(tokens.counts) for state in (query_TH, key_TH, value_TH)), strict=True)
        contexts = [
            _attend(query[None], key[None], value[None], heads=heads, dropout=dropout, mask=mask)
            for mask, query, key, value in documents
        ]
        return torch.cat(contexts)

    return attend


def without_cudnn(device: torch.device) -> AbstractContextManager[object]:
    """Keeps torch from cuDNN's attention, which it prefers on recent GPUs and which plans a second for a new shape."""
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(others) if device.type == "cuda" else nullcontext()


def one_by_one(queries: Spans, tokens: Spans) -> Attend:
    """Returns attention that takes one document at a time, and so computes no padding."""

    def attend(
        query_QH: torch.Tensor, key_TH: torch.Tensor, value_TH: torch.Tensor, heads: int, dropout: float
    ) -> torch.Tensor:
        documents = zip(
            query_QH.split(queries.counts), key_TH.split(tokens.counts), value_TH.split(tokens.counts), strict=True
        )
        return torch.cat([_in_one_document(*parts, heads, dropout) for parts in documents])

    return attend


def _in_one_document(
    query_QH: torch.Tensor, key_LH: torch.Tensor, value_LH: torch.Tensor, heads: int, dropout: float
) -> torch.Tensor:
    attend = partial(_attend, heads=heads, dropout=dropout)
    if not dropout or len(query_QH) <= _QUERIES_AT_ONCE:
        return attend(query_QH[None], key_LH[None], value_LH[None])
    # The weights are computed again in the backward pass, or memory would grow with the square of the length.
    pieces = query_QH[None].split(_QUERIES_AT_ONCE, dim=1)
    return torch.cat([checkpoint(attend, piece, key_LH[None], value_LH[None], use_reentrant=False) for piece in pieces])


def _attend(*states_BLH: torch.Tensor, heads: int, dropout: float, mask: torch.Tensor | None = None) -> torch.Tensor:
    """Returns the context of each query, (B × L, H), from queries, keys and values."""
    query, key, value = (state.unflatten(2, (heads, -1)).transpose(1, 2) for state in states_BLH)
    # On a CPU, torch's fused kernel takes twice as long as plain products in bf16, and has no dropout.
    is_short_bf16 = query.dtype == torch.bfloat16 and key.shape[2] <= _QUERIES_AT_ONCE
    if (dropout or is_short_bf16) and (mask is None or mask.ndim == 2) and query.is_cpu:
        score = (query * query.shape[3] ** -0.5) @ key.mT
        weight = (score if mask is None else score + torch.where(mask, 0, -torch.inf).to(score.dtype)).softmax(3)
        context = (weight * kept(weight, dropout)) @ value / (1 - dropout) if dropout else weight @ value
    else:
        with without_cudnn(query.device):  # here, so that a layer which is computed again takes the same kernel
            context = scaled_dot_product_attention(query, key, value, mask, dropout)
    return context.transpose(1, 2).flatten(2).flatten(0, 1)


def masked(queries: Spans, tokens: Spans, seen_BLL: torch.Tensor | None = None) -> Attend:
    """Returns attention in one call on documents padded to a common length. Every index is made on the device.

    `seen_BLL` narrows what each query sees of its document.
    """
    (query_BL, _), (token_BL, real_BL) = queries.padded(), tokens.padded()
    mask = real_BL[:, None, None] if seen_BLL is None else (real_BL[:, None] & seen_BLL)[:, None]
    starts = queries.starts.long()
    row_Q = torch.arange(sum(queries.counts), device=starts.device)  # the sum is part of a batch's shape
    document_Q = torch.searchsorted(starts, row_Q, right=True) - 1
    kept_Q = document_Q * queries.longest + row_Q - starts[document_Q]

    def attend(
        query_QH: torch.Tensor, key_TH: torch.Tensor, value_TH: torch.Tensor, heads: int, dropout: float
    ) -> torch.Tensor:
        padded = take(query_QH, 0, query_BL), take(key_TH, 0, token_BL), take(value_TH, 0, token_BL)
        return _attend(*padded, heads=heads, dropout=dropout, mask=mask).index_select(0, kept_Q)

    return attend


def banded(tokens: Spans, reach: int) -> Attend:
    """Returns a sliding window in one call, with memory in proportion to the tokens. Indices are made on the device.

    The batch is cut into B blocks of L rows, without regard to documents. A block reads the K rows within its reach.
    """
    starts, rows, size = tokens.starts.long(), sum(tokens.counts), max(reach, 1)
    first_B1 = torch.arange(0, rows, size, device=starts.device)[:, None]
    query_BL = (first_B1 + torch.arange(size, device=starts.device)).clamp(max=rows - 1)
    key_BK = first_B1 + torch.arange(-reach, size + reach, device=starts.device)
    document_BL = torch.searchsorted(starts, query_BL, right=True) - 1
    lowest_BL = torch.maximum(query_BL - reach, starts[document_BL])
    highest_BL = torch.minimum(query_BL + reach, starts[document_BL + 1] - 1)
    seen_BLK = (lowest_BL[:, :, None] <= key_BK[:, None]) & (key_BK[:, None] <= highest_BL[:, :, None])
    token_BK = key_BK % rows  # places beyond either end are unseen, and may read any row

    def attend(
        query_TH: torch.Tensor, key_TH: torch.Tensor, value_TH: torch.Tensor, heads: int, dropout: float
    ) -> torch.Tensor:
        blocks = take(query_TH, 0, query_BL), take(key_TH, 0, token_BK), take(value_TH, 0, token_BK)
        return _attend(*blocks, heads=heads, dropout=dropout, mask=seen_BLK[:, None])[:rows]

    return attend


def flash(queries: Spans, tokens: Spans, reach: int | None = None) -> Attend:
    """Returns attention by the variable-length kernel. torch's `varlen_attn` wraps the same, but has no dropout."""

    def attend(
        query_QH: torch.Tensor, key_TH: torch.Tensor, value_TH: torch.Tensor, heads: int, dropout: float
    ) -> torch.Tensor:
        query, key, value = (state.unflatten(1, (heads, -1)) for state in (query_QH, key_TH, value_TH))
        spans = queries.starts, tokens.starts, queries.longest, tokens.longest
        context, *_ = torch.ops.aten._flash_attention_forward(
            query, key, value, *spans, dropout, False, False, window_size_left=reach, window_size_right=reach
        )
        return context.flatten(1)

    return attend


def uses_flash(device: torch.device, half: torch.dtype | None, head_size: int) -> bool:
    return has_flash(device, half, head_size) and not flash_fault(device, half, head_size)


def has_flash(device: torch.device, half: torch.dtype | None, head_size: int) -> bool:
    return (
        half is not None
        and head_size in range(8, 129, 8)
        and devices.is_ampere_or_later(device)
        and torch.backends.cuda.is_flash_attention_available()
    )


@cache
def flash_fault(device: torch.device, half: torch.dtype, head_size: int) -> str | None:
    """Returns what is wrong with the kernel here, if anything: torch promises nothing about calling it directly."""

    def spans(*counts: int) -> Spans:
        return Spans(torch.tensor(np.cumsum([0, *counts]), dtype=torch.int32, device=device), 256, list(counts))

    tokens, fewer, heads = spans(5, 1, 150), spans(3, 1, 40), 2
    drawn = torch.randn(sum(tokens.counts), 3 * heads * head_size, generator=torch.Generator().manual_seed(0)).to(half)

    def results(kind: Callable[..., Attend], dtype: torch.dtype, queries: Spans, dropout: float) -> list[torch.Tensor]:
        """Returns the context, and the gradient of half its square by query, key and value."""
        joined = drawn.to(device, dtype, copy=True).requires_grad_()
        query, key, value = joined.chunk(3, dim=1)
        context = kind(queries, tokens)(query[: sum(queries.counts)], key, value, heads, dropout)
        (gradient,) = torch.autograd.grad(context, joined, context.detach())
        return [context.detach().float(), *gradient.float().chunk(3, dim=1)]

    gpus = [device] if device.type == "cuda" else []
    with torch.enable_grad(), torch.autocast(device.type, enabled=False), torch.random.fork_rng(devices=gpus):
        expected = [part for queries in (tokens, fewer) for part in results(one_by_one, torch.float32, queries, 0.0)]
        expected += results(lambda _, tokens: banded(tokens, _CHECKED_REACH), torch.float32, tokens, 0.0)
        try:
            found = [part for queries in (tokens, fewer) for part in results(flash, half, queries, 0.0)]
            found += results(lambda queries, tokens: flash(queries, tokens, _CHECKED_REACH), half, tokens, 0.0)
            context, _, _, value_gradient = results(flash, half, fewer, 0.5)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AttributeError) as error:
            return first_line(error)
    if not all((a - b).norm() <= _FLASH_TOLERANCE * b.norm() for a, b in zip(found, expected, strict=True)):
        return "its results differ from plain attention"
    # The context is linear in the values, so these two are equal if both passes drop the same weights.
    backward = (drawn.chunk(3, dim=1)[2].to(device) * value_gradient).sum()
    if not backward.isclose(context.square().sum(), rtol=_FLASH_TOLERANCE):
        return "its backward pass drops other weights than its forward pass"
    return None


def drop(module: nn.Dropout, state: torch.Tensor) -> torch.Tensor:
    """Returns `module(state)`. On a CPU numpy draws the mask, as torch draws several times more slowly there."""
    if not (state.is_cpu and module.training and 0 < module.p < 1):
        return module(state)
    return state * kept(state, module.p) / (1 - module.p)


def kept(like: torch.Tensor, dropout: float) -> torch.Tensor:
    """Returns a dropout mask: ones, and zeros with probability `dropout`.

    The seed comes from torch's generator, whose state is thus all that a checkpoint needs.
    """
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = source.random_raw((like.numel() + 1) // 2).view(np.uint32)[: like.numel()]
    return torch.from_numpy((draws >= round(dropout * 2**32)).view(np.uint8)).to(like.dtype).view(like.shape)

"""The losses: ListMLE (section 3.2), and its counterpart for the pair head. Both are minus a log-likelihood."""

import math
from collections.abc import Sequence

import torch
from torch.nn.functional import softplus

from coherence.decoding import log_partitions
from coherence.pair_head import PRECEDENCE_WEIGHT, PairScores
from encoder_kit.devices import take

WINDOW = 10  # sentences
_STRIDE = 5


def listmle(score_BN: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
    """Returns each document's loss under Plackett-Luce, (B,). Scores are in gold order, and padding is not `real`."""
    place_N = torch.arange(score_BN.shape[1], device=score_BN.device)
    score_BN = score_BN.masked_fill(~real_BN, 0)
    # Place k is contested by its own sentence and the real ones after it. Padding has only itself, and costs log 1.
    later_BNN = (place_N > place_N[:, None]) & real_BN[:, None, :] & real_BN[:, :, None]
    contender_BNN = later_BNN | (place_N == place_N[:, None])
    # Differences come first, so that large scores lose no precision.
    lead_BNN = score_BN[:, None, :] - score_BN[:, :, None]
    return lead_BNN.masked_fill(~contender_BNN, -torch.inf).logsumexp(dim=2).sum(dim=1)


def chance_loss(sentences: int) -> float:
    """Returns what equal scores cost: log N!."""
    return math.lgamma(sentences + 1)


def order_loss(scores: PairScores, lengths: torch.Tensor | Sequence[int]) -> torch.Tensor:
    """Returns each document's loss among all its orders, shape (B,), from pair scores in gold order.

    All orders are out of reach for a long document. There, each window of neighbouring sentences is judged among its
    own orders, with the rest in place, and pairs further apart by their precedence alone. V counts the windows of N
    sentences; a shorter document leaves some unused, so that no size depends on the lengths. Equal scores cost log N!.
    """
    device, places = scores.opens_BN.device, scores.opens_BN.shape[1]
    length_B = torch.as_tensor(lengths, device=device).clamp(min=1)
    size_B = length_B.clamp(max=WINDOW)
    last_start_B1 = (length_B - size_B)[:, None]
    regular_V = torch.arange(0, max(places - WINDOW, 0) + _STRIDE, _STRIDE, device=device)
    used_BV = regular_V < last_start_B1 + _STRIDE
    loss_BV = _window_losses(scores, regular_V.minimum(last_start_B1), size_B, length_B) * used_BV

    place_N, length_B11 = torch.arange(places, device=device), length_B[:, None, None]
    apart_BNN = (place_N - place_N[:, None] > _STRIDE) & (place_N < length_B11) & (length_B11 > WINDOW)
    apart_B = (softplus(-scores.before_BNN / PRECEDENCE_WEIGHT) * apart_BNN).sum((1, 2))
    loss_B = PRECEDENCE_WEIGHT * apart_B + loss_BV.sum(1)

    log_factorial_N = (place_N + 1).float().log().cumsum(0)  # entry n - 1 is log n!
    chance_B = used_BV.sum(1) * log_factorial_N[size_B - 1] + PRECEDENCE_WEIGHT * math.log(2) * apart_BNN.sum((1, 2))
    return loss_B * (log_factorial_N[length_B - 1] / chance_B).masked_fill(length_B < 2, 0)


def _window_losses(
    scores: PairScores, start_BV: torch.Tensor, size_B: torch.Tensor, length_B: torch.Tensor
) -> torch.Tensor:
    """Returns the loss of each window, shape (B, V)."""
    device, follows_BMM = start_BV.device, scores.with_edge()
    document = torch.arange(len(start_BV), device=device)[:, None, None, None]

    def pick(values: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        """Returns the values at these places, with a row for each window of each document."""
        index = (document * values.shape[1] + rows) * values.shape[2] + columns
        return take(values.flatten(), 0, index.flatten(0, 1))

    start, end_BV = start_BV[:, :, None, None], start_BV + size_B[:, None]
    row = start + torch.arange(min(scores.opens_BN.shape[1], WINDOW), device=device)[:, None]
    column = row.mT
    after = (end_BV + 1).masked_fill(end_BV >= length_B[:, None], 0)[:, :, None, None]
    windows = PairScores(
        pick(scores.before_BNN, row, column),
        pick(follows_BMM, row + 1, column + 1),
        pick(follows_BMM, start, column + 1)[:, 0],
        pick(follows_BMM, row + 1, after)[:, :, 0],
    )
    # Column n - 1: the score of the first n sentences in gold order.
    entry = torch.cat([windows.opens_BN[:, :1], windows.follows_BNN.diagonal(1, 1, 2)], dim=1)
    gold = (entry + windows.before_BNN.triu(1).sum(1)).cumsum(1) + windows.closes_BN
    loss_BVN = (log_partitions(windows) - gold).unflatten(0, start_BV.shape)
    return loss_BVN.gather(2, (size_B - 1)[:, None, None].expand(*start_BV.shape, 1))[:, :, 0]

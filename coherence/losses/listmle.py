"""The ListMLE loss (section 3.2): minus the log-likelihood of the gold order under a Plackett-Luce model."""

import math

import torch


def listmle(score_BN: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
    """The loss of each document, shape (B,). Scores stand in gold order; `real_BN` is False at padding."""
    place_N = torch.arange(score_BN.shape[1], device=score_BN.device)
    score_BN = score_BN.masked_fill(~real_BN, 0)
    # Place k is contested by its own sentence and the real ones after it. Padding has only itself, and costs log 1.
    later_BNN = (place_N > place_N[:, None]) & real_BN[:, None, :] & real_BN[:, :, None]
    contender_BNN = later_BNN | (place_N == place_N[:, None])
    # Differences come first, so that large scores lose no precision.
    lead_BNN = score_BN[:, None, :] - score_BN[:, :, None]
    return lead_BNN.masked_fill(~contender_BNN, -torch.inf).logsumexp(dim=2).sum(dim=1)


def chance_loss(sentences: int) -> float:
    """What equal scores cost: log N!."""
    return math.lgamma(sentences + 1)

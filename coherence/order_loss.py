"""The pair head's loss: minus the log-probability of the gold order among all orders.

That is out of reach for a long document. There, each window of neighbouring sentences is judged among its own orders,
with the rest of the document in place, and pairs further apart by their precedence alone. V counts the windows.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch.nn.functional import softplus

from coherence.encoding import to_device
from coherence.pair_head import PRECEDENCE_WEIGHT, PairScores
from coherence.subsets import log_partitions

WINDOW = 10  # sentences
_STRIDE = 5


def order_loss(scores: PairScores, lengths: Sequence[int]) -> torch.Tensor:
    """The loss of each document, shape (B,), from scores in gold order. Equal scores cost log N!, as in ListMLE.

    Every document has at least two sentences.
    """
    device = scores.opens_BN.device
    send = partial(to_device, device=device)

    length_B = np.array(lengths)
    document_V, start_V = np.array(
        [
            (document, start)
            for document, length in enumerate(lengths)
            for start in (*range(0, length - WINDOW, _STRIDE), max(0, length - WINDOW))
        ]
    ).T
    size_V = np.minimum(length_B[document_V], WINDOW)
    end_V, place_N = start_V + size_V, np.arange(size_V.max())

    follows_BMM = scores.with_edge()

    def pick(values: torch.Tensor, rows: np.ndarray, columns: np.ndarray) -> torch.Tensor:
        index = (document_V[:, None, None] * values.shape[1] + rows) * values.shape[2] + columns
        return values.flatten().index_select(0, send(index.ravel())).view(index.shape)

    row = (start_V[:, None] + place_N)[:, :, None]
    column = row.transpose(0, 2, 1)
    after_V = np.where(end_V < length_B[document_V], end_V + 1, 0)
    windows = PairScores(
        pick(scores.before_BNN, row, column),
        pick(follows_BMM, row + 1, column + 1),
        pick(follows_BMM, start_V[:, None, None], column + 1)[:, 0],
        pick(follows_BMM, row + 1, after_V[:, None, None])[:, :, 0],
    )
    # Column n - 1: the score of the first n sentences in gold order.
    entry_VN = torch.cat([windows.opens_BN[:, :1], windows.follows_BNN.diagonal(1, 1, 2)], dim=1)
    gold_VN = (entry_VN + windows.before_BNN.triu(1).sum(1)).cumsum(1) + windows.closes_BN
    loss_V = (log_partitions(windows) - gold_VN).gather(1, send(size_V[:, None] - 1))[:, 0]

    first, second = np.indices(scores.before_BNN.shape[1:])
    apart_BNN = (second - first > _STRIDE) & (second < length_B[:, None, None]) & (length_B > WINDOW)[:, None, None]
    apart_B = (softplus(-scores.before_BNN / PRECEDENCE_WEIGHT) * send(apart_BNN)).sum((1, 2))
    loss_B = (PRECEDENCE_WEIGHT * apart_B).index_add(0, send(document_V.copy()), loss_V)

    distant_B = apart_BNN.sum((1, 2))
    chance_B = np.bincount(document_V, _log_factorials(size_V)) + PRECEDENCE_WEIGHT * math.log(2) * distant_B
    return loss_B * send((_log_factorials(length_B) / chance_B).astype(np.float32))


def _log_factorials(counts: np.ndarray) -> np.ndarray:
    return np.array([math.lgamma(count + 1) for count in counts])

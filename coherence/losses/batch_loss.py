"""A training batch and its loss. Nothing here reads a value on the host, so a card can record all of it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from coherence.losses.listmle import listmle
from coherence.losses.order_loss import order_loss
from coherence.losses.own_loss import Loss
from coherence.model.network import Network, WordLookup
from encoder_kit import devices
from encoder_kit.encoding.batches import Batch, Layout
from encoder_kit.encoding.shapes import Shape

_LISTMLE_WEIGHT = 0.3  # beside the pair head's loss


def with_gold(layout: Layout, shuffles: Sequence[Sequence[int]], shape: Shape | None) -> Layout:
    """Adds `gold_BN`: each document's indices into S in gold order, padded with -1. A shuffle lists gold indices."""
    documents = len(shuffles) if shape is None else shape.documents
    gold_BN = np.full((documents, max(layout.sentence_counts)), -1, np.int64)
    for gold_N, start, shown in zip(gold_BN, layout.arrays["sentence_starts"], shuffles, strict=False):
        gold_N[: len(shown)] = start + np.argsort(shown)
    return replace(layout, arrays={**layout.arrays, "gold_BN": gold_BN})


def summed_loss(
    model: Network,
    batch: Batch,
    gold_BN: torch.Tensor,
    words: WordLookup | None,
    half: torch.dtype | None,
    loss: Loss = listmle,
) -> torch.Tensor:
    """Over the batch's documents. One that is all padding costs nothing."""
    real_BN = gold_BN >= 0
    with devices.autocast(model.device, half):
        score_BN, pairs = model.scores_at(batch, gold_BN.clamp(min=0), real_BN, words)
    if pairs is None:
        return loss(score_BN, real_BN).sum()
    if loss is not listmle:
        # The scalar scores have little say in the order, so a loss that is under study gets the precedences.
        return (order_loss(pairs, real_BN.sum(1)).sum() + loss(pairs.leads(real_BN), real_BN).sum()) / 2
    scalar = loss(score_BN, real_BN).sum()
    # As a weighted mean, so that chance costs the same under either head.
    return (order_loss(pairs, real_BN.sum(1)).sum() + _LISTMLE_WEIGHT * scalar) / (1 + _LISTMLE_WEIGHT)

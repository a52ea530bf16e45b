"""A loss and a metric of our own, for margin.yaml."""

from itertools import pairwise

from torch import Tensor


def margin(scores: Tensor, mask: Tensor) -> Tensor:
    """Each sentence should outscore every later one by 1. Both arguments are (documents, sentences), in gold order."""
    lead = scores[:, :, None] - scores[:, None, :]
    is_pair = (mask[:, :, None] & mask[:, None, :]).triu(1)
    return ((1 - lead).relu() * is_pair).sum((1, 2))


def neighbours(predictions: list[list[int]], gold: list[list[int]]) -> float:
    """The percentage of neighbouring sentences that are still neighbours, and the right way round."""
    kept = sum(b == a + 1 for order in predictions for a, b in pairwise(order))
    return 100 * kept / sum(len(order) - 1 for order in gold)

"""A document with more sentences than a rival reads at once is ordered in parts, each a random sample of it."""

import numpy as np

from coherence.decoding.ranking import RankedOrder, by_scalars
from coherence.decoding.scoring import Decoded


def joined(parts: list[Decoded], count: int, temperature: float) -> Decoded:
    """Scores are sorted together. Without scores, a sentence goes by its relative place in its own part."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].scores is not None:
        scores = tuple(score for part in parts for score in part.scores or ())
        return Decoded(by_scalars(scores, count, temperature), scores)
    orders = [part.orders[0].order for part in parts]
    place_N = np.concatenate([(np.argsort(order) + 0.5) / len(order) for order in orders])
    return Decoded([RankedOrder(np.argsort(place_N, kind="stable").tolist(), None)], None)

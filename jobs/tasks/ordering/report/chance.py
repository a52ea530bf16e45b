"""What a uniformly random order scores, exactly, on documents of given lengths."""

import math
from collections.abc import Sequence
from statistics import fmean


def chance(lengths: Sequence[int]) -> dict[str, float]:
    if not lengths:
        return {}

    def within(distance: int) -> float:
        # Of a document's n × n pairs of a gold and a predicted place, n - |d| are d apart.
        expected = (sum(max(0, n - abs(d)) for d in range(-distance, distance + 1)) / n for n in lengths)
        return 100 * sum(expected) / sum(lengths)

    one_place = 100 * fmean(1 / n for n in lengths)
    return {
        "acc": within(0),
        "tau": 0.0,
        "pmr": 100 * fmean(math.exp(-math.lgamma(n + 1)) for n in lengths),
        **dict.fromkeys(("acc_per_document", "first", "last", "first_last"), one_place),
        **{f"win{distance}": within(distance) for distance in (1, 2, 3)},
    }

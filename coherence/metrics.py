"""The metrics of sections 4.3, 5.1 and 5.2, and the longest common subsequence.

An order lists gold indices in predicted order, so the right one is 0, 1, 2, … It has two sentences or more.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import combinations
from statistics import fmean

Order = Sequence[int]


def within(order: Order, distance: int) -> int:
    """Returns how many sentences are at most `distance` places from their gold place."""
    return sum(abs(gold - place) <= distance for place, gold in enumerate(order))


def accuracy(order: Order) -> float:
    return 100 * within(order, 0) / len(order)


def is_exact(order: Order) -> bool:
    return within(order, 0) == len(order)


def kendall_tau(order: Order) -> float:
    inversions = sum(earlier > later for earlier, later in combinations(order, 2))
    return 1 - 2 * inversions / math.comb(len(order), 2)


def longest_common_subsequence(order: Order) -> int:
    """Returns its length. Against 0, 1, 2, … that is the longest increasing subsequence, which may have gaps."""
    lowest_ends: list[int] = []
    for gold in order:
        length = bisect_left(lowest_ends, gold)
        lowest_ends[length : length + 1] = [gold]
    return len(lowest_ends)


def summarize(orders: Sequence[Order]) -> dict[str, float | None]:
    """Returns every metric of these documents: tau from -1 to 1, the others from 0 to 100, or None without any."""

    def over_sentences(count: Callable[[Order], int]) -> float | None:
        return 100 * sum(map(count, orders)) / sum(map(len, orders)) if orders else None

    def over_documents(value: Callable[[Order], float]) -> float | None:
        return fmean(map(value, orders)) if orders else None

    def first(order: Order) -> float:
        return 100.0 * (order[0] == 0)

    def last(order: Order) -> float:
        return 100.0 * (order[-1] == len(order) - 1)

    return {
        "acc": over_sentences(lambda order: within(order, 0)),
        "acc_per_document": over_documents(accuracy),
        "pmr": over_documents(lambda order: 100.0 * is_exact(order)),
        "tau": over_documents(kendall_tau),
        "first": over_documents(first),
        "last": over_documents(last),
        "first_last": over_documents(lambda order: (first(order) + last(order)) / 2),
        "win1": over_sentences(lambda order: within(order, 1)),
        "win2": over_sentences(lambda order: within(order, 2)),
        "win3": over_sentences(lambda order: within(order, 3)),
        "lcs": over_sentences(longest_common_subsequence),
    }


def summarize_long(orders: Sequence[Order], fewest: int) -> dict[str, float | None]:
    """Returns the metrics and the count of the documents of `fewest` sentences or more, as in the paper's Table 5."""
    long_orders = [order for order in orders if len(order) >= max(fewest, 2)]
    scores = {f"long_{name}": value for name, value in summarize(long_orders).items()}
    return {"long_from": fewest, "long_documents": len(long_orders), **scores}

"""Exact sums and maxima over all orders, by dynamic programming over subsets: N² 2^N steps in place of N!.

What a sentence adds to an order's score depends only on the set placed so far and on the last of them. A level has the
C sets of one size, and within each a state for each member as the last.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import NamedTuple

import torch

from coherence.model.pair_head import PairScores
from encoder_kit.devices import take


class _Level(NamedTuple):
    last: torch.Tensor  # (C, size): each set's members. Set 0 holds the first sentences
    rest: torch.Tensor  # (C, size): the set without that member, in the level below
    pair: torch.Tensor  # (C, size, size - 1): each other member and that one, as an index into N × N


@cache
def _levels(sentences: int, device: torch.device) -> list[_Level]:
    """From size 2 up."""
    levels = []
    below: dict[tuple[int, ...], int] = {(sentence,): sentence for sentence in range(sentences)}
    for size in range(2, sentences + 1):
        sets: list[tuple[int, ...]] = list(combinations(range(sentences), size))
        last = torch.tensor(sets)
        rest = torch.tensor([[below[members[:at] + members[at + 1 :]] for at in range(size)] for members in sets])
        pair = torch.tensor(list(below))[rest] * sentences + last[:, :, None]
        levels.append(_Level(last.to(device), rest.to(device), pair.to(device)))
        below = {members: index for index, members in enumerate(sets)}
    return levels


def _steps(scores: PairScores) -> Iterator[tuple[_Level, torch.Tensor]]:
    """Each level, and what its states add to each state that leads to them: (B, C, size, size - 1)."""
    before, follows = scores.before_BNN.flatten(1), scores.follows_BNN.flatten(1)
    for level in _levels(scores.opens_BN.shape[1], before.device):
        yield level, take(follows, 1, level.pair) + take(before, 1, level.pair).sum(3, keepdim=True)


def log_partitions(scores: PairScores) -> torch.Tensor:
    """Column n - 1 is the log-sum-exp over all orders of the first n sentences, so padding does no harm: (B, N)."""
    states = scores.opens_BN[:, :, None]
    totals = [scores.opens_BN[:, 0] + scores.closes_BN[:, 0]]
    for level, gain in _steps(scores):
        states = (take(states, 1, level.rest) + gain).logsumexp(3)
        totals.append((states[:, 0] + scores.closes_BN[:, : states.shape[2]]).logsumexp(1))
    return torch.stack(totals, dim=1)


def best_orders(scores: PairScores, count: int) -> torch.Tensor:
    """The `count` best, or all if they are fewer, best first: (B, K, N). The documents have no padding."""
    states = scores.opens_BN[:, :, None, None]  # (B, C, size, the best ways to each state)
    trail = []
    for level, gain in _steps(scores):
        ways = states.shape[3]
        reached = (take(states, 1, level.rest) + gain[..., None]).flatten(3)
        states, came_from = reached.topk(min(count, reached.shape[3]))
        trail.append((level, came_from, ways))

    closed = (states[:, 0] + scores.closes_BN[:, :, None]).flatten(1)
    choice_BK = closed.topk(min(count, closed.shape[1])).indices
    document = torch.arange(len(closed), device=closed.device)[:, None]
    subset, ways = torch.zeros_like(choice_BK), states.shape[3]
    backwards = []
    for level, came_from, ways_below in reversed(trail):
        member, way = choice_BK // ways, choice_BK % ways
        backwards.append(level.last[subset, member])
        choice_BK, subset, ways = came_from[document, subset, member, way], level.rest[subset, member], ways_below
    return torch.stack([subset, *reversed(backwards)], dim=2)  # a set of one is numbered as its sentence

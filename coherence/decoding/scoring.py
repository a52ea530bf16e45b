"""From sentences in the order shown to a predicted order. Nothing here can see gold positions."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import TypeVar

import numpy as np
import torch

from coherence import devices
from coherence.decoding import ranking
from coherence.encoding.batches import Batch
from coherence.encoding.tokens import TokenizedDocuments, Tokens, joint_length, trim
from coherence.model.network import Network
from coherence.model.pair_head import PairScores
from corpora.errors import SentlabError

# Tokens in a batch. A CPU is busy with few, and faster while they fit its cache.
_CPU_TOKENS = 2048
_GPU_TOKENS = 16384
_VALUES_PER_TOKEN = 2048  # the search for orders may hold this many for each token of the budget
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Decoded:
    orders: list[ranking.RankedOrder]  # the best first, each as indices into the sentences as shown
    scores: tuple[float, ...]  # of the sentences as shown
    trimmed: bool


_Scored = tuple[list[float], PairScores | None]  # of one window or document
_Result = TypeVar("_Result")


def decode(model: Network, shown: TokenizedDocuments, count: int = 1) -> list[Decoded]:
    """Every document's `count` best orders. Pair scores stay on a card, and only the orders come back."""
    # The search is in fp64, which other accelerators may lack.
    search_on = model.device if devices.is_card(model.device) else _CPU

    def within(budget: int) -> list[Decoded]:
        scored = _score_documents(model, shown, budget, search_on)
        paired = {document: pairs for document, (_, pairs) in enumerate(scored) if pairs is not None}
        orders = ranking.by_pairs(list(paired.values()), count, budget * _VALUES_PER_TOKEN)
        ranked, trimmed = dict(zip(paired, orders, strict=True)), (shown.joint_lengths() > model.capacity).tolist()
        return [
            Decoded(ranked.get(document) or ranking.by_scalars(values, count), tuple(values), trimmed[document])
            for document, (values, _) in enumerate(scored)
        ]

    return _evaluating(model, within)


def score_documents(model: Network, shown: TokenizedDocuments) -> list[_Scored]:
    """The scores alone, brought to the CPU."""
    return _evaluating(model, lambda budget: _score_documents(model, shown, budget, _CPU))


def _evaluating(model: Network, within: Callable[[int], _Result]) -> _Result:
    """In fp32 and without dropout, with the largest budget of tokens for a batch that fits in memory."""
    budget = _CPU_TOKENS if model.device.type == "cpu" else _GPU_TOKENS
    was_training = model.training
    model.eval()
    try:
        while True:
            try:
                with torch.no_grad():
                    return within(budget)
            except torch.OutOfMemoryError as error:
                if budget <= model.capacity:
                    raise SentlabError(
                        "The GPU ran out of memory while scoring. Give this model a larger share of it."
                    ) from error
                budget //= 2
    finally:
        model.train(was_training)


def _score_documents(model: Network, shown: TokenizedDocuments, budget: int, pairs_on: torch.device) -> list[_Scored]:
    owners: list[int] = []
    windows: list[list[Tokens]] = []
    for document in range(len(shown)):
        for window in _windows(shown.sentences(document), model.capacity):
            owners.append(document)
            windows.append(window)

    scores: list[list[float]] = [[] for _ in range(len(shown))]
    paired: dict[int, PairScores] = {}
    parts = Counter(owners)
    for document, (window_scores, pairs) in zip(owners, _score_windows(model, windows, budget, pairs_on), strict=True):
        scores[document] += window_scores
        if pairs is not None and parts[document] == 1:  # sentences in different parts have no pair scores
            paired[document] = pairs
    return [(values, paired.get(document)) for document, values in enumerate(scores)]


def _windows(sentences: list[Tokens], capacity: int) -> list[list[Tokens]]:
    """The trimmed document. Only one that has no room for a marker and a token a sentence comes in several parts."""
    if not sentences:
        return []
    if joint_length(sentences) <= capacity:
        return [sentences]
    parts = math.ceil(len(sentences) / ((capacity - 1) // 2))
    bounds = [part * len(sentences) // parts for part in range(parts + 1)]
    return [trim(sentences[start:end], capacity) for start, end in pairwise(bounds)]


def _score_windows(model: Network, windows: list[list[Tokens]], budget: int, pairs_on: torch.device) -> list[_Scored]:
    """The host lays out the next batch while a card computes, and reads the scores once, at the end."""
    if not windows:
        return []
    batches = list(_length_sorted_batches([joint_length(window) for window in windows], budget))
    scores, finite = [], []
    paired: dict[int, PairScores] = {}
    for members in batches:
        score_S, pairs = _score_batch(model, model.collate([windows[member] for member in members]))
        scores.append(score_S)
        finite += [part.isfinite().all() for part in (score_S, *(pairs or ()))]
        if pairs is not None:
            pairs = PairScores(*(part.to(pairs_on) for part in pairs))
            paired |= {member: pairs.only(row, len(windows[member])) for row, member in enumerate(members)}
    if not torch.stack(finite).all():
        raise SentlabError("The model gave a non-finite score: its weights diverged. Lower train.learning_rate.")

    values = iter(torch.cat(scores).tolist())
    by_window = {member: list(islice(values, len(windows[member]))) for members in batches for member in members}
    return [(by_window[member], paired.get(member)) for member in range(len(windows))]


def _score_batch(model: Network, batch: Batch) -> tuple[torch.Tensor, PairScores | None]:
    """The scalar scores have shape (S,)."""
    if model.pair_head is None:
        return model(batch), None
    real_BN = np.arange(batch.sentences.longest) < np.array(batch.sentences.counts)[:, None]
    index_BN = np.where(real_BN, real_BN.cumsum().reshape(real_BN.shape) - 1, 0)
    score_BN, pairs = model.with_pairs(batch, devices.send(index_BN, model.device))
    return score_BN.flatten().index_select(0, devices.send(np.flatnonzero(real_BN), model.device)), pairs


def _length_sorted_batches(lengths: list[int], budget: int) -> Iterator[list[int]]:
    """Longest first, so that a batch's first member gives its padded size and a lack of memory shows at once."""
    by_length = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(by_length):
        end = start + max(1, budget // lengths[by_length[start]])
        yield by_length[start:end]
        start = end

"""From sentences in the order shown to a predicted order. Nothing here can see gold positions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch.nn.utils.rnn import pad_sequence

from coherence import ranking
from coherence.encoding import Batch, TokenizedDocuments, Tokens, joint_length, trim
from coherence.pair_head import PairScores
from corpora.errors import SentlabError

if TYPE_CHECKING:
    from coherence.model import OrderingModel

# Tokens in a batch. A CPU is busy with few, and faster while they fit its cache.
_CPU_TOKENS = 2048
_GPU_TOKENS = 16384


@dataclass(frozen=True)
class Decoded:
    orders: list[ranking.RankedOrder]  # the best first, each as indices into the sentences as shown
    scores: tuple[float, ...]  # of the sentences as shown
    trimmed: bool


_Scored = tuple[list[float], PairScores | None]  # of one window or document


def decode(model: OrderingModel, shown: TokenizedDocuments, count: int = 1) -> list[Decoded]:
    """Every document's `count` best orders."""
    scored = score_documents(model, shown)
    paired = {document: pairs for document, (_, pairs) in enumerate(scored) if pairs is not None}
    ranked = dict(zip(paired, ranking.by_pairs(list(paired.values()), count), strict=True))
    return [
        Decoded(ranked.get(document) or ranking.by_scalars(values, count), tuple(values), bool(length > model.capacity))
        for document, ((values, _), length) in enumerate(zip(scored, shown.joint_lengths(), strict=True))
    ]


def score_documents(model: OrderingModel, shown: TokenizedDocuments) -> list[_Scored]:
    """In fp32, without dropout, and on the model's device."""
    owners: list[int] = []
    windows: list[list[Tokens]] = []
    for document in range(len(shown)):
        for window in _windows(shown.sentences(document), model.capacity):
            owners.append(document)
            windows.append(window)

    scores: list[list[float]] = [[] for _ in range(len(shown))]
    paired: dict[int, PairScores] = {}
    parts = Counter(owners)
    for document, (window_scores, pairs) in zip(owners, _score(model, windows), strict=True):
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


def _score(model: OrderingModel, windows: list[list[Tokens]]) -> list[_Scored]:
    budget = _CPU_TOKENS if model.device.type == "cpu" else _GPU_TOKENS
    was_training = model.training
    model.eval()
    try:
        while True:
            try:
                return _score_within(model, windows, budget)
            except torch.OutOfMemoryError as error:
                if budget <= model.capacity:
                    raise SentlabError(
                        "The GPU ran out of memory while scoring. Give this model a larger share of it."
                    ) from error
                budget //= 2
    finally:
        model.train(was_training)


@torch.no_grad()
def _score_within(model: OrderingModel, windows: list[list[Tokens]], budget: int) -> list[_Scored]:
    scored: dict[int, _Scored] = {}
    for members in _length_sorted_batches([joint_length(window) for window in windows], budget):
        batch = model.collate([windows[member] for member in members])
        scored |= zip(members, _score_batch(model, batch), strict=True)
    return [scored[member] for member in range(len(windows))]


def _score_batch(model: OrderingModel, batch: Batch) -> list[_Scored]:
    counts = batch.sentence_counts
    if model.pair_head is None:
        return [(score_N.tolist(), None) for score_N in _finite(model(batch)).split(counts)]
    index_BN = pad_sequence(list(torch.arange(sum(counts)).split(counts)), batch_first=True)
    score_BN, pairs = model.with_pairs(batch, index_BN.to(model.device))
    score_BN, pairs = _finite(score_BN), PairScores(*map(_finite, pairs))
    return [(score_BN[row, :count].tolist(), pairs.only(row, count)) for row, count in enumerate(counts)]


def _finite(scores: torch.Tensor) -> torch.Tensor:
    """On the CPU."""
    if not scores.isfinite().all():
        raise SentlabError("The model gave a non-finite score: its weights diverged. Lower train.learning_rate.")
    return scores.cpu()


def _length_sorted_batches(lengths: list[int], budget: int) -> Iterator[list[int]]:
    """Longest first, so that a batch's first member gives its padded size and a lack of memory shows at once."""
    by_length = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(by_length):
        end = start + max(1, budget // lengths[by_length[start]])
        yield by_length[start:end]
        start = end

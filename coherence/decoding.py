"""From sentences in the order shown to a predicted order. Nothing here can see gold positions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import torch

from coherence.encoding import TokenizedDocuments, Tokens, joint_length, trim
from corpora.errors import SentlabError

if TYPE_CHECKING:
    from coherence.model import OrderingModel

# Tokens in a batch. A CPU is busy with few, and faster while they fit its cache.
_CPU_TOKENS = 2048
_GPU_TOKENS = 16384


@dataclass(frozen=True)
class Decoded:
    order: tuple[int, ...]  # indices into the sentences as shown, in predicted order
    scores: tuple[float, ...]  # of the sentences as shown
    trimmed: bool


def sort_by_score(scores: Sequence[float]) -> tuple[int, ...]:
    """Highest first. Ties stay in the order shown."""
    return tuple(sorted(range(len(scores)), key=lambda place: -scores[place]))


def decode(model: OrderingModel, shown: TokenizedDocuments) -> list[Decoded]:
    """Order every document: in fp32, without dropout, and on the model's device."""
    owners: list[int] = []
    windows: list[list[Tokens]] = []
    for document in range(len(shown)):
        for window in _windows(shown.sentences(document), model.capacity):
            owners.append(document)
            windows.append(window)

    scores: list[list[float]] = [[] for _ in range(len(shown))]
    for document, window_scores in zip(owners, _score(model, windows), strict=True):
        scores[document] += window_scores
    return [
        Decoded(sort_by_score(values), tuple(values), trimmed=bool(length > model.capacity))
        for values, length in zip(scores, shown.joint_lengths(), strict=True)
    ]


def _windows(sentences: list[Tokens], capacity: int) -> list[list[Tokens]]:
    """The trimmed document. Only one that has no room for a marker and a token a sentence comes in several parts."""
    if not sentences:
        return []
    if joint_length(sentences) <= capacity:
        return [sentences]
    parts = math.ceil(len(sentences) / ((capacity - 1) // 2))
    bounds = [part * len(sentences) // parts for part in range(parts + 1)]
    return [trim(sentences[start:end], capacity) for start, end in pairwise(bounds)]


def _score(model: OrderingModel, windows: list[list[Tokens]]) -> list[list[float]]:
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
def _score_within(model: OrderingModel, windows: list[list[Tokens]], budget: int) -> list[list[float]]:
    scores: list[list[float]] = [[] for _ in windows]
    for members in _length_sorted_batches([joint_length(window) for window in windows], budget):
        batch = model.collate([windows[member] for member in members])
        score_S = model(batch).cpu()
        if not score_S.isfinite().all():
            raise SentlabError("The model gave a non-finite score: its weights diverged. Lower train.learning_rate.")
        for member, score_N in zip(members, score_S.split(batch.sentence_counts), strict=True):
            scores[member] = score_N.tolist()
    return scores


def _length_sorted_batches(lengths: list[int], budget: int) -> Iterator[list[int]]:
    """Longest first, so that a batch's first member gives its padded size and a lack of memory shows at once."""
    by_length = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(by_length):
        end = start + max(1, budget // lengths[by_length[start]])
        yield by_length[start:end]
        start = end

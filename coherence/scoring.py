"""From sentences in the order shown to a predicted order. Nothing here can see gold positions."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from typing import Any, TypeVar

import torch

from coherence import decoding
from coherence.network import Network
from coherence.pair_head import PairScores
from corpora.errors import InputError, SentlabError
from corpora.user_code import blame
from encoder_kit import devices
from encoder_kit.tokens import TokenizedDocuments, Tokens, joint_length, trim

# Tokens in a batch. A CPU is busy with few, and faster while they fit its cache.
_CPU_TOKENS = 2048
_GPU_TOKENS = 16384
_FEWEST_TOKENS = 512  # where memory is short
_VALUES_PER_TOKEN = 2048  # the search for orders may hold this many for each token of the budget
_CPU = torch.device("cpu")
_DIVERGED = "The model gave a non-finite score: its weights diverged. Lower train.learning_rate."


class NonFiniteScore(SentlabError):
    """The model's weights have diverged, or its states are beyond the range of fp16."""


@dataclass(frozen=True)
class Decoded:
    orders: list[decoding.RankedOrder]  # the best first, each as indices into the sentences as shown
    scores: tuple[float, ...] | None  # of the sentences as shown; None from a method that has none
    pairs: PairScores | None = field(default=None, compare=False, repr=False)


Scored = tuple[list[float], PairScores | None]  # of one window or document
_Result = TypeVar("_Result")


def decode(model: Network, shown: TokenizedDocuments, count: int = 1) -> list[Decoded]:
    """Every document's `count` best orders. Pair scores stay on a card, and only the orders come back."""
    # The search is in fp64, which other accelerators may lack.
    search_on = model.device if devices.is_gpu(model.device) else _CPU
    temperature = model.calibration.temperature if model.calibration else 1.0

    def within(budget: int) -> list[Decoded]:
        scored = _score_documents(model, shown, budget, search_on)
        ranked = rank_scored(scored, count, temperature, budget * _VALUES_PER_TOKEN)
        return [Decoded(orders, tuple(values), pairs) for orders, (values, pairs) in zip(ranked, scored, strict=True)]

    return evaluating(model, within)


def rank_scored(
    scored: list[Scored], count: int, temperature: float, values_at_once: int = decoding.VALUES_AT_ONCE
) -> list[list[decoding.RankedOrder]]:
    paired = {document: pairs for document, (_, pairs) in enumerate(scored) if pairs is not None}
    orders = decoding.by_pairs(list(paired.values()), count, values_at_once, temperature)
    ranked = dict(zip(paired, orders, strict=True))
    return [
        ranked.get(document) or decoding.by_scalars(values, count, temperature)
        for document, (values, _) in enumerate(scored)
    ]


def score_documents(model: Network, shown: TokenizedDocuments) -> list[Scored]:
    """The scores alone, brought to the CPU."""
    return evaluating(model, lambda budget: _score_documents(model, shown, budget, _CPU))


def evaluating(model: Any, within: Callable[[int], _Result]) -> _Result:
    """Without dropout, and with the largest budget of tokens for a batch that fits in memory."""
    budget = _CPU_TOKENS if model.device.type == "cpu" else _GPU_TOKENS
    was_training = model.training
    model.eval()
    try:
        while True:
            try:
                with torch.no_grad(), devices.fp32_products():
                    return within(budget)
            except torch.OutOfMemoryError as error:
                if budget <= min(model.capacity, _FEWEST_TOKENS):
                    raise SentlabError(
                        "The GPU ran out of memory while scoring. Give this model a larger share of it."
                    ) from error
                budget //= 2
            except Exception as error:
                if line := blame(error):
                    raise InputError(line) from error
                raise
    finally:
        model.train(was_training)


def _score_documents(model: Network, shown: TokenizedDocuments, budget: int, pairs_on: torch.device) -> list[Scored]:
    documents = [in_windows(shown.sentences(document), model.capacity) for document in range(len(shown))]
    scored = iter(_score_windows(model, list(chain.from_iterable(documents)), budget, pairs_on))
    return [_joined(list(islice(scored, len(windows)))) for windows in documents]


def _joined(windows: list[Scored]) -> Scored:
    """Sentences in different windows have no pair scores."""
    return windows[0] if len(windows) == 1 else ([score for scores, _ in windows for score in scores], None)


def in_windows(sentences: list[Tokens], capacity: int) -> list[list[Tokens]]:
    """The trimmed document. Only one that has no room for a marker and a token a sentence comes in several parts."""
    if not sentences:
        return []
    if joint_length(sentences) <= capacity:
        return [sentences]
    return [trim(part, capacity) for part in in_parts(sentences, (capacity - 1) // 2)]


def in_parts(sentences: list[Tokens], most: int) -> list[list[Tokens]]:
    """As few as can be, of nearly equal size, with `most` sentences at most."""
    parts = max(1, math.ceil(len(sentences) / most))
    bounds = [part * len(sentences) // parts for part in range(parts + 1)]
    return [sentences[start:end] for start, end in pairwise(bounds)]


def _score_windows(model: Network, windows: list[list[Tokens]], budget: int, pairs_on: torch.device) -> list[Scored]:
    """The host lays out the next batch while a card computes, and reads the scores once, at the end."""
    if not windows:
        return []
    scores: dict[int, torch.Tensor] = {}
    paired: dict[int, PairScores] = {}
    finite = []
    for members in length_sorted_batches([joint_length(window) for window in windows], budget):
        batch = model.collate([windows[member] for member in members])
        score_BN, pairs = model.scores_at(batch, *batch.sentences.padded())
        finite += [part.isfinite().all() for part in (score_BN, *(pairs or ()))]
        scores |= {member: score_BN[row, : len(windows[member])] for row, member in enumerate(members)}
        if pairs is not None:
            pairs = PairScores(*(part.to(pairs_on) for part in pairs))
            paired |= {member: pairs.only(row, slice(len(windows[member]))) for row, member in enumerate(members)}
    if not torch.stack(finite).all():
        raise NonFiniteScore(_DIVERGED)

    values = iter(torch.cat([scores[member] for member in range(len(windows))]).tolist())
    return [(list(islice(values, len(window))), paired.get(member)) for member, window in enumerate(windows)]


def require_finite(scores: torch.Tensor) -> None:
    if not scores.isfinite().all():
        raise NonFiniteScore(_DIVERGED)


def length_sorted_batches(lengths: list[int], budget: int) -> Iterator[list[int]]:
    """Longest first, so that a batch's first member gives its padded size and a lack of memory shows at once."""
    by_length = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(by_length):
        end = start + max(1, budget // lengths[by_length[start]])
        yield by_length[start:end]
        start = end

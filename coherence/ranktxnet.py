"""The small Transformer with which three of the rivals mix a document's sentence vectors. It has no positions."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from coherence.decoding import by_scalars
from coherence.listmle import chance_loss, listmle
from coherence.rival import Part, Rival, Shown, framed, spread
from coherence.scoring import Decoded, require_finite
from coherence.settings import NetworkSettings, RivalSettings
from encoder_kit.attention import without_cudnn
from encoder_kit.tokens import Tokens

_LAYERS = 2
_HEADS = 8  # or the largest of 4, 2 and 1 that divides the width
_DROPOUT = 0.1


_SCORER_LAYERS = 5


class DocumentEncoder(nn.Module):
    def __init__(self, width: int, *, norm_first: bool = False) -> None:
        """`norm_first` is BERSON's form, which has no norm before the first attention, and one after the last layer."""
        super().__init__()
        self.layers = nn.ModuleList(_Layer(width, norm_first, is_first=depth == 0) for depth in range(_LAYERS))
        self.norm = nn.LayerNorm(width) if norm_first else nn.Identity()

    def forward(self, sentence_BNH: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            sentence_BNH = layer(sentence_BNH, real_BN)
        return self.norm(sentence_BNH)


class _Layer(nn.Module):
    def __init__(self, width: int, norm_first: bool, is_first: bool) -> None:
        super().__init__()
        self.norm_first = norm_first
        self.attention = nn.MultiheadAttention(width, math.gcd(width, _HEADS), _DROPOUT, batch_first=True)
        self.attention_norm = nn.Identity() if norm_first and is_first else nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Dropout(_DROPOUT), nn.Linear(4 * width, width)
        )
        self.feed_forward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, state_BNH: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
        if self.norm_first:
            state_BNH = state_BNH + self._attend(self.attention_norm(state_BNH), real_BN)
            return state_BNH + self.dropout(self.feed_forward(self.feed_forward_norm(state_BNH)))
        state_BNH = self.attention_norm(state_BNH + self._attend(state_BNH, real_BN))
        return self.feed_forward_norm(state_BNH + self.dropout(self.feed_forward(state_BNH)))

    def _attend(self, state_BNH: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
        with without_cudnn(state_BNH.device):
            mixed_BNH, _ = self.attention(state_BNH, state_BNH, state_BNH, ~real_BN, need_weights=False)
        return self.dropout(mixed_BNH)


class SortingRival(Rival):
    """Each part of its sequences is one sentence."""

    document_encoder: DocumentEncoder
    scorer: nn.Module

    def scores(self, shown: Shown) -> torch.Tensor:
        """Shape (B, N). The higher, the earlier."""
        sentence_BNH = spread(self._read_sentences(shown), shown.real_BN)
        with self.in_fp32():
            return self.scorer(self.document_encoder(sentence_BNH, shown.real_BN)).squeeze(2)

    def _read_sentences(self, shown: Shown) -> torch.Tensor:
        if self.network.readout == "marker":
            return self.encode(shown, markers_only=True)
        state_TH, batch = self.encode(shown, markers_only=False), shown.batch
        sum_SH = state_TH.new_zeros(len(batch.marker_S), self.width).index_add(0, batch.sentence_T, state_TH)
        return sum_SH / batch.length_S[:, None]

    def predict(self, shown: Shown, count: int) -> list[Decoded]:
        score_BN = self.scores(shown)
        require_finite(score_BN)
        scores = [row[:sentences] for row, sentences in zip(score_BN.tolist(), shown.counts, strict=True)]
        return [Decoded(by_scalars(own, count, self.temperature), tuple(own)) for own in scores]


class RankTxNet(SortingRival):
    method = "ranktxnet"
    head = ("scorer",)  # the document encoder learns at the sentence encoder's rate, as published
    most_sentences = 255

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, rival: RivalSettings) -> None:
        super().__init__(encoder, tokenizer, network, rival)
        self.document_encoder = DocumentEncoder(self.width)
        widths = [self.width, *[network.hidden_size] * (_SCORER_LAYERS - 1)]
        hidden = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
        self.scorer = nn.Sequential(*hidden, nn.Linear(network.hidden_size, 1, bias=False))

    def fitted(self, sentences: Sequence[Tokens]) -> list[Tokens]:
        return [sentence[: self.max_tokens - 2] for sentence in sentences]

    def sequences(self, sentences: Sequence[Tokens]) -> list[list[Part]]:
        return [[framed(self.tokenizer, sentence)] for sentence in sentences]

    def losses(self, shown: Shown, gold_BN: torch.Tensor) -> torch.Tensor:
        return listmle(self.scores(shown).gather(1, gold_BN), shown.real_BN)

    def chance_loss(self, sentences: int) -> float:
        return chance_loss(sentences)

"""RankTxNet and BERT4SO: a Transformer mixes the sentence vectors, and the order is that of falling score.

Their authors published no code. Sizes, rates and losses are as we recall them from the papers, unconfirmed.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from coherence.decoding import by_scalars
from coherence.listmle import chance_loss, listmle
from coherence.orderer import Decoded, require_finite
from coherence.rivals.rival import Part, Rival, Shown, spread, trim_to
from coherence.settings import NetworkSettings, RivalSettings
from encoder_kit.attention import without_cudnn
from encoder_kit.tokens import Tokens

_LAYERS = 2
_HEADS = 8  # or the largest of 4, 2 and 1 that divides the width
_DROPOUT = 0.1
_SCORER_LAYERS = 5  # of RankTxNet
_NEARLY_CERTAIN = 1 - 1e-6  # keeps log(1 − share) finite


class DocumentEncoder(nn.Module):
    """The small Transformer that mixes a document's sentence vectors, in BERSON too. It has no positions."""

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


class ListwiseRival(Rival):
    """A rival that scores each sentence. Each part of its sequences is one sentence."""

    document_encoder: DocumentEncoder
    scorer: nn.Module

    def scores(self, shown: Shown) -> torch.Tensor:
        """Returns the sentences' scores, shape (B, N). The higher, the earlier."""
        sentence_BNH = spread(self.read_sentences(shown.batch, shown.words), shown.real_BN)
        with self.in_fp32():
            return self.scorer(self.document_encoder(sentence_BNH, shown.real_BN)).squeeze(2)

    def framed(self, sentence: Tokens, segment: int = 0) -> Part:
        return Part(np.concatenate([[self.tokenizer.cls_token_id], sentence, [self.tokenizer.sep_token_id]]), segment)

    def predict(self, shown: Shown, count: int) -> list[Decoded]:
        score_BN = self.scores(shown)
        require_finite(score_BN)
        scores = [row[:sentences] for row, sentences in zip(score_BN.tolist(), shown.counts, strict=True)]
        return [Decoded(by_scalars(row, count, self.temperature), tuple(row)) for row in scores]


class RankTxNet(ListwiseRival):
    """RankTxNet (Kumar et al. 2020): each sentence is encoded alone, and the loss is ListMLE."""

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
        return [[self.framed(sentence)] for sentence in sentences]

    def losses(self, shown: Shown, gold_BN: torch.Tensor) -> torch.Tensor:
        return listmle(self.scores(shown).gather(1, gold_BN), shown.real_BN)

    def chance_loss(self, sentences: int) -> float:
        return chance_loss(sentences)


class Bert4So(ListwiseRival):
    """BERT4SO (Zhu et al. 2021): the document is one sequence, and the loss is ListMLE with a margin.

    The margin of 1 and the scorer's two layers with tanh are our own choices.
    """

    method = "bert4so"
    head = ("document_encoder", "scorer")

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, rival: RivalSettings) -> None:
        super().__init__(encoder, tokenizer, network, rival)
        self.capacity = self.max_tokens
        self.most_sentences = self.max_tokens // 3  # each takes [CLS], a token and [SEP]
        self.document_encoder = DocumentEncoder(self.width)
        self.scorer = nn.Sequential(
            nn.Linear(self.width, network.hidden_size), nn.Tanh(), nn.Linear(network.hidden_size, 1, bias=False)
        )

    def fitted(self, sentences: Sequence[Tokens]) -> list[Tokens]:
        return trim_to(sentences, self.max_tokens - 2 * len(sentences))

    def sequences(self, sentences: Sequence[Tokens]) -> list[list[Part]]:
        return [[self.framed(sentence, segment=place % 2) for place, sentence in enumerate(sentences)]]

    def losses(self, shown: Shown, gold_BN: torch.Tensor) -> torch.Tensor:
        return margin_listmle(self.scores(shown).gather(1, gold_BN), shown.real_BN)

    def chance_loss(self, sentences: int) -> float:
        return sum(math.log(left) / (left - 1) - math.log(1 - 1 / left) for left in range(2, sentences + 1))


def margin_listmle(score_BN: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
    """Returns each document's ListMLE with a margin of 1, shape (B,), from scores in gold order.

    At each place, the right sentence's share is raised and each later one's is lowered.
    """
    place_N = torch.arange(score_BN.shape[1], device=score_BN.device)
    later_BNN = (place_N > place_N[:, None]) & real_BN[:, None, :]
    contender_BNN = later_BNN | (place_N == place_N[:, None])
    log_share_BNN = torch.where(contender_BNN, score_BN[:, None, :], -torch.inf).log_softmax(2)
    wrong_BNN = (log_share_BNN.exp() * later_BNN).clamp(max=_NEARLY_CERTAIN)
    place_BN = log_share_BNN.diagonal(dim1=1, dim2=2) + torch.log1p(-wrong_BNN).sum(2)
    return -(place_BN / later_BNN.sum(2).clamp(min=1)).sum(1)

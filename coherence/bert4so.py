"""BERT4SO (Zhu et al. 2021): the document is one sequence, and the loss is ListMLE with a margin."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from coherence.ranktxnet import DocumentEncoder, SortingRival
from coherence.rival import Part, Shown, framed, trim_to
from coherence.settings import NetworkSettings, RivalSettings
from encoder_kit.tokens import Tokens

_NEARLY_CERTAIN = 1 - 1e-6  # keeps log(1 − share) finite


class Bert4So(SortingRival):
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
        return [[framed(self.tokenizer, sentence, segment=place % 2) for place, sentence in enumerate(sentences)]]

    def losses(self, shown: Shown, gold_BN: torch.Tensor) -> torch.Tensor:
        return margin_listmle(self.scores(shown).gather(1, gold_BN), shown.real_BN)

    def chance_loss(self, sentences: int) -> float:
        return sum(math.log(left) / (left - 1) - math.log(1 - 1 / left) for left in range(2, sentences + 1))


def margin_listmle(score_BN: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
    """With a margin of 1: at each place, the right sentence's share is raised and each later one's is lowered.

    Scores stand in gold order. The result has shape (B,).
    """
    place_N = torch.arange(score_BN.shape[1], device=score_BN.device)
    later_BNN = (place_N > place_N[:, None]) & real_BN[:, None, :]
    contender_BNN = later_BNN | (place_N == place_N[:, None])
    log_share_BNN = torch.where(contender_BNN, score_BN[:, None, :], -torch.inf).log_softmax(2)
    wrong_BNN = (log_share_BNN.exp() * later_BNN).clamp(max=_NEARLY_CERTAIN)
    place_BN = log_share_BNN.diagonal(dim1=1, dim2=2) + torch.log1p(-wrong_BNN).sum(2)
    return -(place_BN / later_BNN.sum(2).clamp(min=1)).sum(1)

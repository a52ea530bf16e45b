"""RankTxNet (Kumar et al. 2020): each sentence is encoded alone, and a Transformer over their vectors ranks them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from coherence.losses.listmle import chance_loss, listmle
from coherence.rivals.document_encoder import DocumentEncoder
from coherence.rivals.sequences import Part, framed
from coherence.rivals.shown import Shown
from coherence.rivals.sorting import SortingRival
from coherence.settings import NetworkSettings, RivalSettings
from encoder_kit.encoding.tokens import Tokens

_SCORER_LAYERS = 5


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

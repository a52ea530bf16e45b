"""What B-TSort and BERSON share: the encoder reads two sentences at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from coherence.rivals.rival import Rival
from coherence.rivals.sequences import PairFrame
from coherence.settings import NetworkSettings, RivalSettings
from encoder_kit.encoding.tokens import Tokens


class PairwiseRival(Rival):
    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, rival: RivalSettings) -> None:
        super().__init__(encoder, tokenizer, network, rival)
        self.frame = PairFrame(tokenizer, added_segments=self.segments is not None)

    def fitted(self, sentences: Sequence[Tokens]) -> list[Tokens]:
        return [sentence[: (self.max_tokens - self.frame.length) // 2] for sentence in sentences]


def all_pairs(real_BN: torch.Tensor) -> torch.Tensor:
    """[document, a, b]: whether a and b are two of its sentences. Row by row, these are `permutations(…, 2)`."""
    same_NN = torch.eye(real_BN.shape[1], dtype=torch.bool, device=real_BN.device)
    return real_BN[:, :, None] & real_BN[:, None, :] & ~same_NN


def pair_losses(logit_BNN2: torch.Tensor, pair_BNN: torch.Tensor, gold_BN: torch.Tensor) -> torch.Tensor:
    """Each document's mean cross-entropy over its pairs. Class 1 says that a stands anywhere before b."""
    rank_BN = gold_BN.argsort(1)
    before_BNN = rank_BN[:, :, None] < rank_BN[:, None, :]
    loss_BNN = nn.functional.cross_entropy(logit_BNN2.movedim(3, 1), before_BNN.long(), reduction="none")
    return (loss_BNN * pair_BNN).sum((1, 2)) / pair_BNN.sum((1, 2))

"""What B-TSort and BERSON share: the encoder reads two sentences at a time."""

import math
from collections.abc import Sequence
from itertools import combinations, permutations
from typing import Any

import numpy as np
import torch
from torch import nn

from coherence.decoding import RankedOrder
from coherence.rival import PairFrame, Part, Rival, Shown, spread
from coherence.scoring import Decoded, require_finite
from coherence.settings import NetworkSettings, RivalSettings
from encoder_kit.tokens import Tokens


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


class BTSort(PairwiseRival):
    """Training reads every pair in both directions. Evaluation reads it once, in the direction shown."""

    method = "b-tsort"
    head = ("classifier",)

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, rival: RivalSettings) -> None:
        super().__init__(encoder, tokenizer, network, rival)
        pooler = nn.Linear(self.width, self.width), nn.Tanh()
        self.classifier = nn.Sequential(*pooler, nn.Dropout(0.1), nn.Linear(self.width, 2))

    def sequences(self, sentences: Sequence[Tokens]) -> list[list[Part]]:
        pairs = permutations(sentences, 2) if self.training else combinations(sentences, 2)
        return [self.frame.around(first, second) for first, second in pairs]

    def _classify(self, shown: Shown) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits, (B, N, N, 2), and which pairs were read."""
        pair_BNN = all_pairs(shown.real_BN) if self.training else all_pairs(shown.real_BN).triu()
        start_PH = self.encode(shown, markers_only=True)[::3]
        with self.in_fp32():
            return spread(self.classifier(start_PH), pair_BNN), pair_BNN

    def losses(self, shown: Shown, gold_BN: torch.Tensor) -> torch.Tensor:
        return pair_losses(*self._classify(shown), gold_BN)

    def chance_loss(self, sentences: int) -> float:
        return math.log(2)

    def predict(self, shown: Shown, count: int) -> list[Decoded]:
        logit_BNN2, read_BNN = self._classify(shown)
        require_finite(logit_BNN2)
        as_shown_BNN = logit_BNN2[..., 1] >= logit_BNN2[..., 0]
        edge_BNN = ((read_BNN & as_shown_BNN) | (read_BNN & ~as_shown_BNN).mT).cpu().numpy()
        orders = [topological_order(edge_NN[:n, :n]) for edge_NN, n in zip(edge_BNN, shown.counts, strict=True)]
        return [Decoded([RankedOrder(order, None)], None) for order in orders]


def topological_order(edge_NN: np.ndarray) -> list[int]:
    """The reversed finishing order of a depth-first search, which takes roots and neighbours in the order shown.

    An edge that points into the current path closes a cycle, and is passed over. That gives the same order as the
    published rule, which deletes the edge and starts again.
    """
    visited: set[int] = set()
    finished: list[int] = []

    def visit(sentence: int) -> None:
        if sentence not in visited:
            visited.add(sentence)
            for later in np.flatnonzero(edge_NN[sentence]).tolist():
                visit(later)
            finished.append(sentence)

    for root in range(len(edge_NN)):
        visit(root)
    return finished[::-1]

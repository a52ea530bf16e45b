"""What a rival is trained on. Its steps run eagerly, as the sizes of its batches don't repeat."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from coherence.own_code import OwnCode
from coherence.rivals.rival import Rival
from coherence.rivals.shown import Shown
from coherence.training.augment import Example
from encoder_kit import devices
from encoder_kit.encoding.batches import Layout
from encoder_kit.encoding.tokens import TokenizedDocuments, Tokens
from encoder_kit.training.objective import Objective, Wording, WordLookup


class RivalObjective(Objective[Example]):
    """A document with too many sentences keeps those shown first, which are a random choice."""

    model: Rival

    def __init__(self, model: Rival, corpus: TokenizedDocuments, code: OwnCode, wording: Wording) -> None:
        self.model, self._corpus, self._code, self.wording = model, corpus, code, wording
        self.forward_path = model.forward_path
        # A loss over the whole vocabulary can stay above that of a random order while the orders are all right.
        self.knows_chance = not model.rival.whole_vocabulary

    def lay_out(self, examples: Sequence[Example], most: int) -> tuple[None, Layout]:
        kept = self.model.most_sentences
        layout = self.model.lay_out([example.sentences[:kept] for example in examples])
        gold_BN = np.tile(np.arange(layout.arrays["real_BN"].shape[1], dtype=np.int64), (len(examples), 1))
        for gold_N, shown in zip(gold_BN, (example.shown[:kept] for example in examples), strict=True):
            gold_N[: len(shown)] = np.argsort(shown)
        return None, replace(layout, arrays={**layout.arrays, "gold_BN": gold_BN})

    def summed_loss(
        self, layout: Layout, tensors: dict[str, torch.Tensor], words: WordLookup | None, half: torch.dtype | None
    ) -> torch.Tensor:
        with devices.autocast(self.model.device, half):
            return self.model.losses(Shown.of(layout, tensors, words), tensors["gold_BN"]).sum()

    def is_head(self, name: str) -> bool:
        return name.partition(".")[0] in self.model.head

    def seen_tokens(self) -> tuple[Tokens, list[int]] | None:
        # A user's augmentation may bring any token, and a softmax over the vocabulary moves them all.
        if self._code.augment or self.model.rival.whole_vocabulary:
            return None
        return self._corpus.tokens, list(self.model.tokenizer.all_special_ids)

    def chance_loss(self, examples: Sequence[Example]) -> float:
        return sum(self.model.chance_loss(min(len(own.shown), self.model.most_sentences)) for own in examples)

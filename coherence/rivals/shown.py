"""The batch that a rival is given, and the masks that go with it."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from encoder_kit.devices import take
from encoder_kit.encoding.batches import Batch, Layout
from encoder_kit.training.objective import WordLookup


class Shown(NamedTuple):
    """A batch of documents, each of two sentences or more."""

    batch: Batch  # the `sequences` of all documents, end to end
    real_BN: torch.Tensor  # False at padding
    words: WordLookup | None = None  # stands in for the encoder's embedding table

    @classmethod
    def of(cls, layout: Layout, tensors: Mapping[str, torch.Tensor], words: WordLookup | None = None) -> "Shown":
        return cls(layout.batch(tensors), tensors["real_BN"].bool(), words)

    @property
    def counts(self) -> list[int]:
        """Each document's sentences. Reading them makes the host wait for a card."""
        return self.real_BN.sum(1).tolist()


def spread(values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    """Puts the vectors of `values` at the True places of `real`, row by row, and zeros at the others."""
    index = (real.flatten().cumsum(0) - 1).clamp(min=0).view(real.shape)
    return take(values, 0, index) * real[..., None]


def choices(unplaced_BKN: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
    """What may come next: any unplaced sentence. After the last, it is the next place of padding, which costs log 1."""
    sentence_BKN = unplaced_BKN & real_BN[:, None]
    first_BKN = unplaced_BKN & (unplaced_BKN.cumsum(2) == 1)
    return torch.where(sentence_BKN.any(2, keepdim=True), sentence_BKN, first_BKN)


def unplaced_by_step(gold_BN: torch.Tensor) -> torch.Tensor:
    """[document, step, place shown]: whether that sentence is still to be placed, if all steps so far were right."""
    step_N = torch.arange(gold_BN.shape[1], device=gold_BN.device)
    return gold_BN.argsort(1)[:, None, :] >= step_N[:, None]

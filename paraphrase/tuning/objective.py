"""What a cross-encoder is trained on: the layout of a batch of labelled pairs, and its loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from encoder_kit import devices
from encoder_kit.encoding.batches import Arrays
from encoder_kit.encoding.shapes import Shape, Shapes
from encoder_kit.encoding.tokens import TokenizedDocuments
from encoder_kit.training.objective import Objective, Wording, WordLookup
from paraphrase.tuning.encoding import Encoded, as_documents
from paraphrase.tuning.network import Network


class Example(NamedTuple):
    pair: Encoded
    label: int
    weight: float
    chance: float  # its weighted loss under a model that knows only the share of paraphrases


class PairObjective(Objective[Example]):
    wording = Wording(
        example="pair",
        if_too_long="lower fine_tuning.max_tokens",
        if_diverged="Lower fine_tuning.learning_rate",
        if_fp16_diverged="set fine_tuning.precision to fp32",
    )
    knows_chance = True

    def __init__(self, network: Network, longest: int) -> None:
        """No pair has more than `longest` tokens."""
        self.model, self.forward_path = network, network.forward_path
        self.is_static = devices.is_card(network.device) and network.forward_path == "packed"
        inner = np.zeros(longest - 2, np.int32)
        self._shapes = Shapes(TokenizedDocuments(inner, np.array([0, len(inner)]), np.array([0, 1])), longest)

    def lay_out(self, examples: Sequence[Example], most: int) -> tuple[Shape | None, Arrays]:
        pairs = [example.pair for example in examples]
        shape = self._shapes.fitting(as_documents(pairs), most) if self.is_static else None
        layout = self.model.lay_out(pairs, shape)
        # A made-up pair has no weight.
        label_B, weight_B = (np.zeros(len(pairs) if shape is None else shape.documents) for _ in range(2))
        label_B[: len(pairs)] = [example.label for example in examples]
        weight_B[: len(pairs)] = [example.weight for example in examples]
        layout.arrays.update(label_B=label_B.astype(np.int64), weight_B=weight_B.view(np.int64))
        return shape, layout

    def summed_loss(
        self, layout: Arrays, tensors: dict[str, torch.Tensor], words: WordLookup | None, half: torch.dtype | None
    ) -> torch.Tensor:
        label_B, weight_B = tensors["label_B"].float(), tensors["weight_B"].view(torch.float64).float()
        with devices.autocast(self.model.device, half):
            logit_B = self.model(layout, tensors)[: len(label_B)]
        return torch.nn.functional.binary_cross_entropy_with_logits(logit_B, label_B, weight_B, reduction="sum")

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: weight for name, weight in super().weights().items() if weight.requires_grad}

    def is_head(self, name: str) -> bool:
        return name.startswith("marks.")  # a classifier's own head may be pretrained, and learns with the encoder

    def chance_loss(self, examples: Sequence[Example]) -> float:
        return sum(example.chance for example in examples)

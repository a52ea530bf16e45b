"""What a task tells the training step: how a batch of its examples is laid out, and what the batch costs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch

from encoder_kit.encoding.batches import Arrays
from encoder_kit.encoding.tokens import Tokens

Example = TypeVar("Example")
WordLookup = Callable[[torch.Tensor], torch.Tensor]  # token ids (T,) → embeddings (T, E)


@dataclass(frozen=True)
class Wording:
    """The task's own words, for messages."""

    example: str  # such as "document"
    if_too_long: str  # advice for an example that doesn't fit the card
    if_diverged: str  # advice for a loss that is not finite
    if_fp16_diverged: str  # goes on from it


class Objective(ABC, Generic[Example]):
    """The defaults suit any model: eager steps that train the whole embedding table."""

    model: Any  # a module on its device. `model.encoder` is a model of `transformers`
    wording: Wording
    forward_path: str = "stock"  # or "packed"
    is_static: bool = False  # the encoder is packed, batches have one of a few shapes, and the loss reads no value
    knows_chance: bool = False  # whether `chance_loss` means anything

    @abstractmethod
    def lay_out(self, examples: Sequence[Example], most: int) -> tuple[Hashable, Arrays]:
        """The batch's shape if `is_static`, else None, and the batch. No batch has over `most` examples."""

    @abstractmethod
    def summed_loss(
        self, layout: Any, tensors: dict[str, torch.Tensor], words: WordLookup | None, half: torch.dtype | None
    ) -> torch.Tensor:
        """In fp32. `tensors` has the layout's arrays on the device, and `words` stands in for the embedding table."""

    @abstractmethod
    def is_head(self, name: str) -> bool:
        """Whether the weight of this name learns at the head's rate."""

    def weights(self) -> dict[str, torch.Tensor]:
        """Those that are trained and checkpointed."""
        return dict(self.model.named_parameters())

    def seen_tokens(self) -> tuple[Tokens, list[int]] | None:
        """The data's tokens and the special ones, if training looks up no others and reads the table in no other way.

        Only then does `summed_loss` get `words`.
        """
        return None

    def buffers(self) -> dict[str, torch.Tensor]:
        """What a step changes besides the weights, such as running means."""
        return {}

    def chance_loss(self, examples: Sequence[Example]) -> float:
        """The summed loss of a model that has learnt nothing."""
        return 0.0

"""One training step: the loss of a batch, its gradient and Adam's update, without waiting for the device."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from coherence.augment import Example
from coherence.checkpoint import copy_to_cpu
from coherence.encoding import Tokens
from coherence.listmle import listmle
from coherence.model import OrderingModel
from coherence.order_loss import order_loss
from coherence.seen_rows import SeenRows
from coherence.settings import TrainSettings
from corpora.errors import SentlabError

_DTYPES = {"fp32": None, "fp16": torch.float16, "bf16": torch.bfloat16}
_HEAD = ("perceptron.", "pair_head.")
_LISTMLE_WEIGHT = 0.3  # beside the pair head's loss


class Optimizer:
    """Trains `model`, which is on its device, on examples made of `tokens`. Call `publish` before using the model."""

    def __init__(self, model: OrderingModel, tokens: Tokens, settings: TrainSettings, precision: str) -> None:
        self._model = model
        self._clip = settings.clip
        self._half = _DTYPES[precision]
        self.micro_batch = settings.batch_size

        self._weights = dict(model.named_parameters())
        self._seen_rows = None
        table = model.encoder.get_input_embeddings()
        # Weight decay moves unseen rows too, and a subclass of Embedding may do more than look rows up.
        if settings.weight_decay == 0 and type(table) is nn.Embedding:
            self._seen_rows = SeenRows(table, tokens, [model.tokenizer.cls_token_id, model.tokenizer.sep_token_id])
            self._weights = {name: weight for name, weight in self._weights.items() if weight is not table.weight}
            self._weights["seen_rows"] = self._seen_rows.weight_RE

        alike = defaultdict(list)
        for name, weight in self._weights.items():
            alike[self._rate(name, settings), settings.weight_decay if weight.ndim > 1 else 0.0].append(weight)
        groups = [{"params": own, "rate": rate, "weight_decay": decay} for (rate, decay), own in alike.items()]
        self._adam = torch.optim.AdamW(groups, lr=settings.learning_rate, fused=True)  # without decay, plain Adam
        self._scaler = torch.amp.GradScaler(model.device.type, enabled=precision == "fp16")
        self._adam.zero_grad()

    def _rate(self, name: str, settings: TrainSettings) -> float:
        """A weight's learning rate, as a multiple of the schedule's."""
        return settings.head_rate if name.startswith(_HEAD) else 1.0

    def step(self, examples: Sequence[Example], learning_rate: float) -> torch.Tensor:
        """Descend the mean loss of `examples`. Returns their summed loss, still on the device."""
        loss = self._backward_within_memory(examples)
        if self._clip is not None:
            self._scaler.unscale_(self._adam)
            nn.utils.clip_grad_norm_(self._weights.values(), self._clip)
        for group in self._adam.param_groups:
            group["lr"] = learning_rate * group["rate"]
        try:
            self._scaler.step(self._adam)
        except torch.OutOfMemoryError as error:
            raise SentlabError(
                "The GPU ran out of memory for the optimiser's state. Give each trial a larger share of it."
            ) from error
        self._scaler.update()
        self._adam.zero_grad()
        return loss

    def _backward_within_memory(self, examples: Sequence[Example]) -> torch.Tensor:
        while True:
            size = min(self.micro_batch, len(examples))
            try:
                parts = [examples[start : start + size] for start in range(0, len(examples), size)]
                return torch.stack([self._backward(part, len(examples)) for part in parts]).sum()
            except torch.OutOfMemoryError as error:
                if size == 1:
                    raise SentlabError(
                        "The GPU ran out of memory on a single document. "
                        "Give each trial a larger share of it, or lower network.max_tokens."
                    ) from error
            # Only out here has the exception let go of the failed pass's tensors.
            self._adam.zero_grad()
            torch.cuda.empty_cache()
            self.micro_batch = (size + 1) // 2

    def _backward(self, examples: Sequence[Example], batch_size: int) -> torch.Tensor:
        device = self._model.device
        batch = self._model.collate([example.sentences for example in examples])
        gold_BN = _gold_order(examples).to(device, non_blocking=True)
        with torch.autocast(device.type, dtype=self._half, enabled=self._half is not None):
            if self._model.pair_head is None:
                score_BN, pairs = self._model(batch, self._seen_rows)[gold_BN.clamp(min=0)], None
            else:
                score_BN, pairs = self._model.with_pairs(batch, gold_BN.clamp(min=0), self._seen_rows)
        loss = listmle(score_BN, gold_BN >= 0).sum()
        if pairs is not None:  # as a weighted mean, so that chance costs the same under either head
            loss = (order_loss(pairs, batch.sentence_counts).sum() + _LISTMLE_WEIGHT * loss) / (1 + _LISTMLE_WEIGHT)
        self._scaler.scale(loss / batch_size).backward()
        return loss.detach()

    def publish(self) -> None:
        """Bring the model's whole embedding table up to date."""
        if self._seen_rows is not None:
            self._seen_rows.write_back()

    def copy_weights(self) -> dict[str, torch.Tensor]:
        return copy_to_cpu(self._weights)

    @torch.no_grad()
    def load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        for name, weight in self._weights.items():
            weight.copy_(weights[name])
        self.publish()

    def copy_state(self) -> dict[str, Any]:
        return copy_to_cpu({"adam": self._adam.state_dict(), "scaler": self._scaler.state_dict()})

    def load_state(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(copy_to_cpu(state["adam"]))  # Adam would update the given tensors in place
        self._scaler.load_state_dict(state["scaler"])


def _gold_order(examples: Sequence[Example]) -> torch.Tensor:
    """For each example, the indices into S of its sentences in gold order, padded with -1: shape (B, N)."""
    gold_BN = np.full((len(examples), max(len(example.shown) for example in examples)), -1)
    start = 0
    for gold_N, example in zip(gold_BN, examples, strict=True):
        gold_N[: len(example.shown)] = start + np.argsort(example.shown)
        start += len(example.shown)
    return torch.from_numpy(gold_BN)

"""One training step: the gradient of a batch's loss and Adam's update, without waiting for the device.

The step is the same everywhere. On a card its batch is padded to one of a few shapes, and it is replayed as a graph.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from coherence.losses.batch_loss import summed_loss, with_gold
from coherence.losses.listmle import listmle
from coherence.losses.own_loss import Loss, OwnLoss
from coherence.model.network import Network
from coherence.own_code import NO_CODE, OwnCode
from coherence.settings import TrainSettings
from coherence.training.augment import Example
from corpora.errors import SentlabError
from corpora.user_code import is_code
from encoder_kit import devices
from encoder_kit.encoding.batches import Layout, lay_out
from encoder_kit.encoding.shapes import Shape, Shapes
from encoder_kit.encoding.tokens import TokenizedDocuments
from encoder_kit.model import attention, layouts
from encoder_kit.training.checkpoint import copy_to_cpu
from encoder_kit.training.graph_check import GraphFailure, StepState
from encoder_kit.training.graphs import Graphs
from encoder_kit.training.loss_scale import LossScale
from encoder_kit.training.seen_rows import SeenRows

_HEAD = ("perceptron.", "pair_head.", "own_head.")
_NO_ROOM = "the GPU ran out of memory"


class Optimizer:
    """Trains `model`, which is on its device, on examples from `corpus`. Call `publish` before using the model."""

    def __init__(
        self,
        model: Network,
        corpus: TokenizedDocuments,
        settings: TrainSettings,
        precision: str,
        *,
        code: OwnCode = NO_CODE,
        graphs: bool = True,
        on_note: Callable[[str], object] = lambda note: None,
    ) -> None:
        assert is_code(settings.loss) == (code.loss is not None), "a user's loss comes with its code"
        self._loss: Loss = OwnLoss(code.loss) if code.loss else listmle
        self._model, self._on_note = model, on_note
        self._clip, self._batch_size = settings.clip, settings.batch_size
        self._half = devices.HALF_TYPES[precision]
        self._special = model.tokenizer.cls_token_id, model.tokenizer.sep_token_id
        self.micro_batch = settings.batch_size
        self.forward_path: str = model.forward_path  # or "graphed", or "eager: " and why graphs were given up

        self._weights = dict(model.named_parameters())
        self._seen_rows = None
        table = model.encoder.get_input_embeddings()
        # Weight decay moves unseen rows too, and a subclass of Embedding may do more than look rows up.
        # A user's augmentation may bring any token.
        if settings.weight_decay == 0 and type(table) is nn.Embedding and not code.augment:
            self._seen_rows = SeenRows(table, corpus.tokens, list(self._special))
            self._weights = {name: weight for name, weight in self._weights.items() if weight is not table.weight}
            self._weights["seen_rows"] = self._seen_rows.weight_RE

        alike = defaultdict(list)
        for name, weight in self._weights.items():
            alike[self._rate(name, settings), settings.weight_decay if weight.ndim > 1 else 0.0].append(weight)
        groups = [{"params": group, "rate": rate, "weight_decay": decay} for (rate, decay), group in alike.items()]
        self._adam = torch.optim.AdamW(groups, lr=settings.learning_rate, fused=True)  # without decay, plain Adam
        self._loss_scale = LossScale(model.device) if precision == "fp16" else None
        self._adam.zero_grad()

        self._shapes: Shapes | None = None
        self._graphs: Graphs | None = None
        if devices.is_card(model.device) and model.forward_path == "packed":
            self._shapes = Shapes(corpus, model.capacity, rewritten=code.augment is not None)
            self._graphs = Graphs(model.device, self._step_state) if graphs else None
            kernel = (model.device, self._half, layouts.layers(model.encoder)[0].head_size)
            if attention.has_flash(*kernel) and (fault := attention.flash_fault(*kernel)):
                on_note(f"Flash attention fails here ({fault}), so training uses the slower masked attention.")

    def _rate(self, name: str, settings: TrainSettings) -> float:
        """A weight's learning rate, as a multiple of the schedule's."""
        return settings.head_rate if name.startswith(_HEAD) else 1.0

    def step(self, examples: Sequence[Example], learning_rate: float) -> torch.Tensor:
        """Descend the mean loss of `examples`. Returns their summed loss, still on the device."""
        if self.micro_batch < self._batch_size:  # as a checkpoint may say
            self._give_up_graphs(_NO_ROOM)
        while True:
            reason = _NO_ROOM
            try:
                return self._try_step(examples, learning_rate)
            except GraphFailure as failure:
                reason = str(failure)
            except torch.OutOfMemoryError as error:
                if self._graphs is None and min(self.micro_batch, len(examples)) == 1:
                    raise SentlabError(
                        "The GPU ran out of memory on a single document. "
                        "Give each trial a larger share of it, or lower network.max_tokens."
                    ) from error
            # Only out here has the exception let go of the failed pass's tensors.
            self._adam.zero_grad()
            if self._graphs is None:
                self.micro_batch = (min(self.micro_batch, len(examples)) + 1) // 2
            self._give_up_graphs(reason)
            devices.free_memory()

    def close(self) -> None:
        """Frees the graphs' memory."""
        self._graphs = None

    def _give_up_graphs(self, reason: str) -> None:
        if self._graphs is not None:
            self.close()
            self.forward_path = f"eager: {reason}"
            self._on_note(f"Training goes on without CUDA graphs, and so more slowly: {reason}.")

    def _try_step(self, examples: Sequence[Example], learning_rate: float) -> torch.Tensor:
        starts = range(0, len(examples), self.micro_batch)
        parts = [self._lay_out(examples[at : at + self.micro_batch], len(examples), learning_rate) for at in starts]
        *earlier, (shape, last) = parts
        if self._graphs is not None:
            loss = self._graphs.step(shape, last.flat(), partial(self._whole_step, last))
            if self._graphs.replays:
                self.forward_path = "graphed"
            return loss
        device = self._model.device
        losses = [self._backward(layout, layout.split(devices.send(layout.flat(), device))) for _, layout in earlier]
        return sum(losses, self._whole_step(last, devices.send(last.flat(), device)))

    def _lay_out(self, examples: Sequence[Example], batch_size: int, rate: float) -> tuple[Shape | None, Layout]:
        """All that differs from step to step goes in here, or a replay would not see it."""
        documents = [example.sentences for example in examples]
        shape = None if self._shapes is None else self._shapes.fitting(documents, self.micro_batch)
        layout = with_gold(lay_out(documents, *self._special, shape), [example.shown for example in examples], shape)
        numbers = {"batch_size": np.array(batch_size, np.int64), "rate": np.array(rate, np.float64).view(np.int64)}
        return shape, replace(layout, arrays=layout.arrays | numbers)

    def _whole_step(self, layout: Layout, flat: torch.Tensor) -> torch.Tensor:
        tensors = layout.split(flat)
        loss = self._backward(layout, tensors)
        self._update(tensors["rate"].view(torch.float64))
        return loss

    def _backward(self, layout: Layout, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
        batch = layout.batch(tensors)
        loss = summed_loss(self._model, batch, tensors["gold_BN"], self._seen_rows, self._half, self._loss)
        mean = loss / tensors["batch_size"]
        (mean if self._loss_scale is None else mean * self._loss_scale.scale).backward()
        return loss.detach()

    def _update(self, learning_rate: torch.Tensor) -> None:
        on_cuda = learning_rate.is_cuda
        for group in self._adam.param_groups:
            rate = learning_rate * group["rate"]
            group["lr"] = rate.float() if on_cuda else rate  # the card's kernel reads it as fp32
            # Fused Adam computes the same either way, but objects unless this says whether it is being recorded.
            group["capturable"] = on_cuda and torch.cuda.is_current_stream_capturing()
        try:
            if self._loss_scale is not None:
                gradients = [weight.grad for weight in self._weights.values() if weight.grad is not None]
                self._loss_scale.hand_over(self._adam, gradients, self._clip)
            elif self._clip is not None:
                nn.utils.clip_grad_norm_(self._weights.values(), self._clip)
            self._adam.step()
        except torch.OutOfMemoryError as error:
            if self._adam.param_groups[0]["capturable"]:
                raise  # a recording has changed nothing
            raise SentlabError(
                "The GPU ran out of memory for the optimiser's state. Give each trial a larger share of it."
            ) from error
        self._adam.zero_grad()

    def _step_state(self) -> StepState:
        moments = list(self._adam.state.values())
        others = [state[name] for state in moments for name in ("exp_avg_sq", "step")]
        others += self._buffers().values()
        if self._loss_scale is not None:
            others += [self._loss_scale.scale, self._loss_scale.calm_steps]
        mean_gradients = [state["exp_avg"] for state in moments]
        return StepState(list(self._weights.values()), mean_gradients, others, devices.generator(self._model.device))

    def _buffers(self) -> dict[str, torch.Tensor]:
        """Those of a user's head, such as running means, which a step may change as it does the weights."""
        head = self._model.own_head
        return {} if head is None else dict(head.named_buffers("own_head"))

    def publish(self) -> None:
        """Bring the model's whole embedding table up to date."""
        if self._seen_rows is not None:
            self._seen_rows.write_back()

    def copy_weights(self) -> dict[str, torch.Tensor]:
        return copy_to_cpu(self._weights | self._buffers())

    @torch.no_grad()
    def load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        for name, weight in (self._weights | self._buffers()).items():
            weight.copy_(weights[name])
        self.publish()

    def copy_state(self) -> dict[str, Any]:
        scaler = {} if self._loss_scale is None else self._loss_scale.state()
        return copy_to_cpu({"adam": self._adam.state_dict(), "scaler": scaler})

    def load_state(self, state: dict[str, Any]) -> None:
        """Before the first step: Adam gets new tensors, which a recorded step would not know."""
        self._adam.load_state_dict(copy_to_cpu(state["adam"]))  # Adam would update the given tensors in place
        if self._loss_scale is not None:
            self._loss_scale.load(state["scaler"])

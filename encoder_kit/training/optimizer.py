"""One training step: the gradient of a batch's loss and Adam's update, without waiting for the device.

The step is the same everywhere. On a card its batch is padded to one of a few shapes, and it is replayed as a graph.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Protocol

import numpy as np
import torch
from torch import nn

from corpora.errors import SentlabError
from encoder_kit import devices
from encoder_kit.encoding.batches import Arrays
from encoder_kit.model import attention, layouts
from encoder_kit.training.checkpoint import copy_to_cpu
from encoder_kit.training.graph_check import GraphFailure, StepState
from encoder_kit.training.graphs import Graphs
from encoder_kit.training.loss_scale import LossScale
from encoder_kit.training.objective import Example, Objective
from encoder_kit.training.seen_rows import SeenRows

_NO_ROOM = "the GPU ran out of memory"


class StepSettings(Protocol):
    @property
    def batch_size(self) -> int: ...
    @property
    def learning_rate(self) -> float: ...
    @property
    def head_rate(self) -> float: ...
    @property
    def weight_decay(self) -> float: ...
    @property
    def clip(self) -> float | None: ...


class Optimizer(Generic[Example]):
    """Trains the objective's model. Call `publish` before using the model."""

    def __init__(
        self,
        objective: Objective[Example],
        settings: StepSettings,
        precision: str,
        *,
        graphs: bool = True,
        on_note: Callable[[str], object] = lambda note: None,
    ) -> None:
        model = objective.model
        self.objective, self.precision, self.batch_size = objective, precision, settings.batch_size
        self.device: torch.device = next(model.parameters()).device
        self._encoder, self._on_note, self._clip = model.encoder, on_note, settings.clip
        self._half = devices.HALF_TYPES[precision]
        self._recomputes = False  # whether activation checkpointing was switched on here
        self.micro_batch = settings.batch_size
        self.forward_path = objective.forward_path  # or "graphed", or "eager: " and why graphs were given up

        self._weights = objective.weights()
        self._seen_rows = None
        table, seen = model.encoder.get_input_embeddings(), objective.seen_tokens()
        # Weight decay moves unseen rows too, and a subclass of Embedding may do more than look rows up.
        if seen is not None and settings.weight_decay == 0 and type(table) is nn.Embedding:
            self._seen_rows = SeenRows(table, *seen)
            self._weights = {name: weight for name, weight in self._weights.items() if weight is not table.weight}
            self._weights["seen_rows"] = self._seen_rows.weight_RE

        alike = defaultdict(list)
        for name, weight in self._weights.items():
            alike[self._rate(name, settings), settings.weight_decay if weight.ndim > 1 else 0.0].append(weight)
        groups = [{"params": group, "rate": rate, "weight_decay": decay} for (rate, decay), group in alike.items()]
        self._adam = torch.optim.AdamW(groups, lr=settings.learning_rate, fused=True)  # without decay, plain Adam
        self._loss_scale = LossScale(self.device) if precision == "fp16" else None
        self._adam.zero_grad()

        self._graphs: Graphs | None = None
        if objective.is_static:
            self._graphs = Graphs(self.device, self._step_state) if graphs else None
            kernel = (self.device, self._half, layouts.layers(model.encoder)[0].head_size)
            if attention.has_flash(*kernel) and (fault := attention.flash_fault(*kernel)):
                on_note(f"Flash attention fails here ({fault}), so training uses the slower masked attention.")

    def _rate(self, name: str, settings: StepSettings) -> float:
        """A weight's learning rate, as a multiple of the schedule's."""
        return settings.head_rate if self.objective.is_head(name) else 1.0

    def step(self, examples: Sequence[Example], learning_rate: float) -> torch.Tensor:
        """Descend the mean loss of `examples`. Returns their summed loss, still on the device."""
        if self.micro_batch < self.batch_size:  # as a checkpoint may say
            self._give_up_graphs(_NO_ROOM)
        while True:
            reason = _NO_ROOM
            try:
                with devices.fp32_products():
                    return self._try_step(examples, learning_rate)
            except GraphFailure as failure:
                reason = str(failure)
            except torch.OutOfMemoryError as error:
                if self._graphs is None and min(self.micro_batch, len(examples)) == 1:
                    self._recompute_activations(error)
            # Only out here has the exception let go of the failed pass's tensors.
            self._adam.zero_grad()
            if self._graphs is None:
                self.micro_batch = (min(self.micro_batch, len(examples)) + 1) // 2
            self._give_up_graphs(reason)
            devices.free_memory()

    def close(self) -> None:
        """Frees the graphs' memory, and leaves the encoder as it came."""
        self._graphs = None
        if self._recomputes:
            self._encoder.activation_checkpointing_disable()
            self._encoder.disable_input_require_grads()  # a hook that came with it
            self._recomputes = False

    def _recompute_activations(self, error: torch.OutOfMemoryError) -> None:
        """The last resort, when a single example doesn't fit."""
        wording = self.objective.wording
        problem = f"The GPU ran out of memory on a single {wording.example}"
        if self._encoder.is_activation_checkpointing or not self._encoder.supports_gradient_checkpointing:
            raise SentlabError(f"{problem}. Give each trial a larger share of it, or {wording.if_too_long}.") from error
        self._encoder.activation_checkpointing_enable({"use_reentrant": False})
        self._recomputes = True
        self._on_note(f"{problem}, so training goes on with activation checkpointing, and more slowly.")

    def _give_up_graphs(self, reason: str) -> None:
        if self._graphs is not None:
            self._graphs = None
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
        device = self.device
        losses = [self._backward(layout, layout.split(devices.send(layout.flat(), device))) for _, layout in earlier]
        return sum(losses, self._whole_step(last, devices.send(last.flat(), device)))

    def _lay_out(self, examples: Sequence[Example], batch_size: int, rate: float) -> tuple[Hashable, Arrays]:
        """All that differs from step to step goes in here, or a replay would not see it."""
        shape, layout = self.objective.lay_out(examples, self.micro_batch)
        numbers = {"batch_size": np.array(batch_size, np.int64), "rate": np.array(rate, np.float64).view(np.int64)}
        return shape, replace(layout, arrays=layout.arrays | numbers)

    def _whole_step(self, layout: Arrays, flat: torch.Tensor) -> torch.Tensor:
        tensors = layout.split(flat)
        loss = self._backward(layout, tensors)
        self._update(tensors["rate"].view(torch.float64))
        return loss

    def _backward(self, layout: Arrays, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
        loss = self.objective.summed_loss(layout, tensors, self._seen_rows, self._half)
        mean = loss / tensors["batch_size"]
        with attention.without_cudnn(self.device):  # a layer that is computed again must take the same kernel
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
        others += self.objective.buffers().values()
        if self._loss_scale is not None:
            others += [self._loss_scale.scale, self._loss_scale.calm_steps]
        mean_gradients = [state["exp_avg"] for state in moments]
        return StepState(list(self._weights.values()), mean_gradients, others, devices.generator(self.device))

    def publish(self) -> None:
        """Bring the model's whole embedding table up to date."""
        if self._seen_rows is not None:
            self._seen_rows.write_back()

    def copy_weights(self) -> dict[str, torch.Tensor]:
        return copy_to_cpu(self._weights | self.objective.buffers())

    @torch.no_grad()
    def load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        for name, weight in (self._weights | self.objective.buffers()).items():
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

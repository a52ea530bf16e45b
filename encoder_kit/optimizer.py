"""One training step: the gradient of a batch's loss and Adam's update, without waiting for the device.

The step is the same everywhere. On a GPU its batch is padded to one of a few shapes, and it is replayed as a graph.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import nn

from corpora.errors import SentlabError
from encoder_kit import attention, devices, layouts
from encoder_kit.batches import Arrays
from encoder_kit.checkpoint import copy_to_cpu
from encoder_kit.graphs import GraphFailure, Graphs, StepState
from encoder_kit.tokens import Tokens

_NO_ROOM = "the GPU ran out of memory"
_FIRST_LOSS_SCALE = 2.0**16
_PROBE_RATE = 1e-2  # at the schedule's peak
_CALM_STEPS = 2000  # without an overflow, after which the loss scale doubles

Example = TypeVar("Example")
WordLookup = Callable[[torch.Tensor], torch.Tensor]  # token ids (T,) → embeddings (T, E)


@dataclass(frozen=True)
class Wording:
    """The task's own words, for messages."""

    example: str  # such as "document"
    if_too_long: str  # advice for an example that doesn't fit the GPU
    if_diverged: str  # advice for a loss that is not finite
    if_fp16_diverged: str  # goes on from it


class Objective(ABC, Generic[Example]):
    """What a task tells the step: how a batch of its examples is laid out, and what the batch costs.

    The defaults suit any model: eager steps that train the whole embedding table.
    """

    model: Any  # a module on its device. `model.encoder` is a model of `transformers`
    wording: Wording
    forward_path: str = "stock"  # or "packed"
    is_static: bool = False  # the encoder is packed, batches have one of a few shapes, and the loss reads no value
    knows_chance: bool = False  # whether `chance_loss` means anything

    @abstractmethod
    def lay_out(self, examples: Sequence[Example], most: int) -> tuple[Hashable, Arrays]:
        """Returns the batch's shape (None unless `is_static`) and the batch. No batch has over `most` examples."""

    @abstractmethod
    def summed_loss(
        self, layout: Any, tensors: dict[str, torch.Tensor], words: WordLookup | None, half: torch.dtype | None
    ) -> torch.Tensor:
        """Returns the loss in fp32. `tensors` has the layout's arrays, and `words` stands in for the embeddings."""

    @abstractmethod
    def is_head(self, name: str) -> bool:
        """Returns whether the weight of this name learns at the head's rate."""

    def is_probe(self, name: str) -> bool:
        """Returns whether this weight is of a part that only reads the model.

        It has a rate of its own and no say in clipping, so the rest learns exactly as it would without it.
        """
        return False

    def weights(self) -> dict[str, torch.Tensor]:
        """Returns the weights that are trained and checkpointed."""
        return dict(self.model.named_parameters())

    def seen_tokens(self) -> tuple[Tokens, list[int]] | None:
        """Returns the data's tokens and the special ones, if training reads no other part of the embedding table.

        Only then does `summed_loss` get `words`.
        """
        return None

    def buffers(self) -> dict[str, torch.Tensor]:
        """Returns what a step changes besides the weights, such as running means."""
        return {}

    def chance_loss(self, examples: Sequence[Example]) -> float:
        """Returns the summed loss of a model that has learnt nothing."""
        return 0.0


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

        self._in_the_norm = [weight for name, weight in self._weights.items() if not objective.is_probe(name)]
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
        """Returns a weight's learning rate, as a multiple of the schedule's."""
        if self.objective.is_probe(name):
            return _PROBE_RATE / settings.learning_rate
        return settings.head_rate if self.objective.is_head(name) else 1.0

    def step(self, examples: Sequence[Example], learning_rate: float) -> torch.Tensor:
        """Descends the mean loss of `examples`. Returns their summed loss, still on the device."""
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
        """Switches activation checkpointing on, as the last resort when a single example doesn't fit."""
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
        losses = [self._backward(layout, layout.on(self.device)) for _, layout in earlier]
        return sum(losses, self._whole_step(last, devices.send(last.flat(), self.device)))

    def _lay_out(self, examples: Sequence[Example], batch_size: int, rate: float) -> tuple[Hashable, Arrays]:
        """Returns the batch with all else that differs from step to step, or a replay would not see it."""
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
            group["lr"] = rate.float() if on_cuda else rate  # the GPU's kernel reads it as fp32
            # Fused Adam computes the same either way, but objects unless this says whether it is being recorded.
            group["capturable"] = on_cuda and torch.cuda.is_current_stream_capturing()
        gradients = [weight.grad for weight in self._in_the_norm if weight.grad is not None]
        try:
            if self._loss_scale is not None:
                self._loss_scale.hand_over(self._adam, gradients, self._clip)
            elif self._clip is not None:
                nn.utils.clip_grads_with_norm_(self._weights.values(), self._clip, nn.utils.get_total_norm(gradients))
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
        """Brings the model's whole embedding table up to date."""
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
        """Call it before the first step: Adam gets new tensors, which a recorded step would not know."""
        self._adam.load_state_dict(copy_to_cpu(state["adam"]))  # Adam would update the given tensors in place
        if self._loss_scale is not None:
            self._loss_scale.load(state["scaler"])


class LossScale:
    """Loss scaling for fp16, by the rule of torch's GradScaler.

    That class keeps a step's phase on the host, which a failed recording would leave half way.
    """

    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), _FIRST_LOSS_SCALE, device=device)
        self.calm_steps = torch.zeros((), dtype=torch.int32, device=device)

    def hand_over(self, adam: Any, gradients: list[torch.Tensor], clip: float | None) -> None:
        """Has fused Adam unscale and clip in its own pass, or skip a step that overflowed. Then adapts the scale."""
        norm = torch.nn.utils.get_total_norm(gradients) / self.scale
        overflow = ~norm.isfinite()
        excess = torch.ones_like(norm) if clip is None else (norm / clip).clamp(min=1)
        adam.grad_scale, adam.found_inf = self.scale * excess, overflow.float()

        calm_steps = (self.calm_steps + 1).masked_fill(overflow, 0)
        grows = calm_steps == _CALM_STEPS
        self.scale.mul_(torch.ones_like(norm).masked_fill(grows, 2).masked_fill(overflow, 0.5))
        self.calm_steps.copy_(calm_steps.masked_fill(grows, 0))

    def state(self) -> dict[str, Any]:
        """Returns the state under GradScaler's keys, so that every released checkpoint reads alike."""
        return {"scale": self.scale.item(), "_growth_tracker": self.calm_steps.item()}

    def load(self, state: Mapping[str, Any]) -> None:
        self.scale.fill_(state["scale"])
        self.calm_steps.fill_(state["_growth_tracker"])


class SeenRows(nn.Module):
    """A small table that stands in for `table` on the given tokens. R counts its rows and V those of `table`.

    A row that is never looked up has no gradient, and Adam without weight decay leaves it exactly as it is. Most of a
    multilingual encoder is such rows, so keeping them out saves their gradient, their two moments and their update.
    """

    def __init__(self, table: nn.Embedding, tokens: Tokens, special_tokens: list[int]) -> None:
        super().__init__()
        seen_V = np.zeros(table.num_embeddings, dtype=bool)
        seen_V[tokens] = seen_V[special_tokens] = True
        row_V = np.where(seen_V, np.cumsum(seen_V) - 1, -1)  # an unseen token is an index error, not a wrong row
        self._table_VE = table.weight.detach()
        self._row_V = devices.send(row_V, table.weight.device)
        self._token_R = devices.send(np.flatnonzero(seen_V), table.weight.device)
        # The table's padding row gets no gradient, and in some checkpoints it is a token that does occur.
        padding = table.padding_idx
        self._padding_row = int(row_V[padding]) if padding is not None and seen_V[padding] else None
        self.weight_RE = nn.Parameter(self._table_VE[self._token_R])

    def forward(self, token_T: torch.Tensor) -> torch.Tensor:
        return nn.functional.embedding(self._row_V[token_T], self.weight_RE, self._padding_row)

    def write_back(self) -> None:
        self._table_VE[self._token_R] = self.weight_RE.detach()

"""Two forward passes through an encoder, with the same result: packed, and the stock one of `transformers`.

Both take word embeddings and give the last layer's states: (T, H), or (S, H) with `markers_only`. The packed pass
takes its matrix products in the way that is quickest on each kind of device.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from encoder_kit import attention, devices, inference, layouts
from encoder_kit.batches import Batch
from encoder_kit.layouts import Rotation

# A CPU's estimate of memory allows for the activations of a usual batch: four documents of BERT's greatest length.
_USUAL_DOCUMENT = 512
_USUAL_BATCH = 4 * _USUAL_DOCUMENT
_SEPARATOR_POSITION = 4  # where positions start again in each sentence; every encoder has so many

Group = tuple[nn.Linear, ...]  # dense layers that read the same input; all have a bias, or none has
Project = Callable[[torch.Tensor, Group], Sequence[torch.Tensor]]  # an output for each of the group


def stock(encoder: Any, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool) -> torch.Tensor:
    """Returns the states of the encoder's own forward pass, on a padded batch."""

    def pad(value_T: torch.Tensor) -> torch.Tensor:
        return pad_sequence(list(value_T.split(batch.tokens.counts)), batch_first=True)

    arguments = {"inputs_embeds": pad(word_TE), "attention_mask": pad(torch.ones_like(batch.token_T))}
    if layouts.has_segments(encoder):
        arguments["token_type_ids"] = pad(batch.segment_T)
    with attention.without_cudnn(word_TE.device):
        state_BLH = encoder(**arguments)[0]
    state_TH = torch.cat([state_LH[:count] for state_LH, count in zip(state_BLH, batch.tokens.counts, strict=True)])
    return state_TH.index_select(0, batch.marker_S) if markers_only else state_TH


def packed(
    encoder: Any, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool, recompute: bool = False
) -> torch.Tensor:
    """Returns the states of a pass whose dense layers see the batch as one row. Attention stays within documents.

    `recompute` saves memory in training, on a batch that would otherwise keep its activations.
    """
    state_TH = layouts.embed(encoder, word_TE, batch.position_T, batch.segment_T)
    return _to_the_end(encoder, layouts.layers(encoder), state_TH, batch, markers_only, recompute)


def by_sentence(
    encoder: Any, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the middle layer's states, (T, H), and the last one's, of a packed pass that can't see sentences' order.

    Positions start again in each sentence, and there are no segments. Nothing would then tell a token which sentence
    is its own, so the lower half of the layers read each sentence alone.
    """
    is_separator_T = batch.sentence_T == len(batch.marker_S)
    marker_T = batch.marker_S[batch.sentence_T.masked_fill(is_separator_T, 0)]
    position_T = (batch.position_T - batch.position_T[marker_T]).masked_fill(is_separator_T, _SEPARATOR_POSITION)
    state_TH = layouts.embed(encoder, word_TE, position_T, torch.zeros_like(position_T))
    layers = layouts.layers(encoder)
    lower, upper = layers[: len(layers) // 2], layers[len(layers) // 2 :]
    project = _projection_for([group for layer in lower for group in _groups(layer, False)], state_TH.device)
    attend = attention.within_sentences(batch.tokens, batch.sentence_T, is_separator_T)
    recomputes = _recomputes(encoder, batch, asked=False)
    for layer in lower:
        dropout = layer.attention_dropout if encoder.training else 0.0
        through = partial(_through_layer, layer, project, attend, None, dropout, None)
        state_TH = checkpoint(through, state_TH, use_reentrant=False) if recomputes else through(state_TH)
    return state_TH, _to_the_end(encoder, upper, state_TH, batch, markers_only, recompute=False)


def _to_the_end(
    encoder: Any, layers: list[layouts.Layer], state_TH: torch.Tensor, batch: Batch, markers_only: bool, recompute: bool
) -> torch.Tensor:
    """Returns the encoder's output, from the input of its last `layers`."""
    # In the last layer, the other tokens are needed only as keys and values. In a window, though, every token asks.
    at_markers = layers[-1] if markers_only and layers[-1].reach is None else None
    groups = [group for layer in layers for group in _groups(layer, query_apart=layer is at_markers)]
    project = _projection_for(groups, state_TH.device)
    rotations = layouts.rotations(encoder, state_TH, batch.position_T)
    head_size, reaches = layers[0].head_size, dict.fromkeys(layer.reach for layer in layers)
    attends = {reach: attention.for_device(batch.tokens, batch.tokens, head_size, reach) for reach in reaches}
    recomputes = _recomputes(encoder, batch, recompute)
    for layer in layers:
        attend, row_Q = attends[layer.reach], None
        if layer is at_markers:
            attend, row_Q = attention.for_device(batch.sentences, batch.tokens, head_size), batch.marker_S
        rotation = rotations[layer.rotary] if layer.rotary else None
        dropout = layer.attention_dropout if encoder.training else 0.0
        through = partial(_through_layer, layer, project, attend, rotation, dropout, row_Q)
        # `checkpoint` restores torch's generators for the second pass, and every dropout here starts from those.
        state_TH = checkpoint(through, state_TH, use_reentrant=False) if recomputes else through(state_TH)
    if markers_only and at_markers is None:
        state_TH = state_TH.index_select(0, batch.marker_S)
    return layouts.finish(encoder, state_TH)


def _recomputes(encoder: Any, batch: Batch, asked: bool) -> bool:
    """Returns whether each layer keeps only its input, and is computed again for the backward pass."""
    if not (encoder.training and torch.is_grad_enabled()):
        return False
    is_long = batch.tokens.longest > _USUAL_DOCUMENT and len(batch.token_T) > _USUAL_BATCH
    # A GPU that runs out of memory says so, and the step is retried. On a CPU the process would be killed.
    return asked or encoder.is_activation_checkpointing or (is_long and not devices.is_gpu(batch.token_T.device))


def _through_layer(
    layer: layouts.Layer,
    project: Project,
    attend: attention.Attend,
    rotation: Rotation | None,
    dropout: float,
    row_Q: torch.Tensor | None,
    input_TH: torch.Tensor,
) -> torch.Tensor:
    """Returns the layer's output at the rows `row_Q`, or at all rows."""

    def asking(state_TH: torch.Tensor) -> torch.Tensor:
        return state_TH if row_Q is None else state_TH.index_select(0, row_Q)

    input_QH, read_TH = asking(input_TH), layer.before_attention(input_TH)
    if len(layer.query_key_value) == 1:
        (joined,) = project(read_TH, layer.query_key_value)
        query_TH, key_TH, value_TH = joined.chunk(3, dim=1)
        query_QH = asking(query_TH)
    elif row_Q is None:
        query_QH, key_TH, value_TH = project(read_TH, layer.query_key_value)
    else:
        (query_QH,) = project(layer.before_attention(input_QH), layer.query_key_value[:1])
        key_TH, value_TH = project(read_TH, layer.query_key_value[1:])
    if rotation is not None:
        query_QH = (rotation if row_Q is None else rotation.at(row_Q)).turn(query_QH)
        key_TH = rotation.turn(key_TH)
    (merged_QH,) = project(attend(query_QH, key_TH, value_TH, layer.heads, dropout), (layer.merge,))
    state_QH = layer.after_attention(merged_QH, input_QH)
    (wide,) = project(layer.before_feed_forward(state_QH), (layer.widen,))
    (narrow_QH,) = project(layer.activation(wide), (layer.narrow,))
    return layer.after_feed_forward(narrow_QH, state_QH)


def _groups(layer: layouts.Layer, query_apart: bool) -> list[Group]:
    rest = [(layer.merge,), (layer.widen,), (layer.narrow,)]
    if query_apart and len(layer.query_key_value) > 1:
        return [layer.query_key_value[:1], layer.query_key_value[1:], *rest]
    return [layer.query_key_value, *rest]


def _projection_for(groups: Sequence[Group], device: torch.device) -> Project:
    """Returns the function that takes the products of `groups`. It is good for one forward pass."""
    if half := devices.autocast_type(device):
        # In one cast with those that learn, frozen weights would ask for a gradient too.
        learns = {group: group[0].weight.requires_grad for group in groups}
        casts = {kind: _in_half([one for one in groups if learns[one] == kind], half) for kind in {*learns.values()}}
        return lambda input_TH, group: casts[learns[group]](input_TH, group)
    if all(isinstance(linear.forward, inference.Int8Linear) for group in groups[:1] for linear in group):
        return inference.project_in_int8
    return _by_onednn if device.type == "cpu" and prefers_onednn() else _by_torch


@cache
def prefers_onednn() -> bool:
    """Returns whether this is an AMD processor with AVX-512, on which torch's MKL runs at under half speed."""
    processor = torch.cpu.get_capabilities()
    is_amd = processor.get("sse4a", False)  # no Intel processor has these instructions
    return bool(is_amd and processor.get("avx512_f") and torch.backends.mkldnn.is_available())


def _by_torch(input_TH: torch.Tensor, group: Group) -> list[torch.Tensor]:
    return [linear(input_TH) for linear in group]


def _by_onednn(input_TH: torch.Tensor, group: Group) -> list[torch.Tensor]:
    return [_OneDnnLinear.apply(input_TH, linear.weight, linear.bias) for linear in group]


class _OneDnnLinear(torch.autograd.Function):
    """A dense layer on the operator that torch.compile emits for a CPU. `to_mkldnn` loses the gain to copies."""

    @staticmethod
    def forward(
        context: Any, input_TI: torch.Tensor, weight_OI: torch.Tensor, bias_O: torch.Tensor | None
    ) -> torch.Tensor:
        context.has_bias = bias_O is not None
        context.save_for_backward(input_TI, weight_OI)
        return _onednn_linear(input_TI, weight_OI, bias_O)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (gradient_TO,), (input_TI, weight_OI) = gradients, context.saved_tensors
        weight_IO, input_IT = weight_OI.T, input_TI.T
        if len(weight_IO) > len(weight_OI):  # oneDNN reads a wide transpose slowly enough to pay for a copy
            weight_IO, input_IT = weight_IO.contiguous(), input_IT.contiguous()
        bias_O = gradient_TO.sum(0) if context.has_bias else None
        return _onednn_linear(gradient_TO, weight_IO), _onednn_linear(gradient_TO.T, input_IT), bias_O


def _onednn_linear(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _in_half(groups: Sequence[Group], half: torch.dtype) -> Project:
    """Returns what autocast computes, in far fewer kernels: one product for a group, and one cast for all weights."""
    weights = [[linear.weight for linear in group] for group in groups]
    biased = [group for group in groups if group[0].bias is not None]
    biases = [[linear.bias for linear in group] for group in biased]
    rows = [[len(part) for part in parts] for parts in weights + biases]
    joined = _JoinedInHalf.apply(half, rows, *chain.from_iterable(weights + biases))
    places = {group: place for place, group in enumerate(groups)}
    joined_biases = dict(zip(biased, joined[len(groups) :], strict=True))

    def project(input_TH: torch.Tensor, group: Group) -> Sequence[torch.Tensor]:
        place = places[group]
        output = nn.functional.linear(input_TH, joined[place], joined_biases.get(group))
        return output.split(rows[place], dim=1) if len(group) > 1 else [output]

    return project


class _JoinedInHalf(torch.autograd.Function):
    """Casts fp32 tensors, and joins each run of them. `rows` has, for each run, the lengths of its tensors."""

    @staticmethod
    def forward(context: Any, half: torch.dtype, rows: list[list[int]], *parts: torch.Tensor) -> tuple[Any, ...]:
        context.rows = rows
        joined: list[torch.Tensor] = []
        targets: list[torch.Tensor] = []
        for lengths in rows:
            first = parts[len(targets)]
            joined.append(first.new_empty((sum(lengths), *first.shape[1:]), dtype=half))
            targets += joined[-1].split(lengths)
        torch._foreach_copy_(targets, list(parts))
        return tuple(joined)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        runs = zip(gradients, context.rows, strict=True)
        parts = [part for gradient, lengths in runs for part in gradient.contiguous().split(lengths)]
        targets = [part.new_empty(part.shape, dtype=torch.float32) for part in parts]
        torch._foreach_copy_(targets, parts)
        return None, None, *targets

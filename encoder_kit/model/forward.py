"""Two ways through an encoder, with the same result: packed, and the stock forward pass of `transformers`.

Both take word embeddings and give the last layer's states: (T, H), or (S, H) with `markers_only`.
"""

from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from encoder_kit import devices
from encoder_kit.encoding.batches import Batch
from encoder_kit.model import attention, dense, layouts
from encoder_kit.model.rotary import Rotation

# A CPU's estimate of memory allows for the activations of a usual batch: four documents of BERT's greatest length.
_USUAL_DOCUMENT = 512
_USUAL_BATCH = 4 * _USUAL_DOCUMENT


def packed(
    encoder: Any, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool, recompute: bool = False
) -> torch.Tensor:
    """Dense layers see the batch as one row without padding; attention stays within each document.

    `recompute` saves memory in training, on a batch that would otherwise keep its activations.
    """
    state_TH = layouts.embed(encoder, word_TE, batch.position_T, batch.segment_T)
    layers = layouts.layers(encoder)
    # In the last layer, the other tokens are needed only as keys and values. In a window, though, every token asks.
    at_markers = layers[-1] if markers_only and layers[-1].reach is None else None
    groups = [group for layer in layers for group in _groups(layer, query_apart=layer is at_markers)]
    project = dense.for_device(groups, state_TH.device)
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
    """Whether each layer keeps only its input, and is computed again for the backward pass."""
    if not (encoder.training and torch.is_grad_enabled()):
        return False
    is_long = batch.tokens.longest > _USUAL_DOCUMENT and len(batch.token_T) > _USUAL_BATCH
    # A card that runs out of memory says so, and the step is retried. On a CPU the process would be killed.
    return asked or encoder.is_activation_checkpointing or (is_long and not devices.is_card(batch.token_T.device))


def _through_layer(
    layer: layouts.Layer,
    project: dense.Project,
    attend: attention.Attend,
    rotation: Rotation | None,
    dropout: float,
    row_Q: torch.Tensor | None,
    input_TH: torch.Tensor,
) -> torch.Tensor:
    """The output at the rows `row_Q`, or at all rows."""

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


def _groups(layer: layouts.Layer, query_apart: bool) -> list[dense.Group]:
    rest = [(layer.merge,), (layer.widen,), (layer.narrow,)]
    if query_apart and len(layer.query_key_value) > 1:
        return [layer.query_key_value[:1], layer.query_key_value[1:], *rest]
    return [layer.query_key_value, *rest]


def stock(encoder: Any, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool) -> torch.Tensor:
    """The encoder's own forward pass, on a padded batch."""

    def pad(value_T: torch.Tensor) -> torch.Tensor:
        return pad_sequence(list(value_T.split(batch.tokens.counts)), batch_first=True)

    arguments = {"inputs_embeds": pad(word_TE), "attention_mask": pad(torch.ones_like(batch.token_T))}
    if layouts.has_segments(encoder):
        arguments["token_type_ids"] = pad(batch.segment_T)
    with attention.without_cudnn(word_TE.device):
        state_BLH = encoder(**arguments)[0]
    state_TH = torch.cat([state_LH[:count] for state_LH, count in zip(state_BLH, batch.tokens.counts, strict=True)])
    return state_TH.index_select(0, batch.marker_S) if markers_only else state_TH

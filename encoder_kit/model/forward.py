"""Two ways through an encoder, with the same result: packed, and the stock forward pass of `transformers`.

Both take word embeddings and give the last layer's states: (T, H), or (S, H) with `markers_only`.
"""

from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from encoder_kit.encoding.batches import Batch
from encoder_kit.model import attention, dense, layouts


def packed(encoder: Any, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool) -> torch.Tensor:
    """Dense layers see the batch as one row without padding; attention stays within each document."""
    state_TH = layouts.embed(encoder, word_TE, batch.position_T, batch.segment_T)
    layers = layouts.layers(encoder)
    # Q: the tokens whose output is read. In the last layer, the others are needed only as keys and values.
    at_markers = layers[-1] if markers_only else None
    groups = [group for layer in layers for group in _groups(layer, query_apart=layer is at_markers)]
    project = dense.for_device(groups, state_TH.device)
    attend = attention.for_device(batch.tokens, batch.tokens, layers[0].head_size)
    for layer in layers:
        if layer is at_markers:
            input_QH = state_TH.index_select(0, batch.marker_S)
            attend = attention.for_device(batch.sentences, batch.tokens, layer.head_size)
            (query_QH,) = project(input_QH, (layer.query,))
            key_TH, value_TH = project(state_TH, (layer.key, layer.value))
        else:
            input_QH = state_TH
            query_QH, key_TH, value_TH = project(state_TH, (layer.query, layer.key, layer.value))
        dropout = layer.attention_dropout if encoder.training else 0.0
        (merged_QH,) = project(attend(query_QH, key_TH, value_TH, layer.heads, dropout), (layer.merge,))
        state_QH = layer.after_attention(merged_QH, input_QH)
        (wide,) = project(state_QH, (layer.widen,))
        (narrow_QH,) = project(layer.activation(wide), (layer.narrow,))
        state_TH = layer.after_feed_forward(narrow_QH, state_QH)
    return state_TH


def _groups(layer: layouts.Layer, query_apart: bool) -> list[dense.Group]:
    rest = [(layer.merge,), (layer.widen,), (layer.narrow,)]
    if query_apart:
        return [(layer.query,), (layer.key, layer.value), *rest]
    return [(layer.query, layer.key, layer.value), *rest]


def stock(encoder: Any, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool) -> torch.Tensor:
    """The encoder's own forward pass, on a padded batch."""

    def pad(value_T: torch.Tensor) -> torch.Tensor:
        return pad_sequence(list(value_T.split(batch.tokens.counts)), batch_first=True)

    arguments = {"inputs_embeds": pad(word_TE), "attention_mask": pad(torch.ones_like(batch.token_T))}
    if layouts.has_segments(encoder):
        arguments["token_type_ids"] = pad(batch.segment_T)
    state_BLH = encoder(**arguments)[0]
    state_TH = torch.cat([state_LH[:count] for state_LH, count in zip(state_BLH, batch.tokens.counts, strict=True)])
    return state_TH.index_select(0, batch.marker_S) if markers_only else state_TH

"""Two ways through an encoder, with the same result: packed, and the stock forward pass of `transformers`.

Both take word embeddings and give the last layer's states: (T, H), or (S, H) with `markers_only`.
"""

from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from coherence import _layouts, attention
from coherence.encoding import Batch


def packed(encoder: Any, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool) -> torch.Tensor:
    """Dense layers see the batch as one row without padding; attention stays within each document."""
    state_TH = _layouts.embed(encoder, word_TE, batch.position_T, batch.segment_T)
    layers = _layouts.layers(encoder)
    attend = attention.for_device(batch.token_counts, batch.token_counts, state_TH.device)
    for layer in layers:
        # Q: the tokens whose output is read. In the last layer, the others are needed only as keys and values.
        input_QH = state_TH
        if markers_only and layer is layers[-1]:
            input_QH = state_TH.index_select(0, batch.marker_S)
            attend = attention.for_device(batch.sentence_counts, batch.token_counts, state_TH.device)
        dropout = layer.attention_dropout if encoder.training else 0.0
        context_QH = attend(layer.query(input_QH), layer.key(state_TH), layer.value(state_TH), layer.heads, dropout)
        state_TH = layer.finish(context_QH, input_QH)
    return state_TH


def stock(encoder: Any, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool) -> torch.Tensor:
    """The encoder's own forward pass, on a padded batch."""

    def pad(value_T: torch.Tensor) -> torch.Tensor:
        return pad_sequence(list(value_T.split(batch.token_counts)), batch_first=True)

    inputs = {"inputs_embeds": pad(word_TE), "attention_mask": pad(torch.ones_like(batch.token_T))}
    if _layouts.has_segments(encoder):
        inputs["token_type_ids"] = pad(batch.segment_T)
    state_BLH = encoder(**inputs)[0]
    state_TH = torch.cat([state_LH[:count] for state_LH, count in zip(state_BLH, batch.token_counts, strict=True)])
    return state_TH.index_select(0, batch.marker_S) if markers_only else state_TH

"""The ordering paper's model as one would write it on stock transformers, with batches padded to their longest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from coherence.encoding import Tokens
from coherence.listmle import listmle
from coherence.model import OrderingModel


def padded(tokenizer: Any, documents: Sequence[Sequence[Tokens]], shown: Sequence[Sequence[int]]) -> dict[str, Any]:
    """`markers` has the place of each sentence's marker, in gold order, and -1 as padding."""
    tokens, segments, markers = [], [], []
    for sentences, order in zip(documents, shown, strict=True):
        parts = [[tokenizer.cls_token_id, *sentence.tolist()] for sentence in sentences]
        parts[-1].append(tokenizer.sep_token_id)
        tokens.append(torch.tensor([token for part in parts for token in part]))
        segments.append(torch.tensor([place % 2 for place, part in enumerate(parts) for _ in part]))
        markers.append(torch.tensor(np.cumsum([0, *map(len, parts[:-1])])[np.argsort(order)]))
    return {
        "tokens": pad_sequence(tokens, batch_first=True, padding_value=tokenizer.pad_token_id),
        "mask": pad_sequence([torch.ones_like(row) for row in tokens], batch_first=True),
        "segments": pad_sequence(segments, batch_first=True),
        "markers": pad_sequence(markers, batch_first=True, padding_value=-1),
    }


class Stock(nn.Module):
    """Takes over the weights of `model`, and uses none of its code."""

    def __init__(self, model: OrderingModel) -> None:
        super().__init__()
        self.encoder, self.segments, self.perceptron = model.encoder, model.segments, model.perceptron

    def forward(
        self, tokens: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor, markers: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        if self.segments is None:
            inputs = {"input_ids": tokens, "token_type_ids": segments}
        else:
            inputs = {"inputs_embeds": self.encoder.get_input_embeddings()(tokens) + self.segments(segments)}
        state_BLH = self.encoder(attention_mask=mask, **inputs).last_hidden_state
        score_BN = self.perceptron(state_BLH.take_along_dim(markers.clamp(min=0)[:, :, None], dim=1)).squeeze(2)
        return {"loss": listmle(score_BN, markers >= 0).mean(), "scores": score_BN}

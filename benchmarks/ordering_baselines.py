"""The ordering paper's model as one would write it on stock transformers, with batches padded to their longest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from coherence.listmle import listmle, order_loss
from coherence.network import MarkerModel
from coherence.pair_head import PairScores
from encoder_kit.tokens import Tokens


def padded(tokenizer: Any, documents: Sequence[Sequence[Tokens]], shown: Sequence[Sequence[int]]) -> dict[str, Any]:
    """`markers` and `ends` have the places at which each sentence begins and ends, in gold order; -1 is padding."""
    tokens, segments, markers, ends = [], [], [], []
    for sentences, order in zip(documents, shown, strict=True):
        parts = [[tokenizer.cls_token_id, *sentence.tolist()] for sentence in sentences]
        ends.append(torch.tensor(np.cumsum(list(map(len, parts)))[np.argsort(order)]))
        parts[-1].append(tokenizer.sep_token_id)
        tokens.append(torch.tensor([token for part in parts for token in part]))
        segments.append(torch.tensor([place % 2 for place, part in enumerate(parts) for _ in part]))
        markers.append(torch.tensor(np.cumsum([0, *map(len, parts[:-1])])[np.argsort(order)]))
    return {
        "tokens": pad_sequence(tokens, batch_first=True, padding_value=tokenizer.pad_token_id),
        "mask": pad_sequence([torch.ones_like(row) for row in tokens], batch_first=True),
        "segments": pad_sequence(segments, batch_first=True),
        "markers": pad_sequence(markers, batch_first=True, padding_value=-1),
        "ends": pad_sequence(ends, batch_first=True, padding_value=-1),
    }


class Stock(nn.Module):
    """Takes over the weights of `model`. Of its code, it uses only the pair head and the losses."""

    def __init__(self, model: MarkerModel) -> None:
        super().__init__()
        self.encoder, self.segments, self.perceptron = model.encoder, model.segments, model.perceptron
        self.pair_head, self.readout = model.pair_head, model.network.readout

    def forward(
        self,
        tokens: torch.Tensor,
        mask: torch.Tensor,
        segments: torch.Tensor,
        markers: torch.Tensor,
        ends: torch.Tensor,
    ) -> dict[str, torch.Tensor]:
        if self.segments is None:
            arguments = {"input_ids": tokens, "token_type_ids": segments}
        else:
            arguments = {"inputs_embeds": self.encoder.get_input_embeddings()(tokens) + self.segments(segments)}
        state_BLH = self.encoder(attention_mask=mask, **arguments).last_hidden_state
        if self.readout == "marker":
            sentence_BNH = state_BLH.take_along_dim(markers.clamp(min=0)[:, :, None], dim=1)
        else:
            place_L = torch.arange(tokens.shape[1], device=tokens.device)
            inside_BNL = (place_L >= markers[:, :, None]) & (place_L < ends[:, :, None])
            sentence_BNH = inside_BNL.to(state_BLH.dtype) @ state_BLH / (ends - markers).clamp(min=1)[:, :, None]
        score_BN = self.perceptron(sentence_BNH).squeeze(2).float()
        loss = listmle(score_BN, markers >= 0).mean()
        if self.pair_head is not None:
            pairs = PairScores(*(part.float() for part in self.pair_head(sentence_BNH, score_BN)))
            loss = (order_loss(pairs, (markers >= 0).sum(1)).mean() + 0.3 * loss) / 1.3
        return {"loss": loss, "scores": score_BN}

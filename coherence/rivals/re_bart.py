"""Re-BART (Chowdhury et al. 2021): BART reads the sentences behind numbered markers, and writes the markers in order.

The new tokens have an embedding table of their own and no place in the tokenizer, so no text can be read as one.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from coherence.decoding import RankedOrder
from coherence.listmle import chance_loss
from coherence.orderer import Decoded, require_finite
from coherence.rivals.rival import Part, Rival, Shown, choices, trim_to, unplaced_by_step
from coherence.settings import NetworkSettings, RivalSettings
from encoder_kit.attention import without_cudnn
from encoder_kit.devices import send, take
from encoder_kit.tokens import Tokens

_MARKERS = 40
_SHUFFLED, _ORIG, _EOS = range(_MARKERS, _MARKERS + 3)  # the new tokens after the markers


class ReBart(Rival):
    """Its `encoder` is the whole of BART, with an `encoder` and a `decoder` inside.

    It can write only the marker of an unplaced sentence, so it always gives a permutation. That, the first values of
    the new tokens, and a loss that is a mean for each document, are our own choices.
    """

    method = "re-bart"
    head = ("new_tokens",)

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, rival: RivalSettings) -> None:
        super().__init__(encoder, tokenizer, network, rival)
        self.capacity = self.max_tokens
        self.most_sentences = min(_MARKERS, (self.max_tokens - 2) // 2)
        table = encoder.get_input_embeddings()
        self._vocabulary, self._scale = table.num_embeddings, table.embed_scale
        # A plain table, of which the optimiser can keep the unseen rows out.
        plain = nn.Embedding.from_pretrained(table.weight.detach(), freeze=False, padding_idx=table.padding_idx)
        encoder.set_input_embeddings(plain)
        self.new_tokens = nn.Embedding.from_pretrained(self._first_embeddings(plain.weight.detach()), freeze=False)

    def _first_embeddings(self, table_VH: torch.Tensor) -> torch.Tensor:
        """Returns the new tokens' rows. Markers are drawn to resemble words, and the rest copy BART's boundaries."""
        marker_NH = table_VH.mean(0) + table_VH.std(0) * torch.randn(_MARKERS, self.width)
        start, end = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        return torch.cat([marker_NH, table_VH[[start, end, end]]])

    def fitted(self, sentences: Sequence[Tokens]) -> list[Tokens]:
        return trim_to(sentences, self.max_tokens - len(sentences) - 2)

    def sequences(self, sentences: Sequence[Tokens]) -> list[list[Part]]:
        """Returns the one sequence of a document. In a batch, the new tokens are numbered on from the vocabulary."""
        first = self._vocabulary
        marked = [Part(np.concatenate([[first + place], sentence])) for place, sentence in enumerate(sentences)]
        return [[Part(np.array([first + _SHUFFLED])), *marked, Part(np.array([first + _ORIG]))]]

    def _read(self, shown: Shown) -> dict[str, torch.Tensor]:
        """Returns the encoder's states, as the decoder's arguments."""
        token_T = shown.batch.token_T
        is_new_T = token_T >= self._vocabulary
        word_TH = self.look_up(token_T.masked_fill(is_new_T, self.tokenizer.cls_token_id), shown.words)
        new_TH = self.new_tokens((token_T - self._vocabulary).clamp(min=0))
        row_BL, real_BL = shown.batch.tokens.padded()
        input_BLH = self._scale * take(torch.where(is_new_T[:, None], new_TH, word_TH), 0, row_BL)
        with without_cudnn(self.device):
            state_BLH = self.encoder.encoder(inputs_embeds=input_BLH, attention_mask=real_BL).last_hidden_state
        return {"encoder_hidden_states": state_BLH, "encoder_attention_mask": real_BL}

    def _start(self, documents: int) -> torch.Tensor:
        """Returns the decoder's first tokens. BART learnt to write <s> first whatever it read, and then the text."""
        start = [_ORIG, _SHUFFLED] if self.rival.pretrained_start else [_ORIG]
        return send(np.array([start] * documents, np.int64), self.device)

    def _write(self, token_BK: torch.Tensor, **arguments: Any) -> Any:
        with without_cudnn(self.device):
            return self.encoder.decoder(inputs_embeds=self._scale * self.new_tokens(token_BK), **arguments)

    def _next(self, state_BKH: torch.Tensor, unplaced_BKN: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
        """Returns log-probabilities of the next marker among those of the unplaced sentences, (B, K, N)."""
        with self.in_fp32():
            logit_BKN = state_BKH.float() @ self.new_tokens.weight[: real_BN.shape[1]].T
        return logit_BKN.masked_fill(~choices(unplaced_BKN, real_BN), -torch.inf).log_softmax(2)

    def losses(self, shown: Shown, gold_BN: torch.Tensor) -> torch.Tensor:
        """Returns the mean over a document's markers and <eos>, which is free where only a permutation can come."""
        real_BN = shown.real_BN
        output = self._write(torch.cat([self._start(len(gold_BN)), gold_BN], 1), use_cache=False, **self._read(shown))
        state_BKH = output.last_hidden_state[:, -(gold_BN.shape[1] + 1) :]
        if self.rival.whole_vocabulary:
            target_BK = nn.functional.pad(gold_BN.masked_fill(~real_BN, _EOS), (0, 1), value=_EOS)
            tables = self.new_tokens.weight, self.encoder.get_input_embeddings().weight
            logit_BKV = torch.cat([state_BKH @ table.T for table in tables], 2).float()
            log_BK = logit_BKV.log_softmax(2).gather(2, target_BK[:, :, None]).squeeze(2)
            total_B = (log_BK * nn.functional.pad(real_BN, (1, 0), value=True)).sum(1)
        else:
            next_BNN = self._next(state_BKH[:, :-1], unplaced_by_step(gold_BN), real_BN)
            total_B = next_BNN.gather(2, gold_BN[:, :, None]).sum((1, 2))
        return -total_B / (real_BN.sum(1) + 1)

    def chance_loss(self, sentences: int) -> float:
        return chance_loss(sentences) / (sentences + 1)

    def predict(self, shown: Shown, count: int) -> list[Decoded]:
        """Returns the greedy orders, chosen for all documents in step and only among the markers that are left."""
        source, real_BN, cache = self._read(shown), shown.real_BN, None
        unplaced_B1N = torch.ones_like(real_BN)[:, None]
        chosen = [self._start(len(real_BN))]
        total_B1 = torch.zeros(len(real_BN), 1, device=self.device)
        for _ in range(real_BN.shape[1]):
            output = self._write(chosen[-1], cache=cache, use_cache=True, **source)
            log_B1, marker_B1 = self._next(output.last_hidden_state[:, -1:], unplaced_B1N, real_BN).max(2)
            unplaced_B1N = unplaced_B1N.scatter(2, marker_B1[:, :, None], False)
            total_B1, cache = total_B1 + log_B1, output.cache
            chosen.append(marker_B1)
        require_finite(total_B1)
        found = zip(torch.cat(chosen[1:], 1).tolist(), total_B1[:, 0].tolist(), shown.counts, strict=True)
        return [Decoded([RankedOrder(order[:n], math.exp(total))], None) for order, total, n in found]

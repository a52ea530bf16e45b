"""The architecture of section 3.1: an encoder over the joint sequence, a readout, and a perceptron that scores."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from coherence.custom import CustomHead, Scores
from coherence.pair_head import PairHead
from coherence.saved import Calibration
from coherence.settings import NetworkSettings
from corpora.user_code import Code, is_code
from encoder_kit import forward, layouts
from encoder_kit.batches import Batch, lay_out
from encoder_kit.devices import send, take
from encoder_kit.tokens import Tokens

WordLookup = Callable[[torch.Tensor], torch.Tensor]  # token ids (T,) → embeddings (T, E)


class Network(nn.Module):
    """From a batch to the scores of its sentences."""

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, head: Code | None = None) -> None:
        super().__init__()
        assert is_code(network.head) == (head is not None), "a user's head comes with its code"
        self.encoder = encoder
        self.tokenizer = tokenizer
        self.network = network
        self.calibration: Calibration | None = None
        self.capacity = min(network.max_tokens, layouts.position_limit(encoder) or network.max_tokens)
        self.forward_path: str = "packed" if layouts.can_pack(encoder) else "stock"
        self.own_head = CustomHead(head, encoder.config.hidden_size, network.hidden_size) if head else None
        if self.own_head is None:
            self.perceptron = nn.Sequential(
                nn.Linear(encoder.config.hidden_size, network.hidden_size),
                nn.Tanh(),
                nn.Linear(network.hidden_size, 1, bias=False),  # a shift of all scores changes neither loss nor order
            )
        self.segments: nn.Embedding | None = None
        if network.segment_embedding and not layouts.has_segments(encoder):
            # Zeros, so that the pretrained encoder starts undisturbed.
            self.segments = nn.Embedding(2, encoder.get_input_embeddings().weight.shape[1])
            nn.init.zeros_(self.segments.weight)
        self.pair_head: PairHead | None = None
        if network.head == "pairs":
            self.pair_head = PairHead(encoder.config.hidden_size, network.hidden_size, network.match_tokens)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def collate(self, documents: Sequence[Sequence[Tokens]]) -> Batch:
        layout = lay_out(documents, self.tokenizer.cls_token_id, self.tokenizer.sep_token_id)
        return layout.batch(layout.split(send(layout.flat(), self.device)))

    def read_sentences(self, batch: Batch, words: WordLookup | None = None) -> torch.Tensor:
        """An fp32 vector for each sentence, shape (S, H). `words` stands in for the encoder's embedding table."""
        if self.network.readout == "marker":
            return self._encode(self._look_up(batch, words), batch, markers_only=True)
        return self._read_out(self._encode(self._look_up(batch, words), batch, markers_only=False), batch)

    def _look_up(self, batch: Batch, words: WordLookup | None) -> torch.Tensor:
        return (self.encoder.get_input_embeddings() if words is None else words)(batch.token_T)

    def _encode(self, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool) -> torch.Tensor:
        if self.segments is not None:
            word_TE = word_TE + self.segments(batch.segment_T)
        encode = forward.packed if self.forward_path == "packed" else forward.stock
        return encode(self.encoder, word_TE, batch, markers_only=markers_only).float()

    def _read_out(self, state_TH: torch.Tensor, batch: Batch) -> torch.Tensor:
        if self.network.readout == "marker":
            return state_TH.index_select(0, batch.marker_S)
        zero_SH = state_TH.new_zeros(len(batch.marker_S) + 1, state_TH.shape[1])  # a last row takes the separators
        return zero_SH.index_add(0, batch.sentence_T, state_TH)[:-1] / batch.length_S[:, None]

    def forward(self, batch: Batch, words: WordLookup | None = None) -> torch.Tensor:
        """The perceptron's fp32 score for each sentence, shape (S,). The higher, the earlier."""
        sentence_SH = self.read_sentences(batch, words)
        with torch.autocast(self.device.type, enabled=False):
            return self.perceptron(sentence_SH).squeeze(1)

    def scores_at(
        self, batch: Batch, index_BN: torch.Tensor, real_BN: torch.Tensor, words: WordLookup | None = None
    ) -> Scores:
        """Each head's fp32 scores for the sentences at these indices into S. The first has shape (B, N).

        A row lists all of a document's sentences, in any order, and then padding, where `real_BN` is False.
        """
        if self.own_head is not None:
            return self._own_scores(self.own_head, batch, index_BN, real_BN, words)
        if self.pair_head is None:
            return take(self(batch, words), 0, index_BN), None
        if self.pair_head.matches is None:
            sentence_SH, match_BNNK = self.read_sentences(batch, words), None
        else:
            word_TE = self._look_up(batch, words)
            state_TH = self._encode(word_TE, batch, markers_only=False)
            with torch.autocast(self.device.type, enabled=False):
                match_BNNK = self.pair_head.matches(word_TE, state_TH, batch, index_BN)
            sentence_SH = self._read_out(state_TH, batch)
        sentence_BNH = take(sentence_SH, 0, index_BN)
        with torch.autocast(self.device.type, enabled=False):
            score_BN = self.perceptron(sentence_BNH).squeeze(2)
            return score_BN, self.pair_head(sentence_BNH, score_BN, match_BNNK)

    def _own_scores(
        self, head: CustomHead, batch: Batch, index_BN: torch.Tensor, real_BN: torch.Tensor, words: WordLookup | None
    ) -> Scores:
        """The head gets the sentences as shown. Unlike ours it may heed their order, which in training is the gold."""
        shown_BN = batch.sentences.padded()[0][: len(index_BN)]
        sentence_BNH = take(self.read_sentences(batch, words), 0, shown_BN)
        with torch.autocast(self.device.type, enabled=False):
            score_BN, pairs = head(sentence_BNH, real_BN)
        place_BN = (index_BN - shown_BN[:, :1]).masked_fill(~real_BN, 0)
        return score_BN.gather(1, place_BN), None if pairs is None else pairs.reordered(place_BN)

"""What a rival has to define, and how any documents then go through it in batches.

A rival computes everything with the sentences in the order shown. The gold order reaches only its `losses`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from coherence.decoding.scoring import Decoded, Scored, evaluating, in_parts, length_sorted_batches
from coherence.methods import METHODS
from coherence.orderer import Orderer
from coherence.rivals import long_documents, sequences
from coherence.rivals.sequences import Part
from coherence.rivals.shown import Shown
from coherence.settings import NetworkSettings, RivalSettings
from encoder_kit.devices import is_card, send
from encoder_kit.encoding.batches import Layout
from encoder_kit.encoding.tokens import TokenizedDocuments, Tokens
from encoder_kit.model import attention, forward, layouts

_MOST_KEPT_ON_A_CPU = 4096  # tokens of a training batch whose activations are kept, and not computed again


class Rival(Orderer):
    """Only the pretrained model computes in half precision. As under our own method, the heads stay in fp32."""

    head: tuple[str, ...]  # the names of the parts that learn at `train.head_rate`
    most_sentences = 40  # of a document that is read at once
    capacity = 512

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, rival: RivalSettings) -> None:
        super().__init__()
        self.encoder, self.tokenizer, self.network, self.rival = encoder, tokenizer, network, rival
        self.calibration = None
        self.width: int = encoder.config.hidden_size
        self.max_tokens = min(network.max_tokens, layouts.position_limit(encoder) or network.max_tokens)
        self.forward_path = "packed" if layouts.can_pack(encoder) else "stock"
        self.segments: nn.Embedding | None = None
        has_setting = "segment_embedding" in METHODS[self.method].has
        if has_setting and network.segment_embedding and not layouts.has_segments(encoder):
            self.segments = nn.Embedding(2, encoder.get_input_embeddings().weight.shape[1])
            nn.init.zeros_(self.segments.weight)

    @abstractmethod
    def fitted(self, sentences: Sequence[Tokens]) -> list[Tokens]:
        """The sentences, cut so that none of their `sequences` is over `max_tokens`."""

    @abstractmethod
    def sequences(self, sentences: Sequence[Tokens]) -> list[list[Part]]:
        """What the encoder reads of a document."""

    @abstractmethod
    def losses(self, shown: Shown, gold_BN: torch.Tensor) -> torch.Tensor:
        """Each document's, shape (B,). A row of `gold_BN` has the places shown in gold order, then those of padding."""

    @abstractmethod
    def chance_loss(self, sentences: int) -> float:
        """The loss of a document under a model that can't tell its sentences apart."""

    @abstractmethod
    def predict(self, shown: Shown, count: int) -> list[Decoded]:
        """Each document's `count` best orders."""

    @property
    def temperature(self) -> float:
        return self.calibration.temperature if self.calibration else 1.0

    def lay_out(self, documents: Sequence[Sequence[Tokens]]) -> Layout:
        layout = sequences.lay_out([own for sentences in documents for own in self.sequences(self.fitted(sentences))])
        count_B = np.array(list(map(len, documents)))
        real_BN = np.arange(count_B.max()) < count_B[:, None]
        return replace(layout, arrays={**layout.arrays, "real_BN": real_BN.astype(np.int64)})

    def encode(self, shown: Shown, *, markers_only: bool) -> torch.Tensor:
        """The fp32 states of all tokens, or of each part's first."""
        batch = shown.batch
        word_TE = (self.encoder.get_input_embeddings() if shown.words is None else shown.words)(batch.token_T)
        if self.segments is not None:
            word_TE = word_TE + self.segments(batch.segment_T)
        if self.forward_path == "stock":
            with attention.without_cudnn(self.device):
                return forward.stock(self.encoder, word_TE, batch, markers_only=markers_only).float()
        is_large = len(word_TE) > _MOST_KEPT_ON_A_CPU and not is_card(self.device)
        return forward.packed(self.encoder, word_TE, batch, markers_only=markers_only, recompute=is_large).float()

    def in_fp32(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)

    def tokens_read(self, sentences: Sequence[Tokens]) -> int:
        return sum(map(sequences.length, self.sequences(self.fitted(sentences[: self.most_sentences]))))

    def trimmed(self, shown: TokenizedDocuments) -> NDArray[np.bool_]:
        def is_trimmed(sentences: list[Tokens]) -> bool:
            if len(sentences) > self.most_sentences:
                return True
            return sum(map(len, self.fitted(sentences))) < sum(map(len, sentences))

        return np.array([is_trimmed(shown.sentences(document)) for document in range(len(shown))], bool)

    def scored(self, shown: TokenizedDocuments) -> list[Scored]:
        return [(list(decoded.scores or ()), None) for decoded in self.decode(shown)]

    def decode(self, shown: TokenizedDocuments, count: int = 1) -> list[Decoded]:
        documents = [in_parts(shown.sentences(document), self.most_sentences) for document in range(len(shown))]
        parts = list(chain.from_iterable(documents))
        decoded = iter(evaluating(self, lambda budget: self._decode_parts(parts, count, budget)))
        return [long_documents.joined(list(islice(decoded, len(own))), count, self.temperature) for own in documents]

    def _decode_parts(self, parts: list[list[Tokens]], count: int, budget: int) -> list[Decoded]:
        orderable = [index for index, sentences in enumerate(parts) if len(sentences) >= 2]
        found: dict[int, Decoded] = {}
        for members in length_sorted_batches([self.tokens_read(parts[index]) for index in orderable], budget):
            indices = [orderable[member] for member in members]
            layout = self.lay_out([parts[index] for index in indices])
            shown = Shown.of(layout, layout.split(send(layout.flat(), self.device)))
            found.update(zip(indices, self.predict(shown, count), strict=True))
        return [found.get(index) or self._too_short(len(sentences)) for index, sentences in enumerate(parts)]

    def _too_short(self, sentences: int) -> Decoded:
        scores = (0.0,) * sentences if METHODS[self.method].gives_scores else None
        return Decoded([self.only_order(sentences)], scores)

"""What RankTxNet and BERT4SO share: sentence vectors are mixed and scored, and the order is that of falling score."""

import torch
from torch import nn

from coherence.decoding.ranking import by_scalars
from coherence.decoding.scoring import Decoded, require_finite
from coherence.rivals.document_encoder import DocumentEncoder
from coherence.rivals.rival import Rival
from coherence.rivals.shown import Shown, spread


class SortingRival(Rival):
    """Each part of its sequences is one sentence."""

    document_encoder: DocumentEncoder
    scorer: nn.Module

    def scores(self, shown: Shown) -> torch.Tensor:
        """Shape (B, N). The higher, the earlier."""
        sentence_BNH = spread(self._read_sentences(shown), shown.real_BN)
        with self.in_fp32():
            return self.scorer(self.document_encoder(sentence_BNH, shown.real_BN)).squeeze(2)

    def _read_sentences(self, shown: Shown) -> torch.Tensor:
        if self.network.readout == "marker":
            return self.encode(shown, markers_only=True)
        state_TH, batch = self.encode(shown, markers_only=False), shown.batch
        sum_SH = state_TH.new_zeros(len(batch.marker_S), self.width).index_add(0, batch.sentence_T, state_TH)
        return sum_SH / batch.length_S[:, None]

    def predict(self, shown: Shown, count: int) -> list[Decoded]:
        score_BN = self.scores(shown)
        require_finite(score_BN)
        scores = [row[:sentences] for row, sentences in zip(score_BN.tolist(), shown.counts, strict=True)]
        return [Decoded(by_scalars(own, count, self.temperature), tuple(own)) for own in scores]

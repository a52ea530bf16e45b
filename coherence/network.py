"""The method `marker` (section 3.1): an encoder over the joint sequence, a readout, and a head that scores."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from coherence.custom import CustomHead
from coherence.decoding import Scored, rank_scored
from coherence.orderer import Decoded, Orderer, evaluating, in_parts, length_sorted_batches, require_finite
from coherence.pair_head import PairHead, PairScores, Scores
from coherence.settings import OURS, NetworkSettings, RivalSettings, check_positions
from corpora.user_code import Code, is_code
from encoder_kit import forward
from encoder_kit.batches import Batch, lay_out
from encoder_kit.devices import is_gpu, take
from encoder_kit.optimizer import WordLookup
from encoder_kit.tokens import TokenizedDocuments, Tokens, joint_length, trim

_VALUES_PER_TOKEN = 2048  # the search for orders may hold this many for each token of a batch's budget
_CPU = torch.device("cpu")


class MarkerModel(Orderer):
    method = OURS
    head = ("perceptron", "pair_head", "own_head")

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, head: Code | None = None) -> None:
        super().__init__(encoder, tokenizer, network, RivalSettings())
        assert is_code(network.head) == (head is not None), "a user's head comes with its code"
        check_positions(network, encoder.config.model_type)
        if head:
            self.own_head = CustomHead(head, self.width, network.hidden_size)
        else:
            self.perceptron = nn.Sequential(
                nn.Linear(self.width, network.hidden_size),
                nn.Tanh(),
                nn.Linear(network.hidden_size, 1, bias=False),  # a shift of all scores changes neither loss nor order
            )
        self.add_segments()
        has_pairs = network.head == "pairs"
        self.pair_head = PairHead(self.width, network.hidden_size, network.match_tokens) if has_pairs else None

    def joined_by(self, others: Sequence[Orderer]) -> Self:
        """Returns this model as an ensemble, which averages its members' scores. All have one tokenizer and network."""
        self.others = nn.ModuleList(others)
        return self

    def collate(self, documents: Sequence[Sequence[Tokens]]) -> Batch:
        layout = lay_out(documents, self.tokenizer.cls_token_id, self.tokenizer.sep_token_id)
        return layout.batch(layout.on(self.device))

    def encode(self, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool) -> torch.Tensor:
        if self.network.positions == "document":
            return super().encode(word_TE, batch, markers_only=markers_only)
        return forward.by_sentence(self.encoder, word_TE, batch, markers_only=markers_only)[1].float()

    def forward(self, batch: Batch, words: WordLookup | None = None) -> torch.Tensor:
        """Returns the perceptron's fp32 score for each sentence, shape (S,). The higher, the earlier."""
        sentence_SH = self.read_sentences(batch, words)
        with self.in_fp32():
            return self.perceptron(sentence_SH).squeeze(1)

    def scores_at(
        self, batch: Batch, index_BN: torch.Tensor, real_BN: torch.Tensor, words: WordLookup | None = None
    ) -> Scores:
        """Returns the fp32 scores of the sentences at these indices into S. An ensemble gives its members' mean.

        A row lists all of a document's sentences, in any order, and then padding, where `real_BN` is False.
        """
        first = self._head_scores(batch, index_BN, real_BN, words)
        if not self.others:
            return first
        others = cast(Sequence[MarkerModel], self.others)
        found = [first, *(other.scores_at(batch, index_BN, real_BN) for other in others)]
        score_BN = torch.stack([scores for scores, _ in found]).mean(0)
        if first[1] is None:
            return score_BN, None
        parts = zip(*(pairs for _, pairs in found), strict=True)
        return score_BN, PairScores(*(torch.stack(part).mean(0) for part in parts))

    def _head_scores(
        self, batch: Batch, index_BN: torch.Tensor, real_BN: torch.Tensor, words: WordLookup | None
    ) -> Scores:
        if self.own_head is not None:
            # Unlike ours, a user's head may heed the sentences' order, which in training is the gold one.
            shown_BN = batch.sentences.padded()[0][: len(index_BN)]
            sentence_BNH = take(self.read_sentences(batch, words), 0, shown_BN)
            with self.in_fp32():
                score_BN, pairs = self.own_head(sentence_BNH, real_BN)
            place_BN = (index_BN - shown_BN[:, :1]).masked_fill(~real_BN, 0)
            return score_BN.gather(1, place_BN), None if pairs is None else pairs.reordered(place_BN)
        if self.pair_head is None:
            return take(self(batch, words), 0, index_BN), None
        if self.pair_head.matches is None:
            sentence_SH, match_BNNK = self.read_sentences(batch, words), None
        else:
            word_TE = self.look_up(batch.token_T, words)
            state_TH = self.encode(word_TE, batch, markers_only=False)
            with self.in_fp32():
                match_BNNK = self.pair_head.matches(word_TE, state_TH, batch, index_BN)
            sentence_SH = self.read_out(state_TH, batch)
        sentence_BNH = take(sentence_SH, 0, index_BN)
        with self.in_fp32():
            score_BN = self.perceptron(sentence_BNH).squeeze(2)
            return score_BN, self.pair_head(sentence_BNH, score_BN, match_BNNK)

    def decode(self, shown: TokenizedDocuments, count: int = 1) -> list[Decoded]:
        # Pair scores stay on a GPU, and only orders come back. The search is in fp64, which other devices may lack.
        search_on = self.device if is_gpu(self.device) else _CPU

        def within(budget: int) -> list[Decoded]:
            scored = self._score_documents(shown, budget, search_on)
            ranked = zip(rank_scored(scored, count, self.temperature, budget * _VALUES_PER_TOKEN), scored, strict=True)
            return [Decoded(orders, tuple(scores), pairs) for orders, (scores, pairs) in ranked]

        return evaluating(self, within)

    def scored(self, shown: TokenizedDocuments) -> list[Scored]:
        return evaluating(self, lambda budget: self._score_documents(shown, budget, _CPU))

    def trimmed(self, shown: TokenizedDocuments) -> NDArray[np.bool_]:
        return shown.joint_lengths() > self.capacity

    def as_read(self, sentences: list[Tokens]) -> list[Tokens]:
        return list(chain.from_iterable(self._windows(sentences)))

    def _windows(self, sentences: list[Tokens]) -> list[list[Tokens]]:
        """Returns the trimmed document. It comes in several parts only if a marker and a token a sentence don't fit."""
        if joint_length(sentences) <= self.capacity:
            return [sentences] if sentences else []
        return [trim(part, self.capacity) for part in in_parts(sentences, (self.capacity - 1) // 2)]

    def _score_documents(self, shown: TokenizedDocuments, budget: int, pairs_on: torch.device) -> list[Scored]:
        documents = [self._windows(shown.sentences(document)) for document in range(len(shown))]
        scored = iter(self._score_windows(list(chain.from_iterable(documents)), budget, pairs_on))
        return [_joined(list(islice(scored, len(windows)))) for windows in documents]

    def _score_windows(self, windows: list[list[Tokens]], budget: int, pairs_on: torch.device) -> list[Scored]:
        """Returns their scores. The host lays out the next batch while a GPU computes, and reads only at the end."""
        if not windows:
            return []
        scores: dict[int, torch.Tensor] = {}
        paired: dict[int, PairScores] = {}
        largest: list[torch.Tensor] = []  # each is finite only if its whole tensor is
        for members in length_sorted_batches([joint_length(window) for window in windows], budget):
            batch = self.collate([windows[member] for member in members])
            score_BN, pairs = self.scores_at(batch, *batch.sentences.padded())
            largest += [part.abs().amax() for part in (score_BN, *(pairs or ()))]
            scores |= {member: score_BN[row, : len(windows[member])] for row, member in enumerate(members)}
            if pairs is not None:
                pairs = PairScores(*(part.to(pairs_on) for part in pairs))
                paired |= {member: pairs.only(row, slice(len(windows[member]))) for row, member in enumerate(members)}
        require_finite(torch.stack(largest))

        values = iter(torch.cat([scores[member] for member in range(len(windows))]).tolist())
        return [(list(islice(values, len(window))), paired.get(member)) for member, window in enumerate(windows)]


def _joined(windows: list[Scored]) -> Scored:
    """Returns the scores of a whole document. Sentences in different windows have no pair scores."""
    return windows[0] if len(windows) == 1 else ([score for scores, _ in windows for score in scores], None)

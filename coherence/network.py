"""The method `marker` (section 3.1): an encoder over the joint sequence, a readout, and a head that scores."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from coherence.custom import CustomHead
from coherence.decoding import Scored, rank_scored
from coherence.intruder import IntruderHead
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


class Encoded(NamedTuple):
    word_TE: torch.Tensor
    alone_TH: torch.Tensor  # the last states that know of no other sentence; under document positions, the embeddings
    states: torch.Tensor  # the last layer's: of all tokens, unless the markers' are all that is read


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
        # It comes last, so that a seed gives the other heads the same weights with and without it.
        embedding_width = encoder.get_input_embeddings().weight.shape[1]
        self.intruder_head = IntruderHead(embedding_width) if network.intruder_head else None

    def joined_by(self, others: Sequence[Orderer]) -> Self:
        """Returns this model as an ensemble, which averages its members' scores. All have one tokenizer and network."""
        self.others = nn.ModuleList(others)
        return self

    def collate(self, documents: Sequence[Sequence[Tokens]]) -> Batch:
        layout = lay_out(documents, self.tokenizer.cls_token_id, self.tokenizer.sep_token_id)
        return layout.batch(layout.on(self.device))

    def forward(self, batch: Batch, words: WordLookup | None = None) -> Encoded:
        """Returns what the heads read of the encoder's one pass."""
        word_TE, markers_only = self.look_up(batch.token_T, words), self._reads_markers_only
        if self.network.positions == "sentence":
            alone_TH, states = forward.by_sentence(self.encoder, word_TE, batch, markers_only=markers_only)
            states = states.float()
        else:
            alone_TH, states = word_TE, self.encode(word_TE, batch, markers_only=markers_only)
        return Encoded(word_TE, alone_TH, states)

    @property
    def _reads_markers_only(self) -> bool:
        return self.network.readout == "marker" and not self.network.has_matches

    def scores_at(self, encoded: Encoded, batch: Batch, index_BN: torch.Tensor, real_BN: torch.Tensor) -> Scores:
        """Returns the fp32 scores of the sentences at these indices into S. The higher, the earlier.

        A row lists all of a document's sentences, in any order, and then padding, where `real_BN` is False.
        """
        with self.in_fp32():
            matches = None if self.pair_head is None else self.pair_head.matches
            match_BNNK = None if matches is None else matches(encoded.word_TE, encoded.states, batch, index_BN)
            sentence_SH = encoded.states if self._reads_markers_only else self.read_out(encoded.states, batch)
            if self.own_head is not None:
                # Unlike ours, a user's head may heed the sentences' order, which in training is the gold one.
                shown_BN = batch.sentences.padded()[0][: len(index_BN)]
                score_BN, pairs = self.own_head(take(sentence_SH, 0, shown_BN), real_BN)
                place_BN = (index_BN - shown_BN[:, :1]).masked_fill(~real_BN, 0)
                return score_BN.gather(1, place_BN), None if pairs is None else pairs.reordered(place_BN)
            if self.pair_head is None:
                return take(self.perceptron(sentence_SH).squeeze(1), 0, index_BN), None
            sentence_BNH = take(sentence_SH, 0, index_BN)
            score_BN = self.perceptron(sentence_BNH).squeeze(2)
            return score_BN, self.pair_head(sentence_BNH, score_BN, match_BNNK)

    def _outputs(self, batch: Batch) -> tuple[torch.Tensor, PairScores | None, torch.Tensor | None]:
        """Returns the scores, the pair scores and the intruder head's log odds. An ensemble gives its members' mean."""
        index_BN, real_BN = batch.sentences.padded()
        scores, pairs, odds = [], [], []
        for member in (self, *cast(Sequence[MarkerModel], self.others)):
            encoded = member(batch)
            score_BN, pair_scores = member.scores_at(encoded, batch, index_BN, real_BN)
            scores.append(score_BN)
            if pair_scores is not None:
                pairs.append(pair_scores)
            if (head := member.intruder_head) is not None:
                with self.in_fp32():
                    odds.append(head(head.read(encoded.word_TE, encoded.alone_TH, batch, index_BN, real_BN)))
        mean_pairs = PairScores(*map(_mean, zip(*pairs, strict=True))) if pairs else None
        return _mean(scores), mean_pairs, _mean(odds) if odds else None

    def decode(self, shown: TokenizedDocuments, count: int = 1) -> list[Decoded]:
        # Pair scores stay on a GPU, and only orders come back. The search is in fp64, which other devices may lack.
        search_on = self.device if is_gpu(self.device) else _CPU

        def within(budget: int) -> list[Decoded]:
            scored = self._score_documents(shown, budget, search_on)
            ranked = zip(rank_scored(scored, count, self.temperature, budget * _VALUES_PER_TOKEN), scored, strict=True)
            return [Decoded(orders, tuple(one.scores), one.pairs, one.odds) for orders, one in ranked]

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
        odds: dict[int, torch.Tensor] = {}
        paired: dict[int, PairScores] = {}
        largest: list[torch.Tensor] = []  # each is finite only if its whole tensor is
        for members in length_sorted_batches([joint_length(window) for window in windows], budget):
            score_BN, pairs, odds_BN = self._outputs(self.collate([windows[member] for member in members]))
            largest += [part.abs().amax() for part in (score_BN, odds_BN, *(pairs or ())) if part is not None]
            scores |= {member: score_BN[row, : len(windows[member])] for row, member in enumerate(members)}
            if odds_BN is not None:
                odds |= {member: odds_BN[row, : len(windows[member])] for row, member in enumerate(members)}
            if pairs is not None:
                pairs = PairScores(*(part.to(pairs_on) for part in pairs))
                paired |= {member: pairs.only(row, slice(len(windows[member]))) for row, member in enumerate(members)}
        require_finite(torch.stack(largest))

        own_scores, own_odds = _on_the_host(scores), _on_the_host(odds)
        return [Scored(own_scores[member], paired.get(member), own_odds.get(member)) for member in range(len(windows))]


def _mean(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.stack(list(parts)).mean(0)


def _on_the_host(rows: dict[int, torch.Tensor]) -> dict[int, list[float]]:
    """Returns the rows as lists, after one read from the device."""
    values = iter(torch.cat(list(rows.values())).tolist() if rows else ())
    return {key: list(islice(values, len(row))) for key, row in rows.items()}


def _joined(windows: list[Scored]) -> Scored:
    """Returns the scores of a whole document. Sentences in different windows have no pair scores."""
    if len(windows) == 1:
        return windows[0]
    odds = [value for window in windows for value in window.odds or ()]
    return Scored([score for window in windows for score in window.scores], None, odds or None)

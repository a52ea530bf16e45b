"""B-TSort and BERSON, whose encoder reads two sentences at a time.

P counts the pairs of a batch, K the partial orders of a document, and I is the inner width of BERSON's pointer.
"""

import math
from collections.abc import Sequence
from itertools import combinations, groupby, permutations
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from coherence.decoding import RankedOrder
from coherence.listmle import chance_loss
from coherence.orderer import Decoded, require_finite
from coherence.rivals.listwise import DocumentEncoder
from coherence.rivals.rival import Part, Rival, Shown, choices, spread, unplaced_by_step
from coherence.settings import NetworkSettings, RivalSettings
from corpora.errors import InputError
from encoder_kit.batches import Batch
from encoder_kit.devices import take
from encoder_kit.tokens import Tokens


class PairwiseRival(Rival):
    """A rival that frames a pair as its tokenizer would: [CLS] a [SEP] b [SEP], or <s> a </s></s> b </s>."""

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, rival: RivalSettings) -> None:
        super().__init__(encoder, tokenizer, network, rival)
        pair = tokenizer("a", "b", return_special_tokens_mask=True, return_token_type_ids=True)
        marked = zip(pair["input_ids"], pair["special_tokens_mask"], strict=True)
        runs = [[token for token, _ in run] for is_frame, run in groupby(marked, lambda token: token[1]) if is_frame]
        if len(runs) != 3:
            raise InputError(
                f"The tokenizer of {tokenizer.name_or_path} doesn't mark the start, middle and end of a pair of texts."
            )
        self._start, self._middle, self._end = (np.array(run, np.int32) for run in runs)
        # The tokenizer of an encoder that lacks segments knows nothing of added ones, and gives both texts 0.
        self._second_segment = 1 if self.segments is not None else pair["token_type_ids"][-1]
        self._longest_sentence = (self.max_tokens - sum(map(len, runs))) // 2

    def fitted(self, sentences: Sequence[Tokens]) -> list[Tokens]:
        return [sentence[: self._longest_sentence] for sentence in sentences]

    def framed(self, first: Tokens, second: Tokens) -> list[Part]:
        """Returns a pair's three parts: the start, and each sentence with the separator after it."""
        return [
            Part(self._start),
            Part(np.concatenate([first, self._middle])),
            Part(np.concatenate([second, self._end]), self._second_segment),
        ]

    def states(self, shown: Shown, *, markers_only: bool) -> torch.Tensor:
        """Returns the fp32 states of all tokens, or of each part's first."""
        return self.encode(self.look_up(shown.batch.token_T, shown.words), shown.batch, markers_only=markers_only)


def all_pairs(real_BN: torch.Tensor) -> torch.Tensor:
    """Returns [document, a, b]: whether a and b are two of its sentences. Row by row, as `permutations` gives them."""
    same_NN = torch.eye(real_BN.shape[1], dtype=torch.bool, device=real_BN.device)
    return real_BN[:, :, None] & real_BN[:, None, :] & ~same_NN


def pair_losses(logit_BNN2: torch.Tensor, pair_BNN: torch.Tensor, gold_BN: torch.Tensor) -> torch.Tensor:
    """Returns each document's mean cross-entropy over its pairs. Class 1 says that a stands anywhere before b."""
    rank_BN = gold_BN.argsort(1)
    before_BNN = rank_BN[:, :, None] < rank_BN[:, None, :]
    loss_BNN = nn.functional.cross_entropy(logit_BNN2.movedim(3, 1), before_BNN.long(), reduction="none")
    return (loss_BNN * pair_BNN).sum((1, 2)) / pair_BNN.sum((1, 2))


class BTSort(PairwiseRival):
    """B-TSort (Prabhumoye et al. 2020): a classifier orders every two sentences, and a topological sort the rest.

    Training reads every pair in both directions. Evaluation reads it once, in the direction shown.

    It departs from the authors' code in four ways. Their sort takes the sentences in gold order, which leaks the
    answer, and ours in the order shown. A long pair is cut, where they drop it in training. The pooler starts at
    random, as many encoders have none. The loss is a mean for each document, so a long one weighs no more.
    """

    method = "b-tsort"
    head = ("classifier",)

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, rival: RivalSettings) -> None:
        super().__init__(encoder, tokenizer, network, rival)
        pooler = nn.Linear(self.width, self.width), nn.Tanh()
        self.classifier = nn.Sequential(*pooler, nn.Dropout(0.1), nn.Linear(self.width, 2))

    def sequences(self, sentences: Sequence[Tokens]) -> list[list[Part]]:
        pairs = permutations(sentences, 2) if self.training else combinations(sentences, 2)
        return [self.framed(first, second) for first, second in pairs]

    def _classify(self, shown: Shown) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the logits, (B, N, N, 2), and which pairs were read."""
        pair_BNN = all_pairs(shown.real_BN) if self.training else all_pairs(shown.real_BN).triu()
        start_PH = self.states(shown, markers_only=True)[::3]
        with self.in_fp32():
            return spread(self.classifier(start_PH), pair_BNN), pair_BNN

    def losses(self, shown: Shown, gold_BN: torch.Tensor) -> torch.Tensor:
        return pair_losses(*self._classify(shown), gold_BN)

    def chance_loss(self, sentences: int) -> float:
        return math.log(2)

    def predict(self, shown: Shown, count: int) -> list[Decoded]:
        logit_BNN2, read_BNN = self._classify(shown)
        require_finite(logit_BNN2)
        as_shown_BNN = logit_BNN2[..., 1] >= logit_BNN2[..., 0]
        edge_BNN = ((read_BNN & as_shown_BNN) | (read_BNN & ~as_shown_BNN).mT).cpu().numpy()
        orders = [topological_order(edge_NN[:n, :n]) for edge_NN, n in zip(edge_BNN, shown.counts, strict=True)]
        return [Decoded([RankedOrder(order, None)], None) for order in orders]


def topological_order(edge_NN: np.ndarray) -> list[int]:
    """Returns the reversed finishing order of a depth-first search, with roots and neighbours in the order shown.

    An edge that points into the current path closes a cycle, and is passed over. That gives the same order as the
    published rule, which deletes the edge and starts again.
    """
    visited: set[int] = set()
    finished: list[int] = []

    def visit(sentence: int) -> None:
        if sentence not in visited:
            visited.add(sentence)
            for later in np.flatnonzero(edge_NN[sentence]).tolist():
                visit(later)
            finished.append(sentence)

    for root in range(len(edge_NN)):
        visit(root)
    return finished[::-1]


class Reading(NamedTuple):
    """All that BERSON's pointer needs of a batch."""

    real_BN: torch.Tensor
    sentence_BNH: torch.Tensor
    start_BH: torch.Tensor  # the LSTM's first state
    key_BNI: torch.Tensor  # a candidate's own term
    # The four terms of a pair. They are linear, so they are projected once, and not for each step and beam.
    relations_BNNI: tuple[torch.Tensor, ...]
    pair_logit_BNN2: torch.Tensor


class Berson(PairwiseRival):
    """BERSON (Cui et al. 2020): sentence vectors are pooled from all pairs, and a pointer network picks them.

    Sums over unplaced sentences are divided by the document's own length. The authors divide by the batch's longest,
    which makes an order depend on its batch. All pairs of a document are read at once, so memory grows with N².
    """

    method = "berson"
    head = ("classifier", "token_weight", "pair_weight", "document_encoder", "lstm", "query", "key", "relate", "point")

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, rival: RivalSettings) -> None:
        super().__init__(encoder, tokenizer, network, rival)
        width, inner = self.width, network.hidden_size
        self.classifier = nn.Linear(width, 2)
        self.token_weight = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, bias=False))
        self.pair_weight = nn.Linear(width, 1, bias=False)
        self.document_encoder = DocumentEncoder(width, norm_first=True)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.query = nn.Linear(width, inner)
        self.key = nn.Linear(2 * width, inner, bias=False)
        self.relate = nn.Linear(width + 2, 4 * inner, bias=False)
        self.point = nn.Linear(inner, 1, bias=False)

    def sequences(self, sentences: Sequence[Tokens]) -> list[list[Part]]:
        return [self.framed(first, second) for first, second in permutations(sentences, 2)]

    def read(self, shown: Shown) -> Reading:
        state_TH, real_BN, pair_BNN = self.states(shown, markers_only=False), shown.real_BN, all_pairs(shown.real_BN)
        with self.in_fp32():
            start_PH = take(state_TH, 0, shown.batch.marker_S[::3])
            logit_P2 = self.classifier(start_PH)
            relation_BNNI4 = spread(self.relate(torch.cat([start_PH, logit_P2.softmax(1)], 1)), pair_BNN)
            sentence_BNH = self._pool_pairs(self._pool_tokens(state_TH, shown.batch), pair_BNN)
            mixed_BNH = self.document_encoder(sentence_BNH, real_BN)
            start_BH = (mixed_BNH * real_BN[:, :, None]).sum(1) / real_BN.sum(1, keepdim=True)
            key_BNI = self.key(torch.cat([sentence_BNH, mixed_BNH], 2))
        relations = tuple(part.contiguous() for part in relation_BNNI4.chunk(4, 3))
        return Reading(real_BN, sentence_BNH, start_BH, key_BNI, relations, spread(logit_P2, pair_BNN))

    def _pool_tokens(self, state_TH: torch.Tensor, batch: Batch) -> torch.Tensor:
        """Returns a vector for each of a pair's three parts, by attention over its tokens: (P, 3, H)."""
        logit_T, part_T = self.token_weight(state_TH).squeeze(1), batch.sentence_T
        zero_S = logit_T.new_zeros(len(batch.marker_S))
        highest_S = zero_S.scatter_reduce(0, part_T, logit_T.detach(), "amax", include_self=False)
        weight_T = (logit_T - highest_S[part_T]).exp()
        sum_SH = state_TH.new_zeros(len(zero_S), self.width).index_add(0, part_T, state_TH * weight_T[:, None])
        return (sum_SH / zero_S.index_add(0, part_T, weight_T)[:, None]).unflatten(0, (-1, 3))

    def _pool_pairs(self, part_P3H: torch.Tensor, pair_BNN: torch.Tensor) -> torch.Tensor:
        """Returns a vector for each sentence, by attention over the M = 2N that it has as first or second of a pair."""
        as_first_BNNH, as_second_BNNH = spread(part_P3H[:, 1], pair_BNN), spread(part_P3H[:, 2], pair_BNN)
        vector_BNMH = torch.cat([as_first_BNNH, as_second_BNNH.transpose(1, 2)], 2)
        logit_BNM = self.pair_weight(vector_BNMH).squeeze(3)
        weight_BNM = logit_BNM.masked_fill(~pair_BNN.repeat(1, 1, 2), torch.finfo(logit_BNM.dtype).min).softmax(2)
        return (weight_BNM[..., None] * vector_BNMH).sum(2)

    def _next(
        self, reading: Reading, state_BKH: torch.Tensor, history_BK2: torch.Tensor, unplaced_BKN: torch.Tensor
    ) -> torch.Tensor:
        """Returns log-probabilities of the next sentence, (B, K, N). `history_BK2` has the last two chosen, or -1."""
        real_BN = reading.real_BN
        is_chosen_BK2N = history_BK2[..., None] == torch.arange(real_BN.shape[1], device=real_BN.device)
        last_BKN, second_last_BKN = is_chosen_BK2N.float().unbind(2)
        share_BKN = unplaced_BKN / real_BN.sum(1)[:, None, None]
        after_last, after_second_last, before_others, after_others = reading.relations_BNNI
        inner_BKNI = (
            self.query(state_BKH)[:, :, None]
            + reading.key_BNI[:, None]
            + torch.einsum("bkj,bjni->bkni", last_BKN, after_last)
            + torch.einsum("bkj,bjni->bkni", second_last_BKN, after_second_last)
            + torch.einsum("bkj,bnji->bkni", share_BKN, before_others)
            + torch.einsum("bkj,bjni->bkni", share_BKN, after_others)
        )
        logit_BKN = self.point(inner_BKNI.tanh()).squeeze(3)
        return logit_BKN.masked_fill(~choices(unplaced_BKN, real_BN), -torch.inf).log_softmax(2)

    def log_likelihoods(self, reading: Reading, order_BN: torch.Tensor) -> torch.Tensor:
        """Returns the log-likelihood of one order of each document, with all of its steps taken at once."""
        chosen_BNH = reading.sentence_BNH.gather(1, order_BN[:, :, None].expand_as(reading.sentence_BNH))
        start_1BH = reading.start_BH[None]
        state_BNH, _ = self.lstm(nn.functional.pad(chosen_BNH[:, :-1], (0, 0, 1, 0)), (start_1BH, 0 * start_1BH))
        earlier = nn.functional.pad(order_BN, (2, 0), value=-1)
        history_BN2 = torch.stack([earlier[:, 1:-1], earlier[:, :-2]], 2)
        next_BNN = self._next(reading, state_BNH, history_BN2, unplaced_by_step(order_BN))
        return next_BNN.gather(2, order_BN[:, :, None]).sum((1, 2))

    def losses(self, shown: Shown, gold_BN: torch.Tensor) -> torch.Tensor:
        reading = self.read(shown)
        with self.in_fp32():
            pointer_B = -self.log_likelihoods(reading, gold_BN) / (shown.real_BN.sum(1) - 1)
            pairs_B = pair_losses(reading.pair_logit_BNN2, all_pairs(shown.real_BN), gold_BN)
        return pointer_B + self.rival.pair_loss * pairs_B

    def chance_loss(self, sentences: int) -> float:
        return chance_loss(sentences) / (sentences - 1) + self.rival.pair_loss * math.log(2)

    def predict(self, shown: Shown, count: int) -> list[Decoded]:
        order_BKN, total_BK = self._search(self.read(shown), max(count, self.rival.beam_width))
        require_finite(total_BK[:, 0])
        decoded = []
        for orders, totals, n in zip(order_BKN.tolist(), total_BK.tolist(), shown.counts, strict=True):
            # A short document has fewer orders than the beam has room for.
            found = [(order, total) for order, total in zip(orders, totals, strict=True) if total > -math.inf]
            decoded.append(Decoded([RankedOrder(order[:n], math.exp(total)) for order, total in found[:count]], None))
        return decoded

    def _search(self, reading: Reading, beam_width: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the orders that the beam ends with, best first, and their log-probabilities."""
        documents, places = reading.real_BN.shape
        row_B1 = torch.arange(documents, device=self.device)[:, None]
        state_BKH = reading.start_BH[:, None]
        input_BKH, cell_BKH = torch.zeros_like(state_BKH), torch.zeros_like(state_BKH)
        order_BKN = torch.full((documents, 1, 2), -1, device=self.device)  # after two places of empty history
        unplaced_BKN, total_BK = torch.ones_like(reading.real_BN)[:, None], state_BKH.new_zeros(documents, 1)
        for _ in range(places):
            memory = state_BKH.flatten(0, 1)[None].contiguous(), cell_BKH.flatten(0, 1)[None].contiguous()
            _, memory = self.lstm(input_BKH.flatten(0, 1)[:, None], memory)
            state_BKH, cell_BKH = (part.view_as(input_BKH) for part in memory)
            next_BKN = self._next(reading, state_BKH, order_BKN[..., -2:].flip(2), unplaced_BKN)
            best = (total_BK[:, :, None] + next_BKN).flatten(1).sort(dim=1, descending=True, stable=True)
            total_BK, kept_BK = best.values[:, :beam_width], best.indices[:, :beam_width]
            parent_BK, chosen_BK = kept_BK // places, kept_BK % places
            order_BKN = torch.cat([order_BKN[row_B1, parent_BK], chosen_BK[:, :, None]], 2)
            unplaced_BKN = unplaced_BKN[row_B1, parent_BK].scatter(2, chosen_BK[:, :, None], False)
            state_BKH, cell_BKH = state_BKH[row_B1, parent_BK], cell_BKH[row_B1, parent_BK]
            input_BKH = reading.sentence_BNH[row_B1, chosen_BK]
        return order_BKN[..., 2:], total_BK

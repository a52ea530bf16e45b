"""What the models of all methods share: the encoder's pass, the answers about a text, and saving.

A model sees a document's sentences in a shuffled order. Nothing here can see their gold positions.
"""

import hashlib
import json
import math
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch import nn

from coherence.custom import CustomHead
from coherence.decoding import RankedOrder, Scored, log_likelihoods
from coherence.intruder import suspicion
from coherence.listmle import chance_loss, order_loss
from coherence.pair_head import PairScores
from coherence.saved import HEAD_FILE, RECORD_FILE, Calibration, Inference, Record, write_record
from coherence.settings import METHODS, MethodName, NetworkSettings, RivalSettings
from corpora.errors import InputError, SentlabError
from corpora.pretrained import match_file_modes
from corpora.user_code import blame
from encoder_kit import devices, forward, layouts
from encoder_kit.batches import Batch
from encoder_kit.loading import write_encoder
from encoder_kit.optimizer import WordLookup
from encoder_kit.tokens import TokenizedDocuments, Tokens, tokenize

UNKNOWN_TOKENS, SAME_TOKENS = "unknown tokens", "same tokens"  # why a document can't be read
_MOST_ORDERS = 100
# Tokens in a batch. A CPU is busy with few, and faster while they fit its cache.
_CPU_TOKENS = 2048
_GPU_TOKENS = 16384
_FEWEST_TOKENS = 512  # where memory is short

_Result = TypeVar("_Result")


class NonFiniteScore(SentlabError):
    """The model's weights have diverged, or its states are beyond the range of fp16."""


@dataclass(frozen=True)
class Decoded:
    orders: list[RankedOrder]  # the best first, each as indices into the sentences as shown
    scores: tuple[float, ...] | None  # of the sentences as shown; None from a method that has none
    pairs: PairScores | None = field(default=None, compare=False, repr=False)
    odds: list[float] | None = field(default=None, compare=False, repr=False)  # the intruder head's

    @property
    def scored(self) -> Scored:
        return Scored(list(self.scores or ()), self.pairs, self.odds)


class Rating(NamedTuple):
    coherence: float | None  # 0 to 1; None for fewer than two sentences
    out_of_place: int | None  # the sentence that gains most by a move; None if none gains enough
    intruder: int | None = None  # the sentence that seems to come from another text; None if none does, or no head says


class ShownDocuments(NamedTuple):
    shuffles: list[tuple[int, ...]]  # indices into each document's sentences, in the order shown
    tokens: TokenizedDocuments


class FilledSentences(NamedTuple):
    """The sentences of a text that are not empty. No model was trained on an empty one."""

    sentences: list[str]
    places: list[int]  # where each stands in the text as given

    def order_as_given(self, order: Sequence[int]) -> list[int]:
        return [self.places[index] for index in order]

    def rating_as_given(self, rating: Rating) -> Rating:
        coherence, *indices = rating
        return Rating(coherence, *(None if index is None else self.places[index] for index in indices))


def without_empty(sentences: Sequence[str]) -> FilledSentences:
    if isinstance(sentences, str) or not all(isinstance(sentence, str) for sentence in sentences):
        raise InputError("Give a list of strings, one for each sentence.")
    filled = {place: sentence for place, sentence in enumerate(sentences) if sentence.strip()}
    return FilledSentences(list(filled.values()), list(filled))


class Orderer(nn.Module, ABC):
    """Puts sentences in order. Of its methods, only `order`, `best_orders` and `score` are public."""

    method: MethodName
    head: tuple[str, ...]  # the names of the parts that learn at `train.head_rate`
    most_kept_on_a_cpu = math.inf  # tokens of a training batch whose activations are kept, and not computed again

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings, rival: RivalSettings) -> None:
        super().__init__()
        self.encoder, self.tokenizer, self.network, self.rival = encoder, tokenizer, network, rival
        self.width: int = encoder.config.hidden_size
        self.max_tokens = min(network.max_tokens, layouts.position_limit(encoder) or network.max_tokens)
        self.capacity = self.max_tokens  # a training document with more tokens loses sentences
        self.forward_path = "packed" if layouts.can_pack(encoder) else "stock"
        self.segments: nn.Embedding | None = None
        self.own_head: CustomHead | None = None  # saved weights have this name
        self.others = nn.ModuleList()  # the other members of an ensemble
        self.calibration: Calibration | None = None
        self.inference: Inference | None = None
        self.had_extra_data = False

    def add_segments(self) -> None:
        """Gives two segment rows to an encoder that lacks them, if the settings say so. This draws random numbers."""
        is_wanted = self.network.segment_embedding and "segment_embedding" in METHODS[self.method].has
        if is_wanted and self.network.positions == "document" and not layouts.has_segments(self.encoder):
            self.segments = nn.Embedding(2, self.encoder.get_input_embeddings().weight.shape[1])
            nn.init.zeros_(self.segments.weight)  # so that the pretrained encoder starts undisturbed

    @abstractmethod
    def decode(self, shown: TokenizedDocuments, count: int = 1) -> list[Decoded]:
        """Returns every document's `count` best orders."""

    @abstractmethod
    def scored(self, shown: TokenizedDocuments) -> list[Scored]:
        """Returns the scores alone, on the CPU, for a method that gives them."""

    @abstractmethod
    def trimmed(self, shown: TokenizedDocuments) -> NDArray[np.bool_]:
        """Returns whether each document is read with sentences cut, or in parts."""

    def as_read(self, sentences: list[Tokens]) -> list[Tokens]:
        """Returns the sentences as the encoder reads them, where that is known before they are shuffled."""
        return sentences

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def members(self) -> int:
        """The number of models in this ensemble, or 1."""
        return 1 + len(self.others)

    @property
    def temperature(self) -> float:
        return self.calibration.temperature if self.calibration else 1.0

    def order(self, sentences: Sequence[str]) -> list[int]:
        """Returns indices into `sentences` in predicted order: `[sentences[i] for i in order]` is the text.

        That text is the same in whatever order the sentences are given. No sentence is left out, however many.
        Empty ones are not shown to the model, and come last.
        """
        return self.best_orders(sentences)[0].order

    def best_orders(self, sentences: Sequence[str], count: int = 1) -> list[RankedOrder]:
        """Returns the `count` likeliest orders, or all if they are fewer, each with its probability.

        That is None, with a warning, if the model can't read the sentences or tell them apart.
        """
        if not isinstance(count, int | np.integer) or not 1 <= count <= _MOST_ORDERS:
            raise InputError(f"count must be a whole number from 1 to {_MOST_ORDERS}, not {count!r}.")
        if count > 1 and not METHODS[self.method].gives_runners_up:
            raise InputError(f"{self.method} gives one order only, so count must be 1.")
        filled = without_empty(sentences)
        if len(filled.places) < 2:
            found = [self.only_order(len(filled.places))]
        else:
            found = self.rank(self.show([filled.sentences]), int(count))[0]
            if self._warns_of(filled.sentences):
                found = [RankedOrder(order, None) for order, _ in found]
        empty = [place for place, sentence in enumerate(sentences) if not sentence.strip()]
        return [RankedOrder(filled.order_as_given(order) + empty, confidence) for order, confidence in found]

    def score(self, sentences: Sequence[str]) -> Rating:
        """Returns the `coherence` of the sentences as given, and the indices `out_of_place` and `intruder`.

        All are None, with a warning, if the model can't read the sentences or tell them apart.
        """
        filled = without_empty(sentences)
        if self._warns_of(filled.sentences):
            return Rating(None, None)
        return filled.rating_as_given(self.rate(self.show([filled.sentences]))[0])

    def why_unreadable(self, documents: Sequence[Sequence[str]]) -> list[str | None]:
        """Returns, for each document, why the model's confidence and rating would be guesses, or None."""
        corpus = tokenize(self.tokenizer, documents)
        pairs = zip(documents, map(corpus.sentences, range(len(corpus))), strict=True)
        return [_why_unreadable(self.tokenizer, texts, tokens, self.as_read(tokens)) for texts, tokens in pairs]

    def _warns_of(self, sentences: Sequence[str]) -> bool:
        (reason,) = self.why_unreadable([sentences])
        if reason:
            warnings.warn(f"The model can't read these sentences or tell them apart ({reason}).", stacklevel=3)
        return reason is not None

    def only_order(self, sentences: int) -> RankedOrder:
        """Returns the order of one sentence or none."""
        return RankedOrder(list(range(sentences)), 1.0 if METHODS[self.method].gives_confidence else None)

    def show(self, documents: Sequence[Sequence[str]]) -> ShownDocuments:
        """Returns the documents shuffled and tokenised, so that nothing after this sees the order they came in."""
        shuffles = [evaluation_shuffle(sentences) for sentences in documents]
        texts = [
            [sentences[index] for index in shuffle] for sentences, shuffle in zip(documents, shuffles, strict=True)
        ]
        return ShownDocuments(shuffles, tokenize(self.tokenizer, texts))

    def rank(self, shown: ShownDocuments, count: int = 1) -> list[list[RankedOrder]]:
        return [
            [RankedOrder([shuffle[place] for place in order], confidence) for order, confidence in decoded.orders]
            for shuffle, decoded in zip(shown.shuffles, self.decode(shown.tokens, count), strict=True)
        ]

    def rate(self, shown: ShownDocuments) -> list[Rating]:
        if not METHODS[self.method].gives_scores:
            return [Rating(None, None)] * len(shown.shuffles)
        scored = zip(shown.shuffles, self.scored(shown.tokens), strict=True)
        return [rate(one, np.argsort(shuffle).tolist(), self.calibration) for shuffle, one in scored]

    def look_up(self, token_T: torch.Tensor, words: WordLookup | None) -> torch.Tensor:
        """Returns the tokens' embeddings. `words` stands in for the encoder's table."""
        return (self.encoder.get_input_embeddings() if words is None else words)(token_T)

    def encode(self, word_TE: torch.Tensor, batch: Batch, *, markers_only: bool) -> torch.Tensor:
        """Returns the fp32 states of all tokens, or of the markers alone."""
        if self.segments is not None:
            word_TE = word_TE + self.segments(batch.segment_T)
        if self.forward_path == "stock":
            return forward.stock(self.encoder, word_TE, batch, markers_only=markers_only).float()
        is_large = len(word_TE) > self.most_kept_on_a_cpu and not devices.is_gpu(word_TE.device)
        return forward.packed(self.encoder, word_TE, batch, markers_only=markers_only, recompute=is_large).float()

    def read_out(self, state_TH: torch.Tensor, batch: Batch) -> torch.Tensor:
        """Returns a vector for each sentence, shape (S, H), from the states of all tokens."""
        if self.network.readout == "marker":
            return state_TH.index_select(0, batch.marker_S)
        zero_SH = state_TH.new_zeros(len(batch.marker_S) + 1, self.width)  # a last row takes the separators
        return zero_SH.index_add(0, batch.sentence_T, state_TH)[:-1] / batch.length_S[:, None]

    def read_sentences(self, batch: Batch, words: WordLookup | None) -> torch.Tensor:
        """Returns an fp32 vector for each sentence, shape (S, H)."""
        markers_only = self.network.readout == "marker"
        states = self.encode(self.look_up(batch.token_T, words), batch, markers_only=markers_only)
        return states if markers_only else self.read_out(states, batch)

    def in_fp32(self) -> torch.autocast:
        """Returns the block in which a head computes. Only the pretrained model takes half precision."""
        return torch.autocast(self.device.type, enabled=False)

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes all that `coherence.load` needs. The encoder and tokenizer are in the format of `transformers`."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # The record goes first and comes back last, so that a half-written folder doesn't load.
        (folder / RECORD_FILE).unlink(missing_ok=True)
        write_encoder(self.encoder, self.tokenizer, folder)
        # As copies, since safetensors refuses weights that a head has tied.
        weights = {name: weight.to("cpu", copy=True).contiguous() for name, weight in self.head_weights().items()}
        save_file(weights, folder / HEAD_FILE)
        if self.own_head is not None:
            self.own_head.code.save(folder)
        match_file_modes(folder)
        record = Record(
            self.network,
            None,
            self.calibration,
            self.members,
            self.method,
            self.rival,
            self.inference,
            self.had_extra_data,
        )
        write_record(folder, record)

    def head_weights(self) -> dict[str, torch.Tensor]:
        return {name: weight for name, weight in self.state_dict().items() if not name.startswith("encoder.")}


def evaluating(model: Orderer, within: Callable[[int], _Result]) -> _Result:
    """Returns `within(budget)` without dropout, for the largest budget of tokens in a batch that fits in memory."""
    budget = _CPU_TOKENS if model.device.type == "cpu" else _GPU_TOKENS
    was_training = model.training
    model.eval()
    try:
        while True:
            try:
                with torch.no_grad(), devices.fp32_products():
                    return within(budget)
            except torch.OutOfMemoryError as error:
                if budget <= min(model.capacity, _FEWEST_TOKENS):
                    raise SentlabError(
                        "The GPU ran out of memory while scoring. Give this model a larger share of it."
                    ) from error
                budget //= 2
            except Exception as error:
                if line := blame(error):
                    raise InputError(line) from error
                raise
    finally:
        model.train(was_training)


def length_sorted_batches(lengths: list[int], budget: int) -> Iterator[list[int]]:
    """Yields batches of indices, longest first, so that a lack of memory shows at once."""
    by_length = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(by_length):
        end = start + max(1, budget // lengths[by_length[start]])
        yield by_length[start:end]
        start = end


def in_parts(sentences: list[Tokens], most: int) -> list[list[Tokens]]:
    """Returns the sentences in as few parts as can be, of nearly equal size and with `most` sentences at most."""
    parts = max(1, math.ceil(len(sentences) / most))
    bounds = [part * len(sentences) // parts for part in range(parts + 1)]
    return [sentences[start:end] for start, end in pairwise(bounds)]


def require_finite(scores: torch.Tensor) -> None:
    if not scores.isfinite().all():
        raise NonFiniteScore("The model gave a non-finite score: its weights diverged. Lower train.learning_rate.")


def evaluation_shuffle(sentences: Sequence[str]) -> tuple[int, ...]:
    """Returns indices into `sentences`, in the order to show them: uniform, and fixed by the content.

    The text that results depends on which sentences there are and not on their order, so it can't reveal that order.
    """
    # Identical sentences are numbered in a hashed order. Numbering them as they come would reveal which is first.
    as_given = _digest(list(sentences))
    copies: Counter[str] = Counter()
    unordered = _digest(sorted(sentences))
    keys = {}
    for index in sorted(range(len(sentences)), key=lambda index: _digest([as_given, index])):
        sentence = sentences[index]
        keys[index] = _digest([unordered, sentence, copies[sentence]])
        copies[sentence] += 1
    return tuple(sorted(keys, key=keys.__getitem__))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def rate(scored: Scored, places: Sequence[int], calibration: Calibration | None = None) -> Rating:
    """Returns the rating of a text as written. `places` has, for each of its sentences, where it was shown.

    The training loss of the written order is taken as a share of chance, log N!, which makes lengths comparable.
    With an intruder head, that rating is multiplied by the probability that no sentence is foreign.
    Only a calibrated head names an intruder, as nothing else bounds its false alarms.
    """
    scores, pairs, odds = scored
    if len(places) < 2:
        return Rating(None, None)
    if pairs is None:
        loss = -log_likelihoods(np.array(scores, np.float64)[None, list(places)]).item()
    else:
        loss = order_loss(pairs.only(0, torch.tensor(places)), [len(places)]).item()
    gains = move_gains(scores, pairs, places)
    worst = int(np.argmax(gains))
    out_of_place = worst if gains[worst] > (calibration.least_gain if calibration else 0.0) + 1e-9 else None
    in_order = 0.5 ** (max(loss, 0) / chance_loss(len(places)))
    if odds is None:
        return Rating(in_order, out_of_place)
    doubt = suspicion(odds)
    is_alarm = calibration is not None and calibration.is_alarm(doubt, len(places))
    intruder = int(np.argmax(np.array(odds)[list(places)])) if is_alarm else None
    return Rating(in_order * math.exp(-np.logaddexp(0, doubt)), out_of_place, intruder)


def move_gains(scores: Sequence[float], pairs: PairScores | None, places: Sequence[int]) -> list[float]:
    """Returns, for each sentence as written, the most that the order's score gains if that one moves."""
    if pairs is not None:
        return _best_gains(pairs.only(0, torch.tensor(places)))
    score_N = np.array(scores, np.float64)[list(places)]
    return [_moves(score - score_N, sentence).max() for sentence, score in enumerate(score_N)]


def _moves(before_N: np.ndarray, sentence: int) -> np.ndarray:
    """Returns what precedence gains if the sentence moves to each place. `before_N` scores it before each other."""
    passed = np.concatenate([[0], np.cumsum(np.delete(before_N, sentence))])
    return 2 * (passed[sentence] - passed)


def _best_gains(pairs: PairScores) -> list[float]:
    before_NN, follows_MM = (part[0].cpu().double().numpy() for part in (pairs.before_BNN, pairs.with_edge()))
    nodes = np.arange(len(follows_MM) + 1) % len(follows_MM)  # the edge, the sentences, the edge
    gains = []
    for sentence, before_N in enumerate(before_NN):
        others, node = np.delete(nodes, sentence + 1), sentence + 1
        left, right = others[:-1], others[1:]
        inserted = follows_MM[left, node] + follows_MM[node, right] - follows_MM[left, right]
        gains.append((_moves(before_N, sentence) + inserted - inserted[sentence]).max())
    return gains


def _why_unreadable(
    tokenizer: Any, sentences: Sequence[str], whole: Sequence[Tokens], as_read: Sequence[Tokens]
) -> str | None:
    """Returns the reason, or None if the document can be read. `whole` and `as_read` are before and after trimming."""
    if len(sentences) < 2:
        return None
    unknown = tokenizer.unk_token_id
    known_letters = []
    for sentence, tokens in zip(sentences, whole, strict=True):
        known_letters.append(letters := _letters(sentence))
        if unknown in tokens:
            known_letters[-1] = _letters("".join(tokenizer.convert_ids_to_tokens(tokens[tokens != unknown].tolist())))
        if 2 * known_letters[-1] < letters:
            return UNKNOWN_TOKENS
    if not any(known_letters) and any(unknown in tokens for tokens in whole):
        return UNKNOWN_TOKENS
    by_tokens: dict[bytes, list[str]] = {}
    for sentence, tokens in zip(sentences, as_read, strict=True):
        words = sentence.casefold().split()  # a repeated sentence may stand in either place
        if by_tokens.setdefault(tokens.tobytes(), words) != words:
            return UNKNOWN_TOKENS if unknown in tokens else SAME_TOKENS
    return None


def _letters(text: str) -> int:
    """Returns the number of letters and digits."""
    return sum(map(str.isalnum, text))

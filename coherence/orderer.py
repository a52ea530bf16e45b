"""How coherent a text is as written, from the scores that the model gave its shuffled sentences."""

import hashlib
import json
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch import nn

from coherence.decoding import RankedOrder, log_likelihoods
from coherence.listmle import chance_loss, order_loss
from coherence.pair_head import PairScores
from coherence.saved import HEAD_FILE, RECORD_FILE, Calibration, Inference, Record, write_record
from coherence.scoring import Decoded, Scored, in_windows
from coherence.settings import METHODS, OURS, MethodName, NetworkSettings, RivalSettings
from corpora.errors import InputError
from corpora.pretrained import match_file_modes
from encoder_kit.tokens import TokenizedDocuments, Tokens, tokenize

_MOST_ORDERS = 100


UNKNOWN_TOKENS = "unknown tokens"
SAME_TOKENS = "same tokens"


class Rating(NamedTuple):
    coherence: float | None  # 0 to 1, where 0.5 is a model that can't tell; None for fewer than two sentences
    out_of_place: int | None  # the sentence that gains most by a move; None if none gains enough


def rate(scores: Sequence[float], pairs: PairScores | None, places: Sequence[int], least_gain: float = 0.0) -> Rating:
    """`places` has, for each sentence as written, where it was shown.

    The training loss of the written order is taken as a share of chance, log N!, which makes lengths comparable.
    """
    if len(places) < 2:
        return Rating(None, None)
    if pairs is None:
        loss = -log_likelihoods(np.array(scores, np.float64)[None, list(places)]).item()
    else:
        loss = order_loss(pairs.only(0, torch.tensor(places)), [len(places)]).item()
    gains = move_gains(scores, pairs, places)
    worst = int(np.argmax(gains))
    is_out_of_place = gains[worst] > least_gain + 1e-9
    return Rating(0.5 ** (max(loss, 0) / chance_loss(len(places))), worst if is_out_of_place else None)


def move_gains(scores: Sequence[float], pairs: PairScores | None, places: Sequence[int]) -> list[float]:
    """For each sentence as written, the most that the order's score gains if that one moves."""
    if pairs is not None:
        return _best_gains(pairs.only(0, torch.tensor(places)))
    score_N = np.array(scores, np.float64)[list(places)]
    return [_moves(score - score_N, sentence).max() for sentence, score in enumerate(score_N)]


def _moves(before_N: np.ndarray, sentence: int) -> np.ndarray:
    """What precedence gains if the sentence moves to each place. `before_N` scores its standing before each other."""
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
        return rating if rating.out_of_place is None else Rating(rating.coherence, self.places[rating.out_of_place])


def without_empty(sentences: Sequence[str]) -> FilledSentences:
    if isinstance(sentences, str) or not all(isinstance(sentence, str) for sentence in sentences):
        raise InputError("Give a list of strings, one for each sentence.")
    filled = {place: sentence for place, sentence in enumerate(sentences) if sentence.strip()}
    return FilledSentences(list(filled.values()), list(filled))


class Orderer(nn.Module, ABC):
    """Puts sentences in order. Of its methods, only `order`, `best_orders` and `score` are public."""

    method: MethodName = OURS
    rival: RivalSettings = RivalSettings()
    inference: Inference | None = None
    had_extra_data: bool = False
    encoder: Any
    tokenizer: Any
    network: NetworkSettings
    calibration: Calibration | None
    forward_path: str
    capacity: int  # a training document with more tokens loses sentences

    @abstractmethod
    def decode(self, shown: TokenizedDocuments, count: int = 1) -> list[Decoded]:
        """Every document's `count` best orders."""

    @abstractmethod
    def scored(self, shown: TokenizedDocuments) -> list[Scored]:
        """The scores alone, for a method that gives them."""

    @abstractmethod
    def trimmed(self, shown: TokenizedDocuments) -> NDArray[np.bool_]:
        """Whether each document is read with sentences cut, or in parts."""

    @abstractmethod
    def tokens_read(self, sentences: Sequence[Tokens]) -> int:
        """By the encoder, for one document."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def members(self) -> int:
        """Of an ensemble."""
        return 1 + len(getattr(self, "others", ()))

    def order(self, sentences: Sequence[str]) -> list[int]:
        """Indices into `sentences`, in predicted order: `[sentences[i] for i in model.order(sentences)]` is the text.

        That text is the same in whatever order the sentences are given. No sentence is left out, however many.
        Empty ones are not shown to the model, and come last.
        """
        return self.best_orders(sentences)[0].order

    def best_orders(self, sentences: Sequence[str], count: int = 1) -> list[RankedOrder]:
        """The `count` likeliest orders, or all if they are fewer, each with its probability under the model.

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
        """The `coherence` of the sentences as given, and the index of the one most `out_of_place`.

        Both are None, with a warning, if the model can't read the sentences or tell them apart.
        """
        filled = without_empty(sentences)
        if self._warns_of(filled.sentences):
            return Rating(None, None)
        return filled.rating_as_given(self.rate(self.show([filled.sentences]))[0])

    def why_unreadable(self, documents: Sequence[Sequence[str]]) -> list[str | None]:
        """For each document, why the model's figures would be guesses, or None."""
        tokens, reasons = tokenize(self.tokenizer, documents), []
        for document, sentences in enumerate(documents):
            whole = as_read = tokens.sentences(document)
            if self.method == OURS:  # each rival trims in its own way
                as_read = [sentence for window in in_windows(whole, self.capacity) for sentence in window]
            reasons.append(why_unreadable(self.tokenizer, sentences, whole, as_read))
        return reasons

    def _warns_of(self, sentences: Sequence[str]) -> bool:
        (reason,) = self.why_unreadable([sentences])
        if reason:
            warnings.warn(f"The model can't read these sentences or tell them apart ({reason}).", stacklevel=3)
        return reason is not None

    def only_order(self, sentences: int) -> RankedOrder:
        """Of one sentence or none."""
        return RankedOrder(list(range(sentences)), 1.0 if METHODS[self.method].gives_confidence else None)

    def show(self, documents: Sequence[Sequence[str]]) -> ShownDocuments:
        """Shuffles and tokenises them, so that nothing after this sees the order in which they came."""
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
        least_gain = self.calibration.least_gain if self.calibration else 0.0
        return [rate(scores, pairs, np.argsort(shuffle).tolist(), least_gain) for shuffle, (scores, pairs) in scored]

    def save(self, folder: str | PathLike[str]) -> None:
        """Write all that `coherence.load` needs. The encoder and tokenizer are in the format of `transformers`."""
        from encoder_kit.loading import write_encoder

        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # The record goes first and comes back last, so that a half-written folder doesn't load.
        (folder / RECORD_FILE).unlink(missing_ok=True)
        write_encoder(self.encoder, self.tokenizer, folder)
        # As copies, since safetensors refuses weights that a head has tied.
        weights = {name: weight.to("cpu", copy=True).contiguous() for name, weight in self.head_weights().items()}
        save_file(weights, folder / HEAD_FILE)
        self.save_code(folder)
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

    def save_code(self, folder: Path) -> None:
        """That of a user's head, if the model has one."""

    def head_weights(self) -> dict[str, torch.Tensor]:
        return {name: weight for name, weight in self.state_dict().items() if not name.startswith("encoder.")}


def evaluation_shuffle(sentences: Sequence[str]) -> tuple[int, ...]:
    """Indices into `sentences`, in the order to show them: uniform, and fixed by the content.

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


def why_unreadable(
    tokenizer: Any, sentences: Sequence[str], whole: Sequence[Tokens], as_read: Sequence[Tokens]
) -> str | None:
    """The reason, or None if the document can be judged. `whole` and `as_read` are before and after trimming."""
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
    """And digits."""
    return sum(map(str.isalnum, text))

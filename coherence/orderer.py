"""What a model of any method answers about a text, and how it is saved."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch import nn

from coherence.decoding.ranking import RankedOrder
from coherence.decoding.scoring import Decoded, Scored, in_windows
from coherence.methods import METHODS, OURS, MethodName
from coherence.model.saved import HEAD_FILE, RECORD_FILE, Calibration, Inference, Record, write_record
from coherence.rating import Rating, rate
from coherence.settings import NetworkSettings, RivalSettings
from coherence.shuffle import evaluation_shuffle
from coherence.unreadable import why_unreadable
from corpora.errors import InputError
from corpora.pretrained import match_file_modes
from encoder_kit.encoding.tokens import TokenizedDocuments, Tokens, tokenize

_MOST_ORDERS = 100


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
        from encoder_kit.model.pretrained import write_encoder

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

"""Sentences alone, in pairs or in a row, as the sequences of a packed batch."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from coherence.decoding import RankedOrder, by_scalars
from coherence.orderer import Orderer
from coherence.scoring import Decoded, Scored, evaluating, in_parts, length_sorted_batches
from coherence.settings import METHODS, NetworkSettings, RivalSettings
from corpora.errors import InputError
from encoder_kit import attention, forward, layouts
from encoder_kit.batches import Batch, Layout
from encoder_kit.devices import is_gpu, send, take
from encoder_kit.optimizer import WordLookup
from encoder_kit.tokens import TokenizedDocuments, Tokens, trim

_MOST_KEPT_ON_A_CPU = 4096  # tokens of a training batch whose activations are kept, and not computed again


class Part(NamedTuple):
    """A run of tokens. A batch holds it as it holds a sentence, with its first token as the marker."""

    tokens: Tokens
    segment: int = 0


def framed(tokenizer: Any, sentence: Tokens, segment: int = 0) -> Part:
    return Part(np.concatenate([[tokenizer.cls_token_id], sentence, [tokenizer.sep_token_id]]), segment)


class PairFrame:
    """The tokens that a tokenizer puts around two texts: [CLS] a [SEP] b [SEP], or <s> a </s></s> b </s>."""

    def __init__(self, tokenizer: Any, *, added_segments: bool) -> None:
        """The tokenizer of an encoder that lacks segments knows nothing of `added_segments`, and gives both texts 0."""
        pair = tokenizer("a", "b", return_special_tokens_mask=True, return_token_type_ids=True)
        marked = zip(pair["input_ids"], pair["special_tokens_mask"], strict=True)
        runs = [[token for token, _ in run] for is_frame, run in groupby(marked, lambda token: token[1]) if is_frame]
        if len(runs) != 3:
            raise InputError(
                f"The tokenizer of {tokenizer.name_or_path} doesn't mark the start, middle and end of a pair of texts."
            )
        self._start, self._middle, self._end = (np.array(run, np.int32) for run in runs)
        self._second_segment = 1 if added_segments else pair["token_type_ids"][-1]
        self.length = sum(map(len, runs))

    def around(self, first: Tokens, second: Tokens) -> list[Part]:
        """Three parts: the start, and each sentence with the separator after it."""
        return [
            Part(self._start),
            Part(np.concatenate([first, self._middle])),
            Part(np.concatenate([second, self._end]), self._second_segment),
        ]


def trim_to(sentences: Sequence[Tokens], tokens: int) -> list[Tokens]:
    """Cuts the longest to a common length, until they have at most so many `tokens` together."""
    return trim(sentences, tokens + len(sentences) + 1)


def sequence_length(sequence: Sequence[Part]) -> int:
    return sum(len(part.tokens) for part in sequence)


def lay_out_sequences(sequences: Sequence[Sequence[Part]]) -> Layout:
    parts = list(chain.from_iterable(sequences))
    length_S = np.array([len(part.tokens) for part in parts], np.int64)
    token_counts, part_counts = list(map(sequence_length, sequences)), list(map(len, sequences))
    token_starts = np.cumsum([0, *token_counts], dtype=np.int64)
    arrays = {
        "token_T": np.concatenate([part.tokens for part in parts]).astype(np.int64),
        "position_T": np.arange(token_starts[-1]) - np.repeat(token_starts[:-1], token_counts),
        "segment_T": np.repeat(np.array([part.segment for part in parts], np.int64), length_S),
        "sentence_T": np.repeat(np.arange(len(parts), dtype=np.int64), length_S),
        "marker_S": np.cumsum(length_S) - length_S,
        "length_S": length_S,
        "token_starts": token_starts,
        "sentence_starts": np.cumsum([0, *part_counts], dtype=np.int64),
    }
    return Layout(arrays, token_counts, part_counts, max(token_counts))


class Shown(NamedTuple):
    """A batch of documents, each of two sentences or more."""

    batch: Batch  # the `sequences` of all documents, end to end
    real_BN: torch.Tensor  # False at padding
    words: WordLookup | None = None  # stands in for the encoder's embedding table

    @classmethod
    def of(cls, layout: Layout, tensors: Mapping[str, torch.Tensor], words: WordLookup | None = None) -> "Shown":
        return cls(layout.batch(tensors), tensors["real_BN"].bool(), words)

    @property
    def counts(self) -> list[int]:
        """Each document's sentences. Reading them makes the host wait for a card."""
        return self.real_BN.sum(1).tolist()


def spread(values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    """Puts the vectors of `values` at the True places of `real`, row by row, and zeros at the others."""
    index = (real.flatten().cumsum(0) - 1).clamp(min=0).view(real.shape)
    return take(values, 0, index) * real[..., None]


def choices(unplaced_BKN: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
    """What may come next: any unplaced sentence. After the last, it is the next place of padding, which costs log 1."""
    sentence_BKN = unplaced_BKN & real_BN[:, None]
    first_BKN = unplaced_BKN & (unplaced_BKN.cumsum(2) == 1)
    return torch.where(sentence_BKN.any(2, keepdim=True), sentence_BKN, first_BKN)


def unplaced_by_step(gold_BN: torch.Tensor) -> torch.Tensor:
    """[document, step, place shown]: whether that sentence is still to be placed, if all steps so far were right."""
    step_N = torch.arange(gold_BN.shape[1], device=gold_BN.device)
    return gold_BN.argsort(1)[:, None, :] >= step_N[:, None]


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
        layout = lay_out_sequences([own for sentences in documents for own in self.sequences(self.fitted(sentences))])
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
        is_large = len(word_TE) > _MOST_KEPT_ON_A_CPU and not is_gpu(self.device)
        return forward.packed(self.encoder, word_TE, batch, markers_only=markers_only, recompute=is_large).float()

    def in_fp32(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)

    def tokens_read(self, sentences: Sequence[Tokens]) -> int:
        return sum(map(sequence_length, self.sequences(self.fitted(sentences[: self.most_sentences]))))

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
        return [joined(list(islice(decoded, len(own))), count, self.temperature) for own in documents]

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


def joined(parts: list[Decoded], count: int, temperature: float) -> Decoded:
    """Scores are sorted together. Without scores, a sentence goes by its relative place in its own part."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].scores is not None:
        scores = tuple(score for part in parts for score in part.scores or ())
        return Decoded(by_scalars(scores, count, temperature), scores)
    orders = [part.orders[0].order for part in parts]
    place_N = np.concatenate([(np.argsort(order) + 0.5) / len(order) for order in orders])
    return Decoded([RankedOrder(np.argsort(place_N, kind="stable").tolist(), None)], None)

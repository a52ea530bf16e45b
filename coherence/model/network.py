"""The architecture of section 3.1: an encoder over the joint sequence, a readout, and a perceptron that scores."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from coherence.decoding.ranking import RankedOrder
from coherence.decoding.rating import Rating, rate
from coherence.decoding.scoring import decode, score_documents
from coherence.devices import usable_device
from coherence.encoding.batches import Batch, collate
from coherence.encoding.shuffle import evaluation_shuffle
from coherence.encoding.tokens import TokenizedDocuments, Tokens, tokenize
from coherence.model import _layouts, forward
from coherence.model.pair_head import PairHead, PairScores
from coherence.model.pretrained import read_encoder, write_encoder
from coherence.model.saved import (
    HEAD_FILE,
    RECORD_FILE,
    check_model,
    check_network,
    is_trained,
    read_record,
    write_record,
)
from coherence.settings import ENCODERS, NetworkSettings
from corpora.errors import InputError
from corpora.pretrained import match_file_modes

WordLookup = Callable[[torch.Tensor], torch.Tensor]  # token ids (T,) → embeddings (T, E)
_MOST_ORDERS = 100
# Without cuDNN's, which torch prefers on recent cards, and which takes up to a second to plan for each new shape.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class ShownDocuments(NamedTuple):
    shuffles: list[tuple[int, ...]]  # indices into each document's sentences, in the order shown
    tokens: TokenizedDocuments


class OrderingModel(nn.Module):
    """Puts sentences in order. Of its methods, only `order`, `best_orders` and `score` are public."""

    def __init__(self, encoder: Any, tokenizer: Any, network: NetworkSettings) -> None:
        super().__init__()
        self.encoder = encoder
        self.tokenizer = tokenizer
        self.network = network
        self.capacity = min(network.max_tokens, _layouts.position_limit(encoder) or network.max_tokens)
        self.forward_path: Literal["packed", "stock"] = "packed" if _layouts.can_pack(encoder) else "stock"
        self.perceptron = nn.Sequential(
            nn.Linear(encoder.config.hidden_size, network.hidden_size),
            nn.Tanh(),
            nn.Linear(network.hidden_size, 1, bias=False),  # a shift of all scores changes neither loss nor order
        )
        self.segments: nn.Embedding | None = None
        if network.segment_embedding and not _layouts.has_segments(encoder):
            # Zeros, so that the pretrained encoder starts undisturbed.
            self.segments = nn.Embedding(2, encoder.get_input_embeddings().weight.shape[1])
            nn.init.zeros_(self.segments.weight)
        self.pair_head = PairHead(encoder.config.hidden_size, network.hidden_size) if network.head == "pairs" else None

    def order(self, sentences: Sequence[str]) -> list[int]:
        """Indices into `sentences`, in predicted order: `[sentences[i] for i in model.order(sentences)]` is the text.

        That text is the same in whatever order the sentences are given. No sentence is left out, however many.
        """
        return self.best_orders(sentences)[0].order

    def best_orders(self, sentences: Sequence[str], count: int = 1) -> list[RankedOrder]:
        """The `count` likeliest orders, or all if they are fewer, each with its probability under the model."""
        if not isinstance(count, int | np.integer) or not 1 <= count <= _MOST_ORDERS:
            raise InputError(f"count must be a whole number from 1 to {_MOST_ORDERS}, not {count!r}.")
        shown = self.show([sentences])
        return (
            self.rank(shown, int(count))[0] if len(sentences) > 1 else [RankedOrder(list(range(len(sentences))), 1.0)]
        )

    def score(self, sentences: Sequence[str]) -> Rating:
        """The `coherence` of the sentences as given, and the index of the one most `out_of_place`."""
        return self.rate(self.show([sentences]))[0]

    def show(self, documents: Sequence[Sequence[str]]) -> ShownDocuments:
        """Shuffles and tokenises them, so that nothing after this sees the order in which they came."""
        if any(isinstance(texts, str) or not all(isinstance(text, str) for text in texts) for texts in documents):
            raise InputError("Give a list of strings, one for each sentence.")
        shuffles = [evaluation_shuffle(sentences) for sentences in documents]
        texts = [
            [sentences[index] for index in shuffle] for sentences, shuffle in zip(documents, shuffles, strict=True)
        ]
        return ShownDocuments(shuffles, tokenize(self.tokenizer, texts))

    def rank(self, shown: ShownDocuments, count: int = 1) -> list[list[RankedOrder]]:
        return [
            [RankedOrder([shuffle[place] for place in order], confidence) for order, confidence in decoded.orders]
            for shuffle, decoded in zip(shown.shuffles, decode(self, shown.tokens, count), strict=True)
        ]

    def rate(self, shown: ShownDocuments) -> list[Rating]:
        scored = zip(shown.shuffles, score_documents(self, shown.tokens), strict=True)
        return [rate(scores, pairs, np.argsort(shuffle).tolist()) for shuffle, (scores, pairs) in scored]

    @property
    def device(self) -> torch.device:
        return next(self.perceptron.parameters()).device

    def collate(self, documents: Sequence[Sequence[Tokens]]) -> Batch:
        return collate(documents, self.tokenizer.cls_token_id, self.tokenizer.sep_token_id, self.device)

    def read_sentences(self, batch: Batch, words: WordLookup | None = None) -> torch.Tensor:
        """An fp32 vector for each sentence, shape (S, H). `words` stands in for the encoder's embedding table."""
        word_TE = (self.encoder.get_input_embeddings() if words is None else words)(batch.token_T)
        if self.segments is not None:
            word_TE = word_TE + self.segments(batch.segment_T)
        encode = forward.packed if self.forward_path == "packed" else forward.stock
        markers_only = self.network.readout == "marker"
        with sdpa_kernel(_ATTENTION_KERNELS) if word_TE.is_cuda else nullcontext():
            states = encode(self.encoder, word_TE, batch, markers_only=markers_only).float()
        if markers_only:
            return states
        zero_SH = states.new_zeros(len(batch.marker_S) + 1, states.shape[1])  # a last row takes the separators
        return zero_SH.index_add(0, batch.sentence_T, states)[:-1] / batch.length_S[:, None]

    def forward(self, batch: Batch, words: WordLookup | None = None) -> torch.Tensor:
        """An fp32 score for each sentence, shape (S,). The higher, the earlier."""
        sentence_SH = self.read_sentences(batch, words)
        with torch.autocast(self.device.type, enabled=False):
            return self.perceptron(sentence_SH).squeeze(1)

    def with_pairs(
        self, batch: Batch, index_BN: torch.Tensor, words: WordLookup | None = None
    ) -> tuple[torch.Tensor, PairScores]:
        """Both heads' fp32 scores for the sentences at these indices into S. The first has shape (B, N)."""
        assert self.pair_head is not None
        sentence_BNH = (
            self.read_sentences(batch, words).index_select(0, index_BN.flatten()).unflatten(0, index_BN.shape)
        )
        with torch.autocast(self.device.type, enabled=False):
            score_BN = self.perceptron(sentence_BNH).squeeze(2)
            return score_BN, self.pair_head(sentence_BNH, score_BN)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write all that `coherence.load` needs. The encoder and tokenizer are in the format of `transformers`."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # The record goes first and comes back last, so that a half-written folder doesn't load.
        (folder / RECORD_FILE).unlink(missing_ok=True)
        write_encoder(self.encoder, self.tokenizer, folder)
        save_file({name: weight.cpu() for name, weight in self._head_weights().items()}, folder / HEAD_FILE)
        match_file_modes(folder)
        write_record(folder, self.network)

    def _head_weights(self) -> dict[str, torch.Tensor]:
        return {name: weight for name, weight in self.state_dict().items() if not name.startswith("encoder.")}


def build(encoder: str, network: NetworkSettings, *, seed: int, revision: str | None = None) -> OrderingModel:
    """A model to train, on the CPU, around an alias from `ENCODERS`, a hub id or a folder.

    The folder of a trained model gives all of its weights. Otherwise `seed` draws those of the heads.
    """
    source = ENCODERS.get(encoder, str(encoder))
    trained = is_trained(Path(source))
    if trained:
        check_model(Path(source))
        check_network(Path(source), network)
    with torch.random.fork_rng(devices=[]):
        pretrained, tokenizer = read_encoder(source, network.attention_dropout, revision)
        torch.default_generator.manual_seed(seed)
        model = OrderingModel(pretrained, tokenizer, network).eval()
    if trained:
        _load_head(model, Path(source, HEAD_FILE))
    return model


def load(path: str | PathLike[str], device: str = "cpu") -> OrderingModel:
    folder = Path(path).expanduser().absolute()
    target = usable_device(device)
    return build(str(folder), read_record(folder).network, seed=0).to(target)


def _load_head(model: OrderingModel, file: Path) -> None:
    head = load_file(file)
    expected = {name: weight.shape for name, weight in model._head_weights().items()}
    if {name: weight.shape for name, weight in head.items()} != expected:
        raise InputError(f"{file} doesn't fit the settings in {RECORD_FILE}.")
    model.load_state_dict(head, strict=False)

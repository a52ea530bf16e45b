"""The model that a user holds: the network, with what it answers about a text, and how it is built and saved."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from coherence.decoding.ranking import RankedOrder
from coherence.decoding.scoring import decode, score_documents
from coherence.model.network import Network, WordLookup
from coherence.model.own_head import Scores
from coherence.model.pair_head import PairScores
from coherence.model.saved import (
    HEAD_FILE,
    RECORD_FILE,
    check_model,
    check_network,
    is_trained,
    read_record,
    write_record,
)
from coherence.rating import Rating, rate
from coherence.settings import ENCODERS, NetworkSettings
from coherence.shuffle import evaluation_shuffle
from corpora.errors import InputError
from corpora.pretrained import match_file_modes
from corpora.user_code import Code, is_code, stored_code
from encoder_kit.devices import usable_device
from encoder_kit.encoding.batches import Batch
from encoder_kit.encoding.tokens import TokenizedDocuments, tokenize
from encoder_kit.model.pretrained import read_encoder, write_encoder

_MOST_ORDERS = 100


class ShownDocuments(NamedTuple):
    shuffles: list[tuple[int, ...]]  # indices into each document's sentences, in the order shown
    tokens: TokenizedDocuments


class OrderingModel(Network):
    """Puts sentences in order. Of its methods, only `order`, `best_orders` and `score` are public."""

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
        if len(sentences) < 2:
            return [RankedOrder(list(range(len(sentences))), 1.0)]
        return self.rank(shown, int(count))[0]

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
        least_gain = self.calibration.least_gain if self.calibration else 0.0
        return [rate(scores, pairs, np.argsort(shuffle).tolist(), least_gain) for shuffle, (scores, pairs) in scored]

    def joined_by(self, others: Sequence["OrderingModel"]) -> Self:
        """Becomes an ensemble, whose scores are the mean of its members'. All have one tokenizer and one network."""
        self.others = nn.ModuleList(others)
        return self

    @property
    def members(self) -> int:
        return 1 + len(getattr(self, "others", ()))

    def scores_at(
        self, batch: Batch, index_BN: torch.Tensor, real_BN: torch.Tensor, words: WordLookup | None = None
    ) -> Scores:
        own = super().scores_at(batch, index_BN, real_BN, words)
        if self.members == 1:
            return own
        others = cast(Sequence[Network], self.others)
        found = [own, *(other.scores_at(batch, index_BN, real_BN) for other in others)]
        score_BN = torch.stack([scores for scores, _ in found]).mean(0)
        if own[1] is None:
            return score_BN, None
        parts = zip(*(pairs for _, pairs in found), strict=True)
        return score_BN, PairScores(*(torch.stack(part).mean(0) for part in parts))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write all that `coherence.load` needs. The encoder and tokenizer are in the format of `transformers`."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # The record goes first and comes back last, so that a half-written folder doesn't load.
        (folder / RECORD_FILE).unlink(missing_ok=True)
        write_encoder(self.encoder, self.tokenizer, folder)
        # As copies, since safetensors refuses weights that a head has tied.
        weights = {name: weight.to("cpu", copy=True).contiguous() for name, weight in self._head_weights().items()}
        save_file(weights, folder / HEAD_FILE)
        if self.own_head is not None:
            self.own_head.code.save(folder)
        match_file_modes(folder)
        write_record(folder, self.network, self.calibration, self.members)

    def _head_weights(self) -> dict[str, torch.Tensor]:
        return {name: weight for name, weight in self.state_dict().items() if not name.startswith("encoder.")}


def build(
    encoder: str, network: NetworkSettings, *, seed: int, revision: str | None = None, head: Code | None = None
) -> OrderingModel:
    """A model to train, on the CPU, around an alias from `ENCODERS`, a hub id or a folder.

    The folder of a trained model gives all of its weights. Otherwise `seed` draws those of the heads.
    `head` is the code that `network.head` names, if it names any. Code in the folder is never run.
    """
    source = ENCODERS.get(encoder, str(encoder))
    trained = is_trained(Path(source))
    if trained:
        check_model(Path(source))
        check_network(Path(source), network)
    model = _with_new_heads(source, network, seed, revision, head)
    if trained:
        _load_head(model, Path(source, HEAD_FILE))
    return model


def load(path: str | PathLike[str], device: str = "cpu", *, trust_code: bool = False) -> OrderingModel:
    folder = Path(path).expanduser().absolute()
    target = usable_device(device)
    record = read_record(folder)
    network = record.network
    head = stored_code(network.head, folder, trust_code=trust_code) if is_code(network.head) else None
    check_model(folder)
    model, *others = (_with_new_heads(str(folder), network, 0, None, head) for _ in range(record.members))
    if others:
        model.joined_by(others)
    _load_head(model, folder / HEAD_FILE)
    model.calibration = record.calibration
    return model.to(target)


def _with_new_heads(
    source: str, network: NetworkSettings, seed: int, revision: str | None, head: Code | None
) -> OrderingModel:
    with torch.random.fork_rng(devices=[]):
        pretrained, tokenizer = read_encoder(source, network.attention_dropout, revision)
        if head:
            head.load()  # before the seed is set, as a module may draw numbers at its first import
        torch.default_generator.manual_seed(seed)
        return OrderingModel(pretrained, tokenizer, network, head).eval()


def _load_head(model: OrderingModel, file: Path) -> None:
    head = load_file(file)
    expected = {name: weight.shape for name, weight in model._head_weights().items()}
    if {name: weight.shape for name, weight in head.items()} != expected:
        maker = f"the settings in {RECORD_FILE}" if model.own_head is None else f"{model.network.head} as it is now"
        raise InputError(f"{file} doesn't fit {maker}.")
    model.load_state_dict(head, strict=False)

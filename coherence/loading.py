"""The rivals' models, by the name of their method."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import nn

from coherence.b_tsort import BTSort
from coherence.berson import Berson
from coherence.bert4so import Bert4So
from coherence.custom import Scores
from coherence.network import Network, WordLookup
from coherence.orderer import Orderer
from coherence.pair_head import PairScores
from coherence.ranktxnet import RankTxNet
from coherence.re_bart import ReBart
from coherence.rival import Rival
from coherence.saved import (
    HEAD_FILE,
    RECORD_FILE,
    Record,
    check_model,
    check_network,
    is_trained,
    read_record,
)
from coherence.scoring import Decoded, Scored, decode, score_documents
from coherence.settings import ENCODERS, METHODS, OURS, MethodName, NetworkSettings, RivalSettings, Settings
from corpora.errors import InputError
from corpora.pretrained import Pretrained
from corpora.user_code import Code, is_code, stored_code
from encoder_kit.batches import Batch
from encoder_kit.devices import usable_device
from encoder_kit.layouts import read_bare
from encoder_kit.tokens import TokenizedDocuments, Tokens, joint_length

RIVALS: dict[str, type[Rival]] = {
    "b-tsort": BTSort,
    "ranktxnet": RankTxNet,
    "bert4so": Bert4So,
    "berson": Berson,
    "re-bart": ReBart,
}


class OrderingModel(Network, Orderer):
    """The method `marker`."""

    def decode(self, shown: TokenizedDocuments, count: int = 1) -> list[Decoded]:
        return decode(self, shown, count)

    def scored(self, shown: TokenizedDocuments) -> list[Scored]:
        return score_documents(self, shown)

    def trimmed(self, shown: TokenizedDocuments) -> NDArray[np.bool_]:
        return shown.joint_lengths() > self.capacity

    def tokens_read(self, sentences: Sequence[Tokens]) -> int:
        return joint_length(sentences)

    def joined_by(self, others: Sequence[Orderer]) -> Self:
        """Becomes an ensemble, whose scores are the mean of its members'. All have one tokenizer and one network."""
        self.others = nn.ModuleList(others)
        return self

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

    def save_code(self, folder: Path) -> None:
        if self.own_head is not None:
            self.own_head.code.save(folder)


def build(
    encoder: str,
    network: NetworkSettings,
    *,
    seed: int,
    revision: str | None = None,
    head: Code | None = None,
    method: MethodName = OURS,
    rival: RivalSettings = Orderer.rival,
) -> Orderer:
    """A model to train, on the CPU, around an alias from `ENCODERS`, a hub id or a folder.

    The folder of a trained model gives all of its weights. Otherwise `seed` draws those of the heads.
    `head` is the code that `network.head` names, if it names any. Code in the folder is never run.
    """
    source = ENCODERS.get(encoder, str(encoder))
    trained = is_trained(Path(source))
    if trained:
        check_model(Path(source))
        check_network(Path(source), network, method, rival)
    model = _with_new_heads(source, Record(network, None, method=method, rival=rival), seed, revision, head)
    if trained:
        record = read_record(Path(source))
        model.had_extra_data = record.had_extra_data
        gains_matches = network.has_matches and not record.network.has_matches
        _load_head(model, Path(source, HEAD_FILE), _silent_matches(model) if gains_matches else {})
    return model


def build_for(settings: Settings, encoder: Pretrained, *, seed: int, head: Code | None) -> Orderer:
    """That of a trial."""
    network, method, rival = settings.network, settings.method, settings.rival
    return build(encoder.name, network, seed=seed, head=head, method=method, rival=rival, **encoder.load_arguments)


def load(path: str | PathLike[str], device: str = "cpu", *, trust_code: bool = False, bare: bool = False) -> Orderer:
    """With `bare`, a model that can do without transformers does. It gives the same answers, and can't be saved."""
    folder = Path(path).expanduser().absolute()
    target = usable_device(device)
    record = read_record(folder)
    network = record.network
    head = stored_code(network.head, folder, trust_code=trust_code) if is_code(network.head) else None
    check_model(folder)
    # Without checksums, only transformers would find what is wrong with the files.
    bare = bare and record.method == OURS and record.members == 1 and record.checksums is not None
    model, *others = (_with_new_heads(str(folder), record, 0, None, head, bare) for _ in range(record.members))
    if others and isinstance(model, OrderingModel):
        model.joined_by(others)
    _load_head(model, folder / HEAD_FILE, {})
    model.calibration, model.inference = record.calibration, record.inference
    model.had_extra_data = record.had_extra_data
    return model.to(target)


def _with_new_heads(
    source: str, design: Record, seed: int, revision: str | None, head: Code | None, bare: bool = False
) -> Orderer:
    network = design.network
    with torch.random.fork_rng(devices=[]):
        pretrained, tokenizer = (bare and read_bare(Path(source))) or _read_with_transformers(source, design, revision)
        if head:
            head.load()  # before the seed is set, as a module may draw numbers at its first import
        torch.default_generator.manual_seed(seed)
        if design.method != OURS:
            return RIVALS[design.method](pretrained, tokenizer, network, design.rival).eval()
        return OrderingModel(pretrained, tokenizer, network, head).eval()


def _read_with_transformers(source: str, design: Record, revision: str | None) -> tuple[Any, Any]:
    from encoder_kit.loading import read_encoder

    return read_encoder(source, design.network.attention_dropout, revision, bart=METHODS[design.method].needs_bart)


def _silent_matches(model: Orderer) -> dict[str, torch.Tensor]:
    """New weights for token matches, which leave a trained model's scores as they are until it trains on."""
    new = {name: weight for name, weight in model.head_weights().items() if name.startswith("pair_head.matches.")}
    return {name: torch.zeros_like(weight) if ".output." in name else weight for name, weight in new.items()}


def _load_head(model: Orderer, file: Path, added: dict[str, torch.Tensor]) -> None:
    head = load_file(file) | added
    expected = {name: weight.shape for name, weight in model.head_weights().items()}
    if {name: weight.shape for name, weight in head.items()} != expected:
        own = model.network.head
        maker = f"{own} as it is now" if is_code(own) else f"the settings in {RECORD_FILE}"
        raise InputError(f"{file} doesn't fit {maker}.")
    model.load_state_dict(head, strict=False)

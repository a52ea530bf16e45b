"""The intruder head: for each sentence, the log odds that it comes from another text.

It reads only what the encoder made of each sentence alone. So any sentence of a batch can be tried in another of its
documents at no cost to the encoder, which sees no foreign sentence and learns nothing from this head.
G counts the kinds of token that the head learns to tell, such as names or pronouns.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import gelu, normalize, softplus

from encoder_kit.batches import Batch
from encoder_kit.devices import take

_KINDS, _TRAITS, _HIDDEN = 8, 32, 64
_SHARPNESS = 20  # of the soft maximum of cosines
_SAME_WORD = 0.75  # the cosine from which two embeddings count as one word
_TOKEN_PAIRS_AT_ONCE = 2**23


class Reading(NamedTuple):
    """What the head knows of each document. V counts its two views of a token: the embedding, and the state."""

    token_BVLH: torch.Tensor  # of length 1
    member_BNL: torch.Tensor  # 1 where the token is the sentence's
    kind_BLG: torch.Tensor  # how far the token is of each kind
    topic_BVNH: torch.Tensor  # of length 1
    trait_BND: torch.Tensor
    real_BN: torch.Tensor


class IntruderHead(nn.Module):
    """A perceptron on how well a sentence's tokens and topic match those of each other sentence."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kinds = nn.Linear(2 * width, _KINDS + 2)  # the last two weigh a token in its sentence's topics
        self.traits = nn.Linear(2 * width, _TRAITS)
        self.centre_VH = nn.Parameter(torch.zeros(2, width))
        self.pair = nn.Linear(2 * 4 * _KINDS + 2 + 3 * _TRAITS, _HIDDEN)
        self.output = nn.Sequential(nn.Linear(2 * _HIDDEN, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 1))

    def read(
        self, word_TE: torch.Tensor, alone_TH: torch.Tensor, batch: Batch, index_BN: torch.Tensor, real_BN: torch.Tensor
    ) -> Reading:
        """Returns the reading of the sentences at these indices into S. `alone_TH` knows of no other sentence."""
        row_BL, real_BL = (part[: len(index_BN)] for part in batch.tokens.padded())
        is_word_BL = real_BL & (batch.token_T[row_BL] != batch.token_T[0])  # no marker
        is_own_BNL = batch.sentence_T[row_BL][:, None] == index_BN[:, :, None]
        member_BNL = (is_own_BNL & is_word_BL[:, None] & real_BN[:, :, None]).float()
        token_TVH = normalize(torch.stack([word_TE.detach().float(), alone_TH.detach().float()], 1), dim=2)
        scaled_TH = token_TVH.flatten(1) * token_TVH.shape[2] ** 0.5 / 4
        kind_BLG, weight_BLV = take(self.kinds(scaled_TH), 0, row_BL).sigmoid().split([_KINDS, 2], 2)
        token_BVLH = token_TVH[row_BL].transpose(1, 2)
        weight_BVNL = member_BNL[:, None] * weight_BLV.mT[:, :, None]
        topic_BVNH = weight_BVNL @ token_BVLH - weight_BVNL.sum(3, keepdim=True) * self.centre_VH[:, None] / 10
        length_BN1 = member_BNL.sum(2, keepdim=True).clamp(min=1)
        trait_BND = member_BNL @ take(gelu(self.traits(scaled_TH)), 0, row_BL) / length_BN1.sqrt()
        return Reading(token_BVLH, member_BNL, kind_BLG, normalize(topic_BVNH, dim=3, eps=1e-4), trait_BND, real_BN)

    def forward(self, hosts: Reading, guests: Reading | None = None) -> torch.Tensor:
        """Returns the log odds, (B, N), of the hosts' own sentences, or of each guest in place of the host's."""
        if guests is None:
            guests = hosts
            there_BNNK = back_BNNK = _matches(hosts, hosts)
        else:
            there_BNNK, back_BNNK = _matches(guests, hosts), _matches(hosts, guests)
        topic_BNNV = 5 * (guests.topic_BVNH @ hosts.topic_BVNH.mT).permute(0, 2, 3, 1)
        a, b = torch.broadcast_tensors(guests.trait_BND[:, :, None], hosts.trait_BND[:, None])
        pair_BNND = gelu(self.pair(torch.cat([there_BNNK, back_BNNK.transpose(1, 2), topic_BNNV, a, b, a * b], 3)))

        place_N = torch.arange(a.shape[1], device=a.device)
        beside_BNN1 = (hosts.real_BN[:, None, :] & (place_N != place_N[:, None]))[..., None]
        mean_BND = (pair_BNND * beside_BNN1).sum(2) / beside_BNN1.sum(2).clamp(min=1)
        most_BND = pair_BNND.masked_fill(~beside_BNN1, -1).amax(2)  # GELU stays above -1
        return self.output(torch.cat([mean_BND, most_BND], 2)).squeeze(2)

    def loss(self, hosts: Reading, other_B: torch.Tensor) -> torch.Tensor:
        """Returns the loss of telling each document's sentences from those of the one in row `other_B`, or -1."""
        guests = Reading(*(take(part, 0, other_B.clamp(min=0)) for part in hosts))
        loss_B = _mean(softplus(self(hosts)), hosts.real_BN) + _mean(softplus(-self(hosts, guests)), guests.real_BN)
        return (loss_B * (other_B >= 0)).sum()


def _mean(value_BN: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
    return (value_BN * real_BN).sum(1) / real_BN.sum(1).clamp(min=1)


def _matches(ours: Reading, theirs: Reading) -> torch.Tensor:
    """Returns how well each kind of token in our sentence a is matched in their sentence b: (B, N, N, 4G)."""
    length = ours.member_BNL.shape[2]
    at_once = max(1, _TOKEN_PAIRS_AT_ONCE // (len(ours.member_BNL) * length))
    sums = [
        (_SHARPNESS * part @ theirs.token_BVLH.mT).exp_() @ theirs.member_BNL.mT[:, None]
        for part in ours.token_BVLH.split(at_once, dim=2)
    ]
    word_BLN, state_BLN = ((torch.cat(sums, 2) + 1).log() / _SHARPNESS).unbind(1)
    same_BLN = (_SHARPNESS * (word_BLN - _SAME_WORD)).sigmoid()
    match_BLNK = torch.stack([2 * word_BLN, 2 * state_BLN, 4 * same_BLN, torch.ones_like(same_BLN)], 3)
    share_BNL = ours.member_BNL / ours.member_BNL.sum(2, keepdim=True).clamp(min=1).sqrt()
    weight_BNGL = share_BNL[:, :, None] * ours.kind_BLG.mT[:, None]
    found = weight_BNGL.flatten(1, 2) @ match_BLNK.flatten(2)
    return found.unflatten(2, (-1, 4)).unflatten(1, (-1, _KINDS)).transpose(2, 3).flatten(3)


def suspicion(odds: Sequence[float]) -> float:
    """Returns the log odds that a text has a foreign sentence, if that is as likely as not, and in any place."""
    most = max(odds)
    return most + math.log(sum(math.exp(own - most) for own in odds) / len(odds))

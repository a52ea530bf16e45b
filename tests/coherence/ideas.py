"""A user's module, with sound parts and then faulty ones. Tests load it as `ideas:name`."""

import random

import torch
from torch import nn

from coherence.pair_head import PairHead


def margin(scores, mask):
    """A mean, which is NaN for a document that is all padding."""
    shortfall = (1 - scores[:, :-1] + scores[:, 1:]).relu() * mask[:, 1:]
    return shortfall.sum(1) / mask[:, 1:].sum(1)


def plackett_luce(scores, mask):
    rest = scores.masked_fill(~mask, -1e4).flip(1).logcumsumexp(1).flip(1)
    return ((rest - scores) * mask).sum(1)


def raised(scores, mask):
    return margin(scores, mask) + 100


def reads_the_host(scores, mask):
    longest = int(mask.sum(1).max())
    return margin(scores[:, :longest], mask[:, :longest])


class Pairs(nn.Module):
    """The built-in head `pairs`."""

    def __init__(self, width, hidden_size):
        super().__init__()
        layers = nn.Linear(width, hidden_size), nn.Tanh(), nn.Linear(hidden_size, 1, bias=False)
        self.perceptron, self.pair_head = nn.Sequential(*layers), PairHead(width, hidden_size)

    def forward(self, vectors, mask):
        scores = self.perceptron(vectors).squeeze(2)
        return scores, self.pair_head(vectors, scores)


class Centred(nn.Module):
    """It has dropout and a buffer, and is NaN for a document that is all padding."""

    def __init__(self, width, hidden_size):
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(0.1), nn.Linear(width, 1))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, vectors, mask):
        if self.training:
            self.calls += 1
        centre = vectors.sum(1, keepdim=True) / mask.sum(1)[:, None, None]
        return self.layers(vectors - centre).squeeze(2) * (1 + self.calls / 100)


class ByPlace(nn.Module):
    def __init__(self, width, hidden_size):
        super().__init__()

    def forward(self, vectors, mask):
        return 0 * vectors.sum(2) - torch.arange(mask.shape[1], device=mask.device)


def lengthen(sentences, generator):
    """With more sentences than any document has, and tokens that none has."""
    return [*sentences, *(f"Q {generator.randrange(1000)} !" for _ in range(3))]


def batch_mean(scores, mask):
    return margin(scores, mask).mean()


def detached(scores, mask):
    return margin(scores.detach(), mask)


def not_a_number(scores, mask):
    return (scores / mask).sum(1)


def steep(scores, mask):
    return (scores - scores).sqrt().sum(1)


def ignores_mask(scores, mask):
    return (1 - scores[:, :-1] + scores[:, 1:]).relu().sum(1)


def misspelt(scores, mask):
    return scores.summ(1)


def one_argument(scores):
    return scores


class Unsqueezed(Centred):
    def forward(self, vectors, mask):
        return self.layers(vectors)


class MeanOverPadding(Centred):
    def forward(self, vectors, mask):
        return self.layers(vectors - vectors.mean(1, keepdim=True)).squeeze(2)


def joined(sentences, generator):
    return " ".join(sentences)


def beheaded(sentences, generator):
    return sentences[1:]


def unseeded(sentences, generator):
    return [*sentences, str(random.random())]

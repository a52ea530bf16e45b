"""Tries a user's code on made-up input, on the CPU, so that a mistake shows before any training."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from coherence.contracts import breach
from coherence.losses.own_loss import OwnLoss
from coherence.model.own_head import OwnHead
from coherence.training.own_augment import OwnAugment
from corpora.errors import InputError, SentlabError, first_line
from corpora.user_code import Code, blame

_LENGTHS = (7, 2, 5)  # sentences
_SHORT = _LENGTHS[-1]
_DRAWS = 8
_SENTENCES = (
    "Ana woke up late on Monday.",
    "She ran to the station, but the train had left.",
    "What could she do?",
    "A neighbour offered her a lift.",
    "They got to town at 9.",
)

_Part = Callable[[torch.Tensor, torch.Tensor], list[torch.Tensor]]  # from values and a mask to all that it returns


def try_loss(code: Code) -> None:
    with _trying(code, "loss(scores, mask)"):
        if isinstance(function := code.load(), nn.Module) and list(function.parameters()):
            raise breach(code, "has weights, which a loss can't train. Put them in a network.head")
        loss = OwnLoss(code)

        def losses(score_BN: torch.Tensor, real_BN: torch.Tensor) -> list[torch.Tensor]:
            return [loss(score_BN, real_BN)]

        score_BN = torch.randn(len(_LENGTHS), max(_LENGTHS))
        _check_gradient(code, losses, score_BN, "scores")
        _check_padding(code, losses, score_BN)


def try_head(code: Code, width: int, hidden_size: int) -> None:
    with _trying(code, "Head(width, hidden_size)(vectors, mask)"):
        head = OwnHead(code, width, hidden_size)
        if any(map(nn.parameter.is_lazy, head.parameters())):
            raise breach(code, "has lazy layers, whose weights can't be loaded again. Give each layer its sizes")

        def scores(sentence_BNH: torch.Tensor, real_BN: torch.Tensor) -> list[torch.Tensor]:
            score_BN, pairs = head(sentence_BNH, real_BN)
            return [score_BN, *(pairs or ())]

        sentence_BNH = torch.randn(len(_LENGTHS), max(_LENGTHS), width)
        _check_gradient(code, scores, sentence_BNH, "vectors", list(head.parameters()))
        head.eval()
        _check_padding(code, scores, sentence_BNH)
        _, pairs = head(sentence_BNH, _mask())
        if pairs is not None and not _is_close(pairs.before_BNN, -pairs.before_BNN.mT):
            raise breach(code, "must return scores `before` in which [a, b] is minus [b, a]")


def try_augment(code: Code) -> None:
    with _trying(code, "augment(sentences, generator)"):
        augment = OwnAugment(code)
        for seed in range(_DRAWS):
            for sentences in (_SENTENCES, _SENTENCES[:2]):
                if augment(sentences, random.Random(seed)) != augment(sentences, random.Random(seed)):
                    raise breach(code, "gives other sentences for the same seed. Draw only from its generator")


@contextmanager
def _trying(code: Code, call: str) -> Iterator[None]:
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(0)
            yield
    except (Exception, SystemExit) as error:
        cause = error.__cause__ if isinstance(error, SentlabError) else error
        if cause is None:
            raise
        if line := blame(cause):
            raise InputError(line) from cause
        # Such as a wrong signature, or an error in the backward pass.
        fault = f"is used as {call}, which fails: {type(cause).__name__}: {first_line(cause).rstrip('.')}"
        raise breach(code, fault) from cause


def _mask() -> torch.Tensor:
    return torch.arange(max(_LENGTHS)) < torch.tensor(_LENGTHS)[:, None]


def _check_gradient(
    code: Code, part: _Part, values: torch.Tensor, name: str, weights: Sequence[torch.Tensor] = ()
) -> None:
    values = values.clone().requires_grad_()
    outputs = part(values, _mask())
    if not all(output.isfinite().all() for output in outputs):
        raise breach(code, "gives NaN or an infinite value on a batch with padding")
    # With random weights, since a plain sum of centred scores has no gradient.
    total = torch.stack([(output * torch.rand_like(output)).sum() for output in outputs]).sum()
    if total.requires_grad:
        total.backward()
    gradients = [own.grad for own in (values, *weights) if own.grad is not None]
    if not all(gradient.isfinite().all() for gradient in gradients):
        raise breach(code, "has a gradient that is NaN or infinite on a batch with padding")
    # A head whose last layer starts at zero has a gradient for that layer alone.
    if values.grad is None or not any(gradient.any() for gradient in gradients):
        raise breach(code, f"passes no gradient to the {name}. Look for detach, item, argsort or a comparison")


@torch.no_grad()
def _check_padding(code: Code, part: _Part, values: torch.Tensor) -> None:
    """Batches are padded differently on each device, so padding that counts would make results differ too."""
    values, real_BN = values[-1:], _mask()[-1:]
    alone, again = (part(values[:, :_SHORT], real_BN[:, :_SHORT]) for _ in range(2))
    if not all(map(torch.equal, alone, again)):
        return  # it draws random numbers, so two calls can't be compared
    for expected, padded in zip(alone, part(values, real_BN), strict=True):
        if not _is_close(padded[tuple(map(slice, expected.shape))], expected):
            raise breach(code, "gives another result when a document is padded. Leave out places where mask is False")


def _is_close(found: torch.Tensor, expected: torch.Tensor) -> bool:
    return torch.allclose(found, expected, rtol=1e-3, atol=1e-5)

"""Calls a user's loss or head, and validates these and a user's augmentation before any training.

The validation runs on made-up input, on the CPU, and tells each mistake in one message with the user's line.
"""

import itertools
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Number
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from coherence.augment import CustomAugment
from coherence.pair_head import PairScores, Scores
from coherence.settings import CustomCode
from corpora.errors import InputError, SentlabError, first_line
from corpora.user_code import PREFIX, Code, blame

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

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # scores and a mask, (B, N) in gold order → (B,)
_Part = Callable[[torch.Tensor, torch.Tensor], list[torch.Tensor]]  # from values and a mask to all that it returns


class CustomLoss:
    """A user's `train.loss`. It sees no document that is all padding, and no gradient flows to padding.

    Its exceptions pass as they are, since the step has answers to a lack of memory and to a failed recording.
    """

    def __init__(self, code: Code) -> None:
        self._code, self._function = code, code.load()

    def __call__(self, score_BN: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
        with _refusing_to_record_changes(self._code, self._function, score_BN):
            loss_B = self._function(*_without_empty_documents(score_BN.masked_fill(~real_BN, 0), real_BN))
        loss_B = _checked_tensor(self._code, loss_B, (len(real_BN),), "one loss for each document")
        return loss_B.masked_fill(~real_BN[:, 0], 0)


class CustomHead(nn.Module):
    """A user's `network.head`, built as `Head(width, hidden_size)` and called as `head(vectors, mask)`.

    It returns what our heads do: a score for each sentence, or those and the four parts of `PairScores`.
    """

    def __init__(self, code: Code, width: int, hidden_size: int) -> None:
        super().__init__()
        self.code = code
        make = code.load()
        with code.calling():
            self.module = make(width, hidden_size)
        if not isinstance(self.module, nn.Module):
            raise _mistake(code, f"must build a torch.nn.Module, and gave a {type(self.module).__name__}")

    def forward(self, sentence_BNH: torch.Tensor, real_BN: torch.Tensor) -> Scores:
        """Padding is zero going in and coming out, and the module sees no document that is all padding."""
        with _refusing_to_record_changes(self.code, self.module, sentence_BNH):
            found = self.module(*_without_empty_documents(sentence_BNH.masked_fill(~real_BN[:, :, None], 0), real_BN))
        if not isinstance(found, tuple):
            return self._masked(found, real_BN, "one score for each sentence"), None
        if len(found) != 2 or not isinstance(found[1], tuple) or len(found[1]) != len(PairScores._fields):
            raise _mistake(self.code, "must return scores, or (scores, (before, follows, opens, closes))")
        real_BNN = real_BN[:, :, None] & real_BN[:, None, :]
        parts = zip(
            found[1], (real_BNN, real_BNN, real_BN, real_BN), ("before", "follows", "opens", "closes"), strict=True
        )
        pairs = PairScores(*(self._masked(part, real, f"the scores `{name}`") for part, real, name in parts))
        return self._masked(found[0], real_BN, "one score for each sentence"), pairs

    def _masked(self, value: Any, real: torch.Tensor, meaning: str) -> torch.Tensor:
        return _checked_tensor(self.code, value, real.shape, meaning).masked_fill(~real, 0)


def _mistake(code: Code, fault: str) -> InputError:
    """Returns the error for a mistake that raised nothing, and so has no line but that of the definition."""
    return InputError(f"{code.defined_at} {fault}.")


def _checked_tensor(code: Code, value: Any, shape: tuple[int, ...], meaning: str) -> torch.Tensor:
    """Returns `value` in fp32, if it is a tensor of that shape. It reads nothing from the device."""
    if not isinstance(value, torch.Tensor):
        raise _mistake(code, f"must return {meaning} as a tensor, and gave a {type(value).__name__}")
    if value.shape != shape:
        raise _mistake(
            code, f"must return {meaning}, here of shape {tuple(shape)}, and gave shape {tuple(value.shape)}"
        )
    return value.float()


def _without_empty_documents(values: torch.Tensor, real_BN: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns both with the first document in place of any that is all padding, on which a mean would be NaN."""
    row_B = torch.arange(len(real_BN), device=real_BN.device) * real_BN[:, 0]
    return values.index_select(0, row_B), real_BN.index_select(0, row_B)


@contextmanager
def _refusing_to_record_changes(code: Code, part: Any, values: torch.Tensor) -> Iterator[None]:
    """Raises if the call of `part` in this block is recorded as a CUDA graph, and counts or draws in Python.

    A replay runs no Python, so a schedule or a draw would keep its recorded value. The step then goes on eagerly.
    """
    if not values.is_cuda or not torch.cuda.is_current_stream_capturing():
        yield
        return
    before = _snapshot(part)
    yield
    if _snapshot(part) != before:
        raise RuntimeError(f"{code.defined_at} counts or draws random numbers in Python, which a replay would not")


def _snapshot(part: Any) -> list[Any]:
    return [random.getstate(), pickle.dumps(np.random.get_state()), *_values(part, set())]


def _values(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yields the numbers and generators' states that `value` holds, however deep."""
    if isinstance(value, Number | itertools.count):
        yield repr(value)  # NaN differs from itself
    elif isinstance(value, random.Random):
        yield value.getstate()
    elif isinstance(value, np.ndarray | np.random.Generator | np.random.RandomState):
        yield pickle.dumps(value)
    elif id(value) not in seen:
        seen.add(id(value))
        for part in _parts(value):
            yield from _values(part, seen)


def _parts(value: Any) -> list[Any]:
    """Returns the contents of containers, torch's modules and what the user's code defines, and of no library."""
    if isinstance(value, dict):
        return [part for name, part in value.items() if name != "__builtins__"]
    if isinstance(value, list | tuple):
        return list(value)
    origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    if not str(origin).startswith(PREFIX) and not isinstance(value, torch.nn.Module):
        return []
    if isinstance(value, ModuleType):
        return [vars(value)]
    parts = [type(value), *getattr(value, "__dict__", {}).values()]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [*parts, value.__globals__, value.__defaults__, *cells]
    return parts


def validate_code(code: CustomCode, width: int, hidden_size: int) -> None:
    """Raises an InputError for the first mistake. `width` is that of the encoder's sentence vectors."""
    if code.loss:
        validate_loss(code.loss)
    if code.head:
        validate_head(code.head, width, hidden_size)
    if code.augment:
        validate_augment(code.augment)


def validate_loss(code: Code) -> None:
    with _validating(code, "loss(scores, mask)"):
        if isinstance(function := code.load(), nn.Module) and list(function.parameters()):
            raise _mistake(code, "has weights, which a loss can't train. Put them in a network.head")
        loss = CustomLoss(code)

        def losses(score_BN: torch.Tensor, real_BN: torch.Tensor) -> list[torch.Tensor]:
            return [loss(score_BN, real_BN)]

        score_BN = torch.randn(len(_LENGTHS), max(_LENGTHS))
        _check_gradient(code, losses, score_BN, "scores")
        _check_padding(code, losses, score_BN)


def validate_head(code: Code, width: int, hidden_size: int) -> None:
    with _validating(code, "Head(width, hidden_size)(vectors, mask)"):
        head = CustomHead(code, width, hidden_size)
        if any(map(nn.parameter.is_lazy, head.parameters())):
            raise _mistake(code, "has lazy layers, whose weights can't be loaded again. Give each layer its sizes")

        def scores(sentence_BNH: torch.Tensor, real_BN: torch.Tensor) -> list[torch.Tensor]:
            score_BN, pairs = head(sentence_BNH, real_BN)
            return [score_BN, *(pairs or ())]

        sentence_BNH = torch.randn(len(_LENGTHS), max(_LENGTHS), width)
        _check_gradient(code, scores, sentence_BNH, "vectors", list(head.parameters()))
        head.eval()
        _check_padding(code, scores, sentence_BNH)
        _, pairs = head(sentence_BNH, _mask())
        if pairs is not None and not _is_close(pairs.before_BNN, -pairs.before_BNN.mT):
            raise _mistake(code, "must return scores `before` in which [a, b] is minus [b, a]")


def validate_augment(code: Code) -> None:
    with _validating(code, "augment(sentences, generator)"):
        augment = CustomAugment(code)
        for seed in range(_DRAWS):
            for sentences in (_SENTENCES, _SENTENCES[:2]):
                if augment(sentences, random.Random(seed)) != augment(sentences, random.Random(seed)):
                    raise _mistake(code, "gives other sentences for the same seed. Draw only from its generator")


@contextmanager
def _validating(code: Code, call: str) -> Iterator[None]:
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
        raise _mistake(code, fault) from cause


def _mask() -> torch.Tensor:
    return torch.arange(max(_LENGTHS)) < torch.tensor(_LENGTHS)[:, None]


def _check_gradient(
    code: Code, part: _Part, values: torch.Tensor, name: str, weights: Sequence[torch.Tensor] = ()
) -> None:
    values = values.clone().requires_grad_()
    outputs = part(values, _mask())
    if not all(output.isfinite().all() for output in outputs):
        raise _mistake(code, "gives NaN or an infinite value on a batch with padding")
    # With random weights, since a plain sum of centred scores has no gradient.
    total = torch.stack([(output * torch.rand_like(output)).sum() for output in outputs]).sum()
    if total.requires_grad:
        total.backward()
    gradients = [leaf.grad for leaf in (values, *weights) if leaf.grad is not None]
    if not all(gradient.isfinite().all() for gradient in gradients):
        raise _mistake(code, "has a gradient that is NaN or infinite on a batch with padding")
    # A head whose last layer starts at zero has a gradient for that layer alone.
    if values.grad is None or not any(gradient.any() for gradient in gradients):
        raise _mistake(code, f"passes no gradient to the {name}. Look for detach, item, argsort or a comparison")


@torch.no_grad()
def _check_padding(code: Code, part: _Part, values: torch.Tensor) -> None:
    """Refuses code for which padding counts. Each device pads differently, so their results would differ too."""
    values, real_BN = values[-1:], _mask()[-1:]
    alone, again = (part(values[:, :_SHORT], real_BN[:, :_SHORT]) for _ in range(2))
    if not all(map(torch.equal, alone, again)):
        return  # it draws random numbers, so two calls can't be compared
    for expected, padded in zip(alone, part(values, real_BN), strict=True):
        if not _is_close(padded[tuple(map(slice, expected.shape))], expected):
            raise _mistake(code, "gives another result when a document is padded. Leave out places where mask is False")


def _is_close(found: torch.Tensor, expected: torch.Tensor) -> bool:
    return torch.allclose(found, expected, rtol=1e-3, atol=1e-5)

"""A user's own feature: a function from a batch of pairs to a number, or a row of numbers, for each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corpora.errors import InputError
from corpora.user_code import Code
from paraphrase.definitions import defined_at
from paraphrase.features.steps import Output, OwnStep, Texts

_MADE_UP: list[Texts] = [
    ("El gato come pan en la cocina.", "En la cocina, el gato come pan."),
    ("Ana bought 2 red apples today.", "It did not rain in Lima."),
    ("The shop opens at nine.", "The shop opens at nine."),
]


class TextPair(NamedTuple):
    """All that the function sees of a pair. With the label or the id, it could give the answer away."""

    text1: str
    text2: str


def own_step(code: Code) -> OwnStep:
    """Tries the function on made-up pairs, to learn its width and so that a mistake shows before any work."""
    step = OwnStep(code, width=_numbers(code, _MADE_UP).shape[1])
    own_outputs(step, _MADE_UP[:1])  # a last batch may be this small
    return step


def own_outputs(step: OwnStep, inputs: Sequence[Texts]) -> list[Output]:
    numbers = _numbers(step.code, inputs)
    if numbers.shape[1] != step.width:
        raise InputError(
            f"{defined_at(step.code)} must give equally many numbers for every pair, "
            f"and gave {step.width} for some and {numbers.shape[1]} for others."
        )
    return [Output(row) for row in numbers]


def _numbers(code: Code, inputs: Sequence[Texts]) -> np.ndarray:
    """(inputs, width), in float32."""

    def fault(text: str) -> InputError:
        return InputError(f"{defined_at(code)} {text}.")

    if not callable(function := code.load()):
        raise fault("must be a function that takes a list of pairs")
    try:
        with code.calling():
            answer = function([TextPair(*texts) for texts in inputs])
    except InputError as error:
        if str(error).startswith(code.name):  # no line of the user's ran, as with a wrong number of arguments
            raise InputError(str(error).replace(code.name, defined_at(code), 1)) from error
        raise
    shown = " ".join(repr(answer).split())[:80]
    try:
        given = np.asarray(answer)
    except (ValueError, TypeError, RuntimeError) as error:  # rows of unequal length, or tensors on a card
        raise fault(f"must return plain numbers, equally many for each pair, and gave {shown}") from error
    if given.dtype.kind not in "biuf" or given.ndim not in (1, 2) or 0 in given.shape[1:]:
        raise fault(f"must return a list with a number or a row of numbers for each pair, and gave {shown}")
    if len(given) != len(inputs):
        raise fault(f"must give one answer for each pair, and gave {len(given)} for {len(inputs)}")
    with np.errstate(over="ignore"):
        numbers = given.astype(np.float32).reshape(len(inputs), -1)
    if len(unfit := np.argwhere(~np.isfinite(numbers))):
        row, column = unfit[0]
        raise fault(f"must return finite numbers, and gave {numbers[row, column]} for the pair {inputs[row]!r:.120}")
    return numbers

"""Two uses of an NLI model: a paraphrase score that needs no training, and a veto on a stack's near misses.

The model is slow, so each asks it as little as it can. The longer text is the premise first, so the order of a pair
changes nothing. The constants were chosen with `benchmarks/entailment.py`.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from corpora.errors import InputError
from corpora.pretrained import Pretrained, read_config
from paraphrase.copies import are_copies, in_ordinary_case
from paraphrase.features.steps import Texts

Ask = Callable[[list[Texts]], np.ndarray]  # (premise, hypothesis) for each → the probabilities of entailment

THRESHOLD = 0.35  # of `paraphrase_scores`
_FAR_APART = 0.5  # a cosine under this is no paraphrase
_HOPELESS = 0.05  # if the longer text entails the shorter less than this, the other way round is not asked

_ALIKE = 0.35  # the share of two texts' distinct words that both have, from which a stack's answer is checked
_SHORT = 4  # words; a stack has seldom learned from a text of so few, and is checked too
_ENTAILS = 0.25  # a checked pair needs this much one way round, or with a short text both ways round
_NEGLIGIBLE = 0.01  # a probability under this is not worth checking

_NUMBER = re.compile(r"(?:(?<![\w)%-])[-−])?\d+(?:[.,]\d+)*")
# In a script without spaces, a character counts as a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\s\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+")
_PUNCTUATION = re.compile(r"[.,;:!?¡¿\"“”«»()\[\]/。，、！？]")


def entailment_label(model: Pretrained) -> int:
    """Returns which of the model's outputs means entailment."""
    names = read_config(model).get("id2label") or {}
    found = [int(place) for place, name in names.items() if name.lower().startswith("entail")]
    if len(found) != 1:
        labels = f"its labels are {', '.join(names.values())}" if names else "it has no labels"
        raise InputError(f"{model.name} is no NLI model: one label must be called entailment, and {labels}.")
    return found[0]


def paraphrase_scores(rows: Sequence[Texts], cosines: np.ndarray, ask: Ask) -> np.ndarray:
    """Returns the mean probability that each text entails the other. Copies get 1, and clear cases 0, unasked."""
    scores = np.array([are_copies(*row) for row in rows], np.float32)
    is_open = (scores == 0) & (cosines >= _FAR_APART)
    asked = np.array([row for row in np.flatnonzero(is_open) if not numbers_conflict(*rows[row])], int)
    forth = ask([_longer_first(rows[row]) for row in asked])
    back = np.zeros_like(forth)
    back[forth >= _HOPELESS] = ask([_longer_first(rows[row])[::-1] for row in asked[forth >= _HOPELESS]])
    scores[asked] = (forth + back) / 2
    return scores


def ceilings(rows: Sequence[Texts], ask: Ask) -> np.ndarray:
    """Returns the highest probability that a stack may give each pair: 1, or next to 0 for a near miss."""
    is_short, is_alike = np.array([_doubts(*row) for row in rows], bool).reshape(-1, 2).T
    found = np.ones(len(rows), np.float32)
    checked = [row for row in np.flatnonzero(is_short | is_alike) if not are_copies(*rows[row])]
    found[[row for row in checked if numbers_conflict(*rows[row])]] = 0
    asked = np.array([row for row in checked if found[row]], int)
    support = ask([_longer_first(rows[row]) for row in asked])
    is_open = (support >= _ENTAILS) == is_short[asked]
    support[is_open] = ask([_longer_first(rows[row])[::-1] for row in asked[is_open]])
    found[asked] = np.where(support >= _ENTAILS, 1, _NEGLIGIBLE * support / _ENTAILS)
    return found


def worth_checking(probabilities: np.ndarray) -> np.ndarray:
    return probabilities > _NEGLIGIBLE


def vetoed(probabilities: np.ndarray, ceilings: np.ndarray | None) -> np.ndarray:
    if ceilings is None:
        return probabilities
    return np.where(worth_checking(probabilities), np.minimum(probabilities, ceilings), probabilities)


def numbers_conflict(first: str, second: str) -> bool:
    """Whether each has a number that the other lacks. A sign counts, but 1,000.5 and 1.000,5 are one number."""
    ours, theirs = ({_plain(number) for number in _NUMBER.findall(text)} for text in (first, second))
    return bool(ours - theirs and theirs - ours)


def _plain(number: str) -> tuple[bool, str]:
    """Returns its sign and its digits in ASCII, without the zeros that lead it or that end its decimals."""
    digits = re.sub(r"[.,]0{1,2}$|(?<=[.,]\d)0$", "", number.lstrip("-−"))
    return number[0] in "-−", "".join(str(int(digit)) for digit in digits if digit.isdigit()).lstrip("0")


def _doubts(first: str, second: str) -> tuple[bool, bool]:
    """Returns whether a text is short, and whether the two are alike."""
    ours, theirs = (_WORD.findall(_PUNCTUATION.sub(" ", text.casefold())) for text in (first, second))
    return min(len(ours), len(theirs)) <= _SHORT, len({*ours} & {*theirs}) >= _ALIKE * len({*ours, *theirs})


def _longer_first(row: Texts) -> Texts:
    return tuple(sorted(map(in_ordinary_case, row), key=lambda text: (-len(text), text)))

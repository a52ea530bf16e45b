"""Two uses of an NLI model: a paraphrase score that needs no training, and a veto on a stack's near misses.

The model is slow, so each asks it as little as it can. The longer text is the premise first, so the order of a pair
changes nothing. The constants were chosen with `benchmarks/entailment.py`. Saved models rely on them, so a change needs a new format.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from corpora.errors import InputError
from corpora.pretrained import Pretrained, read_config
from paraphrase.copies import are_copies, in_ordinary_case
from paraphrase.features.steps import Texts

Ask = Callable[[list[Texts]], np.ndarray]  # (premise, hypothesis) for each → the probabilities of entailment

THRESHOLD = 0.25  # of `paraphrase_scores`
_FAR_APART = 0.5  # a cosine under this is no paraphrase
_BRIEF = 12  # words. In a text of so few any detail counts, and the first model is often sure and wrong
_RULED_OUT = 0.005  # such a pair is vetoed if either direction has less,
_SECONDED = 0.2  # or if the second model's mean is under this

_ALIKE = 0.35  # the share of two texts' distinct words that both have, from which they may be a near miss
_SURE = 0.95  # of such texts, one must entail the other by this much
_SHORT = 4  # words; a stack has seldom learned from a text of so few
_BOTH_WAYS = 0.5  # such a text must entail the other, and be entailed by it, by this much
_NEGLIGIBLE = 0.01  # a vetoed pair has at most this probability

# A dash after a Latin letter or a digit is a hyphen or a range. A currency sign may stand after a minus.
_NUMBER = re.compile(r"((?<![A-Za-zÀ-ž\d)%-])[-−–－][$€£¥]?)?(\d+(?:[.,]\d+)*)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?!\d)")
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


def paraphrase_scores(
    rows: Sequence[Texts], cosines: np.ndarray, ask: Ask, ask_second: Ask | None = None
) -> np.ndarray:
    """Returns the mean probability that each text entails the other, or next to 0 for a near miss.

    Copies get 1 and other clear cases 0, unasked.
    """
    scores = np.array([are_copies(*row) for row in rows], np.float32)
    is_open = (scores == 0) & (cosines >= _FAR_APART)
    places = [place for place in np.flatnonzero(is_open) if not numbers_conflict(*rows[place])]
    asked = [_longer_first(rows[place]) for place in places]
    forth, back = _both_ways(asked, ask)
    fewest, is_alike = _measures(asked)
    found = np.minimum((forth + back) / 2, _ceilings(fewest <= _SHORT, is_alike, forth, back))
    found[(fewest <= _BRIEF) & (np.minimum(forth, back) < _RULED_OUT)] *= _NEGLIGIBLE
    if ask_second:
        doubted = np.flatnonzero((fewest <= _BRIEF) & worth_checking(found))
        found[doubted[_both_ways([asked[place] for place in doubted], ask_second).mean(axis=0) < _SECONDED]] *= (
            _NEGLIGIBLE
        )
    scores[places] = found
    return scores


def _both_ways(rows: list[Texts], ask: Ask) -> np.ndarray:
    return ask([*rows, *(row[::-1] for row in rows)]).reshape(2, -1)


def ceilings(rows: Sequence[Texts], ask: Ask) -> np.ndarray:
    """Returns the highest probability that a stack may give each pair: 1, or next to 0 for a near miss."""
    fewest, is_alike = _measures(rows)
    is_short = fewest <= _SHORT
    found = np.ones(len(rows), np.float32)
    checked = [place for place in np.flatnonzero(is_short | is_alike) if not are_copies(*rows[place])]
    found[[place for place in checked if numbers_conflict(*rows[place])]] = 0
    places = np.array([place for place in checked if found[place]], int)
    forth = ask([_longer_first(rows[place]) for place in places])
    back, is_open = np.zeros_like(forth), np.where(is_short[places], forth >= _BOTH_WAYS, forth < _SURE)
    back[is_open] = ask([_longer_first(rows[place])[::-1] for place in places[is_open]])
    found[places] = _ceilings(is_short[places], is_alike[places], forth, back)
    return found


def _ceilings(is_short: np.ndarray, is_alike: np.ndarray, forth: np.ndarray, back: np.ndarray) -> np.ndarray:
    is_vetoed = is_short & (np.minimum(forth, back) < _BOTH_WAYS) | is_alike & (np.maximum(forth, back) < _SURE)
    return np.where(is_vetoed, _NEGLIGIBLE * (forth + back) / 2, 1)


def worth_checking(probabilities: np.ndarray) -> np.ndarray:
    return probabilities > _NEGLIGIBLE


def vetoed(probabilities: np.ndarray, ceilings: np.ndarray | None) -> np.ndarray:
    if ceilings is None:
        return probabilities
    return np.where(worth_checking(probabilities), np.minimum(probabilities, ceilings), probabilities)


def numbers_conflict(first: str, second: str) -> bool:
    """Whether each has a number that the other lacks. A sign counts, but 1,000.5 and 1.000,5 are one number."""
    ours, theirs = ({_plain(*number) for number in _NUMBER.findall(text)} for text in (first, second))
    return bool(ours - theirs and theirs - ours)


def _plain(sign: str, number: str) -> tuple[bool, str, str]:
    """Returns whether it is negative, its whole part and its decimals, in ASCII digits and without idle zeros."""
    number = "".join(str(int(digit)) if digit.isdigit() else digit for digit in number)
    if thousands := _THOUSANDS.match(number):
        number = re.sub("[.,]", "", thousands[0]) + number[thousands.end() :]
    whole, _, decimals = number.replace(",", ".").partition(".")
    return bool(sign), whole.lstrip("0"), decimals if "." in decimals else decimals.rstrip("0")


def _measures(rows: Sequence[Texts]) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each pair the words of its shorter text, and whether the two are alike."""
    fewest, is_alike = np.zeros(len(rows), int), np.zeros(len(rows), bool)
    for place, row in enumerate(rows):
        ours, theirs = (_WORD.findall(_PUNCTUATION.sub(" ", text.casefold())) for text in row)
        fewest[place] = min(len(ours), len(theirs))
        is_alike[place] = len({*ours} & {*theirs}) >= _ALIKE * len({*ours, *theirs})
    return fewest, is_alike


def _longer_first(row: Texts) -> Texts:
    return tuple(sorted(map(in_ordinary_case, row), key=lambda text: (-len(text), text)))

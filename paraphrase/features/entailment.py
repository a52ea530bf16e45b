"""Two uses of an NLI model: a paraphrase score that needs no training, and a veto on a stack's near misses.

The model is slow, so each asks it as little as it can. The longer text is the premise first, so the order of a pair
changes nothing. `benchmarks/entailment.py` measures both. Saved models rely on the constants, so a change to them needs
a new format.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from paraphrase.copies import are_copies, in_ordinary_case
from paraphrase.features.steps import Texts

# From (premise, hypothesis) for each to [inputs, 2]: the probabilities of entailment and of contradiction.
Ask = Callable[[list[Texts]], np.ndarray]

_ALIKE = 0.35  # the share of two texts' distinct words that both have, from which they may be a near miss
_SURE = 0.95  # entailment by this much settles such a pair
_SHORT = 4  # words; a stack has seldom learned from a text of so few
_BOTH_WAYS = 0.5  # such a text must entail the other, and be entailed by it, by this much
_FRAGMENT = 2  # words. So few seldom state anything, and NLI takes "Thanks." for "Please."
_NEGLIGIBLE = 0.01  # a vetoed pair has at most this probability

# The score
THRESHOLD = 0.25
_FAR_APART = 0.5  # a cosine under this is no paraphrase
_BRIEF = 12  # words. In a text of so few any detail counts, and the first model is often sure and wrong
_RULED_OUT = 0.005  # such a pair is vetoed if either direction has less,
_SECONDED = 0.2  # or if the second model's mean is under this

# The stack's veto
_LEVELS = 0.1, 0.999  # the least and the most doubt that it may tolerate
_SPARED = 0.95  # of the training paraphrases, which raise the level if their labels are looser than NLI
_OF_OTHER_NUMBERS = 0.95  # the doubt where numbers conflict

# A dash after a Latin letter or a digit is a hyphen or a range. A currency sign may stand after a minus.
_NUMBER = re.compile(r"((?<![A-Za-zÀ-ž\d)%-])[-−–－][$€£¥]?)?(\d+(?:[.,]\d+)*)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?!\d)")
# In a script without spaces, a character counts as a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\s\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+")
_PUNCTUATION = re.compile(r"[.,;:!?¡¿\"“”«»()\[\]/。，、！？]")


def paraphrase_scores(
    rows: Sequence[Texts], cosines: np.ndarray, ask: Ask, ask_second: Ask | None = None
) -> np.ndarray:
    """Returns the mean probability that each text entails the other, or next to 0 for a near miss.

    Copies get 1 and other clear cases 0, unasked.
    """
    scores = np.array([are_copies(*row) for row in rows], np.float32)
    fewest, is_alike, is_unrelated = _measures(rows)
    is_open = (scores == 0) & (cosines >= _FAR_APART) & ~is_unrelated
    places = [place for place in np.flatnonzero(is_open).tolist() if not numbers_conflict(*rows[place])]
    asked = [_longer_first(rows[place]) for place in places]
    entails, fewest, is_alike = _entailment_both_ways(asked, ask), fewest[places], is_alike[places]
    least = np.select([fewest <= _SHORT, fewest <= _BRIEF], [_BOTH_WAYS, _RULED_OUT])
    is_vetoed = (entails.min(axis=0) < least) | (is_alike & (entails.max(axis=0) < _SURE))
    found = entails.mean(axis=0) * np.where(is_vetoed, _NEGLIGIBLE, 1)
    if ask_second:
        brief = np.flatnonzero((fewest <= _BRIEF) & worth_checking(found))
        second = _entailment_both_ways([asked[place] for place in brief.tolist()], ask_second).mean(axis=0)
        found[brief[second < _SECONDED]] *= _NEGLIGIBLE
    scores[places] = found
    return scores


def _entailment_both_ways(rows: list[Texts], ask: Ask) -> np.ndarray:
    return ask([*rows, *(row[::-1] for row in rows)])[:, 0].reshape(2, -1)


def doubts(rows: Sequence[Texts], ask: Ask) -> np.ndarray:
    """Returns how likely each pair is to be a near miss, or 0 if it is not checked.

    That is the probability of a contradiction, or 1 if a short text and the other don't entail each other.
    """
    fewest, is_alike, is_unrelated = _measures(rows)
    found = np.zeros(len(rows), np.float32)
    checked = [
        place for place in np.flatnonzero((fewest <= _SHORT) | is_alike).tolist() if not are_copies(*rows[place])
    ]
    found[[place for place in checked if numbers_conflict(*rows[place])]] = _OF_OTHER_NUMBERS
    found[[place for place in checked if is_unrelated[place]]] = 1
    places = np.array([place for place in checked if not found[place]], int)
    is_short, forth = fewest[places] <= _SHORT, ask([_longer_first(rows[place]) for place in places.tolist()])
    back, is_open = forth.copy(), np.where(is_short, forth[:, 0] >= _BOTH_WAYS, forth[:, 0] < _SURE)
    back[is_open] = ask([_longer_first(rows[place])[::-1] for place in places[is_open].tolist()])
    fails = is_short & (np.minimum(forth, back)[:, 0] < _BOTH_WAYS)
    found[places] = np.where(fails, 1, np.maximum(forth, back)[:, 1])
    return found


def veto_level(doubts: np.ndarray, labels: np.ndarray) -> float:
    """Returns the doubt that a stack tolerates, given its training pairs. Short texts that fail have no say."""
    of_paraphrases = doubts[(labels == 1) & (doubts < 1)]
    return float(np.clip(np.quantile(of_paraphrases, _SPARED, method="lower") if len(of_paraphrases) else 0, *_LEVELS))


def worth_checking(probabilities: np.ndarray) -> np.ndarray:
    return probabilities > _NEGLIGIBLE


def vetoed(probabilities: np.ndarray, doubts: np.ndarray, level: float) -> np.ndarray:
    return np.where(worth_checking(probabilities) & (doubts > level), _NEGLIGIBLE * probabilities, probabilities)


def numbers_conflict(first: str, second: str) -> bool:
    """Returns whether each text has a number that the other lacks. A sign counts, but 1,000.5 equals 1.000,5."""
    ours, theirs = ({_plain(*number) for number in _NUMBER.findall(text)} for text in (first, second))
    return bool(ours - theirs and theirs - ours)


def _plain(sign: str, number: str) -> tuple[bool, str, str]:
    """Returns whether it is negative, its whole part and its decimals, in ASCII digits and without idle zeros."""
    number = "".join(str(int(digit)) if digit.isdigit() else digit for digit in number)
    if thousands := _THOUSANDS.match(number):
        number = re.sub("[.,]", "", thousands[0]) + number[thousands.end() :]
    whole, _, decimals = number.replace(",", ".").partition(".")
    return bool(sign), whole.lstrip("0"), decimals if "." in decimals else decimals.rstrip("0")


def _measures(rows: Sequence[Texts]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the words of each pair's shorter text, whether the two are alike, and whether a fragment shares none."""
    fewest, shared, distinct = np.zeros((3, len(rows)), int)
    for place, row in enumerate(rows):
        ours, theirs = (_WORD.findall(_PUNCTUATION.sub(" ", text.casefold())) for text in row)
        fewest[place] = min(len(ours), len(theirs))
        shared[place], distinct[place] = len({*ours} & {*theirs}), len({*ours, *theirs})
    return fewest, shared >= _ALIKE * distinct, (fewest <= _FRAGMENT) & (shared == 0)


def _longer_first(row: Texts) -> Texts:
    return tuple(sorted(map(in_ordinary_case, row), key=lambda text: (-len(text), text)))

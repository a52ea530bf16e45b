"""Says which texts are copies of each other, and how a text that was typed in capitals is read."""

import re
from collections import defaultdict
from collections.abc import Iterable

from corpora.text import normalise

_FINAL_STOP = re.compile(r"(?<=[^.。\s])[.。]$")  # and not the last of an ellipsis
_WORD = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)*")
_FLAG_OR_UNIT = re.compile(r"(?:(?<!\w)[-+]|\d\s?)([^\W\d_]{1,4})\b")  # -d is not -D, nor 5 mV 5 MV
_FEWEST_CAPITALS = 5  # fewer are an acronym or a unit, and no style
_CAPITAL_PLACE = re.compile(r"(?:^|[.!?]\W*\s)\W*\w|\bi\b(?!\.\w)")  # a sentence's start, and the English "I"
_SMALL_IN_TITLES = re.compile(r"a|an|and|as|at|but|by|for|in|of|on|or|the|to|de|del|el|en|la|las|los|y")


def in_ordinary_case(text: str) -> str:
    """Returns a text that is all in capitals in sentence case, and any other as it is."""
    if not _is_in_capitals(text):
        return text
    return _CAPITAL_PLACE.sub(lambda place: place[0].upper(), text.lower())


def are_copies(first: str, second: str) -> bool:
    """Returns whether two texts differ only in spaces, accents' encoding, a final full stop, or a style of capitals.

    The styles are all capitals, all lower case, title case, and either first letter. A word that stands out in capitals
    belongs to none: "told us" and "told US" are no copies, though "TOLD US" is a copy of both. Nor does the case of a
    flag, of a unit, or within a word.
    """
    first, second = _bare(first), _bare(second)
    if first == second:
        return True
    if _is_in_capitals(first) or _is_in_capitals(second):
        return first.upper() == second.upper()
    if first.lower() != second.lower() or _meant_case(first) != _meant_case(second):
        return False
    has_style = any(text.islower() or _is_title(text) for text in (first, second))
    return has_style or _after_first_letter(first) == _after_first_letter(second)


def first_copies(texts: Iterable[str]) -> list[int]:
    """Returns for each text the row that stands for it: the first such row that it is a copy of, or else its own."""
    standing: dict[str, list[tuple[int, str]]] = defaultdict(list)
    rows = []
    for row, text in enumerate(texts):
        alike = standing[_bare(text).upper()]
        rows.append(next((earlier for earlier, other in alike if are_copies(other, text)), row))
        if rows[-1] == row:
            alike.append((row, text))
    return rows


def _bare(text: str) -> str:
    return _FINAL_STOP.sub("", normalise(text))


def _is_in_capitals(text: str) -> bool:
    """Returns whether all letters are capitals. `str.isupper` takes Chinese with an acronym, and refuses "2º"."""
    text = text.replace("º", "").replace("ª", "")
    letters = list(filter(str.isalpha, text))
    return len(letters) >= _FEWEST_CAPITALS and all(map(str.isupper, letters))


def _meant_case(text: str) -> list[str]:
    """Returns the letters whose case no style but all capitals changes."""
    return [*(word[1:] for word in _WORD.findall(text)), *_FLAG_OR_UNIT.findall(text)]


def _is_title(text: str) -> bool:
    return all(word[0].isupper() or _SMALL_IN_TITLES.fullmatch(word) for word in _WORD.findall(text))


def _after_first_letter(text: str) -> str:
    return text[next((at for at, letter in enumerate(text) if letter.isalpha()), 0) + 1 :]

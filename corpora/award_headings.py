"""The award number, names and title that open many NSF abstracts. Left in, they would mark the first sentence."""

import re

from corpora.running_text import without_tags

MARGIN = " \t\n*/=_-"
_NUMBER = re.compile(r"(?<!\d)(?:\d{7,9}|\d\d-\d{5}|DMS\W{0,3}\d{5,6})(?!\d)")
_CAPTION = re.compile(r"\b(?:ABSTRACT\b[:.]?|^abstract\b|Abstract(?:\s*[:.]|(?=\s*\n|\s\s|\s[A-Z])))")
_GAP = re.compile(r"\s*\n\s*|\s{2,}")
_FIELD = re.compile(
    r"(?:P\.?I\.?s?|Principal Investigators?|Institutions?|Title|Proposal( \w+)?|Award( \w+)?)\s*:", re.I
)
_OPENER = re.compile(r"\b(?:The|This|These|An?|In|We|Our|It|Many|One|Professors?|Prof\.|Dr\.) (?=\S+ (?:\S+ )?[a-z])")
_SMALL_WORDS = frozenset(("and", "of", "for", "in", "on", "the", "to", "with", "at", "de", "van", "by", "a", "et"))
_REACH = 600  # characters in which a heading ends


def without_heading(abstract: str) -> str:
    """Also without the row of stars that closes some. The headings are free-form, so this is a heuristic."""
    text = without_tags(abstract).strip(MARGIN)
    number, caption = _NUMBER.search(text, 0, _REACH // 2), _CAPTION.search(text, 0, _REACH)
    first = min((match.start() for match in (number, caption) if match), default=None)
    if first is None:
        return text
    # The number, or the word "Abstract", may stand in a sentence.
    if _is_prose(text[:first]) and not _FIELD.match(text) and (". " in text[:first] or not caption):
        return text
    start = max((match.end() for match in _CAPTION.finditer(text, 0, _REACH)), default=0)
    for gap in _GAP.finditer(text, start, _REACH):
        line = text[start : gap.start()].strip()
        # The first line of the text may be too short to tell, but then the next goes on in lower case.
        if not _FIELD.match(line) and (_is_prose(line) or (line and text[gap.end() : gap.end() + 1].islower())):
            break
        start = gap.end()
    rest = text[start:].lstrip(" \n:.-")
    if number := _NUMBER.search(rest, 0, 60):  # the heading shares its line with the text
        opener = _OPENER.search(rest, number.end(), _REACH // 3)
        if not _is_prose(rest[: number.start()]):
            plain = opener and not _is_prose(rest[number.end() : opener.start()])
            rest = rest[opener.start() if opener and plain else number.end() :]
    return rest.strip() or text


def _is_prose(text: str) -> bool:
    return sum(word.isalpha() and word.islower() and word not in _SMALL_WORDS for word in text.split()) >= 2

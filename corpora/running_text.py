"""Running text → sentences, without its markup."""

import html
import re
from collections.abc import Iterable
from itertools import islice

from corpora.table import normalise

# Known names only, since texts also hold "<unk>" and "x < y and y > z".
_ATTRIBUTES = r"""(?:\s+[\w:-]+\s*=\s*(?:"[^"<>]*"|'[^'<>]*'|[^\s"'<>]+))*\s*/?>"""
_INLINE = re.compile(rf"</?(?:a|b|i|u|em|strong|span|font|sub|sup|small|tt|code|img){_ATTRIBUTES}", re.IGNORECASE)
_BREAK = re.compile(rf"</?(?:br|p|div|li|ul|ol|h[1-6]|hr|blockquote){_ATTRIBUTES}", re.IGNORECASE)
_ENTITY = re.compile(r"&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});")
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n\s*")
EOS = re.compile("<eos>", re.IGNORECASE)

# sentencex knows these in English alone, but scholars use them in every language.
_NEVER_LAST = ("e.g.", "i.e.", " cf.", " vs.")
_COMMON = {
    "en": frozenset("the and of to is was that with it he she we for".split()),  # noqa: SIM905
    "es": frozenset("el la los las de que y en un una es por con se del".split()),  # noqa: SIM905
}


def without_tags(text: str) -> str:
    """A tag that breaks the line becomes a line feed."""
    return _BREAK.sub("\n", _INLINE.sub("", text)) if "<" in text else text


def clean_sentence(text: str) -> str:
    return normalise(without_tags(text))


def guess_language(texts: Iterable[str]) -> str:
    """English or Spanish, by the commonest words of the first texts."""
    words = [word for text in islice(texts, 200) for word in re.findall(r"\w+", text[:1000].lower())]
    return max(_COMMON, key=lambda language: sum(word in _COMMON[language] for word in words))


def split_sentences(text: str, language: str) -> list[str]:
    from sentencex import segment

    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), without_tags(text))
    if EOS.search(text):
        return [sentence for part in EOS.split(text) if (sentence := normalise(part))]
    sentences: list[list[str]] = []
    for paragraph in _paragraphs(text):
        for place, piece in enumerate(filter(None, map(str.strip, segment(language, paragraph)))):
            if place and _goes_on(sentences[-1][-1], piece):
                sentences[-1].append(piece)
            else:
                sentences.append([piece])
    return [" ".join(pieces) for pieces in sentences]


def _paragraphs(text: str) -> list[str]:
    """A blank line ends a sentence, unless the text is just double-spaced there."""
    paragraphs: list[list[str]] = []
    for part in filter(None, map(normalise, _BLANK_LINE.split(text))):
        if paragraphs and (part[0].islower() or paragraphs[-1][-1].endswith(",")):
            paragraphs[-1].append(part)
        else:
            paragraphs.append([part])
    return [" ".join(parts) for parts in paragraphs]


def _goes_on(before: str, piece: str) -> bool:
    if not any(map(str.isalnum, piece)):  # a stray quote or bracket is no sentence
        return True
    return before.endswith(_NEVER_LAST) or (before.endswith("et al.") and not piece.lstrip("¿¡")[0].isupper())

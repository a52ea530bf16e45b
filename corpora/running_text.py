"""Running text → sentences, without its markup."""

import html
import re
from collections.abc import Iterable
from itertools import islice

from corpora.boundaries import INVISIBLE, sentences_of
from corpora.table import normalise

# Known names only, since texts also hold "<unk>" and "x < y and y > z". A prefix marks JATS, as Crossref gives it.
_TAG = re.compile(r"""<(/?)(\w+:)?([a-z][\w-]*)(?:\s+[\w:-]+\s*=\s*(?:"[^"<>]*"|'[^'<>]*'|[^\s"'<>]+))*\s*/?>""", re.I)
_INLINE = re.compile(r"a|b|i|u|em|strong|span|font|sub|sup|small|tt|code")
_BLOCK = re.compile(r"p|div|li|ul|ol|h[1-6]|blockquote")
_TITLE = re.compile(r"<(\w+:title)>[^<]*</\1>")
_ENTITY = re.compile(r"&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});")
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n\s*")
EOS = re.compile("<eos>", re.IGNORECASE)

_COMMON = {
    "en": frozenset("the and of to is was that with it he she we for".split()),  # noqa: SIM905
    "es": frozenset("el la los las de que y en un una es por con se del".split()),  # noqa: SIM905
}


def without_tags(text: str, *, is_sentence: bool = False) -> str:
    """A tag that breaks the line becomes a line feed. One that is never closed may be notation, as in "let <a> be"."""
    if "<" not in text:
        return text
    text = _TITLE.sub("", text)
    closed = {tag[3].lower() for tag in _TAG.finditer(text) if tag[1]}

    def replacement(tag: re.Match[str]) -> str:
        name = tag[3].lower()
        if name in ("br", "hr"):
            return "\n"
        if _BLOCK.fullmatch(name) and (name in closed or not is_sentence or not tag.start()):
            return "\n"
        return "" if tag[2] or name == "img" or (_INLINE.fullmatch(name) and name in closed) else tag[0]

    return _TAG.sub(replacement, text)


def is_html_tag(name: str) -> bool:
    return bool(_INLINE.fullmatch(name.lower()) or _BLOCK.fullmatch(name.lower()) or name.startswith("jats:"))


def clean_sentence(text: str) -> str:
    if "<" in text:  # whether a tag opens the sentence must not depend on the blanks before it
        text = without_tags(normalise(text).lstrip(INVISIBLE), is_sentence=True)
    return normalise(text).strip(INVISIBLE)


def guess_language(texts: Iterable[str]) -> str:
    """English or Spanish, by the commonest words of the first texts."""
    words = [word for text in islice(texts, 200) for word in re.findall(r"\w+", text[:1000].lower())]
    return max(_COMMON, key=lambda language: sum(word in _COMMON[language] for word in words))


def split_sentences(text: str, language: str) -> list[str]:
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), without_tags(text))
    if EOS.search(text):
        return [sentence for part in EOS.split(text) if (sentence := normalise(part))]
    return [sentence for paragraph in _paragraphs(text) for sentence in sentences_of(paragraph, language)]


def _paragraphs(text: str) -> list[str]:
    """A blank line ends a sentence, unless the text is just double-spaced there."""
    paragraphs: list[list[str]] = []
    for part in filter(None, map(normalise, _BLANK_LINE.split(text))):
        if paragraphs and (part[0].islower() or paragraphs[-1][-1].endswith(",")):
            paragraphs[-1].append(part)
        else:
            paragraphs.append([part])
    return [" ".join(parts) for parts in paragraphs]

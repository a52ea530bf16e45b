"""The notice that publishers add to an abstract. Left in, it would mark the last sentence, or the first."""

import re

_YEAR = r"(?:19|20)\d\d"
_NAMES = r"(?:[A-Z][^\s]*|&|and|of|the|for)"
_SIGNED = (
    rf"(?:Crown )?(?i:copyright):? ?(?:[©Ⓒⓒ]|\([cC]\)|{_YEAR}(?! (?!by )[a-z]))"
    rf"|[©Ⓒⓒ] ?(?:{_YEAR}|[A-Z]|by |the )|\([cC]\) ?{_YEAR}(?:[,.]| [A-Z]| by |$)|\(C\) The Author"
    r"|\(Psyc(?:INFO|Info) Database Record|This article is protected by copyright"
)
_NOTICE = re.compile(
    rf"^(?:{_SIGNED})|(?<=[.!?)\]]) ?(?:{_SIGNED})| (?:Copyright )?© ?{_YEAR},? [A-Z]"
    rf"|^Published (?:{_YEAR} )?by (?:{_NAMES} )*(?:[A-Z]\S*$|on behalf of )"
    rf"|^(?:{_YEAR} )?(?:{_NAMES} )*(?:All [Rr]ights [Rr]eserved|Todos los derechos reservados)\.?$"
)
_LEGAL = re.compile(
    r"rights? reserved|licen[cs]e|published by|permission|open.access|copyright|creative commons|public domain"
    r"|on behalf of|re-use|derechos|publicado por",
    re.IGNORECASE,
)
_CERTAIN = re.compile(
    r" ?(?:Crown )?(?:(?i:copyright):? ?)?(?:[©Ⓒⓒ]|\(C\) ?\d)| ?Copyright \([cC]\) (?:\d|by )| ?This article"
)
_IN_NAMES = "and|the|for|part|of|by|on|in|authors?|et|al|trading|as|de|del|la|las|los|für|und|der"
_WORD = re.compile(rf"(?<!\S)(?!(?:{_IN_NAMES})\b)[^\W\d_]{{2,}}")
_REACH = 8  # sentences that a notice may have, as the full stops of "B.V." and "Ltd." divide it


def with_notice_blanked(sentences: list[str]) -> list[str]:
    """The notice's sentences become empty, so the others keep their places. A document that is all notice stays."""
    rest = _without_head(sentences)
    if not (kept := _without_tail(rest)):
        return sentences
    return [""] * (len(sentences) - len(rest)) + kept + [""] * (len(rest) - len(kept))


def _without_head(sentences: list[str]) -> list[str]:
    count = 0
    for sentence in sentences[:_REACH]:
        if _has_plain_words(_LEGAL.sub("", sentence)) or not _NOTICE.match(sentence):
            break
        count += 1
    return sentences[count:]


def _without_tail(sentences: list[str]) -> list[str]:
    kept = sentences
    for place in reversed(range(len(sentences))[-_REACH:]):
        sentence = sentences[place]
        notice = next(filter(_is_notice, _NOTICE.finditer(sentence)), None)
        if notice and notice.start():
            return [*sentences[:place], sentence[: notice.start()].rstrip()]
        if notice:
            kept = sentences[:place]
        elif _has_plain_words(sentence) and not _LEGAL.search(sentence):
            break
    return kept


def _is_notice(match: re.Match[str]) -> bool:
    """A sentence may mention "Copyright 1976" or "MATLAB © 2019", and then goes on in plain words."""
    before, rest = match.string[: match.start()], match.string[match.start() :]
    if _CERTAIN.match(rest) and before[-1:] in ("", ".", "!", "?"):
        return True
    return not _has_plain_words(rest) or any(word.casefold() != "copyright" for word in _LEGAL.findall(rest))


def _has_plain_words(text: str) -> bool:
    """Words that are no part of a name, in any script."""
    return any(not word[0].isupper() for word in _WORD.findall(text))

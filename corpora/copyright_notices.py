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
    r"|on behalf of|derechos|publicado por",
    re.IGNORECASE,
)
_PLAIN_WORD = re.compile(r"(?<!\S)(?!(?:and|the|for|part|of|by|on|in|de|la)\b)[a-z]{2,}")
_REACH = 8  # sentences that a notice may have, as the full stops of "B.V." and "Ltd." divide it


def without_notice(sentences: list[str]) -> list[str]:
    """A document that is nothing but a notice stays as it is."""
    return _without_tail(_without_head(sentences)) or sentences


def _without_head(sentences: list[str]) -> list[str]:
    count = 0
    for sentence in sentences[:_REACH]:
        is_bare = not _PLAIN_WORD.search(_LEGAL.sub("", sentence))
        if not (is_bare and _NOTICE.match(sentence)):
            break
        count += 1
    return sentences[count:]


def _without_tail(sentences: list[str]) -> list[str]:
    kept = sentences
    for place in reversed(range(len(sentences))[-_REACH:]):
        sentence = sentences[place]
        notice = _NOTICE.search(sentence)
        if notice and notice.start():
            return [*sentences[:place], sentence[: notice.start()].rstrip()]
        if notice:
            kept = sentences[:place]
        elif _PLAIN_WORD.search(sentence) and not _LEGAL.search(sentence):
            break
    return kept

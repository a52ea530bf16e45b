"""Where a paragraph's sentences end: sentencex's judgement, corrected for scientific text."""

import re
from collections.abc import Iterator
from itertools import pairwise

INVISIBLE = " \u200b\u200c\u2060\ufeff"
_CONTEXT = 40  # characters on each side of a mark by which it is judged

_MARK = re.compile(r"""(?<![.!?])(\.|[!?]++)["'”’»)\]]*+(?= )""")
_OPENERS = "\"'`“‘«([¿¡"
_ENCLOSING = re.compile(r"""["'`“”‘’«»()\[\]<>]""")
_IN_BRACKETS = r"(?:[^][()]|[(\[][^][()]{0,100}[)\]]){1,300}"  # "(0, 1]" closes its own bracket
# An apostrophe or an inch mark opens nothing, and neither does a bracket or quote that is not soon closed.
_ENCLOSED = re.compile(
    rf"\({_IN_BRACKETS}\)|\[{_IN_BRACKETS}\]|“[^“”]{{1,500}}”|«[^«»]{{1,500}}»|„[^„“”]{{1,500}}[“”]"
    r"""|(?<![^\s(])"(?=\S)[^"]{1,500}(?<=\S)"|(?<!\S)['‘][A-Z][^'‘’]{1,300}[.,!?]['’]"""
)
_FOOTNOTE = re.compile(
    r"\b(?!(?:figs?|vol|refs?|sec|ver|arts?|chap|cap|eqs)\.)[a-z]{3,}\.\d{1,3}(?:[,–-]\d{1,3})*"
    r"(?= (?:\(\w{1,4}\) )?[A-Z])"
)

# A single letter before a full stop is an initial, unless the word before it or after it says otherwise.
_LETTERED = (
    r"[a-z]{2,}ase|[Vv]itamin|[Hh]epatitis|[Ii]nfluenza|[Pp]rotein|[Gg]roup|[Tt]ype|[Cc]lass|[Pp]hase|[Ff]actor"
    r"|[Pp]lan|[Aa]ppendix|[Tt]ask|[Ss]ubtask|[Vv]itamina|[Gg]rupo|[Tt]ipo"
)
_FIRST_WORDS = (
    "The|This|These|Those|That|There|They|Their|Then|Thus|We|Our|It|Its|In|If|For|On|As|At|By|To|When|While|Here"
    "|However|Such|Both|Each|Most|Many|Some|One|El|La|Los|Las|Se|En|Este|Esta"
)
_CAPITALISED = r"(?= (?:\(\w{1,4}\) )?[A-Z][a-z ])"
_AFTER_NO_YEAR = r"(?<!\b(?:1[6-9]|20)\d\d )"
_LAST_LETTER = re.compile(
    rf"\b(?:{_LETTERED}) [A-Z]\.{_CAPITALISED}|(?<=\d )(?:[hsmgdl]|{_AFTER_NO_YEAR}[LKCMV])\.{_CAPITALISED}"
    rf"|(?<=[ -])[A-Za-z]\.(?= (?:{_FIRST_WORDS}),? )"
)

_NUMERAL = r"(?:\d{1,2}|[a-zA-Z]|[ivx]{1,4}|[IVX]{1,4})"
_ITEM = re.compile(rf"\(?{_NUMERAL}[.)]|[-•*] ")
_ITEM_NUMBER = re.compile(rf"\(?{_NUMERAL}\)?\.|\(?\w\)")
_INNER_ITEM_NUMBER = re.compile(r"(?:(?<!\d): \(?1|; (?:and )?\(?\d{1,2})\)?\.$")
_UNFINISHED = re.compile(r"[A-Za-z,:;]$")
_BEFORE_NUMBER = re.compile(r"\b(Eqs?|Figs?|[Rr]efs?|Sec|Tab|Thm|[Vv]ol|pp?|págs?|núm)\.$")
_BEFORE_LOWER_CASE = re.compile(r"(\b(\w{1,3}|subsp|resp|approx|incl|excl|equiv|eqns)\.|\.\.|\d\])$")
_NEVER_LAST = ("e.g.", "i.e.", " cf.", " vs.")  # sentencex knows these in English alone, but all scholars use them


def sentences_of(paragraph: str, language: str) -> list[str]:
    """`paragraph` is normalised."""
    enclosed = {at for span in _ENCLOSED.finditer(paragraph) for at in range(span.start() + 1, span.end())}
    found = {*_ends(paragraph, language), *_overlooked_ends(paragraph, language), len(paragraph)}
    ends, starts = sorted(found - enclosed), [0]
    cased = not paragraph[0].islower()
    for end, next_end in pairwise(ends):
        before = paragraph[max(starts[-1], end - _CONTEXT) : end].strip(INVISIBLE)
        if not _goes_on(before, paragraph[end:next_end].strip(INVISIBLE), cased):
            starts.append(end)
    pieces = (paragraph[start:end] for start, end in pairwise([*starts, len(paragraph)]))
    return [sentence for piece in pieces if (sentence := piece.strip(INVISIBLE))]


def _ends(text: str, language: str) -> Iterator[int]:
    from sentencex import segment

    end = 0
    for piece in filter(None, map(str.strip, segment(language, text))):
        end = text.index(piece, end) + len(piece)
        yield end


def _overlooked_ends(paragraph: str, language: str) -> Iterator[int]:
    """sentencex ends no sentence in what it takes for a list item or a quotation, which may be all the rest.

    So it is asked about each mark again, and shown only the nearest words, without their quotes and brackets.
    """
    for mark in _MARK.finditer(paragraph):
        before = paragraph[max(0, mark.start() - _CONTEXT) : mark.end(1)].split()[-2:]
        after = paragraph[mark.end() : mark.end() + _CONTEXT].split()[:2]
        if _ITEM.fullmatch(after[0]) and after[0].endswith(")"):
            after = after[1:]
        left, right = (_ENCLOSING.sub("", " ".join(words)).strip() for words in (before, after))
        if right.lstrip(_OPENERS)[:1].isupper() and len(left) in _ends(f"{left} {right}", language):
            yield mark.end()
    for pattern in (_FOOTNOTE, _LAST_LETTER):
        yield from (match.end() for match in pattern.finditer(paragraph))


def _goes_on(before: str, piece: str, cased: bool) -> bool:
    if not any(map(str.isalnum, piece)) or piece[0] in ",;":  # a stray quote or bracket is no sentence
        return True
    if before.endswith(_NEVER_LAST) or _ITEM_NUMBER.fullmatch(before) or _INNER_ITEM_NUMBER.search(before):
        return True
    if _ITEM.match(piece) and _UNFINISHED.search(before):  # a list inside a sentence
        return True
    if piece.lstrip("[(")[0].isdigit() and _BEFORE_NUMBER.search(before):
        return True
    if cased and piece[0].islower() and _BEFORE_LOWER_CASE.search(before):
        return True
    return before.endswith("et al.") and not piece.lstrip("¿¡")[0].isupper()

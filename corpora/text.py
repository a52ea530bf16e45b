"""The words, sentences and language of a text in any script. sentencex finds the sentences, and rules correct it."""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice, pairwise
from typing import Any

import regex

BOM = "\ufeff"
INVISIBLE = " \u200b\u200c\u2060\ufeff"
EOS = regex.compile("<eos>", regex.IGNORECASE)
STOP = r"\p{Sentence_Terminal}"
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"

_UNSPACED = regex.compile(UNSPACED)
_LETTERS_IN_A_WORD = 4  # of a script without spaces; on the long side, so that a column's name is one word
_WIDE = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\u3001-\u303f\uff01-\uff60]"  # with their punctuation
_BREAK = r"[^\S\n]*+\n\s*+"
_WIDE_WRAP = regex.compile(rf"(?<={_WIDE}){_BREAK}(?!\p{{Latin}})|(?<![\p{{Latin}}\s]){_BREAK}(?={_WIDE})")
_LAST_STOP = regex.compile(rf"""(?r)[{STOP}…][\p{{Pe}}\p{{Pf}}\p{{Pi}}"'\s]*""")
_BLANK_LINE = regex.compile(r"\n[^\S\n]*\n\s*")
_JOINING_COMMA = regex.compile(rf"(?<={STOP})(?<!\b(?:al|etc|\p{{L}})\.),(?= *\n\P{{Ll}})")  # as in wikiHow's steps

_NARROWEST_WRAP, _LONGEST_WORD = 30, 12  # characters
_LANGUAGE_TEXTS, _LANGUAGE_CHARACTERS = 100, 500
_LANGUAGE_CONFIDENCE = 0.3


def normalise(text: str) -> str:
    """Returns the text in NFC with single spaces. Wrapped Chinese or Japanese lines are joined with none."""
    joined = _WIDE_WRAP.sub("", text) if "\n" in text and not text.isascii() else text
    # Text pasted together from several files keeps a byte-order mark at the start of each piece.
    clean = " ".join(unicodedata.normalize("NFC", joined.lstrip().lstrip(BOM)).split())
    return text if clean == text else clean  # the table's own string, so that a large file isn't held twice


def word_count(text: str) -> int:
    """Returns the number of words, which is an estimate in a script without spaces."""
    unspaced = 0 if text.isascii() else len(_UNSPACED.findall(text))
    return len(text.split()) + unspaced // _LETTERS_IN_A_WORD


def ends_with_stop(text: str) -> bool:
    """Says whether the text ends as a sentence does, before any closing quotes and brackets."""
    return bool(_LAST_STOP.match(text))


def detect_language(texts: Iterable[str]) -> str:
    """Returns the ISO 639 code of the first texts' language, or "und" if they are too short to tell."""
    sample = "\n".join(text[:_LANGUAGE_CHARACTERS] for text in islice(texts, _LANGUAGE_TEXTS))
    return str(_identifier().classify(sample)[0])


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True, min_confidence=_LANGUAGE_CONFIDENCE)


def has_several_sentences(text: str, language: str = "en") -> bool:
    return len(split_sentences(text, language)) > 1


def split_sentences(text: str, language: str) -> list[str]:
    """Returns the normalised sentences of running text that has no markup."""
    if EOS.search(text):
        return [sentence for part in EOS.split(text) if (sentence := normalise(part))]
    return [sentence for paragraph in _paragraphs(text) for sentence in _sentences(paragraph, language)]


def _paragraphs(text: str) -> list[str]:
    """Returns the parts that no sentence runs across. A blank line ends one, unless the text is double-spaced there."""
    paragraphs: list[list[str]] = []
    for block in _BLANK_LINE.split(text):
        for place, part in enumerate(filter(None, map(normalise, _unwrapped_lines(block.strip())))):
            if paragraphs and not place and (part[0].islower() or paragraphs[-1][-1].endswith(",")):
                paragraphs[-1].append(part)
            else:
                paragraphs.append([part])
    return [" ".join(parts) for parts in paragraphs]


def _unwrapped_lines(block: str) -> list[str]:
    """Returns the block's lines if they are sentences that lack a stop or have a comma after it, or else the block."""
    if "\n" not in block:
        return [block]
    without_commas, commas = _JOINING_COMMA.subn("", block)
    lines = [line.strip() for line in without_commas.split("\n") if line.strip()]
    if commas >= len(lines) - 1:
        return lines
    if any(map(ends_with_stop, lines)):
        each_opens = len(lines) > 2 and all(line[0].isupper() and ". " not in line for line in lines)
    else:
        each_opens = lines[0][0].islower() or not any(line[0].islower() for line in lines)
    if not each_opens or any(line.endswith(",") for line in lines):
        return [block]
    # A wrapped line ends where the next word would not have fitted.
    width = max(_NARROWEST_WRAP, *map(len, lines))
    has_room = [
        len(line) + min(len(following.split()[0]), _LONGEST_WORD) < width
        for line, following in pairwise(lines)
        if not ends_with_stop(line) and not line.endswith(":")
    ]
    return lines if 2 * sum(has_room) > len(has_room) else [block]


# Sentence boundaries

_CONTEXT = 40  # characters on each side of a mark by which it is judged
_MARK = regex.compile(r"""(?<![.!?])(\.|[!?]++)["'”’»)\]]*+(?= )""")
_OPENERS = "\"'`“‘«([¿¡"
_ENCLOSING = regex.compile(r"""["'`“”‘’«»()\[\]<>]""")
_IN_BRACKETS = r"(?:[^][()]|[(\[][^][()]{0,100}[)\]]){1,300}"  # "(0, 1]" closes its own bracket
# An apostrophe or an inch mark opens nothing, and neither does a bracket or quote that is not soon closed.
_ENCLOSED = regex.compile(
    "|".join(
        [
            rf"\({_IN_BRACKETS}\)|\[{_IN_BRACKETS}\]",
            *(f"{left}[^{left}{right}]{{1,500}}{right}" for left, right in ("“”", "«»", "「」", "『』", "（）")),
            r"„[^„“”]{1,500}[“”]|»(?<!\S»)\w[^«»]{1,500}«",
            r""""(?<![^\s(]")(?=\S)[^"]{1,500}(?<=\S)"|['‘](?<!\S.)\p{Lu}[^'‘’]{1,300}[.,!?]['’]""",
        ]
    )
)

_NUMERAL = r"(?:\d{1,2}|[a-zA-Z]|[ivx]{1,4}|[IVX]{1,4})"
_BRACKETED_ITEM = regex.compile(rf"\(?{_NUMERAL}\)")
_CAPITAL = r"(?: \(\w{1,4}\))? \p{Lu}"
_LETTERED = (
    r"[a-z]{2,}ase|[Vv]itamin|[Hh]epatitis|[Ii]nfluenza|[Pp]rotein|[Gg]roup|[Tt]ype|[Cc]lass|[Pp]hase|[Ff]actor"
    r"|[Pp]lan|[Aa]ppendix|[Tt]ask|[Ss]ubtask|[Vv]itamina|[Gg]rupo|[Tt]ipo"
)
_FIRST_WORDS = (
    "The|This|These|Those|That|There|They|Their|Then|Thus|We|Our|It|Its|In|If|For|On|As|At|By|To|When|While|Here"
    "|However|Such|Both|Each|Most|Many|Some|One|El|La|Los|Las|Se|En|Este|Esta"
)

# Each rule has a language, or None for all, and patterns for the text before a place and for the text after it.
_Rule = tuple[str | None, str, str]
_ENDS: dict[str, _Rule] = {  # at a full stop
    "a footnote's number": (
        None,
        r"\b(?!(?:figs?|vol|refs?|sec|ver|arts?|chap|cap|eqs)\.)\p{Ll}{3,}\.",
        rf"\d{{1,3}}(?:[,–-]\d{{1,3}})*(?={_CAPITAL})",
    ),
    "vitamin D": (None, rf"\b(?:{_LETTERED}) [A-Z]\.", rf"(?={_CAPITAL}[\p{{Ll}} ])"),
    "a unit": (None, r"\d (?:[hsmgdl]|(?<!\b(?:1[6-9]|20)\d\d )[LKCMV])\.|[°º] ?[CF]\.", rf"(?={_CAPITAL}[\p{{Ll}} ])"),
    "a letter before no surname": (None, r"[ -][A-Za-z]\.", rf"(?= (?:{_FIRST_WORDS}),? )"),
    "a word that is an abbreviation too": ("es", r" (?:mar|no)\.", r"(?= [¿¡]?\p{Lu})"),
    "an era or a country": ("es", r"\b[ad]\. ?C\.|\bUU\.", r"(?= (?:Sus?|Una?|Por|Sin|Tras|Pero|Desde) )"),
    "a year that opens a sentence": ("de", r"\p{L}{4}\.", r"(?= \d{4} \p{Ll})"),
}
_GOES_ON: dict[str, _Rule] = {
    "a stray quote or bracket": (None, "", r"[,;]|[^\p{L}\p{N}]*$"),
    "Latin that scholars use in every language": (None, r"e\.g\.|i\.e\.| cf\.| vs\.", ""),
    "a citation": (None, r"et al\.", r"[¿¡]*+\P{Lu}"),
    "an item's number": (None, rf"^\(?{_NUMERAL}\)?\.|^\(?\w\)|(?:(?<!\d): \(?1|; (?:and )?\(?\d{{1,2}})\)?\.", ""),
    "a list inside a sentence": (None, r"[\p{L},:;]", rf"\(?{_NUMERAL}[.)]|[-•*] "),
    "a reference": (None, r"\b(?:Eqs?|Figs?|[Rr]efs?|Sec|Tab|Thm|[Vv]ol|pp?|págs?|núm)\.", r"[\[(]*\d"),
    "hyphenated initials": (None, r"\b\p{Lu}\.", r"-\p{Lu}"),
    "a wide decimal point": (None, r"\d．", r"\d"),
    "who spoke, after a dash": (None, r"[?!…]", r"[—–] ?\p{Ll}"),
    "who spoke, after a quote": (None, r"[」』”]", r"と(?!ころ|ても|にかく)|って|\p{Han}{1,8}[说說道问問答喊][。，]"),
    "an ordinal": ("de", r"\b(?i:de[mnrs]|die|das|[ai]m|vom|zu[mr]|beim|(?:sein|ihr)e[mnrs]?) \d{1,3}\.", ""),
    "Monsieur": ("fr", r"(?<![\w.-])M\.", r"\p{Lu}"),
}
# This one holds only in text that has capitals.
_LOWER_CASE: _Rule = (None, r"\b(?:\w{1,3}[²³]?|subsp|resp|approx|incl|excl|equiv|eqns)\.|\.\.|\d\]", r"\p{Lowercase}")
# Unlike a full stop, the stops of other scripts have no second use. Burmese has a comma among them.
_OTHER_STOP = regex.compile(rf"""[^\P{{Sentence_Break=STerm}}!?၊]{STOP}*+[\p{{Pe}}\p{{Pf}}]*+(?!["']| ?\p{{Ll}})""")


def _sentences(paragraph: str, language: str) -> list[str]:
    found = set(_sentencex_ends(paragraph, language))
    found.update([*_overlooked_ends(paragraph, language, found), len(paragraph)])
    for span in _ENCLOSED.finditer(paragraph):
        found.difference_update(range(span.start() + 1, span.end()))
    goes_on, starts = _goes_on(language, cased=not paragraph[0].islower()), [0]
    for end, next_end in pairwise(sorted(found)):
        before = paragraph[max(starts[-1], end - _CONTEXT) : end].strip(INVISIBLE)
        if not goes_on.search(f"{before}\n{paragraph[end:next_end].strip(INVISIBLE)}"):
            starts.append(end)
    pieces = (paragraph[start:end] for start, end in pairwise([*starts, len(paragraph)]))
    return [sentence for piece in pieces if (sentence := piece.strip(INVISIBLE))]


def _sentencex_ends(text: str, language: str) -> Iterator[int]:
    from sentencex import segment

    end = 0
    for piece in filter(None, map(str.strip, segment(language, text))):
        end = text.index(piece, end) + len(piece)
        yield end


def _overlooked_ends(paragraph: str, language: str, found: set[int]) -> Iterator[int]:
    """Yields the ends that sentencex misses.

    It ends no sentence in what it takes for a list item or a quotation, which may be all the rest. So it is asked about
    each mark again, and shown only the nearest words, without their quotes and brackets.
    """
    for mark in _MARK.finditer(paragraph):
        if mark.end() in found:
            continue
        before = paragraph[max(0, mark.start() - _CONTEXT) : mark.end(1)].split()[-2:]
        after = paragraph[mark.end() : mark.end() + _CONTEXT].split()[:2]
        if _BRACKETED_ITEM.fullmatch(after[0]):
            after = after[1:]
        left, right = (_ENCLOSING.sub("", " ".join(words)).strip() for words in (before, after))
        first = right.lstrip(_OPENERS)[:1]
        if first.isalpha() and not first.islower() and len(left) in _sentencex_ends(f"{left} {right}", language):
            yield mark.end()
    yield from (match.end() for match in _ends(language).finditer(paragraph))
    if not paragraph.isascii():
        yield from (match.end() for match in _OTHER_STOP.finditer(paragraph))


@cache
def _ends(language: str) -> regex.Pattern[str]:
    """Returns a pattern whose matches end where a sentence does."""
    rules = [f"(?<={before})(?:{after})" for only, before, after in _ENDS.values() if only in (None, language)]
    return regex.compile(rf"\.(?:{'|'.join(rules)})")


@cache
def _goes_on(language: str, *, cased: bool) -> regex.Pattern[str]:
    """Returns a pattern that finds a line feed between two pieces of one sentence."""
    chosen = [*_GOES_ON.values(), *([_LOWER_CASE] if cased else [])]
    rules = [f"(?<=(?:{before})\n)(?:{after})" for only, before, after in chosen if only in (None, language)]
    return regex.compile(f"\n(?:{'|'.join(rules)})")

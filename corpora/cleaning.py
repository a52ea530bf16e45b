"""Cuts what is no part of a document's sentences: markup, step numbers, copyright notices and award headings.

All but the markup would give a sentence's position away. Each is cut only where the text shows that it is there.
"""

import html
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import count, islice, takewhile
from string import ascii_lowercase
from typing import Any

import regex

from corpora.text import INVISIBLE, STOP, ends_with_stop, normalise, word_count


def clean_sentences(sentences: Sequence[str]) -> list[str]:
    """Returns one document's sentences without markup and step numbers, each in its place."""
    is_marked = is_marked_up(sentences)
    return without_steps([clean_sentence(sentence, is_marked) for sentence in sentences])[0]


def clean_sentence(text: str, is_marked: bool) -> str:
    return normalise(without_tags(text) if is_marked else text).strip(INVISIBLE)


# HTML and JATS

# Known names only, since texts also hold "<unk>" and "x < y and y > z". A prefix marks JATS, as Crossref gives it.
_INLINE = "a|b|i|u|em|strong|span|font|sub|sup|small|tt|code"
_BLOCK = "p|div|li|ul|ol|h[1-6]|blockquote"
_ATTRIBUTE = r"""\s+[\w:-]+\s*=\s*(?:"[^"<>]*"|'[^'<>]*'|[^\s"'<>]+)"""
_TAG = regex.compile(
    rf"<(?P<closing>/)?(?P<name>(?P<inline>{_INLINE})|(?P<block>{_BLOCK})|(?P<break>br|hr)|img|\w+:[a-z][\w-]*)"
    rf"(?:{_ATTRIBUTE})*\s*/?>",
    regex.IGNORECASE,
)
_TITLE = regex.compile(r"<(\w+:title)>[^<]*</\1>")
_ENTITY = regex.compile(r"&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});")
_AS_A_WORD = regex.compile(r"(?<=\p{L} )<\w+>(?= \p{Ll}| ?[?,.])")
_IN_USE = regex.compile(
    rf"<(?<=[^\s>]<)/(?i:{_INLINE}|{_BLOCK}|\w+:[\w-]+)>"  # a closing tag that touches its text
    rf"|<((?i:{_INLINE}|{_BLOCK}|\w+:[\w-]+))\b[^<>]*>(?! ?\p{{Ll}}{{0,4}} ?<)[^<]+</\1>"  # but not "<b> and </b>"
    rf"|<(?<=[{STOP}>\n] *<)/?(?i:{_BLOCK}|br|hr)\b[^<>]*>(?! \p{{Ll}})"  # a tag between sentences
    rf"|<(?<=^\W*<)(?i:p)>(?! \p{{Ll}})|<(?<=[\p{{Cased}}\d,:;]<)(?i:br)\b|<(?i:br) ?/>\w|<(?i:img) src="
)
_SAMPLE_TEXTS = 1000


def is_marked_up(texts: Iterable[str]) -> bool:
    """Says whether half of a file's texts that have tags use them as markup. The others only name a tag."""
    tagged = list(islice((text for text in texts if "<" in text and _TAG.search(text)), _SAMPLE_TEXTS))
    return bool(tagged) and 2 * sum(bool(_IN_USE.search(text)) for text in tagged) >= len(tagged)


def without_tags(text: str) -> str:
    """Returns marked-up text without its tags. One that breaks the line becomes a line feed."""
    if "<" not in text:
        return text
    text = _TITLE.sub("", text)
    closed = {tag["name"].lower() for tag in _TAG.finditer(text) if tag["closing"]}

    def replacement(tag: regex.Match[str]) -> str:
        if tag["break"]:
            return "\n"
        # A tag that is never closed may be notation, as in "let <a> be", or the subject of its sentence.
        if tag["name"].lower() not in closed and (tag["inline"] or _AS_A_WORD.match(text, tag.start())):
            return tag[0]
        return "\n" if tag["block"] else ""

    return _TAG.sub(replacement, text)


def without_entities(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text) if "&" in text else text


def is_html_tag(name: str) -> bool:
    return bool(re.fullmatch(f"{_INLINE}|{_BLOCK}|jats:.*", name.lower()))


# Markdown

FRONT_MATTER = re.compile(r"\s*(---|\+\+\+) *\n[\w-]+ *[:=].*\n(?:.*\n){0,100}?\1 *(?:\n|\Z)")
_HEADING = re.compile(r"(?:\A\s*|\n\n)(?:#{2,6} \S|# \S.*\n\n|\S.*\n={3,} *\n|\|.*\|\n\| ?:?-{3,})")  # or a table
_TOP_LINE = re.compile(r"\A# \S.*[^.!?\n](?=\n)")  # a heading or a comment, which shows nothing of the rest
_HEADING_REACH = 10_000  # characters; a later heading belongs to one of many documents


def without_markdown(text: str) -> tuple[str, int]:
    """Returns Markdown's paragraphs on their own lines, and how many other blocks it had. Other text stays as it is."""
    front = FRONT_MATTER.match(text)
    if front:
        text = "\n" * front[0].count("\n") + text[front.end() :]
    elif not (any(sign in text for sign in ("# ", "===", "---")) and _HEADING.search(text, 0, _HEADING_REACH)):
        return _TOP_LINE.subn("", text)
    if text.count("```") % 2:  # a fence that is never closed would take all the rest for code
        text = "".join(text.rsplit("```", 1))
    lines, others = [""] * (text.count("\n") + 1), int(bool(front))
    tokens = _markdown().parse(text)
    for place, token in enumerate(tokens):
        # A rule below a paragraph makes a heading of all its lines, which no writer means.
        if token.type == "paragraph_open" or (token.type == "heading_open" and "\n" in tokens[place + 1].content):
            words = "".join(child.content for child in tokens[place + 1].children if child.type != "image")
            for number, line in enumerate(words.split("\n"), token.map[0]):
                lines[number] = line
        elif token.type in ("heading_open", "fence", "table_open"):
            others += 1
    return "\n".join(lines), others


@cache
def _markdown() -> Any:
    """Returns a parser that leaves lists to the rule for steps, and takes no indented paragraph for code."""
    from markdown_it import MarkdownIt

    blocks = ["heading", "lheading", "fence", "hr", "blockquote", "table", "reference"]
    return MarkdownIt("zero").enable([*blocks, "emphasis", "link", "image", "backticks"])


# Step numbers and bullets

_NUMBER = r"(?P<number>\d{1,4}|[一二三四五六七八九十])"
_STEP_WORD = (
    r"(?i:step|paso|passo|pas|[ée]tape|etapa|schritt|stap|steg|krok|adım|langkah|bước|шаг|крок|βήμα|चरण|第|步骤)"
)
_NUMBERED = (  # "2.", "(2)", "Tip 2:", "第二步：", "2 - ", "Step 2", "**Step 2:**", "#2", "b)"
    r"(?:(?P<bold>\*\*)?"
    # After any other word than "Step", a number with a full stop may be an ordinal, as in "Am 2. Mai".
    rf"(?:(?:{_STEP_WORD} ?|[(\[（])?{_NUMBER}步?[.．](?!\d)"
    rf"|(?P<word>\p{{L}}[\p{{L}}\p{{M}}]{{0,11}} ?)?[(\[（]?{_NUMBER}(?:步|단계)?"
    r"(?:\s?:(?!\d)|[、：]| [-–—] |(?P<bracket>[)\]）]))"
    rf"|(?:{_STEP_WORD} |#){_NUMBER}(?=[ *]+\p{{Lu}}))(?(bold)\*\*)"
    r"|\(?(?P<number>[a-z]|[ivx]{2,4})(?:(?P<bracket>\))|\.(?= \p{Lu}))|(?P<number>[①-⑳]))"
)
_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii", "xiii", "xiv", "xv")
_BULLET = "[•‣◦▪●・\uf0b7]"  # the last is Word's
_STEP = regex.compile(rf"(?:{_NUMBERED}|{_BULLET}|[-*+] ) *(?=\S)")
_STEP_IN_TEXT = regex.compile(
    rf"(?:(?P<line>^[^\S\n]*+)(?:{_NUMBERED}|{_BULLET}|[-*+] |(?:\p{{L}}{{1,12}} )?{_NUMBER}\.? *\n)"
    rf"|(?<=[.!?] |[。！？]){_NUMBERED}| {_BULLET})[^\S\n]*(?=\S)",
    regex.MULTILINE,
)
_LINE_NUMBER = regex.compile(r"(?P<number>\d{1,5})\s+(?=\S)")
_INSIDE_A_SENTENCE = regex.compile(rf"(?r)(?:(?<!{STOP})[,;]| and| or)\s*")


def without_steps(sentences: list[str]) -> tuple[list[str], int]:
    """Returns a list's sentences without their numbers or bullets, and how many had one.

    A document is a list if it opens with a step, or if most of it is steps. Other numbers are a part of its prose, and
    so are those in brackets below an introduction, as in an abstract.
    """
    filled = [sentence for sentence in sentences if sentence]
    if len(filled) < 2:
        return sentences, 0
    steps = _counted([step for sentence in filled if (step := _STEP.match(sentence))]) or _line_numbers(filled)
    if not steps:
        return sentences, 0
    if steps[0].string != filled[0] and (2 * len(steps) <= len(filled) or steps[0]["bracket"]):
        return sentences, 0
    cut = {step.string: step.string[step.end() :] for step in steps}
    return [cut.get(sentence, sentence) for sentence in sentences], len(steps)


def _line_numbers(sentences: list[str]) -> list[regex.Match[str]]:
    """Returns bare numbers if every sentence has its own. Otherwise they may be amounts, as in "2 eggs"."""
    numbers = list(takewhile(bool, map(_LINE_NUMBER.match, sentences)))
    if len({number["number"] for number in _counted(numbers)}) < len(sentences):
        return []
    return numbers if len(numbers) > 2 or not any(one.string[one.end()].islower() for one in numbers) else []


def split_steps(text: str) -> list[str]:
    """Returns the parts of running text before and after each step's number or bullet, or the whole text."""
    if "\n" not in text and not _STEP.match(text.lstrip()):
        return [text]
    marks = list(_STEP_IN_TEXT.finditer(text))
    if marks and text[: marks[0].start()].strip():  # only a text that opens with a step has others inside its lines
        marks = [mark for mark in marks if mark["line"] is not None]
    if not (steps := _counted(marks)):
        return [text]
    starts, ends = [0, *(step.end() for step in steps)], [*(step.start() for step in steps), len(text)]
    parts = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    above = parts[0].removesuffix("\n").rpartition("\n")[2].strip()
    is_wrapped = word_count(above) > 5 and not ends_with_stop(above) and not above.endswith((":", "："))
    if is_wrapped or any(map(_INSIDE_A_SENTENCE.match, parts[:-1])):
        return [text]
    return [part.rstrip().removesuffix(",") for part in parts]


def _counted(marks: list[regex.Match[str]]) -> list[regex.Match[str]]:
    """Returns the bullets, and the numbers that count from 1 in any order, if there are at least two."""
    worded = [(mark["word"], mark["number"]) for mark in marks if mark.groupdict().get("word")]
    if len(marks) < 2 or len(set(worded)) < len(worded):  # "Speaker 1:" comes again, as a step doesn't
        return []
    letters = _ROMAN if any(mark["number"] == "ii" for mark in marks) else list(ascii_lowercase)
    numbers = [_value(mark["number"] or "0", letters) for mark in marks]
    present = set(numbers)
    missing = next(number for number in count(1) if number not in present)
    steps = [mark for mark, number in zip(marks, numbers, strict=True) if number < missing]
    return steps if len(steps) > 1 else []


def _value(number: str, letters: Sequence[str]) -> float:
    if number.islower():
        return letters.index(number) + 1 if number in letters else math.inf
    return int(number if number.isdecimal() else unicodedata.numeric(number))


# Publishers' notices in abstracts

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
_SIGNS = ("©", "ⓒ", "(c)", "copyright", "(psyc", "published", "reserv")  # of which each notice has one
_NOTICE_SENTENCES = 8  # the most, as the full stops of "B.V." and "Ltd." divide it


def with_notice_blanked(sentences: list[str]) -> list[str]:
    """Returns the sentences with a notice's made empty, so that the others keep their places.

    A document that is all notice stays.
    """
    lowered = " ".join(sentences).lower()
    if not any(sign in lowered for sign in _SIGNS):
        return sentences
    filled = [sentence for sentence in sentences if sentence]
    rest = _without_head(filled)
    if not (kept := _without_tail(rest)):
        return sentences
    blanked = iter([""] * (len(filled) - len(rest)) + kept + [""] * (len(rest) - len(kept)))
    return [next(blanked) if sentence else "" for sentence in sentences]


def _without_head(sentences: list[str]) -> list[str]:
    count = 0
    for sentence in sentences[:_NOTICE_SENTENCES]:
        if _has_plain_words(_LEGAL.sub("", sentence)) or not _NOTICE.match(sentence):
            break
        count += 1
    return sentences[count:]


def _without_tail(sentences: list[str]) -> list[str]:
    kept = sentences
    for place in reversed(range(len(sentences))[-_NOTICE_SENTENCES:]):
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
    """Says whether it is no mere mention, such as "MATLAB © 2019", after which a sentence goes on in plain words."""
    before, rest = match.string[: match.start()], match.string[match.start() :]
    if _CERTAIN.match(rest) and before[-1:] in ("", ".", "!", "?"):
        return True
    return not _has_plain_words(rest) or any(word.casefold() != "copyright" for word in _LEGAL.findall(rest))


def _has_plain_words(text: str) -> bool:
    """Says whether the text has words that are no part of a name, in any script."""
    return any(not word[0].isupper() for word in _WORD.findall(text))


# The award number, names and title that open many NSF abstracts

MARGIN = " \t\n*/=_-"
_AWARD = re.compile(r"(?<!\d)(?:\d{7,9}|\d\d-\d{5}|DMS\W{0,3}\d{5,6})(?!\d)")
_CAPTION = re.compile(r"\b(?:ABSTRACT\b[:.]?|^abstract\b|Abstract(?:\s*[:.]|(?=\s*\n|\s\s|\s[A-Z])))")
_GAP = re.compile(r"\s*\n\s*|\s{2,}")
_FIELD = re.compile(
    r"(?:P\.?I\.?s?|Principal Investigators?|Institutions?|Title|Proposal( \w+)?|Award( \w+)?)\s*:", re.I
)
_OPENER = re.compile(r"\b(?:The|This|These|An?|In|We|Our|It|Many|One|Professors?|Prof\.|Dr\.) (?=\S+ (?:\S+ )?[a-z])")
_SMALL_WORDS = frozenset(("and", "of", "for", "in", "on", "the", "to", "with", "at", "de", "van", "by", "a", "et"))
_REACH = 600  # characters in which a heading ends


def without_award_heading(abstract: str) -> str:
    """Returns the abstract without its heading or closing row of stars. Headings vary, so this is a heuristic."""
    text = abstract.strip(MARGIN)
    number, caption = _AWARD.search(text, 0, _REACH // 2), _CAPTION.search(text, 0, _REACH)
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
    if number := _AWARD.search(rest, 0, 60):  # the heading shares its line with the text
        opener = _OPENER.search(rest, number.end(), _REACH // 3)
        if not _is_prose(rest[: number.start()]):
            plain = opener and not _is_prose(rest[number.end() : opener.start()])
            rest = rest[opener.start() if opener and plain else number.end() :]
    return rest.strip() or text


def _is_prose(text: str) -> bool:
    return sum(word.isalpha() and word.islower() and word not in _SMALL_WORDS for word in text.split()) >= 2

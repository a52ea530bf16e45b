"""Text with no columns: a paragraph a document, a line a document, or a sentence a line."""

import re
from collections import Counter
from itertools import pairwise

from corpora.errors import InputError
from corpora.forms.delimited import count_titles
from corpora.options import Layout, Options, option
from corpora.running_text import guess_language, split_sentences, without_tags
from corpora.table import Row, Table

_Block = list[tuple[int, str]]  # lines with their numbers, between blank lines
_CLOSED = re.compile(r"""[.!?…:。]["'”’»)\]\s]*$""")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 500, 2000


def parse(path: str, text: str, options: Options, *, one_document: bool = False) -> Table:
    """`one_document` holds unless the options name a layout."""
    blocks = _blocks(text)
    heads = [Row(number, (line,)) for block in blocks[:20] for number, line in block[:20]]
    titles = 0 if options.layout else _count_titles(heads, blocks)
    skipped = +Counter({"title": titles})
    if titles:
        blocks = [kept for block in blocks if (kept := [line for line in block if line[0] >= heads[titles].line])]
    layout = options.layout or guess_layout(blocks, options.language)
    if layout is None:
        raise InputError(
            f"{path}: some lines hold one sentence and others several, so a line may be a sentence or a document. "
            f"Say which with {option('layout')}: sentences or lines."
        )
    if one_document and not options.layout:
        if layout != "sentences":
            return Table(path, "text", ("text",), [Row(1, ("\n\n".join(map(_joined, blocks)),))], skipped)
        blocks = [[line for block in blocks for line in block]]
    elif layout == "lines":
        blocks = [[line] for block in blocks for line in block]
    if layout == "sentences":
        return Table(path, "text", None, [Row(b[0][0], tuple(line for _, line in b)) for b in blocks], skipped)
    return Table(path, "text", ("text",), [Row(block[0][0], (_joined(block),)) for block in blocks], skipped)


def is_wrapped(text: str) -> bool:
    return _is_wrapped(_sample(_blocks(text)), "en")


def guess_layout(blocks: list[_Block], language: str | None) -> Layout | None:
    sample = _sample(blocks)
    language = language or guess_language(line for block in sample for line in block)
    if all(len(block) == 1 for block in blocks) or _is_wrapped(sample, language):
        return "paragraphs"
    lines = [line for block in sample for line in block]
    several = sum(len(split_sentences(line, language)) > 1 for line in lines) / len(lines)
    if several > 0.5:
        return "lines" if len(blocks) == 1 else "paragraphs"
    return "sentences" if several <= 0.25 else None


def _blocks(text: str) -> list[_Block]:
    blocks: list[_Block] = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            if not blocks or blocks[-1][-1][0] < number - 1:
                blocks.append([])
            blocks[-1].append((number, line))
    return blocks


def _count_titles(heads: list[Row], blocks: list[_Block]) -> int:
    """Where no line ends in punctuation, the first ones are no title for lacking it."""
    titles = count_titles([Row(row.line, (without_tags(str(row.cells[0])),)) for row in heads])
    marked = titles and str(heads[titles - 1].cells[0]).startswith("# ")
    if marked or not titles:
        return titles
    short = titles <= 3 and all(len(str(row.cells[0]).split()) <= 12 for row in heads[:titles])
    return titles if short and all(_CLOSED.search(block[-1][1]) for block in blocks[titles:][:5] or blocks[-1:]) else 0


def _sample(blocks: list[_Block]) -> list[list[str]]:
    sample, left = [], _SAMPLE_LINES
    for block in blocks:
        sample.append([without_tags(line[:_SAMPLE_CHARACTERS]).strip() for _, line in block[:left]])
        if (left := left - len(block)) <= 0:
            break
    return sample


def _is_wrapped(sample: list[list[str]], language: str) -> bool:
    """Whether lines often end in the middle of a sentence."""
    lower_case = all(block[0][:1].islower() for block in sample)
    breaks = [pair for block in sample for pair in pairwise(block)]
    inside = sum(
        not _CLOSED.search(line)
        and ((following[:1].islower() and not lower_case) or len(split_sentences(line, language)) > 1)
        for line, following in breaks
    )
    return inside > 0.2 * len(breaks)


def _joined(block: _Block) -> str:
    return "\n".join(line for _, line in block)

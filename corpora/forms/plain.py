"""Text with no columns: a paragraph a document, a line a document, or a sentence a line."""

import re
from collections import Counter
from itertools import pairwise

from corpora.columns import SENTENCES, counts_up
from corpora.errors import InputError
from corpora.options import Layout, option
from corpora.running_text import guess_language, split_sentences, without_tags
from corpora.table import Row, Table, filled_lines

_Block = list[tuple[int, str]]  # lines with their numbers, between blank lines
_CLOSED = re.compile(r"""[.!?…:。]["'”’»)\]\s]*$""")
_LINE_NUMBER = re.compile(r"^\s*[(\[]?(\d{1,5})[.):\]]?\s+")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 500, 2000


def parse(path: str, text: str, layout: Layout | None, language: str | None, *, one_document: bool) -> Table:
    """With no `layout`, it is guessed, a title is left out, and `one_document` holds."""
    blocks, skipped = _blocks(text), Counter[str]()
    if layout is None:
        _refuse_numbers(path, blocks)
        skipped["title"] = _drop_titles(blocks)
        layout = _guess_layout(blocks, language)
        if one_document and layout != "sentences":
            return Table(path, "text", ("text",), [Row(1, ("\n\n".join(map(_joined, blocks)),))], +skipped)
        if one_document:
            blocks = [[line for block in blocks for line in block]]
    if layout is None:
        raise InputError(
            f"{path}: its lines could be sentences, documents, or parts of a paragraph that is a document. "
            f"Say which with {option('layout')}: sentences, lines or paragraphs."
        )
    if layout == "lines":
        blocks = [[line] for block in blocks for line in block]
    if layout == "sentences":
        if all(map(_is_numbered, blocks)) and any(len(block) > 1 for block in blocks):
            blocks = [[(number, _LINE_NUMBER.sub("", line)) for number, line in block] for block in blocks]
            skipped["sentence label"] = sum(map(len, blocks))
        rows = [Row(block[0][0], tuple(line for _, line in block)) for block in blocks]
        return Table(path, "text", None, rows, +skipped)
    return Table(path, "text", ("text",), [Row(block[0][0], (_joined(block),)) for block in blocks], +skipped)


def is_wrapped(text: str) -> bool:
    return _is_wrapped(_sample(_blocks(text)), "en")


def _guess_layout(blocks: list[_Block], language: str | None) -> Layout | None:
    sample = _sample(blocks)
    language = language or guess_language(line for block in sample for line in block)
    if all(len(block) == 1 for block in blocks) or _is_wrapped(sample, language):
        return "paragraphs"
    lines = [line for block in sample for line in block]
    several = sum(len(split_sentences(line, language)) > 1 for line in lines) / len(lines)
    if several > 0.5:
        return "lines" if len(blocks) == 1 else None
    return "sentences" if several <= 0.25 else None


def _blocks(text: str) -> list[_Block]:
    blocks: list[_Block] = []
    for number, line in filled_lines(text).items():
        if not blocks or blocks[-1][-1][0] < number - 1:
            blocks.append([])
        blocks[-1].append((number, line))
    return blocks


def _refuse_numbers(path: str, blocks: list[_Block]) -> None:
    lines = [line for block in _sample(blocks) for line in block if line]
    if 2 * sum(any(map(str.isalpha, line)) for line in lines) < len(lines):
        raise InputError(f"{path}: most of its lines have no words, so it holds no text.")


def _is_numbered(block: _Block) -> bool:
    """Whether the lines count up, which would give their order away."""
    return counts_up([int(match[1]) if (match := _LINE_NUMBER.match(line)) else None for _, line in block])


def _drop_titles(blocks: list[_Block]) -> int:
    """Lines at the top that start with "# ", a caption such as "Abstract", or one short unpunctuated paragraph."""
    count = 0
    while len(blocks) > 1 or len(blocks[0]) > 1:
        line = without_tags(blocks[0][0][1]).strip()
        alone = not count and len(blocks[0]) == 1 and len(line.split()) <= 12 and not _CLOSED.search(line)
        # Where no line ends in punctuation, the first is no title for lacking it.
        alone = alone and all(_CLOSED.search(without_tags(block[-1][1])) for block in blocks[1:6])
        if not (alone or line.startswith("# ") or line.casefold() in SENTENCES):
            break
        del blocks[0][0]
        if not blocks[0]:
            del blocks[0]
        count += 1
    return count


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

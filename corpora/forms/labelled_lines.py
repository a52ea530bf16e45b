"""A sentence a line after its label or number and a tab, as in PubMed RCT. "###ID" or a blank line opens a document."""

import re
from collections import Counter

from corpora.columns import counts_up, is_usual
from corpora.running_text import split_sentences
from corpora.table import Row, Table, error_at

_HEADING = re.compile(r"### ?([^\s#]\S*)")
_LABELLED = re.compile(r"([^\W\d][\w /&-]{0,30}?|\d{1,4}) *\t([^\t]+)")
_SAMPLE_CHARACTERS = 100_000
_TITLE_LINES = 5


def parse(path: str, text: str) -> Table | None:
    if not _is_this_form([line.strip() for line in text[:_SAMPLE_CHARACTERS].strip().split("\n")]):
        return None
    lines = [line.strip() for line in text.split("\n")]
    has_headings = any(map(_HEADING.fullmatch, lines))
    rows: list[Row] = []
    sentences: list[str] = []
    skipped = Counter[str]()
    for number, line in enumerate(lines, 1):
        heading, labelled = _HEADING.fullmatch(line), _LABELLED.fullmatch(line)
        if heading or (labelled and not has_headings and (not rows or not lines[number - 2])):
            sentences = []
            rows.append(Row(number, (heading[1] if heading else None, sentences)))
        if labelled and rows:
            sentences.append(labelled[2])
            skipped["sentence label"] += 1
        elif line and not heading:
            if rows or labelled:
                raise error_at(path, number, "expected a label, a tab and a sentence, below its document's ### line.")
            skipped["title"] += 1
    return Table(path, "labelled lines", ("id", "sentences"), rows, skipped)


def _is_this_form(lines: list[str]) -> bool:
    labelled = [match for line in lines if (match := _LABELLED.fullmatch(line))]
    labels = [match[1] for match in labelled]
    headings = sum(bool(_HEADING.fullmatch(line)) for line in lines)
    others = sum(map(bool, lines)) - len(labels) - headings
    if not labels or others > min(_TITLE_LINES, len(labels)):
        return False
    has_header = all(map(is_usual, labelled[0].groups()))
    if has_header or 2 * sum(len(split_sentences(match[2], "en")) > 1 for match in labelled) > len(labelled):
        return False
    if headings:
        return True
    # Without headings, only blank lines and labels that recur tell this from a table of ids and texts, or of pairs.
    blocks = [block.split("\n") for block in re.split(r"\n{2,}", "\n".join(lines)) if "\t" in block]
    if len(blocks) < 2 or len(labels) < 2 * len(blocks):
        return False
    if all(label.isdecimal() for label in labels):
        matches = (filter(None, map(_LABELLED.fullmatch, block)) for block in blocks)
        return all(counts_up([int(match[1]) for match in block]) for block in matches)
    return all(label.isupper() and not label[-1].isdigit() for label in labels) and len(set(labels)) < len(labels)

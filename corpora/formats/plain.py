"""Text with no columns: plain text in three layouts, <eos> lines, labelled lines, CoNLL-U and lists of ids."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import regex

from corpora.cleaning import without_markdown, without_steps, without_tags
from corpora.columns import SENTENCES, counts_up, is_usual
from corpora.errors import InputError
from corpora.formats.delimited import QUOTED, count_titles
from corpora.options import Layout, option
from corpora.sources import File, decode
from corpora.table import Row, Table, error_at, filled_lines
from corpora.text import EOS, detect_language, ends_with_stop, has_several_sentences, word_count

_Block = list[tuple[int, str]]  # lines with their numbers, between blank lines
_SAMPLE_LINES, _LINE_CHARACTERS, _SAMPLE_CHARACTERS = 500, 2000, 100_000


def parse(path: str, text: str, layout: Layout | None, language: str | None, *, one_document: bool) -> Table:
    """Returns the documents of plain text. With no `layout`, it is guessed, titles go, and `one_document` holds."""
    text, others = without_markdown(text)
    blocks, skipped = _blocks(text), Counter({"heading or code": others})
    if layout is None and blocks:
        _refuse_numbers(path, blocks)
        skipped["title"] = _drop_titles(blocks)
        sample = _sample(blocks)
        language = language or detect_language(line for block in sample for line in block)
        layout = _guess_layout(blocks, sample, language)
        if one_document and layout == "sentences":
            blocks = [[line for block in blocks for line in block]]
        elif one_document:
            rows = [Row(1, ("\n\n".join(map(_joined, blocks)),))]
            return Table(path, "text", ("text",), rows, +skipped, language=language)
        elif layout is None:
            raise InputError(
                f"{path}: its lines could be sentences, documents, or parts of a paragraph that is a document. "
                f"Say which with {option('layout')}: sentences, lines or paragraphs."
            )
    if layout == "sentences":
        rows = [Row(block[0][0], tuple(line for _, line in block)) for block in blocks]
        return Table(path, "text", None, rows, +skipped)
    if layout == "lines":
        blocks = [[line] for block in blocks for line in block]
    texts = [_joined(block).strip() for block in blocks]
    cut, numbered = without_steps(texts)
    if numbered == len(texts) and (layout == "lines" or not any("\n" in text for text in texts)):
        texts, skipped["sentence label"] = cut, numbered  # the records themselves are the items of a list
    rows = [Row(block[0][0], (text,)) for block, text in zip(blocks, texts, strict=True)]
    return Table(path, "text", ("text",), rows, +skipped, language=language)


def is_wrapped(text: str) -> bool:
    return _is_wrapped(_sample(_blocks(text)), "en")


def _guess_layout(blocks: list[_Block], sample: list[list[str]], language: str) -> Layout | None:
    if all(len(block) == 1 for block in blocks) or _is_wrapped(sample, language):
        return "paragraphs"
    lines = [line for block in sample for line in block]
    several = sum(has_several_sentences(line, language) for line in lines) / len(lines)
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


def _is_closed(line: str) -> bool:
    return ends_with_stop(line) or line.rstrip().endswith((":", "："))


def _drop_titles(blocks: list[_Block]) -> int:
    """Drops and counts the top lines that start with "# ", say "Abstract" or are a short paragraph with no stop."""
    count = 0
    while len(blocks) > 1 or len(blocks[0]) > 1:
        line = without_tags(blocks[0][0][1]).strip()
        alone = not count and len(blocks[0]) == 1 and word_count(line) <= 12 and not _is_closed(line)
        alone = alone and not has_several_sentences(line)
        # Where no line ends in punctuation, the first is no title for lacking it.
        alone = alone and all(_is_closed(without_tags(block[-1][1])) for block in blocks[1:6])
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
        lines = [without_tags(line[:_LINE_CHARACTERS]).strip() for _, line in block[:left]]
        sample.append(without_steps(lines)[0])
        if (left := left - len(block)) <= 0:
            break
    return sample


def _is_wrapped(sample: list[list[str]], language: str) -> bool:
    """Says whether lines often end in the middle of a sentence."""
    lower_case = all(block[0][:1].islower() for block in sample)
    inside = 0
    for block in sample:
        full = 0.7 * max(map(len, block))
        for line, following in pairwise(block):
            first = following[:1]
            if _is_closed(line) or (first.isupper() and len(sample) == 1):  # which may be a document without its stop
                continue
            if first.islower() and not lower_case:
                inside += 1
            elif len(line) > full:  # all that text without capitals can show
                is_caseless = first.isalpha() and first.lower() == first.upper()
                inside += (is_caseless and _is_closed(block[-1])) or has_several_sentences(line, language)
    return inside > 0.2 * sum(len(block) - 1 for block in sample)


def _joined(block: _Block) -> str:
    return "\n".join(line for _, line in block)


# A document a line, its sentences joined by <eos>

# SIND was saved as two CSV cells, all sentences but the last and then the last, and lost the tab between them.
_TWO_CELLS = re.compile(r'("(?:[^"]|"")*<eos>\s*")\s*((?!.*<eos>).*)')


def parse_eos_lines(path: str, text: str) -> Table | None:
    if not EOS.search(text):
        return None
    filled = {number: line.strip() for number, line in filled_lines(text).items()}
    # One-sentence documents have no mark, but a rare mark is just a word in a file of another format.
    if 4 * sum(bool(EOS.search(line)) for line in filled.values()) < len(filled):
        return None
    tabbed = [number for number, line in filled.items() if "\t" in line and _has_cells(line)]
    if len(tabbed) == len(filled):
        raise error_at(path, tabbed[0], "every line has both tabs and <eos> marks. Keep only the <eos> sentences.")

    unquoted = {number: plain for number, line in filled.items() if (plain := _unquote(line)) is not None}
    # Quotes that no CSV writer would produce show that the file's quotes are its own, unless some are doubled.
    if len(unquoted) == len(filled) or any('""' in filled[number] for number in unquoted):
        filled |= unquoted
    rows = [Row(number, tuple(EOS.split(line))) for number, line in filled.items()]
    titles = count_titles(rows)
    skipped = +Counter({"title": titles, "blank row": max(filled) - len(filled)})
    return Table(path, "eos", None, rows[titles:], skipped)


def _has_cells(line: str) -> bool:
    return any("\t" in part.strip() for part in EOS.split(line))


def _unquote(line: str) -> str | None:
    """Returns the line without CSV quoting, or None if its quotes are not CSV's."""
    if '"' not in line:
        return line
    readings = [(" <eos> ", EOS.split(line)), ("", [line])]
    if match := _TWO_CELLS.fullmatch(line):
        readings.append(("", list(match.groups())))
    plain = []
    for joint, cells in readings:
        cells = [cell.strip() for cell in cells]
        if all('"' not in cell or QUOTED.fullmatch(cell) for cell in cells):
            plain.append(joint.join(cell[1:-1].replace('""', '"') if '"' in cell else cell for cell in cells))
    # Two quotes before the last sentence are one doubled quote, or the seam of two cells: its quotes must pair up.
    return min(plain, key=lambda text: EOS.split(text)[-1].count('"') % 2, default=None)


# A sentence a line after its label or number and a tab, as in PubMed RCT. "###ID" or a blank line opens a document.

_HEADING = re.compile(r"### ?([^\s#]\S*)")
_LABELLED = regex.compile(r"([^\W\d][\w /&-]{0,30}?|\d{1,4}) *\t([^\t]+)")
_TITLE_LINES = 5


def parse_labelled_lines(path: str, text: str) -> Table | None:
    if not _are_labelled([line.strip() for line in text[:_SAMPLE_CHARACTERS].strip().split("\n")]):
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


def _are_labelled(lines: list[str]) -> bool:
    labelled = [match for line in lines if (match := _LABELLED.fullmatch(line))]
    labels = [match[1] for match in labelled]
    headings = sum(bool(_HEADING.fullmatch(line)) for line in lines)
    others = sum(map(bool, lines)) - len(labels) - headings
    if not labels or others > min(_TITLE_LINES, len(labels)):
        return False
    has_header = all(map(is_usual, labelled[0].groups()))
    if has_header or 2 * sum(has_several_sentences(match[2]) for match in labelled) > len(labelled):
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
    return all(map(_is_role, labels)) and len(set(labels)) < len(labels)


def _is_role(label: str) -> bool:
    """Says whether a label is like METHODS: in capitals, or one word of a script that has none."""
    return (label.isupper() or (label.lower() == label.upper() and word_count(label) == 1)) and not label[-1].isdigit()


# CoNLL-U, with a word a line and a blank line after each sentence

_CONLLU = re.compile(
    r"^# *sent_id *=|^1(?:\t[^\t\n]+){2}\t(?:[A-Z]+|_)(?:\t[^\t\n]+){2}\t[\d_]+(?:\t.+){3}", re.MULTILINE
)
_NEW_DOCUMENT = re.compile(r"# *newdoc(?:[ _]id *=(.*))? *$", re.MULTILINE)
_SENTENCE_TEXT = re.compile(r"^# *text *=(.*)", re.MULTILINE)


def parse_conllu(path: str, text: str) -> Table | None:
    if not _CONLLU.search(text, 0, _LINE_CHARACTERS):
        return None
    rows: list[Row] = []
    sentences: list[str] = []
    for block in _blocks(text):
        comments = "\n".join(line for _, line in block if line.startswith("#"))
        if (opening := _NEW_DOCUMENT.search(comments)) or not rows:
            sentences = []
            rows.append(Row(block[0][0], (opening and opening[1], sentences)))
        if words := [(number, line) for number, line in block if not line.startswith("#")]:
            given, spelt = _SENTENCE_TEXT.search(comments), _spelt_out(path, words)
            sentences.append(given[1] if given else spelt)
    notes = () if _NEW_DOCUMENT.search(text) else ("has no '# newdoc' line, so all its sentences are one document.",)
    return Table(path, "conllu", ("id", "sentences"), rows, Counter(), notes)


def _spelt_out(path: str, words: _Block) -> str:
    """Returns a sentence from its tokens. A range such as 3-4 stands for its words, and an id such as 5.1 for none."""
    pieces, covered = [], 0
    for number, line in words:
        fields = line.rstrip().split("\t")
        if len(fields) != 10 or not re.fullmatch(r"\d+([-.]\d+)?", fields[0]):
            raise error_at(path, number, "a word of CoNLL-U needs its number and nine more fields, between tabs.")
        if int(re.split("[-.]", fields[0])[0]) > covered + 1:
            raise error_at(
                path, number, f"word {covered + 1} of this CoNLL-U sentence is missing, or set off by a gap."
            )
        if "." not in fields[0] and (last := int(fields[0].rpartition("-")[2])) > covered:
            pieces.append(fields[1] if "SpaceAfter=No" in fields[9] else f"{fields[1]} ")
            covered = last
    return "".join(pieces)


# The folders of Logeswaran et al.: split/NAME lists ids, and txt_tokenized/ has a file for each, a sentence a line


def parse_id_list(file: File, text: str, encoding: str | None) -> Table | None:
    if file.path is None or (parent := file.path.absolute().parent).name != "split":
        return None
    if not (folder := parent.parent / "txt_tokenized").is_dir():
        return None
    rows = []
    notes: list[str] = []
    for number, line in filled_lines(text).items():
        identifier = line.strip()
        names = (f"a{identifier}.txt", identifier, f"{identifier}.txt")  # the first is NIPS's
        path = next((folder / name for name in names if (folder / name).is_file()), None)
        if path is None or Path(identifier).name != identifier:
            raise error_at(file.name, number, f"{folder} has no file for the id {identifier!r}.")
        content, file_notes = decode(str(path), File(str(path), path).read(), encoding)
        notes += [f"{path.name}: {note}" for note in file_notes]
        rows.append(Row(number, (identifier, list(filled_lines(content).values()))))
    return Table(file.name, "id list", ("id", "sentences"), rows, Counter(), tuple(notes))

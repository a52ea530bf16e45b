"""The tagged exports of reference managers and literature databases. A record's abstract is a document."""

import logging
import re
from collections import Counter
from functools import cache
from typing import Any

from corpora.errors import InputError
from corpora.options import option
from corpora.table import MAX_CHARACTERS, TOO_DEEP, Row, Table, error_at

_SAMPLE_CHARACTERS = 100_000
_PREAMBLE_LINES = 10
_OPENINGS = {
    "ris": re.compile(r"^ *TY +[-–—] +\w+ *$", re.MULTILINE),
    "medline": re.compile(r"^ *PMID[-–—] +\d+ *$", re.MULTILINE),
    "web of science": re.compile(r"^ *PT [A-Z] *$", re.MULTILINE),
    "bibtex": re.compile(
        r"^[ \t]*@(?:\w+\s*(?:\{\s*[^\s,]*\s*,|\(\s*[^\s,]*\s*,\s*\w+\s*=)|(?i:string|comment|preamble)\s*\{)",
        re.MULTILINE,
    ),
}
_UNREAD = {
    "EndNote": re.compile(r"^%0 \w.*\n\s*%\w ", re.MULTILINE),
    "RefWorks": re.compile(r"^RT [A-Z][A-Za-z,/ ]{2,30}\n\s*(?!RT)[A-Z][A-Z\d] ", re.MULTILINE),
    "Ovid": re.compile(r"^<\d+>\s*\n(?:[A-Z]{2} +- |Accession Number|Unique Identifier)", re.MULTILINE),
    "Scopus": re.compile(r"\A\s*Scopus\s+EXPORT DATE"),
    "Embase": re.compile(r"^RECORD 1\s+TITLE", re.MULTILINE),
    "the Cochrane Library": re.compile(r"^Record #1 of \d+", re.MULTILINE),
    "PubMed": re.compile(r"^PMID: \d+(?: \[.*\])? *$", re.MULTILINE),
}
# A tag with a digit needs its dash, as "T1" and "A1" also start sentences and serve as ids.
_FIELD = re.compile(
    r"^(%\w(?= )|[A-Z]{2,4}(?=[ \t])|[A-Z][A-Z\d]{1,3}(?= *-\s)|[A-Z][\w /()-]{1,30}?(?= *:\s))", re.MULTILINE
)
_QUOTED_CELL = re.compile(r'(?<![^,;\t\n])"(?:[^"]++|"")*+(?:"|\Z)')
_TITLE_FIELDS = {"ti", "t1", "%t", "title"}
_OTHER_FIELDS = {"ab", "n2", "%x", "abstract", "au", "a1", "%a", "author", "authors"}
_TAGS = {"TY": "start", "PT": "start", "AB": "abstract", "N2": "summary", "ID": "id", "UT": "id", "PMID": "id"}
_MEDLINE_TAG = re.compile(r" ?([A-Z][A-Z\d]{1,3}) {0,3}[-–—](?: +|$)(.*)")
# RIS does not indent a wrapped line, which may start with "CO2 - " or "UV- ".
_RIS_TAG = re.compile(r" ?([A-Z][A-Z\d](?= )|[A-Z][A-Z\d]{2,3}(?=  )|ER|DOI|PMID|PMC) {0,3}[-–—](?: +|$)(.*)")


def parse(path: str, text: str) -> Table | None:
    text = text.replace("\xa0", " ")  # as in an export that was copied from a web page
    kind = next((kind for kind, opening in _OPENINGS.items() if _opens(opening, text)), None)
    if kind is None:
        return None
    rows = _bibtex_records(path, text) if kind == "bibtex" else _records(path, text, kind)
    if not any(row.cells[1] for row in rows):
        raise InputError(f"{path}: no record of this export ({kind}) has an abstract. Export it again with them.")
    return Table(path, kind, ("id", "abstract"), rows, Counter())


def refuse_other_exports(path: str, text: str) -> None:
    """Refuses the tagged exports that are not read, whose tags would otherwise pass for sentences."""
    sample = _QUOTED_CELL.sub("", text[:_SAMPLE_CHARACTERS])
    maker = next((maker for maker, sign in _UNREAD.items() if sign.search(sample)), None)
    fields = {field.casefold() for field in _FIELD.findall(sample)}
    starts_tagged = any(map(_FIELD.match, sample.lstrip().split("\n")[:_PREAMBLE_LINES]))
    if maker or (starts_tagged and len(fields) > 2 and fields & _TITLE_FIELDS and fields & _OTHER_FIELDS):
        raise InputError(
            f"{path}: is a text export of {maker or 'a reference manager or literature database'}, which sentlab does "
            "not read. Export it as RIS, BibTeX, MEDLINE (PubMed format) or CSV. "
            f"If it is plain text after all, say so with {option('layout')}."
        )


def _opens(opening: re.Pattern[str], text: str) -> bool:
    """Says whether a record starts near the top, and not inside a table's quoted cell."""
    first = opening.search(text, 0, _SAMPLE_CHARACTERS)
    if first is None:
        return False
    above = [line for line in text[: first.start()].split("\n") if line.strip() and not line.startswith("%")]
    return len(above) <= _PREAMBLE_LINES and "".join(above).count('"') % 2 == 0


def _records(path: str, text: str, kind: str) -> list[Row]:
    """Returns each record's id and abstract. Each is parsed alone, as rispy drops or merges one that has no end."""
    import rispy

    class SpacedParser(rispy.RisParser):
        """MEDLINE is RIS with longer tags, and writers of RIS differ in the spaces around the dash."""

        START_TAG = "PMID" if kind == "medline" else "TY"

        def parse_line(self, line: str) -> tuple[str, str] | tuple[None, str]:
            tagged = (_MEDLINE_TAG if kind == "medline" else _RIS_TAG).match(line)
            return (tagged[1], tagged[2].strip()) if tagged else (None, line.strip())

    parser_type = rispy.WokParser if kind == "web of science" else SpacedParser
    parser = parser_type(mapping=_TAGS, list_tags=["AB", "N2"], skip_unknown_tags=True)
    starts = [opening.start() for opening in _OPENINGS[kind].finditer(text)]
    rows, line = [], text.count("\n", 0, starts[0]) + 1
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        lines = text[start:end].lstrip(" ").split("\n")
        records = parser.parse("\n".join([*lines, "ER  -"] if kind == "medline" else lines))
        if len(records) != 1:
            raise error_at(path, line, "this record has no closing ER line, so the export is damaged or cut short.")
        abstract = records[0].get("abstract") or records[0].get("summary") or []
        rows.append(Row(line, (records[0].get("id"), "\n".join(filter(None, abstract)))))
        line += len(lines) - 1
    return rows


# BibTeX

_MARKUP = re.compile(r"[\\{~]|--|``|''")
_SIGNS = {"textless": "<", "textgreater": ">", "copyright": "©", "textcopyright": "©", "textasciitilde": "~"}

# Both libraries log what they also return, which would print a second message.
for _library in ("bibtexparser", "pylatexenc"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def _bibtex_records(path: str, text: str) -> list[Row]:
    import bibtexparser
    from bibtexparser.model import DuplicateBlockKeyBlock, DuplicateFieldKeyBlock, Entry, ParsingFailedBlock

    rows = []
    for block in bibtexparser.parse_string(text, parse_stack=[]).blocks:
        line = (block.start_line or 0) + 1
        # Databases repeat keys and fields, which does no harm here.
        while isinstance(block, DuplicateBlockKeyBlock | DuplicateFieldKeyBlock) and block.ignore_error_block:
            block = block.ignore_error_block
        if isinstance(block, ParsingFailedBlock):
            raise error_at(path, line, "this BibTeX entry is broken: a brace, a quote or a comma is missing.")
        if isinstance(block, Entry):
            abstracts = {field.value.strip() for field in block.fields if field.key.casefold() == "abstract"}
            if len(abstracts) > 1:
                raise error_at(path, line, "this BibTeX entry has more than one abstract. Keep one.")
            rows.append(Row(line, (block.key, _as_text(path, line, abstracts.pop()) if abstracts else "")))
    return rows


def _as_text(path: str, line: int, value: str) -> str:
    if value[:1] + value[-1:] not in ("{}", '""'):
        raise error_at(path, line, "the abstract of this BibTeX entry is not enclosed in braces or quotes.")
    latex = value[1:-1]
    if not _MARKUP.search(latex) or len(latex) > MAX_CHARACTERS:  # the table refuses one that is too long
        return latex
    # Many exports leave these signs bare, and as LaTeX a bare % would hide the rest of its line.
    latex = re.sub(r"(?<!\\)[%&#]", r"\\\g<0>", latex)
    latex = re.sub(r"(?<![^\s(/])~", r"\\textasciitilde{}", latex)
    after_dollars = re.findall(r"(?<!\\)\$(\d?)", latex)
    if len(after_dollars) % 2 or all(after_dollars):  # prices, not mathematics
        latex = re.sub(r"(?<!\\)\$", r"\\$", latex)
    try:
        return str(_converter().latex_to_text(latex))
    except RecursionError:
        raise error_at(path, line, f"the abstract {TOO_DEEP}") from None


@cache
def _converter() -> Any:
    from pylatexenc import latex2text

    context = latex2text.get_default_latex_context_db()
    macros = [latex2text.MacroTextSpec(name, sign) for name, sign in _SIGNS.items()]
    macros += [latex2text.MacroTextSpec(name, "%s") for name in ("url", "texttt", "textsf", "mbox")]
    context.add_context_category("abstracts", macros=macros, prepend=True)
    context.set_unknown_macro_spec(latex2text.MacroTextSpec("", _unknown_macro))
    return latex2text.LatexNodes2Text(context, math_mode="verbatim", strict_latex_spaces=True)


def _unknown_macro(node: Any) -> str:
    """Returns nothing for a macro that formats its argument. One without stands for a word, and stays as written."""
    following = node.parsing_state.s[node.pos + node.len :]
    return "" if re.match(r"\{[^}]", following) else str(node.latex_verbatim())

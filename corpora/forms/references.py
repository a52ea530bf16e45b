"""The tagged exports of reference managers and literature databases. A record's abstract is a document."""

import re
from collections import Counter

from corpora.errors import InputError
from corpora.forms import bibtex
from corpora.options import option
from corpora.table import Row, Table, error_at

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
    form = next((form for form, opening in _OPENINGS.items() if _opens(opening, text)), None)
    if form is None:
        return None
    rows = bibtex.records(path, text) if form == "bibtex" else _records(path, text, form)
    if not any(row.cells[1] for row in rows):
        raise InputError(f"{path}: no record of this export ({form}) has an abstract. Export it again with them.")
    return Table(path, form, ("id", "abstract"), rows, Counter())


def refuse_other_exports(path: str, text: str) -> None:
    """Their tags would otherwise pass for sentences."""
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
    """Whether a record starts near the top, and not inside a table's quoted cell."""
    first = opening.search(text, 0, _SAMPLE_CHARACTERS)
    if first is None:
        return False
    above = [line for line in text[: first.start()].split("\n") if line.strip() and not line.startswith("%")]
    return len(above) <= _PREAMBLE_LINES and "".join(above).count('"') % 2 == 0


def _records(path: str, text: str, form: str) -> list[Row]:
    """Each record is parsed alone, since rispy drops one that has no end, or merges it with the next."""
    import rispy

    class SpacedParser(rispy.RisParser):
        """MEDLINE is RIS with longer tags, and writers of RIS differ in the spaces around the dash."""

        START_TAG = "PMID" if form == "medline" else "TY"

        def parse_line(self, line: str) -> tuple[str, str] | tuple[None, str]:
            tagged = (_MEDLINE_TAG if form == "medline" else _RIS_TAG).match(line)
            return (tagged[1], tagged[2].strip()) if tagged else (None, line.strip())

    kind = rispy.WokParser if form == "web of science" else SpacedParser
    parser = kind(mapping=_TAGS, list_tags=["AB", "N2"], skip_unknown_tags=True)
    starts = [opening.start() for opening in _OPENINGS[form].finditer(text)]
    rows, line = [], text.count("\n", 0, starts[0]) + 1
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        lines = text[start:end].lstrip(" ").split("\n")
        records = parser.parse("\n".join([*lines, "ER  -"] if form == "medline" else lines))
        if len(records) != 1:
            raise error_at(path, line, "this record has no closing ER line, so the export is damaged or cut short.")
        abstract = records[0].get("abstract") or records[0].get("summary") or []
        rows.append(Row(line, (records[0].get("id"), "\n".join(filter(None, abstract)))))
        line += len(lines) - 1
    return rows

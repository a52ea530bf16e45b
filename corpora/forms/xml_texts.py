"""XML in which each document is an element of running text, as the ACL Anthology's <abstract>, or of sentences."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from xml.parsers import expat

from corpora import columns, limits
from corpora.options import Options
from corpora.table import Row, Table, error_at

_SENTENCE_TAGS = ("s", *columns.ONE_SENTENCE)
_LEFT_OUT = ("title", "author", "head", "headline", "meta", "date")
_BLOCK_TAGS = ("p", "br", "par", "li", "abstracttext", "copyrightinformation")


@dataclass
class _Element:
    tag: str
    line: int
    id: str  # its own and those of the elements around it
    start: int  # into the pieces of text
    sentences: list[str] = field(default_factory=list)


def parse(path: str, text: str, options: Options) -> Table:
    wanted = [columns.fold(str(name)) for name in options.columns] or ["abstract", *columns.SENTENCES]
    parser = expat.ParserCreate()
    found: dict[str, list[Row]] = defaultdict(list)
    pieces: list[str] = []
    around: list[_Element] = []

    def start(name: str, attributes: dict[str, str]) -> None:
        if len(around) == limits.NESTING:
            raise error_at(path, parser.CurrentLineNumber, f"the XML {limits.TOO_DEEP}")
        identifier = "-".join(filter(None, (around[-1].id if around else "", attributes.get("id"))))
        if columns.fold(name) in _BLOCK_TAGS:
            pieces.append("\n")
        around.append(_Element(columns.fold(name), parser.CurrentLineNumber, identifier, len(pieces)))

    def end(_: str) -> None:
        element = around.pop()
        if element.tag in wanted:
            whole = "".join(pieces[element.start :])
            is_split = "".join("".join(element.sentences).split()) == "".join(whole.split())
            content = element.sentences if is_split else whole
            found[element.tag].append(Row(element.line, (element.id, content)))
        elif element.tag in _LEFT_OUT:
            del pieces[element.start :]
        elif around and element.tag in _SENTENCE_TAGS:
            around[-1].sentences.append("".join(pieces[element.start :]))
        elif around:
            around[-1].sentences += element.sentences
        if element.tag in _BLOCK_TAGS:
            pieces.append("\n")

    def refuse_entity(name: str, *_: object) -> None:
        raise error_at(path, parser.CurrentLineNumber, f"has the XML entity {name!r}. Entities are never expanded.")

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, pieces.append
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    body = text.lstrip()  # nothing may stand before the declaration
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        line = error.lineno + text.count("\n", 0, len(text) - len(body))
        raise error_at(path, line, f"invalid XML ({expat.ErrorString(error.code)}).") from None

    if (tag := next((tag for tag in wanted if tag in found), None)) is None:
        # What to advise depends on whether documents or pairs are wanted, which a form doesn't know.
        return Table(path, "xml", (), [Row(1, ())], Counter())
    rows = found[tag]
    if len({row.cells[0] for row in rows}) < len(rows):
        rows = [Row(row.line, ("", row.cells[1])) for row in rows]
    return Table(path, "xml", ("id", tag), rows, Counter())

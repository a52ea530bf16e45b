"""BibTeX: each entry's key and abstract."""

import logging
import re
from functools import cache
from typing import Any

from corpora import limits
from corpora.table import Row, error_at

_MARKUP = re.compile(r"[\\{~]|--|``|''")
_SIGNS = {"textless": "<", "textgreater": ">", "copyright": "©", "textcopyright": "©", "textasciitilde": "~"}

# Both libraries log what they also return, which would print a second message.
for _library in ("bibtexparser", "pylatexenc"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def records(path: str, text: str) -> list[Row]:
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
    if not _MARKUP.search(latex) or len(latex) > limits.CHARACTERS:  # the table refuses one that is too long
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
        raise error_at(path, line, f"the abstract {limits.TOO_DEEP}") from None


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
    """One with an argument formats it. One without stands for a word, so it stays as written."""
    following = node.parsing_state.s[node.pos + node.len :]
    return "" if re.match(r"\{[^}]", following) else str(node.latex_verbatim())

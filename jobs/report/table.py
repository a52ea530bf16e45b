"""Writes a table as plain text, Markdown, LaTeX and CSV. Text may be a user's, and each format escapes it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from statistics import fmean, stdev
from typing import Any

from tabulate import tabulate

from jobs.terminal import printable

MARK = "†"
OVER_SEEDS = "Mean ± sample standard deviation over seeds."

_NOT_IN_XML = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}
_BREAKS = {ord("\n"): r"\n", ord("\t"): r"\t", 0x2028: r"\u2028", 0x2029: r"\u2029"}

# pylatexenc would write macros that need packages beyond those that a table asks for.
_SYMBOLS = "leq geq neq approx infty to in"
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    # After the \\ that ends a row, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    MARK: r"$\dagger$",
    **{symbol: f"$\\{name}$" for symbol, name in zip("≤≥≠≈∞→∈", _SYMBOLS.split(), strict=True)},
    **{unicodedata.lookup(f"greek small letter {name.replace('mb', 'm')}"): f"$\\{name}$" for name in _GREEK.split()},
}
_LONGEST_UNWRAPPED = 45  # characters in a LaTeX column
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Number:
    value: float
    digits: int
    sd: float | None = None
    signed: bool = False
    floor: float | None = None  # a smaller value is shown as "< floor"
    bold: bool = False
    marked: bool = False  # with MARK, which the table's notes explain

    def __str__(self) -> str:
        if self.floor is not None and self.value < self.floor:
            return f"< {self.floor:.{self.digits}f}"
        text = f"{self.value:{'+' if self.signed else ''}z.{self.digits}f}"
        return text if self.sd is None else f"{text} ± {self.sd:.{self.digits}f}"


Cell = str | Number


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]  # one that is too short is filled with empty cells
    labels: int = 2  # how many leading columns hold names, not numbers
    name: str = ""  # of its files
    groups: Sequence[str] = ()  # a heading above each column's; neighbours that share one are spanned
    breaks: Sequence[int] = ()  # the rows that a rule stands above
    notes: Sequence[str] = ()
    numerals: Sequence[str] = ("seeds",)  # the headings of columns whose texts may be numbers, as "3" is

    def __post_init__(self) -> None:
        filled = tuple((*row, *[""] * (len(self.header) - len(row))) for row in self.rows)
        object.__setattr__(self, "rows", filled)

    @property
    def flat_header(self) -> tuple[str, ...]:
        groups = self.groups or ("",) * len(self.header)
        return tuple(f"{group} {heading}".strip() for group, heading in zip(groups, self.header, strict=True))

    def is_text(self, column: int) -> bool:
        return column < self.labels or not any(isinstance(row[column], Number) for row in self.rows)

    def without_empty_columns(self) -> "Table":
        used = [column for column in range(len(self.header)) if any(row[column] for row in self.rows)]
        return replace(
            self,
            header=tuple(self.header[column] for column in used),
            rows=tuple(tuple(row[column] for column in used) for row in self.rows),
            labels=sum(column < self.labels for column in used),
        )


def in_blocks(title: str, header: Sequence[str], blocks: Sequence[Sequence[Sequence[Cell]]], **more: Any) -> Table:
    """Returns a table with a rule between one block of rows and the next."""
    rows = [row for block in blocks for row in block]
    return Table(title, header, rows, breaks=tuple(accumulate(map(len, blocks[:-1]))), **more)


def number_cell(value: float | None, digits: int) -> Cell:
    return "" if value is None else Number(value, digits)


def over_seeds(by_seed: Iterable[float | None], digits: int) -> Cell:
    """Returns the mean of those that have a value, and the sample deviation if there are several. Counts have none."""
    if not (values := [value for value in by_seed if value is not None]):
        return ""
    return Number(fmean(values), digits, stdev(values) if len(values) > 1 and digits else None)


def visible(text: str) -> str:
    return printable(text).translate(_NOT_IN_XML)


def visible_line(text: str) -> str:
    return visible(text).translate(_BREAKS)


def spans(table: Table) -> list[tuple[str, int]]:
    """Returns each group's heading, and how many columns it covers."""
    return [(heading, len(list(columns))) for heading, columns in groupby(table.groups)]


def _one_line(text: str) -> str:
    spaced = "".join(" " if unicodedata.category(letter) == "Cc" else letter for letter in text)
    return visible(" ".join(spaced.split()))


def plain_text(table: Table) -> str:
    header, *rows = [[visible_line(str(cell)) for cell in row] for row in (table.header, *table.rows)]
    sides = ["left" if column < table.labels else "right" for column in range(len(header))]
    return f"{visible_line(table.title)}\n{tabulate(rows, header, colalign=sides, disable_numparse=True)}"


def markdown(table: Table) -> str:
    def line(cells: Sequence[Cell]) -> str:
        return f"| {' | '.join(map(_markdown_cell, cells))} |"

    rule = "|" + "".join("---|" if table.is_text(column) else "--:|" for column in range(len(table.header)))
    grid = "\n".join([line(table.flat_header), rule, *map(line, table.rows)])
    notes = [re.sub(r"^(\d*)([-+.)#=])", r"\1\\\2", markdown_text(note)) for note in table.notes]  # not a list
    return "\n\n".join([f"**{markdown_text(table.title)}**", grid, *notes]) + "\n"


def _markdown_cell(cell: Cell) -> str:
    if not isinstance(cell, Number):
        return markdown_text(cell)
    text = f"**{cell}**" if cell.bold else str(cell)
    return text + MARK if cell.marked else text


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&$])", r"\\\1", _one_line(text))


def latex(table: Table) -> str:
    def line(cells: Sequence[Cell]) -> str:
        return " & ".join(map(_latex_cell, cells)) + r" \\"

    columns = range(len(table.header))
    wrapped = [c for c in columns if any(_needs_wrapping(str(row[c])) for row in table.rows)]
    layout = "".join(
        rf"p{{{0.7 / max(len(wrapped), 2):.2f}\linewidth}}" if c in wrapped else "l" if table.is_text(c) else "r"
        for c in columns
    )
    lines = [
        r"% Needs \usepackage[T1]{fontenc} and \usepackage{booktabs,adjustbox}.",
        r"\begin{table*}",
        r"\centering",
        r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.8\textheight}",
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
    ]
    if table.groups:
        headings, rules, first = [], [], 1
        for heading, width in spans(table):
            headings.append(rf"\multicolumn{{{width}}}{{c}}{{{_latex_cell(heading)}}}")
            rules += [rf"\cmidrule(lr){{{first}-{first + width - 1}}}"] if heading else []
            first += width
        lines += [" & ".join(headings) + r" \\", " ".join(rules)]
    lines.append(line(table.header))
    for index, row in enumerate(table.rows):
        if index == 0 or index in table.breaks:
            lines.append(r"\midrule")
        lines.append(line(row))
    caption = _latex_cell(" ".join([f"{table.title}.", *table.notes]))
    lines += [r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}", rf"\caption{{{caption}}}"]
    return "\n".join([*lines, rf"\label{{tab:{table.name}}}", r"\end{table*}", ""])


def _needs_wrapping(text: str) -> bool:
    return len(text) > _LONGEST_UNWRAPPED and " " in text  # a hash can't break, and would run out of its column


def _latex_cell(cell: Cell) -> str:
    if not isinstance(cell, Number):
        return _latex_text(unicodedata.normalize("NFC", _one_line(cell)))
    text = _latex_text(str(cell).replace("-", "−"))
    if cell.bold:
        text = rf"\textbf{{{text}}}"
    return text + r"\rlap{$^\dagger$}" if cell.marked else text  # it takes no width, so the digits stay aligned


def _latex_text(text: str) -> str:
    shown = (character for character in text if unicodedata.category(character) != "Cf")  # a zero-width space
    escaped = "".join(_LATEX.get(character, character) for character in shown)
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # doubled, these are ligatures


def comma_separated(table: Table) -> str:
    """Returns CSV with unrounded numbers, and each deviation in a column of its own."""
    deviations = {
        column for row in table.rows for column, cell in enumerate(row) if getattr(cell, "sd", None) is not None
    }
    text = io.StringIO()
    writer = csv.writer(text)

    def write(cells: Iterable[tuple[object, object]]) -> None:
        """Each cell comes with its deviation."""
        fields = []
        for column, (value, deviation) in enumerate(cells):
            fields += [value, deviation] if column in deviations else [value]
        writer.writerow(fields)

    write((_csv_text(heading), _csv_text(f"{heading} sd")) for heading in table.flat_header)
    for row in table.rows:
        write((cell.value, cell.sd) if isinstance(cell, Number) else (_csv_text(cell), None) for cell in row)
    return text.getvalue()


def _csv_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return visible(f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text)


def table_files(table: Table) -> dict[str, bytes]:
    return {
        f"tables/{table.name}.md": markdown(table).encode(),
        f"tables/{table.name}.tex": latex(table).encode(),
        f"tables/{table.name}.csv": comma_separated(table).encode(),
    }

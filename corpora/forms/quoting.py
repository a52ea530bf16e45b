"""Splits delimited text into cells, telling CSV's quotes from quotes that belong to the text.

The csv module has to be told which of the two a file has, and merges rows without a word when it is told wrong.
"""

import re
from typing import NamedTuple

from corpora.table import error_at

QUOTED = re.compile(r'"(?:[^"]++|"")*+"')


class Record(NamedTuple):
    line: int
    cells: list[str]


def split_records(path: str, text: str, delimiter: str) -> list[Record]:
    lines = text.split("\n")
    bare = [Record(number, line.split(delimiter)) for number, line in enumerate(lines, 1)]
    if '"' not in text:
        return bare
    records = scan(text, delimiter)
    width = next((len(cells) for _, cells in records if len(cells) > 1), 1)
    merged = next((record for record in records if _merges_rows(record, bare, delimiter, width)), None)
    if not _has_csv_quoting(records, bare, delimiter, merged):
        return bare
    if merged:
        raise error_at(path, merged.line, "a quote opened here swallows the next row. Close it, or double it.")
    return [Record(line, [_unquote(path, line, cell) for cell in cells]) for line, cells in records]


def scan(text: str, delimiter: str) -> list[Record]:
    """Records as CSV would see them, quotes still on. A quote that does not enclose a whole cell is ordinary text."""
    cell = re.compile(rf"(?: *({QUOTED.pattern}) *|([^{delimiter}\n]*))({delimiter}|\n|\Z)")
    records, cells, line, breaks = [], [], 1, 0
    for match in cell.finditer(text):
        cells.append(match[1] or match[2])
        breaks += match[0].count("\n")
        if match[3] != delimiter:
            records.append(Record(line, cells))
            cells, line = [], 1 + breaks
        if not match[3]:
            break
    return records


def _merges_rows(record: Record, bare: list[Record], delimiter: str, width: int) -> bool:
    """Whether a cell of several lines is really whole rows, between one unclosed quote and another."""
    spanning = [cell for cell in record.cells if "\n" in cell]
    inside = sum(cell.count(delimiter) for cell in spanning)
    if not inside or delimiter == "\t":
        return inside > 0
    if all(map(QUOTED.fullmatch, record.cells)) or any('""' in cell for cell in spanning):
        return False
    # Commas and semicolons are punctuation too, so they must be a row's worth, with no space after them.
    if inside < width - 1 or any(re.search(rf"{delimiter}\s", cell) for cell in spanning):
        return False
    lines = bare[record.line - 1 : record.line + sum(cell.count("\n") for cell in spanning)]
    return {len(cells) for _, cells in lines if "".join(cells).strip()} == {width}


def _has_csv_quoting(records: list[Record], bare: list[Record], delimiter: str, merged: Record | None) -> bool:
    cells = [cell for record in records for cell in record.cells if cell]
    quoted = [cell[1:-1] for cell in cells if QUOTED.fullmatch(cell)]
    strays = sum('"' in cell for cell in cells) - len(quoted)
    if any('""' in cell for cell in quoted) or 2 * len(quoted) > len(cells):
        return True
    last = next((record.cells[-1] for record in reversed(records) if any(record.cells)), "")
    if delimiter != "\t" and quoted and strays == 1 == last.count('"') and last.startswith('"'):
        return True  # a file that was cut short
    holds_delimiter = any(delimiter in cell and "\n" not in cell for cell in quoted)
    if holds_delimiter and delimiter == "\t":
        # Speech that runs over two sentences is far more common than a tab inside a sentence.
        return _is_regular(records) and not _is_regular(bare)
    return holds_delimiter or not (strays or merged)


def _is_regular(records: list[Record]) -> bool:
    return len({len(cells) for _, cells in records if len(cells) > 1}) == 1


def _unquote(path: str, line: int, cell: str) -> str:
    cell = cell.strip()
    if QUOTED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    if cell.startswith('"') and (cell.count('"') % 2 or cell.endswith('"')):
        raise error_at(
            path,
            line,
            f"the quotes of the cell that starts {cell[:40]!r} are broken. The file uses CSV quoting, "
            'so a quoted cell must be closed, and a quote inside it written twice ("").',
        )
    return cell

"""A document a line, its sentences joined by <eos>."""

import re
from collections import Counter

from corpora.forms.delimited import count_titles
from corpora.forms.quoting import QUOTED
from corpora.running_text import EOS
from corpora.table import Row, Table, error_at, filled_lines

# SIND was saved as two CSV cells, all sentences but the last and then the last, and lost the tab between them.
_TWO_CELLS = re.compile(r'("(?:[^"]|"")*<eos>\s*")\s*((?!.*<eos>).*)')


def parse(path: str, text: str) -> Table | None:
    filled = {number: line.strip() for number, line in filled_lines(text).items()}
    # One-sentence documents have no mark, but a rare mark is just a word in a file of another form.
    if 4 * sum(bool(EOS.search(line)) for line in filled.values()) < len(filled):
        return None
    tabbed = [number for number, line in filled.items() if any("\t" in part.strip() for part in EOS.split(line))]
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


def _unquote(line: str) -> str | None:
    """The line without CSV quoting, or None if its quotes are not CSV's."""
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

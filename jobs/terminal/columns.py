"""A plain table for the terminal."""

from collections.abc import Sequence

from tabulate import tabulate


def columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Leaves out the columns that are empty. Nothing is wrapped or cut."""
    used = [place for place in range(len(header)) if any(row[place] for row in rows)]
    cells = [[row[place] for place in used] for row in rows]
    return tabulate(cells, [header[place] for place in used], tablefmt="plain", disable_numparse=True)

"""The style that a report's figures share, and their files."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from jobs.report.table import visible

# Okabe and Ito's palette, which colour-blind readers can tell apart. The markers do the same in print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
_MARKERS = "os^Dv<P>"
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is text
    "svg.fonttype": "none",
    "svg.hashsalt": "sentlab",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 9,
}
_PANELS_IN_A_ROW = 3


@dataclass(frozen=True)
class Drawing:
    name: str  # of its files
    caption: str
    svg: bytes
    pdf: bytes
    is_wide: bool  # too wide for half of the page

    @property
    def files(self) -> dict[str, bytes]:
        return {f"figures/{self.name}.svg": self.svg, f"figures/{self.name}.pdf": self.pdf}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a letter that the font lacks, or a name too long for the layout
        yield


def drawing(name: str, caption: str, figure: Figure) -> Drawing:
    for text in figure.findobj(Text):
        text.set_text(visible(text.get_text()))
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    figure.set_layout_engine("none")  # laying out is most of the work, and is done
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Drawing(name, caption, svg.getvalue(), pdf.getvalue(), figure.get_figwidth() > 6.6)


def panels(count: int, width: float = 3.4, height: float = 2.8) -> tuple[Figure, list[Any]]:
    columns = min(count, _PANELS_IN_A_ROW)
    rows = -(-count // columns)
    figure = Figure(figsize=(max(5.0, width * columns), height * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def look(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)], "markersize": 4}


def legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    fitting = int(figure.get_figwidth() / (0.7 + 0.07 * max(map(len, handles))))
    columns = max(1, min(len(handles), fitting))
    figure.set_figheight(figure.get_figheight() + 0.2 * (-(-len(handles) // columns) - 1))
    # The space keeps a name that starts with _ from being taken for a hidden line's.
    figure.legend(list(handles.values()), [f" {name}" for name in handles], loc="outside lower center", ncols=columns)

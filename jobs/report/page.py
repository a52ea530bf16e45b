"""report.html: one file that needs nothing else."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from jobs.report.drawing import Drawing
from jobs.report.formats import spans
from jobs.report.table import MARK, Table
from jobs.report.visible import visible


@dataclass(frozen=True)
class Section:
    heading: str
    parts: tuple[Table | Drawing, ...] = ()
    remarks: tuple[str, ...] = ()
    settings: str = ""  # YAML


def page(title: str, sections: Sequence[Section]) -> bytes:
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    # As an image, an SVG can run nothing and its ids can't meet another's.
    html = template.render(
        title=title, sections=sections, spans=spans, mark=MARK, encoded=lambda svg: base64.b64encode(svg).decode()
    )
    return visible(html).encode()

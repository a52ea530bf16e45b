"""Assembles report.html, which needs no other file, and a file for each of its tables and plots."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from jobs.report.drawing import Drawing, styled
from jobs.report.provenance import provenance_tables
from jobs.report.remarks import remarks
from jobs.report.reporter import Reporter
from jobs.report.search import search_parts
from jobs.report.table import MARK, Table, spans, table_files, visible
from jobs.results.results import Outcome, Results, file_stem
from jobs.spec.loading import as_yaml

_INCOMPLETE = (
    "This report is incomplete. What needs the files that can't be read is left out: comparisons, mistakes, "
    "long documents, baselines and published rows, and figures by source, length or recall. "
    "`sentlab run` restores data; to restore predictions, delete their trial and run it again."
)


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


def report_files(outcomes: Sequence[Outcome], reporters: Mapping[str, Reporter]) -> dict[str, bytes]:
    """report.html, and each of its tables and figures on its own, by path. `reporters` is by task."""
    with styled():
        sections = _sections(outcomes, reporters)
    files = {"report.html": page(", ".join(experiment.name for experiment, _ in outcomes), sections)}
    for part in (part for section in sections for part in section.parts):
        files |= part.files if isinstance(part, Drawing) else table_files(part)
    return files


def _sections(outcomes: Sequence[Outcome], reporters: Mapping[str, Reporter]) -> list[Section]:
    names = [experiment.name for experiment, _ in outcomes]
    tasks = dict.fromkeys(experiment.task for experiment, _ in outcomes)
    by_task = {
        task: Results(
            [outcome for outcome in outcomes if outcome[0].task == task], f"{task}-" if len(tasks) > 1 else ""
        )
        for task in tasks
    }

    said, searches, findings, provenance = [], [], [], []
    for experiment, records in outcomes:
        reporter, name = reporters[experiment.task], experiment.name
        prefix, suffix = (f"{file_stem(name, names)}-", f": {name}") if len(names) > 1 else ("", "")
        said += [f"{name}: {text}" if suffix else text for text in remarks(experiment, records, reporter)]
        parts = search_parts(experiment, records, by_task[experiment.task], reporter, prefix)
        searches.append(Section(f"Search{suffix}", tuple(parts)))
        tables = provenance_tables(experiment, records, f"{prefix}provenance-")
        provenance.append(Section(f"Provenance{suffix}", tuple(tables), settings=as_yaml(experiment.spec)))
    for task, results in by_task.items():
        for heading, parts in reporters[task].sections(results):
            full_heading = f"{reporters[task].title}: {heading.lower()}" if len(tasks) > 1 else heading
            findings.append(Section(full_heading, tuple(parts)))

    if unreadable := sorted(fault for results in by_task.values() for fault in results.unreadable):
        said += [fault for fault in unreadable if not any(fault in remark for remark in said)]
        said.append(_INCOMPLETE)
    sections = [Section("Notes", remarks=tuple(said)), *searches, *findings, *provenance]
    return [section for section in sections if section.parts or section.remarks]

"""Assembles report.html, which needs no other file, and a file for each of its tables and plots."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import jinja2

from jobs.report.comparisons import Differences
from jobs.report.findings import findings
from jobs.report.metric_tables import custom_metric_tables, main_tables, source_tables, transfer_parts
from jobs.report.plots import Plot, learning_curves, styled
from jobs.report.provenance import provenance_tables
from jobs.report.remarks import remarks
from jobs.report.search import search_parts
from jobs.report.search_findings import next_step, search_findings
from jobs.report.sweep import sweep_parts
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
    parts: Sequence[Table | Plot] = ()
    remarks: Sequence[str] = ()
    settings: str = ""  # YAML
    paragraphs: Sequence[str] = ()
    commands: Sequence[tuple[str, str]] = ()  # each after the sentence that leads to it
    is_open: bool = False  # the others are for look-up, and are folded


def report_files(outcomes: Sequence[Outcome]) -> dict[str, bytes]:
    """Returns report.html, and each of its tables and plots on its own, by path."""
    with styled():
        sections = _sections(outcomes)
    files = {"report.html": _html(", ".join(experiment.name for experiment, _ in outcomes), sections)}
    for part in (part for section in sections for part in section.parts):
        files |= part.files if isinstance(part, Plot) else table_files(part)
    return files


def report_tables(outcomes: Sequence[Outcome]) -> list[Table]:
    with styled():
        return [part for section in _sections(outcomes) for part in section.parts if isinstance(part, Table)]


def _sections(outcomes: Sequence[Outcome]) -> list[Section]:
    names = [experiment.name for experiment, _ in outcomes]
    tasks = dict.fromkeys(experiment.task for experiment, _ in outcomes)
    by_task = {}
    for task in tasks:
        of_the_task = [outcome for outcome in outcomes if outcome[0].task == task]
        by_task[task] = Differences(Results(of_the_task, f"{task.replace(':', '-')}-" if len(tasks) > 1 else ""))

    said, sweeps, searches, details, provenance = [], [], [], [], []
    for experiment, records in outcomes:
        name = experiment.name
        prefix, suffix = (f"{file_stem(name, names)}-", f": {name}") if len(names) > 1 else ("", "")
        said += [f"{name}: {text}" if suffix else text for text in remarks(experiment, records)]
        sweeps.append(Section(f"Sweep{suffix}", list(sweep_parts(experiment, records, prefix)), is_open=True))
        parts = search_parts(experiment, records, by_task[experiment.task], prefix)
        searches.append(Section(f"Search{suffix}", list(parts)))
        tables = provenance_tables(experiment, records, f"{prefix}provenance-")
        provenance.append(Section(f"Provenance{suffix}", tables, settings=as_yaml(experiment.spec)))
    openings = []
    for task, differences in by_task.items():
        own = [_opening(differences, [one for one in outcomes if one[0].task == task])]
        own += [Section(heading, list(parts)) for heading, parts in _details(differences).items()]
        if len(tasks) > 1:
            own = [replace(one, heading=f"{differences.results.reporter.title}: {one.heading.lower()}") for one in own]
        openings.append(own[0])
        details += own[1:]
        said += differences.faults

    if unreadable := sorted(fault for differences in by_task.values() for fault in differences.results.unreadable):
        said += [fault for fault in unreadable if not any(fault in remark for remark in said)]
        said.append(_INCOMPLETE)
    sections = [*openings, *sweeps, Section("Notes", remarks=said, is_open=True), *searches, *details, *provenance]
    return [section for section in sections if section.parts or section.remarks or section.paragraphs]


def _opening(differences: Differences, outcomes: Sequence[Outcome]) -> Section:
    """Returns what was found for one task, above its main table."""
    paragraphs, commands = [], []
    for experiment, records in outcomes:
        owner = f"{experiment.name}: " if len(outcomes) > 1 else ""
        paragraphs += [owner + text for text in search_findings(experiment, records, differences)]
        sentence, command = next_step(experiment, records)
        commands += [(owner + sentence, command)] if sentence else []
    paragraphs += findings(differences)
    return Section("Findings", list(main_tables(differences)), paragraphs=paragraphs, commands=commands, is_open=True)


def _details(differences: Differences) -> dict[str, Iterable[Table | Plot]]:
    """Returns the parts that every task has, with the task's own, by heading."""
    results = differences.results
    sections: dict[str, Iterable[Table | Plot]] = {
        "Results": (),
        "Transfer": transfer_parts(results),
        "Comparisons": _default_comparisons(differences),
        "Figures": _default_plots(results),
        **results.reporter.sections(differences),
    }
    details = chain(custom_metric_tables(results), source_tables(results))
    return sections | {"Results": chain(sections["Results"], details)}


def _default_comparisons(differences: Differences) -> Iterator[Table]:
    for dataset in differences.results.scored:
        for split in differences.results.shown_splits(dataset):
            yield from differences.tables(dataset, split)


def _default_plots(results: Results) -> Iterator[Plot]:
    key = results.reporter.task.primary_metric.key
    if any(key in point.metrics for record in results.records if record.result for point in record.curve):
        yield learning_curves(results, f"{results.prefix}learning-curves")


def _html(title: str, sections: Sequence[Section]) -> bytes:
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    # As an image, an SVG can run nothing and its ids can't meet another's.
    html = template.render(
        title=title, sections=sections, spans=spans, mark=MARK, encoded=lambda svg: base64.b64encode(svg).decode()
    )
    return visible(html).encode()

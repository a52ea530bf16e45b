"""What a report holds, in order, and the files that make it up."""

from collections.abc import Iterator, Sequence

import yaml

from jobs.report.drawing import Drawing, styled
from jobs.report.formats import table_files
from jobs.report.page import Section, page
from jobs.report.provenance import provenance_tables
from jobs.report.remarks import remarks
from jobs.report.study import Outcome, Study, file_stem
from jobs.report.table import Table

_TASKS = {"ordering": "Sentence ordering", "paraphrase": "Paraphrase identification"}


def report_files(outcomes: Sequence[Outcome]) -> dict[str, bytes]:
    """report.html, and each of its tables and figures on its own, by path."""
    with styled():
        sections = _sections(outcomes)
    files = {"report.html": page(", ".join(experiment.name for experiment, _ in outcomes), sections)}
    for part in (part for section in sections for part in section.parts):
        files |= part.files if isinstance(part, Drawing) else table_files(part)
    return files


def _sections(outcomes: Sequence[Outcome]) -> list[Section]:
    names = [experiment.name for experiment, _ in outcomes]
    several = len(names) > 1
    prefixes = {name: f"{file_stem(name, names)}-" * several for name in names}
    tasks = dict.fromkeys(experiment.task for experiment, _ in outcomes)
    studies = {task: Study.of([outcome for outcome in outcomes if outcome[0].task == task]) for task in tasks}

    sections = []
    for experiment, entries in outcomes:
        if experiment.spec.get("search"):
            from jobs.report.search import search_parts

            parts = search_parts(experiment, entries, studies["ordering"], prefixes[experiment.name])
            sections.append(Section("Search" + f": {experiment.name}" * several, tuple(parts)))
    for task, study in studies.items():
        for heading, found in _ordering(study) if task == "ordering" else _paraphrase(study):
            sections.append(Section(f"{_TASKS[task]}: {heading.lower()}" if len(tasks) > 1 else heading, found))
    for experiment, entries in outcomes:
        tables = provenance_tables(experiment, entries, f"{prefixes[experiment.name]}provenance-")
        settings = yaml.safe_dump(experiment.spec, sort_keys=False, allow_unicode=True, default_flow_style=None)
        sections.append(Section("Provenance" + f": {experiment.name}" * several, tuple(tables), settings=settings))

    said = [f"{e.name}: " * several + remark for e, entries in outcomes for remark in remarks(e, entries)]
    if unreadable := sorted(fault for study in studies.values() for fault in study.unreadable):
        said += [fault for fault in unreadable if not any(fault in remark for remark in said)]
        said.append(
            "This report is incomplete. What needs the files that can't be read is left out: comparisons, mistakes, "
            "long documents, chance and published rows, and figures by length or recall. "
            "`sentlab run` restores data; to restore predictions, delete their trial and run it again."
        )
    return [
        section for section in (Section("Notes", remarks=tuple(said)), *sections) if section.parts or section.remarks
    ]


def _ordering(study: Study) -> Iterator[tuple[str, tuple[Table | Drawing, ...]]]:
    from jobs.tasks.ordering.report.figures import ordering_figures
    from jobs.tasks.ordering.report.tables import paper_tables
    from jobs.tasks.ordering.report.worst import worst_documents

    yield "Results", tuple(paper_tables(study))
    if len(study.models) > 1:
        from jobs.tasks.ordering.report.differences import difference_tables

        yield "Comparisons", tuple(difference_tables(study))
    yield "Figures", tuple(ordering_figures(study))
    yield "Mistakes", tuple(worst_documents(study))


def _paraphrase(study: Study) -> Iterator[tuple[str, tuple[Table | Drawing, ...]]]:
    from jobs.tasks.paraphrase.report.figures import paraphrase_figures
    from jobs.tasks.paraphrase.report.pairs import difference_tables, mistake_tables
    from jobs.tasks.paraphrase.report.tables import paraphrase_tables

    yield "Results", tuple(paraphrase_tables(study))
    yield "Comparisons", tuple(difference_tables(study))
    yield "Figures", tuple(paraphrase_figures(study))
    yield "Mistakes", tuple(mistake_tables(study))

"""A model's README.md. A user's names reach it only through a table, JSON or YAML, each of which escapes them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from jobs.export.bases import UNKNOWN, Base, shared_licence
from jobs.export.figures import data_table, figure_table
from jobs.export.front_matter import Known, front_matter_text
from jobs.provenance import release
from jobs.report.formats import markdown, markdown_text
from jobs.report.table import Table
from jobs.report.visible import visible_line
from jobs.store.trials import dotted
from jobs.task import Description, Task

_NO_TRIAL = "Unknown, as the model was exported without the record of its trial."


def model_card(task: Task, description: Description, bases: Sequence[Base], known: Known) -> str:
    settings = {**description.settings, **(known[1].trial.settings if known else {})}
    sections = {
        "How to use it": _use(task, description),
        "Base model": _base_table(bases) if bases else _NO_TRIAL,
        "Data": markdown(data_table(task, *known)) if known else _NO_TRIAL,
        "Settings": _settings({key: value for key, value in settings.items() if key != "pretrained"}),
        "Figures": markdown(figure_table(task, *known)) if known else _NO_TRIAL,
        "Limits": _limits(task, description, known),
        "Licence": _licence(bases),
    }
    parts = [
        front_matter_text(task, bases, known),
        f"# {task.reporter().title}",
        f"{description.purpose} It was exported by sentlab {release() or 'of an unknown version'}.",
        *(f"## {heading}\n\n{text.strip()}" for heading, text in sections.items()),
    ]
    return "\n\n".join(parts) + "\n"


def _use(task: Task, description: Description) -> str:
    flag, keyword = (" --trust-code", ", trust_code=True") if description.runs_code else ("", "")
    commands = [*(command.__name__ for command in task.commands), "evaluate"]
    parts = [
        "With sentlab installed, `MODEL` is this folder, or its id `OWNER/NAME` on the hub.",
        _fenced("sh", [f"sentlab {command} MODEL FILE{flag}" for command in commands]),
        _fenced("python", ["import sentlab", "", f'model = sentlab.load("MODEL"{keyword})', description.example]),
    ]
    if description.runs_code:
        parts.append("This model runs code of its own. Read any files in `code/` first. A pickle can run any code.")
    return "\n\n".join(parts)


def _base_table(bases: Sequence[Base]) -> str:
    rows = tuple((base.role, base.name, base.revision, _weights(base), _licence_name(base)) for base in bases)
    notes = []
    if not all(base.on_the_hub for base in bases):
        notes.append("A model from a local folder is given by the folder's name, with a hash of its files in training.")
    if any(base.on_the_hub and not base.is_trained_further for base in bases):
        notes.append("Models from the hub are not copied here, so the first use needs the hub or its cache.")
    header = ("Role", "Model", "Revision", "Weights", "Licence")
    return markdown(Table("Pretrained models", header, rows, notes=tuple(notes)))


def _weights(base: Base) -> str:
    if base.is_trained_further:
        return "in this folder, as training left them"
    return "on the hub, pinned to this revision" if base.on_the_hub else "copied into this folder"


def _settings(settings: Mapping[str, Any]) -> str:
    """JSON keeps each value on its line, where it can't end the block."""
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in dotted(settings).items()]
    return _fenced("text", [visible_line(line) for line in lines])


def _limits(task: Task, description: Description, known: Known) -> str:
    limits = ["Its figures hold for text like its data. Measure it on yours with `sentlab evaluate`."]
    limits += description.limits
    if known:
        limits += map(markdown_text, task.reporter().trial_remarks(*known))
    return "\n".join(f"- {limit}" for limit in limits)


def _licence(bases: Sequence[Base]) -> str:
    if shared_licence(bases):
        source = "base model's card states" if len(bases) == 1 else "base models' cards state"
        found = f"The {source} the licence {markdown_text(_licence_name(bases[0]))}."
    elif bases and all(base.licence for base in bases):
        found = "The licence of the whole is unknown, as the base models' cards state different ones, listed above."
    else:
        found = "The licence is unknown, as none was found for a base model."
    return f"{found} The training data may have terms of its own, which sentlab does not know."


def _licence_name(base: Base) -> str:
    return base.licence.get("license_name") or base.licence.get("license", UNKNOWN)


def _fenced(language: str, lines: Sequence[str]) -> str:
    return "\n".join([f"```{language}", *lines, "```"])

"""A model card's front matter, in the forms that the hub accepts. It refuses an upload whose card has any other."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import yaml
from huggingface_hub import EvalResult, ModelCardData

from jobs.export.bases import UNKNOWN, Base, shared_licence
from jobs.export.figures import named_figures
from jobs.report.visible import visible_line
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord
from jobs.task import Task

LIBRARY = "sentlab"
Known = tuple[Experiment, TrialRecord] | None

# The commonest of the hub's ids. Any licence may also be given as "other", with its name.
_LICENCES = re.compile(
    r"apache-2\.0|mit|bsd(-[23]-clause)?|mpl-2\.0|gpl(-[23]\.0)?|agpl-3\.0|lgpl(-2\.1|-3\.0)?|afl-3\.0|unlicense"
    r"|cc0-1\.0|cc-by(-sa|-nd|-nc|-nc-sa|-nc-nd)?-4\.0|cc-by(-sa|-nc|-nc-sa|-nc-nd)?-3\.0|openrail|other"
)


class _Dumper(yaml.SafeDumper):
    """Quotes a name such as 1e3 or 08, which is text to PyYAML and a number to the hub's newer YAML."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\.?\d"), list("-+.0123456789"))


def front_matter_text(task: Task, bases: Sequence[Base], known: Known) -> str:
    """`base_model` and `datasets` take only ids of the hub's, which a folder and a spec's data set don't have."""
    hub_ids = list(dict.fromkeys(base.name for base in bases if base.on_the_hub))
    results = list(_eval_results(task, *known)) if known else []
    data = ModelCardData(
        library_name=LIBRARY,
        tags=[LIBRARY, task.name],
        base_model=hub_ids or None,
        model_name=visible_line(known[0].name) if known and results else None,
        eval_results=results or None,
        **_licence(shared_licence(bases), is_from_the_hub=bool(hub_ids)),
    )
    return f"---\n{yaml.dump(data.to_dict(), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)}---"


def _eval_results(task: Task, experiment: Experiment, record: TrialRecord) -> Iterator[EvalResult]:
    for figure in named_figures(task, experiment, record):
        yield EvalResult(
            task_type=task.name,
            dataset_type=_as_id(record.trial.dataset),
            dataset_name=visible_line(record.trial.dataset),
            dataset_split=visible_line(figure.split),
            metric_type=figure.metric,
            metric_name=visible_line(figure.name),
            metric_config=figure.of,
            metric_value=figure.value,
        )


def _licence(stated: Mapping[str, str], *, is_from_the_hub: bool) -> dict[str, Any]:
    """The hub has checked its own cards. One in a local folder may say anything."""
    if not stated:
        return {"license": UNKNOWN}
    licence = dict(stated)
    if not is_from_the_hub:
        name = _as_id(stated["license"])
        licence["license"] = name if _LICENCES.fullmatch(name) else "other"
        if licence["license"] != name:
            licence.setdefault("license_name", name)
    if "license_name" in licence:
        licence["license_name"] = _as_id(licence["license_name"])
    if "license_link" in licence:
        licence["license_link"] = quote(licence["license_link"], safe="%/:?#@!$&'()*+,;=")
    return licence


def _as_id(name: str) -> str:
    """Lower-case ASCII letters and digits, joined by single hyphens or full stops."""
    letters = "".join(one for one in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(one))
    return "-".join(re.findall(r"[a-z0-9]+(?:\.[a-z0-9]+)*", letters)) or "unnamed"
